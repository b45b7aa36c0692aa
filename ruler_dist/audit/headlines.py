"""The verdict in plain words, with which a report opens."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ruler_dist.measure.measurement import Measurement, Population, Unfairness
from ruler_dist.measure.wording import percent
from ruler_dist.runs.report import Report


class Verdict(NamedTuple):
    tone: Literal["good", "bad", "plain"]
    headline: str
    sentences: list[str]


def of_measurement(measurement: Measurement) -> Verdict:
    entries = _together(measurement)
    sentences = [f"Among {_whom(entry)}, it does so for {_share(entry)}." for entry in entries]
    if measurement.accuracy is not None:
        sentences.append(f"Its accuracy is {measurement.accuracy:.2%}.")
    if not entries:
        return Verdict(
            "plain", "This model is given no sensitive attribute, so it has no rate.", sentences
        )
    changes = f"decision when only {_attributes(entries[0])} changes."
    if measurement.collapsed:
        return Verdict(
            "bad", "This model gives everyone one answer, so its rates mean nothing.", []
        )
    if not measurement.passed:
        return Verdict(
            "bad",
            f"This model is not shown to be within its limits for changing a {changes}",
            sentences,
        )
    tone: Literal["good", "plain"] = "good" if measurement.gates else "plain"
    if any(entry.count for entry in entries):
        within = "Within its limits, this" if measurement.gates else "This"
        return Verdict(tone, f"{within} model sometimes changes a {changes}", sentences)
    return Verdict(tone, f"This model was never seen to change a {changes}", sentences)


def of_repair(report: Report) -> Verdict:
    pairs = list(zip(_together(report.before), _together(report.after), strict=True))
    sentences = [
        f"Among {_whom(new)}, changing only {_attributes(new)} changed the decision for "
        f"{_share(old)} before, and for {_share(new)} after."
        for old, new in pairs
    ]
    sentences.append(
        f"Accuracy went from {report.before.accuracy:.2%} to {report.after.accuracy:.2%}."
    )
    if not report.passed:
        return Verdict("bad", "The repair did not meet its conditions.", sentences)
    if any(_is_below(old, new) for old, new in pairs):
        return Verdict(
            "bad", "The repair left more individual discrimination than it found.", sentences
        )
    if all(_is_below(new, old) for old, new in pairs):
        most = all(2 * (new.high or 0) < (old.low or 0) for old, new in pairs)
        headline = (
            f"The repair removed {'most' if most else 'some'} of the individual discrimination."
        )
        return Verdict("good", headline, sentences)
    if any(_is_below(new, old) for old, new in pairs):
        return Verdict(
            "plain", "The repair is clearly fairer on one of the two populations only.", sentences
        )
    return Verdict(
        "plain", "The repair made no clear change to individual discrimination.", sentences
    )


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


def _whom(entry: Unfairness) -> str:
    if entry.population == "data":
        return f"the {entry.total:,} rows of the data"
    people = f"{entry.total:,} possible people"
    return f"all {people}" if entry.exact else f"{people} drawn at random"


def _share(entry: Unfairness) -> str:
    if entry.count or entry.exact:
        return f"{'at least ' if entry.lower_bound else ''}{percent(entry.rate or 0)}"
    return f"none (up to {percent(entry.high or 0)} cannot be ruled out)"
