"""The verdict in plain words, with which a report opens."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ruler_dist.evaluation.measurement import POPULATIONS, Measurement, Population, Unfairness
from ruler_dist.evaluation.wording import percent
from ruler_dist.reports.report import Report

Tone = Literal["good", "bad", "plain"]


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    sentences: list[str]


def of_measurement(measurement: Measurement) -> Verdict:
    entries = _together(measurement)
    sentences = [
        f"{_opening(entry)} changes the decision for {_share(entry)}." for entry in entries
    ]
    if measurement.accuracy is not None:
        sentences.append(f"Its accuracy is {measurement.accuracy:.2%}.")
    statuses = {gate.status for gate in measurement.gates}
    tone: Tone = "good" if statuses else "plain"
    if measurement.collapsed:
        tone, headline = "bad", "gives everyone one answer, so its rates mean nothing"
    elif not entries:
        tone, headline = "plain", "is given no sensitive attribute, so it has no rate"
    elif "fail" in statuses:
        tone, headline = "bad", "discriminates more often than its limits allow"
    elif "inconclusive" in statuses:
        tone, headline = "bad", "cannot be shown to be within its limits"
    elif statuses:
        headline = "is within its limits"
    elif any(entry.count for entry in entries):
        headline = f"treats some people differently for their {_attributes(entries[0])} alone"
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
    if before.accuracy is not None:
        sentences.append(f"Accuracy went from {before.accuracy:.2%} to {after.accuracy:.2%}.")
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
    elif len(fell) == len(pairs):
        most = all(2 * (new.high or 0) < (old.low or 0) for old, new in pairs)
        tone = "good"
        headline = f"removed {'most' if most else 'some'} of the individual discrimination"
    elif fell:
        headline = f"clearly reduced individual discrimination on {fell[0]} only"
    else:
        headline = "made no clear change to individual discrimination"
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
    rows = {name: after.entries("data")[-1] for name, after in passing.items()}
    fairest = min(rows, key=lambda name: rows[name].high or 0)
    level = [name for name in rows if not _is_below(rows[fairest], rows[name])]
    best = max(level, key=lambda name: passing[name].accuracy or 0)
    sentences = [
        f"Its unfairness there is {_share(rows[best])}, at {passing[best].accuracy:.2%} accuracy."
    ]
    sentences += [f"{name} did not meet its conditions." for name in reports if name not in passing]
    if len(level) == 1:
        return Verdict("plain", f"{best} is the fairest on real rows.", sentences)
    tie = f"{', '.join(level)} cannot be told apart for fairness on real rows."
    return Verdict("plain", f"{best} is the most accurate of the fairest runs.", [*sentences, tie])


def _differences(reports: list[Report]) -> Iterator[str]:
    if len({each.after.fingerprints.data for each in reports}) > 1:
        yield "They were measured on different test rows."
    if len({each.after.unfairness[-1].attributes for each in reports}) > 1:
        yield "They have different sensitive attributes."


def _together(measurement: Measurement) -> list[Unfairness]:
    """For each population that has a rate, the real rows first."""
    populations: tuple[Population, ...] = ("data", "domain")
    last = (entry for name in populations for entry in measurement.entries(name)[-1:])
    return [entry for entry in last if entry.rate is not None]


def _is_below(one: Unfairness, other: Unfairness) -> bool:
    return (one.high or 0) < (other.low or 0)


def _attributes(entry: Unfairness) -> str:
    *others, last = entry.attributes
    return f"{', '.join(others)} or {last}" if others else last


def _opening(entry: Unfairness) -> str:
    people = f"{entry.total:,} possible people"
    whom = f"all {people}" if entry.exact else f"{people} drawn at random"
    if entry.population == "data":
        whom = f"the {entry.total:,} measured rows"
    return f"Among {whom}, {_attributes(entry)} alone"


def _share(entry: Unfairness) -> str:
    if entry.count or entry.exact:
        return f"{'at least ' if entry.lower_bound else ''}{percent(entry.rate or 0)}"
    return f"none (up to {percent(entry.high or 0)} cannot be ruled out)"
