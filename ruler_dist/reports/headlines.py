"""The verdict in plain words, with which a report opens."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ruler_dist.evaluation import wording
from ruler_dist.evaluation.intervals import interval
from ruler_dist.evaluation.measurement import Measurement, Population, Unfairness
from ruler_dist.evaluation.wording import percent
from ruler_dist.runs.report import Report

Tone = Literal["good", "caution", "bad", "plain"]

POPULATIONS = {"domain": "possible applicants", "data": "real rows"}
_UNMEASURED = "No sensitive attribute was named, so discrimination was not measured."
_CAUTIONS = {
    "proxy_gap": "bias remains in other features",
    "ratio_fell": "a group now fares worse",
    "selection_moved": "the overall outcome has moved",
}


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    sentences: list[str]


def of_measurement(measurement: Measurement) -> Verdict:
    entries = _together(measurement)
    sentences = wording.proof(measurement) + [
        f"{_opening(entry)} changes the decision for {_share(entry)}."
        for entry in entries
        if not entry.proven
    ]
    sentences += _ratios(measurement)
    if measurement.accuracy is not None:
        sentences.append(f"Its accuracy is {measurement.accuracy:.2%}.")
    statuses, ignored = {gate.status for gate in measurement.gates}, measurement.ignored
    has_parts = any(gap.proxy is not None for gap in measurement.gaps)
    tone: Tone = "good" if statuses else "plain"
    if measurement.collapsed:
        tone, headline = "bad", "gives everyone one answer, so its rates mean nothing"
    elif not measurement.unfairness:
        headline = "was measured for robustness alone, as no sensitive attribute was named"
    elif "fail" in statuses:
        is_rate = any(g.status == "fail" and g.name in POPULATIONS for g in measurement.gates)
        tone, headline = (
            "bad",
            "discriminates more often than its limits allow"
            if is_rate
            else "is outside its limits",
        )
    elif "inconclusive" in statuses:
        tone, headline = "bad", "cannot be shown to be within its limits"
    elif any(each.code == "proxy_gap" for each in measurement.warnings):
        tone, headline = "caution", "discriminates through features that stand in for an attribute"
    elif ignored and not has_parts and not any(entry.count for entry in entries):
        tone = "plain"
        headline = f"ignores {wording.listed(ignored, 'and')}, but was not checked for proxies"
    elif statuses:
        tone, headline = "plain" if ignored and not has_parts else tone, "is within its limits"
    elif any(entry.count for entry in entries):
        headline = f"treats some people differently for their {_attributes(entries[0])} alone"
    elif ignored:
        headline = f"ignores {wording.listed(ignored, 'and')}, and shows no clear use of proxies"
    else:
        headline = (
            f"was never seen to treat a person differently for {_attributes(entries[0])} alone"
        )
    return Verdict(tone, f"This model {headline}.", sentences)


def of_repair(report: Report) -> Verdict:
    before, after = report.before, report.after
    pairs = list(zip(_together(before), _together(after), strict=True))
    sentences = [
        f"{_opening(new)} changed the decision for {_share(old)} before, and {_share(new)} after."
        for old, new in pairs
    ]
    sentences = wording.proof(after) + sentences + _ratios(after, before)
    sentences += [_UNMEASURED] * (not after.unfairness)
    if before.accuracy is not None:
        sentences.append(f"Accuracy went from {before.accuracy:.2%} to {after.accuracy:.2%}.")
    if before.rmse is not None and after.rmse is not None:
        sentences.append(
            f"The typical error went from {wording.amount(before.rmse)} "
            f"to {wording.amount(after.rmse)}."
        )
    if (changes := report.changes) is not None:
        sentences.append(
            f"{changes.changed:,} of {changes.rows:,} decisions changed, {changes.needless:,} of "
            "them where no attribute had mattered."
        )
    if any(gate.name == "class_constraints" for gate in report.gates):
        was, now = (max(c.natural_error or 0 for c in each.classes) for each in (before, after))
        sentences.append(f"The worst class's error went from {was:.2%} to {now:.2%}.")
    rose, fell = (
        [POPULATIONS[one.population] for one, other in each if _is_below(one, other)]
        for each in (pairs, [pair[::-1] for pair in pairs])
    )
    tone: Tone = "plain"
    if not report.passed:
        tone, headline = "bad", "did not meet its conditions"
    elif any(gate.name == "beats_majority" for gate in report.gates):
        headline = "met its limits on each class's errors"
        headline += ", but added to individual discrimination" if rose else ""
        sentences.append('"Before" is the adversarially pre-trained model.')
    elif rose:
        tone, headline = "bad", f"added to individual discrimination on {' and '.join(rose)}"
    elif not any(old.count for old, _ in pairs):
        fell_too = any(w.code == "proxy_gap" for w in before.warnings)
        tone = "good" if fell_too else "plain"
        headline = (
            "removed the bias that came through other features"
            if fell_too
            else "found no individual discrimination to remove"
        )
    elif all(new.proven for _, new in pairs):
        tone, headline = "good", "removed all individual discrimination, and that is proven"
    elif len(fell) == len(pairs):
        most = all(2 * (new.high or 0) < (old.low or 0) for old, new in pairs)
        tone = "good"
        headline = f"removed {'most' if most else 'some'} of the individual discrimination"
    elif fell:
        headline = f"clearly reduced individual discrimination on {fell[0]} only"
    else:
        headline = "made no clear change to individual discrimination"
    if cautions := [_CAUTIONS[each.code] for each in report.warnings if each.code in _CAUTIONS]:
        headline = headline.removesuffix(", and that is proven").replace(
            "the bias that", "bias that"
        )
        tone, headline = (
            "bad" if tone == "bad" else "caution",
            f"{headline}, but {wording.listed(cautions, 'and')}",
        )
    return Verdict(tone, f"The repair {headline}.", sentences)


def of_comparison(reports: Mapping[str, Report]) -> Verdict:
    cautions = list(_differences(list(reports.values())))
    if cautions:
        return Verdict(
            "plain", "These runs were not judged alike, so compare them with care.", cautions
        )
    passing = {name: report.after for name, report in reports.items() if report.passed}
    if not passing:
        return Verdict("bad", "None of these runs met its conditions.", [])
    warned = {name for name in passing if any(w.code in _CAUTIONS for w in reports[name].warnings)}
    sentences = [f"{name} did not meet its conditions." for name in reports if name not in passing]
    sentences += [
        f"{name} has a warning about groups, below." for name in passing if name in warned
    ]
    rows = {
        name: after.entries("data")[-1] for name, after in passing.items() if name not in warned
    }
    if not rows:
        return Verdict("caution", "Each of these runs leaves a concern.", sentences)
    level = [
        name for name in rows if not any(_is_below(other, rows[name]) for other in rows.values())
    ]
    accuracies = {
        name: interval((passing[name].accuracy or 0) * rows[name].total, rows[name].total)
        for name in level
    }
    best = [
        name for name in level if accuracies[name][1] >= max(low for low, _ in accuracies.values())
    ]
    if len(best) > 1:
        headline = f"{wording.listed(best, 'and')} cannot be told apart, for fairness or accuracy."
        return Verdict("plain", headline, sentences)
    sentences.insert(
        0, f"On real rows, an attribute changes its decision for {_share(rows[best[0]])}."
    )
    if len(rows) == 1:
        return Verdict("plain", f"Only {best[0]} leaves no concern.", sentences)
    what = (
        "the fairest on real rows" if len(level) == 1 else "the most accurate of the fairest runs"
    )
    return Verdict("plain", f"{best[0]} is {what}.", sentences)


def _ratios(measurement: Measurement, before: Measurement | None = None) -> list[str]:
    """A sentence on the group that fares worst."""
    if not (lowest := wording.lowest_ratios(measurement)):
        return []
    group = min(lowest, key=lambda each: each.ratio or 0)
    was = before.groups[measurement.groups.index(group)].ratio if before and before.groups else None
    what = (
        "gets on average {} times as much"
        if measurement.is_regression
        else "is selected {} times as often"
    )
    return [
        f"{group.attribute} “{group.group}” {what.format(f'{group.ratio:.2f}')} as the group that "
        f"fares best{'' if was is None else f' ({was:.2f} before)'}."
    ]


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
