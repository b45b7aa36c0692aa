"""The verdict in plain words, with which a report opens."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from ruler_dist.config.checks import LOG_LIMIT
from ruler_dist.core.notices import Notice
from ruler_dist.reports import repair_findings
from ruler_dist.results import wording
from ruler_dist.results.cautions import CAUTIONS
from ruler_dist.results.disparities import (
    FOUR_FIFTHS,
    is_low_the_other_way,
    low_slices,
    lowest_ratios,
)
from ruler_dist.results.measurement import POPULATIONS, Measurement, Population, Unfairness
from ruler_dist.results.report import Report
from ruler_dist.results.wording import percent

Tone = Literal["good", "caution", "bad", "plain"]

_UNMEASURED = "No sensitive attribute was named, so discrimination was not measured."
_MOST_CONCERNS = 2


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    sentences: list[str]


def of_measurement(measurement: Measurement) -> Verdict:
    if measurement.is_log:
        return _of_log(measurement)
    entries = _together(measurement)
    sentences = wording.proof(measurement) + [
        f"{_opening(entry)} changes the decision for {_share(entry)}."
        for entry in entries
        if not entry.proven
    ]
    sentences += wording.links(measurement) if measurement.unfairness else [_UNMEASURED]
    tone, claim = _claim_of_measurement(measurement)
    concerns = _concerns(measurement, measurement.warnings)
    if concerns and not measurement.collapsed:
        is_bad_news = tone == "bad" or (not measurement.gates and any(e.count for e in entries))
        claim += f", {'and' if is_bad_news else 'but'} {wording.listed(concerns, 'and')}"
        tone = "bad" if tone == "bad" else "caution"
    elif tone != "bad" and measurement.ignored and not measurement.has_proxy_parts:
        tone, claim = "plain", f"{claim}, but was not checked for proxies"
    return Verdict(tone, f"This model {claim}.", sentences)


def _of_log(measurement: Measurement) -> Verdict:
    """It is never called fair: equal rates say nothing of how each person was treated."""
    concerns = _concerns(measurement, measurement.warnings)
    tone: Tone = "caution" if concerns else "plain"
    joint = "and"
    if measurement.collapsed:
        return Verdict("bad", "Everyone in this log got one decision.", [LOG_LIMIT])
    if any(gate.status == "fail" for gate in measurement.gates):
        tone, claim = "bad", "are outside their limits"
    elif not measurement.passed:
        tone, claim = "bad", "cannot be shown to be within their limits"
    elif measurement.gates:
        tone, claim, joint = "caution" if concerns else "good", "are within their limits", "but"
    elif concerns:
        return Verdict(tone, f"In this log, {wording.listed(concerns, 'and')}.", [LOG_LIMIT])
    else:
        return Verdict(tone, f"In this log, {_lowest_finding(measurement)}.", [LOG_LIMIT])
    rest = f", {joint} {wording.listed(concerns, 'and')}" if concerns else ""
    return Verdict(tone, f"The decisions in this log {claim}{rest}.", [LOG_LIMIT])


def _lowest_finding(measurement: Measurement) -> str:
    rates = [each for name in measurement.attributes for each in measurement.rates(name)]
    is_compared = len(lowest_ratios(measurement)) >= len(measurement.comparisons)
    if is_compared and all(each.ratio_bounds[0] >= FOUR_FIFTHS for each in rates):
        return "every group that can be judged has a ratio of four fifths or more"
    return "the rows are too few to settle whether groups fare alike"


def _claim_of_measurement(measurement: Measurement) -> tuple[Tone, str]:
    failed = {gate.name for gate in measurement.gates if gate.status == "fail"}
    attributes = measurement.attributes
    if measurement.collapsed:
        return "bad", "gives everyone one answer, so its rates mean nothing"
    if not attributes:
        return "plain", "was measured for robustness alone"
    if failed & POPULATIONS.keys():
        return "bad", "discriminates more often than its limits allow"
    if failed:
        return "bad", "is outside its limits"
    if not measurement.passed:
        return "bad", "cannot be shown to be within its limits"
    if measurement.gates:
        return "good", "is within its limits"
    if found := [each.attributes for each in measurement.unfairness if each.count]:
        alone = [*dict.fromkeys(each[0] for each in found if len(each) == 1)]
        names = wording.listed(alone) if alone else wording.listed(attributes, "and")
        return "plain", f"treats some people differently for their {names} alone"
    if len(measurement.ignored) == len(attributes):
        return "plain", f"does not use {wording.listed(attributes)} directly"
    return (
        "plain",
        f"was never seen to treat a person differently for {wording.listed(attributes)} alone",
    )


def of_repair(report: Report) -> Verdict:
    concerns = _concerns(report.after, report.warnings)
    tone, claim = _claim_of_repair(report, is_qualified=bool(concerns))
    if concerns:
        claim += f", {'and' if tone == 'bad' else 'but'} {wording.listed(concerns, 'and')}"
        tone = "bad" if tone == "bad" else "caution"
    return Verdict(tone, f"The repair {claim}.", list(_changes(report)))


def changed_nothing(report: Report) -> bool:
    """Whether no test row's decision changed, in a model that had no IDI to remove."""
    had_idis = any(each.count for each in report.before.unfairness)
    return report.changes is not None and not report.changes.changed and not had_idis


