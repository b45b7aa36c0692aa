"""The alternatives in words, and on their chart."""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from ruler_dist.reports import charts
from ruler_dist.reports.headlines import Verdict
from ruler_dist.results import wording
from ruler_dist.results.aims import RATIO_NOUNS
from ruler_dist.results.alternatives import Alternatives, Candidate
from ruler_dist.results.disparities import FOUR_FIFTHS

# A feature is named as a driver if it closes this share of the gap.
_LEAST_SHARE = 0.1
# As many as fit in a sentence.
_MOST_NAMED = 3
_LABEL_PIXELS = 11


def name(candidate: Candidate) -> str:
    for key, least in candidate.min_ratios.items():
        return f"A minimum {RATIO_NOUNS[key.removeprefix('min_')]} of {least:g}"
    if candidate.without:
        return f"Without {wording.listed(candidate.without, 'and')}"
    return "The plain repair"


def ratio(candidate: Candidate) -> str:
    if candidate.ratio is None:
        return "n/a"
    shown = wording.estimates(candidate.ratio, candidate.ratio_linear)
    return f"{shown} {wording.bounds(candidate.ratio_low, candidate.ratio_high)}"


def tpr_ratio(candidate: Candidate) -> str:
    return "n/a" if candidate.tpr_ratio is None else f"{candidate.tpr_ratio:.2f}"


def measure(result: Alternatives) -> str:
    return "AUC" if result.original.rmse is None else "RMSE"


def quality(candidate: Candidate, *, with_interval: bool = True) -> str:
    if candidate.rmse is not None:
        figures = candidate.rmse, candidate.rmse_low or 0, candidate.rmse_high or 0
        own, low, high = map(wording.amount, figures)
    elif candidate.auc is not None:
        own, low, high = (
            f"{each:.3f}" for each in (candidate.auc, candidate.auc_low, candidate.auc_high)
        )
    else:
        return "n/a"
    return f"{own} ({low}-{high})" if with_interval else own


def verdict(result: Alternatives) -> Verdict:
    original = result.original
    headline = (
        f"The lowest ratio is {ratio(original)}, for {original.attribute} “{original.group}”."
    )
    return Verdict("plain", headline, list(_findings(result)))


def _findings(result: Alternatives) -> Iterator[str]:
    plain, *others = result.candidates
    was = f"{measure(result)} from {quality(result.original, with_interval=False)}"

    def reached(candidate: Candidate) -> str:
        return f"{ratio(candidate)}, and takes {was} to {quality(candidate, with_interval=False)}"

    yield f"The plain repair gives {reached(plain)}."
    singles = [each for each in others if len(each.without) == 1]
    # A feature is averaged out along with the attributes, so it must do better than they alone do.
    usual = plain.gap_closed or 0
    if result.removes_proxies:
        usual = statistics.median([each.gap_closed or 0 for each in singles] or [0])
    drivers = [each for each in singles if (each.gap_closed or 0) >= usual + _LEAST_SHARE]
    if drivers:
        named = [
            f"{each.without[0]} ({wording.estimates(each.ratio, each.ratio_linear)})"
            for each in drivers[:_MOST_NAMED]
        ]
        yield f"The ratio rises most by averaging out {wording.listed(named)}."
    else:
        yield "No single feature stands out as the cause of the gap."
    if _lower_estimate(plain) >= FOUR_FIFTHS:
        return
    for family, is_shifted in (("averages features out", False), ("shifts scores", True)):
        own = [each for each in others if bool(each.min_ratios) == is_shifted]
        enough = [each for each in own if _lower_estimate(each) >= FOUR_FIFTHS]
        if enough:
            best = max(enough, key=lambda each: each.quality)
            way = f"The cheapest way to four fifths that {family}"
            yield f"{way} gives {reached(best)}: {best.options}"
        elif own:
            yield f"No candidate that {family} reaches four fifths."


def _lower_estimate(candidate: Candidate) -> float:
    """An attribute that is known only as probabilities gives two estimates of a ratio."""
    ratio = candidate.ratio or 0
    return ratio if candidate.ratio_linear is None else min(ratio, candidate.ratio_linear)


class Mark(NamedTuple):
    """A candidate on the chart. ``number`` is its place in the table, and 0 for the original."""

    number: int
    x: float
    y: float
    candidate: Candidate
    is_labelled: bool


def chart(result: Alternatives) -> tuple[charts.Chart, list[Mark]]:
    """Ratio against AUC or error, with the frontier as its one line."""
    everything = enumerate([result.original, *result.candidates])
    numbered = [(number, each) for number, each in everything if each.ratio is not None]
    axes, indices = charts.scatter([(each.ratio or 0, abs(each.quality)) for _, each in numbered])
    marks: list[Mark] = []
    for (number, candidate), index in zip(numbered, indices, strict=True):
        labelled = [(each.x, each.y) for each in marks if each.is_labelled]
        has_room = all(math.dist(index, each) > _LABEL_PIXELS for each in labelled)
        is_labelled = has_room and (candidate.on_frontier or not number)
        marks.append(Mark(number, *index, candidate, is_labelled))
    frontier = sorted((mark.x, mark.y) for mark in marks if mark.candidate.on_frontier)
    return axes._replace(series={"The frontier": frontier}), marks
