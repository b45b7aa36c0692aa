"""The gates that users set. Each is met only if a whole interval is within its limit."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, TypeVar

from msgspec.structs import replace

from ruler_dist.config.schema import Limits
from ruler_dist.core.notices import Notice
from ruler_dist.domain.rows import Flaw
from ruler_dist.measure.gates.warnings import unidentified_gaps
from ruler_dist.results import wording
from ruler_dist.results.aims import RATIO_NOUNS
from ruler_dist.results.measurement import (
    POPULATIONS,
    Comparison,
    Gate,
    Measurement,
    Population,
    Unfairness,
)
from ruler_dist.stats.intervals import size_to_pass

Status = Literal["pass", "fail", "inconclusive"]
T = TypeVar("T")
_VERDICTS = {"pass": "which meets", "fail": "which misses", "inconclusive": "and may miss"}


def limit_gates(measurement: Measurement, limits: Limits) -> Iterator[Gate]:
    """One for each limit whose population was measured."""
    for population, noun in POPULATIONS.items():
        limit, entries = getattr(limits, population), measurement.entries(population)
        if limit is not None and entries:
            entry = entries[-1]
            status, reason, needed = _judge(entry, limit, measurement.collapsed)
            gate = Gate(
                name=population,
                limit=limit,
                value=1 if entry.high is None else entry.high,
                status=status,
                message=f"On {'all ' if entry.exact else ''}{noun}, {reason}",
                needed=needed,
            )
            if status != "pass" or entry.proven:
                yield gate
            elif population == "data":
                yield _if_known(gate, measurement)
            else:
                yield _if_as_declared(gate, measurement, "out_of_range")
    if limits.ratio is not None and measurement.comparisons:
        yield _if_known(_ratio_gate(measurement, limits.ratio), measurement)
    for field in ("tpr_ratio", "fpr_ratio"):
        if (limit := getattr(limits, field)) is not None and measurement.comparisons:
            yield _if_known(_error_ratio_gate(measurement, field, limit), measurement)
    if limits.proxy is not None and measurement.comparisons:
        yield _if_known(_proxy_gate(measurement, limits.proxy), measurement)


def skipped_notices(measurement: Measurement, limits: Limits) -> Iterator[Notice]:
    for name in Limits.__struct_fields__:
        population: Population = "domain" if name == "domain" else "data"
        if getattr(limits, name) is not None and not measurement.entries(population):
            message = f"gate.{name} was not checked: {POPULATIONS[population]} were not measured."
            yield Notice("gate_skipped", message)


def _if_known(gate: Gate, measurement: Measurement) -> Gate:
    """A gate says nothing of an attribute that most rows lack. Another may still fail it."""
    lacking = measurement.mostly_not_known
    if not lacking or (gate.status == "fail" and len(lacking) < len(measurement.comparisons)):
        return _if_as_declared(gate, measurement, "unseen_category")
    message = (
        f"gate.{gate.name} cannot be judged: {wording.not_known(measurement, lacking[0])}. "
        "Check that the rows spell it as the config does."
    )
    return replace(gate, status="inconclusive", message=message)


def _if_as_declared(gate: Gate, measurement: Measurement, flaw: Flaw) -> Gate:
    """A pass is not about these people if most have a value that the config does not allow."""
    flawed = [each for each in measurement.mostly_undeclared if each.kind == flaw]
    if gate.status != "pass" or not flawed:
        return gate
    message = (
        f"gate.{gate.name} cannot be judged: in {flawed[0].rows:,} rows, which is most, "
        f"{flawed[0].column!r} has a value that the config does not declare."
    )
    return replace(gate, status="inconclusive", message=message)


def _ratio_gate(measurement: Measurement, limit: float) -> Gate:
    bounds: dict[str, tuple[float, float]] = {}
    obstacles = []
    for comparison in measurement.comparisons:
        if obstacle := _obstacle(measurement, comparison):
            obstacles.append(obstacle)
        if comparison not in measurement.mostly_not_known:
            bounds |= {text: (-high, -low) for text, low, high in _ratios(measurement, comparison)}
    return _least_ratio_gate(measurement, "ratio", limit, bounds, obstacles)


def _error_ratio_gate(measurement: Measurement, field: str, limit: float) -> Gate:
    """For the ratio of true, or of false, positive rates."""
    noun, bounds, obstacles = RATIO_NOUNS[field], dict[str, tuple[float, float]](), []
    for comparison in measurement.comparisons:
        name, rates = comparison.attribute, measurement.rates(comparison.attribute)
        if obstacle := _obstacle(measurement, comparison):
            obstacles.append(obstacle)
        for rate in rates:
            ratio, low, high = (getattr(rate, field + end) for end in ("", "_low", "_high"))
            if ratio is None:
                obstacles.append(f"{name} {rate.group!r} has no {noun}, for want of labelled rows")
                continue
            text = f"{name} {rate.group!r} has a {noun} of {ratio:.2f} {wording.bounds(low, high)}"
            bounds[text] = -(math.inf if high is None else high), -low
            # A reference that was chosen for its size alone may itself be the group that is harmed.
            if comparison.choice == "largest" and ratio > 1:
                bounds[text] = bounds[text][0], max(-low, 0 if high is None else -1 / high)
    return _least_ratio_gate(measurement, field, limit, bounds, obstacles)


def _least_ratio_gate(
    measurement: Measurement,
    name: str,
    limit: float,
    bounds: Mapping[str, tuple[float, float]],
    obstacles: list[str],
) -> Gate:
    """``bounds`` has each ratio in words, with its interval negated, as ``_worst`` needs it."""
    status: Status = "inconclusive"
    if bounds:
        status, worst = _worst(bounds, -limit)
        message = f"Of all groups, {worst}, {_VERDICTS[status]} the least ratio of {limit:g}."
    if measurement.collapsed:
        status, message = "fail", "The ratios mean nothing: the model gives one answer for all."
    elif obstacles and status != "fail":
        status, message = "inconclusive", f"gate.{name} cannot be judged: {obstacles[0]}."
    elif unseen := sum(each.selected is None for each in measurement.groups):
        message += f" {wording.counted(unseen, 'group')} had too few rows to be judged."
    value = min((-low for _, low in bounds.values()), default=0)
    return Gate(name=name, limit=limit, value=value, status=status, message=message)


def _obstacle(measurement: Measurement, comparison: Comparison) -> str | None:
    """Why an attribute's ratios cannot speak for it, if they cannot."""
    name, rates = comparison.attribute, measurement.rates(comparison.attribute)
    if comparison.choice is None and comparison.reference is not None:
        return f"the reference group of {name}, {comparison.reference!r}, has too few rows"
    if len(rates) < 2:
        return f"under two groups of {name} have enough rows"
    if 2 * sum(each.rows for each in rates) < measurement.entries("data")[0].total:
        return f"most rows are in no group of {name} that has enough rows"
    if any(each.ratio is None for each in rates):
        return f"a group of {name} has no ratio, as a rate or a mean is zero or less"
    return None