def _claim_of_repair(report: Report, *, is_qualified: bool) -> tuple[Tone, str]:
    """A claim that ``is_qualified`` by a concern says no more than what was done."""
    pairs = list(zip(_together(report.before), _together(report.after), strict=True))
    rose = [POPULATIONS[old.population] for old, new in pairs if _is_below(old, new)]
    fell = [POPULATIONS[old.population] for old, new in pairs if _is_below(new, old)]
    if not report.passed:
        nothing = "changed no decision, and " if changed_nothing(report) else ""
        if all(gate.status != "fail" for gate in report.gates):
            return "bad", f"{nothing}cannot be shown to meet its conditions"
        return "bad", f"{nothing}did not meet its conditions"
    if any(gate.name == "beats_majority" for gate in report.gates):
        added = " while adding to individual discrimination" if rose else ""
        return "plain", f"met its limits on each class's errors{added}"
    if rose:
        return "bad", f"added to individual discrimination on {' and '.join(rose)}"
    if raised := _raised_ratio(report):
        return "good", raised
    if not any(old.count for old, _ in pairs):
        return _claim_without_idis(report)
    if all(new.proven for _, new in pairs) and is_qualified:
        return (
            "good",
            f"removed the direct effect of {wording.listed(report.after.attributes, 'and')}",
        )
    if all(new.proven for _, new in pairs):
        return "good", "removed all individual discrimination, and that is proven"
    if len(fell) == len(pairs):
        most = all(2 * (new.high or 0) < (old.low or 0) for old, new in pairs)
        return "good", f"removed {'most' if most else 'some'} of the individual discrimination"
    if fell:
        return "plain", f"clearly reduced individual discrimination on {fell[0]} only"
    return "plain", "made no clear change to individual discrimination"


def _raised_ratio(report: Report) -> str | None:
    """What became of the lowest ratio, if the repair was to raise it and did."""
    lowest = [each.rate for each in lowest_ratios(report.before)]
    if not lowest or not report.steered or all(gate.name != "min_ratio" for gate in report.gates):
        return None
    old = min(lowest, key=lambda each: each.least_ratio)
    new = repair_findings.same_group(report.after, old)
    if new.ratio is None or new.least_ratio <= old.least_ratio:
        return None
    return (
        f"raised the ratio of {old.attribute} “{old.group}” from {old.least_ratio:.2f} to "
        f"{new.least_ratio:.2f}"
    )


def _claim_without_idis(report: Report) -> tuple[Tone, str]:
    """For a model in which no decision was seen to change with an attribute to begin with."""
    if report.changes is None:
        return "plain", "found no decision that changes with an attribute"
    if not report.changes.changed:
        return "plain", "changed no decision on the test rows"
    had = any(each.code == "proxy_gap" for each in report.before.warnings)
    has = any(each.code == "proxy_gap" for each in report.after.warnings)
    is_shown = any(gate.name == "proxies_removed" for gate in report.gates)
    if had and not has and is_shown:
        return "good", "removed bias that came through other features"
    return "plain", f"changed {wording.counted(report.changes.changed, 'decision')}"


def _changes(report: Report) -> Iterator[str]:
    before, after = report.before, report.after
    yield from wording.proof(after)
    for old, new in zip(_together(before), _together(after), strict=True):
        yield (
            f"{_opening(old)} changed the decision for {_share(old)} before, and {_share(new)} "
            "after."
        )
    yield from wording.links(after)
    if not after.unfairness:
        yield _UNMEASURED
    if any(gate.name == "class_constraints" for gate in report.gates):
        worst = [max(c.natural_error or 0 for c in each.classes) for each in (before, after)]
        yield f"The worst class's error went from {worst[0]:.2%} to {worst[1]:.2%}."
    if before.robust_error is not None and after.robust_error is not None:
        worst = [max(c.robust_error or 0 for c in each.classes) for each in (before, after)]
        yield f"Under attack, the worst class's error went from {worst[0]:.2%} to {worst[1]:.2%}."
    if any(gate.name == "beats_majority" for gate in report.gates):
        yield '"Before" is the adversarially pre-trained model.'


