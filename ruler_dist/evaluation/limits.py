"""The gates that users set. Each is met only if a whole interval is within its limit."""

from collections.abc import Iterator, Mapping
from typing import Literal, TypeVar

from ruler_dist.config.schema import Limits
from ruler_dist.core.notices import Notice
from ruler_dist.evaluation import wording
from ruler_dist.evaluation.intervals import size_to_pass
from ruler_dist.evaluation.measurement import POPULATIONS, Gate, Measurement, Population, Unfairness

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
            yield Gate(
                name=population,
                limit=limit,
                value=1 if entry.high is None else entry.high,
                status=status,
                message=f"On {'the whole domain' if entry.exact else noun}, {reason}",
                needed=needed,
            )
    if limits.ratio is not None and measurement.groups:
        bounds = {
            each: (-(1 if each.ratio_high is None else each.ratio_high), -(each.ratio_low or 0))
            for each in measurement.groups
        }
        status, worst = _worst(bounds, -limits.ratio)
        ratio = f"{worst.attribute} {worst.group!r} has a ratio of {wording.ratio(worst)}"
        message = (
            f"Of all groups, {ratio}, {_VERDICTS[status]} the least ratio of {limits.ratio:g}."
        )
        value = min(each.ratio_low or 0 for each in measurement.groups)
        status = "fail" if measurement.collapsed else status
        yield Gate(name="ratio", limit=limits.ratio, value=value, status=status, message=message)
    if limits.proxy is not None and measurement.groups:
        yield _proxy_gate(measurement, limits.proxy)


def skipped_notices(measurement: Measurement, limits: Limits) -> Iterator[Notice]:
    for name in Limits.__struct_fields__:
        population: Population = "domain" if name == "domain" else "data"
        if getattr(limits, name) is not None and not measurement.entries(population):
            told = f"gate.{name} was not checked: {POPULATIONS[population]} were not measured."
            yield Notice("gate_skipped", told)


def _proxy_gate(measurement: Measurement, limit: float) -> Gate:
    bounds = {
        gap: (max(gap.proxy_low, -gap.proxy_high, 0), max(-gap.proxy_low, gap.proxy_high))
        for gap in measurement.gaps
        if gap.proxy_low is not None and gap.proxy_high is not None
    }
    if not bounds:
        message = "No proxy part could be measured: the rows hold one group of each attribute."
        return Gate(name="proxy", limit=limit, value=1, status="inconclusive", message=message)
    status, worst = _worst(bounds, limit)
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
        grid = " Values between the steps of a sensitive attribute were not tried."
        reason = f"unfairness is at most {high}, within the limit of {most}."
        return "pass", reason + grid * entry.lower_bound, None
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
