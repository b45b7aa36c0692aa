"""A less discriminatory alternative's figures: its lowest ratio, and how well it predicts."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ruler_dist.config.schema import FORMAT
from ruler_dist.core.arrays import Array, Doubles, Mask
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task, log_probabilities
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.audit_record import Subject
from ruler_dist.evaluation.comparing import compare_groups
from ruler_dist.evaluation.disclosure import Disclosure
from ruler_dist.evaluation.group_sums import EVERYONE, Judged, cell_sizes, cells_of, group_sums
from ruler_dist.evaluation.grouping import Grouping
from ruler_dist.evaluation.measurement import rounded
from ruler_dist.evaluation.moments import Moments

_SURE = 1.96


class Candidate(Struct, frozen=True, kw_only=True):
    """A repair by ``neutral`` with these ``without`` and ``min_ratio``, on the test rows.

    ``ratio`` is the lowest, and is that of ``group``. ``selected`` is the share that gets the
    favourable class, or the mean prediction. ``gap_closed`` is the share of the way from the
    original's ratio to 1. It is ``on_frontier`` if no other has both a higher ratio and a better
    AUC or error. ``options`` are those that make ``repair`` produce it.
    """

    without: tuple[str, ...] = ()
    min_ratio: float | None = None
    attribute: str | None = None
    group: str | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    ratio_linear: float | None = None
    auc: float | None = None
    auc_low: float | None = None
    auc_high: float | None = None
    rmse: float | None = None
    rmse_low: float | None = None
    rmse_high: float | None = None
    selected: float = 0
    gap_closed: float | None = None
    on_frontier: bool = False
    options: str = ""

    @property
    def quality(self) -> float:
        """Higher is better."""
        return -self.rmse if self.rmse is not None else self.auc or 0


class Alternatives(Struct, frozen=True, kw_only=True):
    """``rows`` counts those that the candidates were chosen on, and those that they were tested on.

    The plain repair ``removes_proxies`` if it shifts scores by an estimate of an attribute.
    """

    format: int = FORMAT
    version: str
    seed: int
    subject: Subject
    rows: dict[str, int]
    original: Candidate
    removes_proxies: bool
    candidates: tuple[Candidate, ...]


class Judge(NamedTuple):
    variants: Variants
    task: Task
    focus: int
    grouping: Grouping

    def figures(self, rows: Rows, logits: Doubles, predictions: Array) -> Candidate:
        weights, labelled = rows.weights_or_ones, rows.labelled
        found = self.ratio(rows, predictions)
        if self.task.is_regression:
            errors = (predictions - rows.labels)[labelled]
            rmse, low, high = _rmse(errors, weights[labelled])
            return replace(found, rmse=rmse, rmse_low=low, rmse_high=high)
        scores = log_probabilities(logits[labelled])[:, self.focus]
        are_right = rows.labels[labelled] == self.focus
        if are_right.all() or not are_right.any():
            return found
        auc, low, high = _auc(scores, are_right, weights[labelled])
        return replace(found, auc=auc, auc_low=low, auc_high=high)

    def ratio(self, rows: Rows, predictions: Array) -> Candidate:
        """The selection rate, and the lowest ratio of the groups that are not small, if any are."""
        disclosure = Disclosure.of(cell_sizes(self.variants, rows), self.grouping.min_rows)
        counted = disclosure.counts(cells_of(self.variants, rows))
        if disclosure.left_out:
            rows, predictions = rows[counted], predictions[counted]
        sums = group_sums(self.variants, self.task, self.focus, Judged(rows, predictions))
        compared = compare_groups(self.variants, self.task, self.grouping, sums, disclosure)
        selected = rounded(Moments.of(sums[EVERYONE]).mean)
        references = {(each.attribute, each.reference) for each in compared.comparisons}
        rates = [
            each
            for each in compared.groups
            if each.ratio is not None and (each.attribute, each.group) not in references
        ]
        if not rates:
            return Candidate(selected=selected)
        lowest = min(rates, key=lambda each: (each.small, each.least_ratio))
        names = "attribute", "group", "ratio", "ratio_low", "ratio_high", "ratio_linear"
        return Candidate(selected=selected, **{name: getattr(lowest, name) for name in names})


def ranked(candidates: list[Candidate], original: Candidate) -> tuple[Candidate, ...]:
    """With each one's share of the gap, and its place on the frontier."""
    gap, marked = 1 - (original.ratio or 0), []
    for own in candidates:
        ratio = own.ratio or 0
        is_beaten = any(
            (other.ratio or 0) >= ratio
            and other.quality >= own.quality
            and (other.ratio, other.quality) != (own.ratio, own.quality)
            for other in candidates
        )
        closed = round((ratio - (original.ratio or 0)) / gap, 4) if gap > 0 else None
        marked.append(replace(own, gap_closed=closed, on_frontier=not is_beaten))
    return tuple(marked)


def _auc(scores: Doubles, are_right: Mask, weights: Doubles) -> tuple[float, float, float]:
    """With DeLong's interval, from the share of the other class that each row outranks."""
    _, places = np.unique(scores, return_inverse=True)
    variance = 0.0
    for own in (~are_right, are_right):
        others = np.bincount(places, weights * ~own) / weights[~own].sum()
        beaten, shares = (
            (others.cumsum() - others / 2)[places[own]],
            weights[own] / weights[own].sum(),
        )
        auc = float(shares @ beaten)
        variance += float(shares**2 @ (beaten - auc) ** 2)
    reach = _SURE * math.sqrt(variance)
    return rounded(auc), rounded(max(0, auc - reach)), rounded(min(1, auc + reach))


def _rmse(errors: Doubles, weights: Doubles) -> tuple[float, float, float]:
    shares = weights / weights.sum()
    mean = float(shares @ errors**2)
    reach = _SURE * math.sqrt(shares**2 @ (errors**2 - mean) ** 2)
    rmse, low, high = (
        rounded(math.sqrt(max(0, each))) for each in (mean, mean - reach, mean + reach)
    )
    return rmse, low, high