def _ratios(measurement: Measurement, comparison: Comparison) -> Iterator[tuple[str, float, float]]:
    """Each ratio that a limit applies to: in words, and then its bounds."""
    name, reference = comparison.attribute, comparison.reference
    for rate in measurement.rates(name):
        if rate.group == reference or rate.ratio is None:
            continue
        low, high = rate.ratio_bounds
        ratio = f"{name} {rate.group!r} has a ratio of {wording.ratio(rate)} to {reference!r}"
        yield ratio, low, high
        # A reference that was chosen for its size alone may itself be the group that is harmed.
        if comparison.choice == "largest" and rate.ratio > 1:
            ratio = f"{name} {reference!r} has a ratio of {1 / rate.ratio:.2f} to {rate.group!r}"
            yield ratio, 1 / high, 1 / low if low else math.inf


def _proxy_gate(measurement: Measurement, limit: float) -> Gate:
    bounds = {
        gap: (max(gap.proxy_low, -gap.proxy_high, 0), max(-gap.proxy_low, gap.proxy_high))
        for gap in measurement.gaps
        if gap.proxy_low is not None and gap.proxy_high is not None
    }
    if not bounds:
        message = "gate.proxy cannot be judged: no proxy part could be measured on these rows."
        return Gate(name="proxy", limit=limit, value=1, status="inconclusive", message=message)
    status, worst = _worst(bounds, limit)
    if status == "pass" and (gaps := unidentified_gaps(measurement)):
        message = f"gate.proxy cannot be judged for {gaps[0].attribute}: {gaps[0].untold}."
        return Gate(name="proxy", limit=limit, value=1, status="inconclusive", message=message)
    part, low, high, most = (
        wording.gap(measurement, each)
        for each in (worst.proxy, worst.proxy_low, worst.proxy_high, limit)
    )
    message = (
        f"The proxy part of the gap of {worst.attribute} {worst.group!r} is {part} ({low} to "
        f"{high}), {_VERDICTS[status]} the limit of {most[1:]}."
    )
    value = max(high for _, high in bounds.values())
    return Gate(name="proxy", limit=limit, value=value, status=status, message=message)


def _worst(bounds: Mapping[T, tuple[float, float]], limit: float) -> tuple[Status, T]:
    """The status of intervals that must all lie below a limit, and the one that decides it."""
    if bounds[worst := max(bounds, key=lambda each: bounds[each][0])][0] > limit:
        return "fail", worst
    worst = max(bounds, key=lambda each: bounds[each][1])
    return "pass" if bounds[worst][1] <= limit else "inconclusive", worst


def _judge(entry: Unfairness, limit: float, collapsed: bool) -> tuple[Status, str, int | None]:
    if collapsed:
        return "fail", "the rate means nothing: the model gives one answer for all.", None
    if entry.rate is None or entry.low is None or entry.high is None:
        return "inconclusive", "there is no rate: the model is given no sensitive attribute.", None
    rate, high, most = (f"{100 * share:.3g}%" for share in (entry.rate, entry.high, limit))
    if entry.proven:
        return "pass", "no decision can change with a sensitive attribute: that is proven.", None
    if entry.high <= limit:
        tried = " over the sensitive values that were tried" if entry.lower_bound else ""
        return "pass", f"unfairness{tried} is at most {high}, within the limit of {most}.", None
    if entry.low > limit:
        return "fail", f"unfairness is {rate}, above the limit of {most}.", None
    reason = f"unfairness is {rate} and may be up to {high}, against a limit of {most}."
    if not limit:
        return (
            "inconclusive",
            f"{reason} No sample can show zero: only --exact or a proof can.",
            None,
        )
    if entry.rate >= limit:
        return "inconclusive", f"{reason} At this rate, a larger sample would fail.", None
    needed = size_to_pass(entry.rate, limit)
    advice = (
        f"The sample of {entry.total:,} is too small to pass: at this rate it needs {needed:,}."
    )
    return "inconclusive", f"{reason} {advice}", needed