def _concerns(measurement: Measurement, warnings: Sequence[Notice]) -> list[str]:
    """The gravest of what keeps a page from being green."""
    codes = {each.code for each in warnings}
    concerns = [f"most rows lack {each.attribute}" for each in measurement.mostly_not_known]
    if measurement.mostly_undeclared and not concerns:
        concerns.append("most rows do not fit the declared features")
    concerns += [message for code, message in CAUTIONS.items() if code in codes]
    apart = [
        each.rate.attribute
        for each in lowest_ratios(measurement)
        if each.is_wide or is_low_the_other_way(measurement, each)
    ]
    apart = [each for each in apart if each != measurement.intersected] or apart
    gaps = [f"outcomes differ widely by {wording.listed(apart, 'and')}"] if apart else []
    if not gaps and low_slices(measurement):
        gaps = [f"outcomes differ widely in some slices by {measurement.by}"]
    # A wide gap is always named.
    return concerns[: _MOST_CONCERNS - len(gaps)] + gaps


def of_comparison(
    reports: Mapping[str, Report], accuracies: Mapping[str, tuple[float, float]]
) -> Verdict:
    """``accuracies`` has the interval of each run's accuracy."""
    cautions = list(_differences(list(reports.values())))
    if cautions:
        return Verdict(
            "plain", "These runs were not judged alike, so compare them with care.", cautions
        )
    passing = {name: report.after for name, report in reports.items() if report.passed}
    if not passing:
        return Verdict("bad", "None of these runs met its conditions.", [])
    warned = {name for name in passing if any(w.code in CAUTIONS for w in reports[name].warnings)}
    sentences = [f"{name} did not meet its conditions." for name in reports if name not in passing]
    sentences += [f"{name} has a warning to read, below." for name in passing if name in warned]
    rows = {
        name: after.entries("data")[-1] for name, after in passing.items() if name not in warned
    }
    if not rows:
        return Verdict("caution", "Each of these runs leaves a concern.", sentences)
    fairest = [
        name for name in rows if not any(_is_below(other, rows[name]) for other in rows.values())
    ]
    highest_low = max(accuracies[name][0] for name in fairest)
    best = [name for name in fairest if accuracies[name][1] >= highest_low]
    if len(best) > 1:
        headline = f"{wording.listed(best, 'and')} cannot be told apart, for fairness or accuracy."
        return Verdict("plain", headline, sentences)
    sentences.insert(
        0, f"On real rows, an attribute changes its decision for {_share(rows[best[0]])}."
    )
    if len(rows) == 1:
        return Verdict("plain", f"Only {best[0]} met its conditions with no caution.", sentences)
    what = (
        "the fairest on real rows" if len(fairest) == 1 else "the most accurate of the fairest runs"
    )
    return Verdict("plain", f"{best[0]} is {what}.", sentences)


def _differences(reports: list[Report]) -> Iterator[str]:
    if len({each.after.fingerprints.data for each in reports}) > 1:
        yield "They were measured on different test rows."
    if len({each.after.attributes for each in reports}) > 1:
        yield "They have different sensitive attributes."
    elif not reports[0].after.attributes:
        yield _UNMEASURED


def _together(measurement: Measurement) -> list[Unfairness]:
    """For each population that has a rate, the real rows first."""
    populations: tuple[Population, ...] = ("data", "domain")
    last = (entry for name in populations for entry in measurement.entries(name)[-1:])
    return [entry for entry in last if entry.rate is not None]


def _is_below(one: Unfairness, other: Unfairness) -> bool:
    return (one.high or 0) < (other.low or 0)


def _attributes(entry: Unfairness) -> str:
    return wording.listed(entry.attributes)


def _opening(entry: Unfairness) -> str:
    people = f"{entry.total:,} possible applicants"
    whom = f"all {people}" if entry.exact else f"{people} drawn at random"
    if entry.population == "data":
        whom = f"the {entry.total:,} measured rows"
    return f"Among {whom}, {_attributes(entry)} alone"


def _share(entry: Unfairness) -> str:
    if entry.proven:
        return "no one"
    if entry.count or entry.exact:
        return f"{'at least ' if entry.lower_bound else ''}{percent(entry.rate or 0)}"
    return f"none (up to {percent(entry.high or 0)} cannot be ruled out)"
