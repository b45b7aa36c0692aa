"""The gates that users set: limits on the upper bound of a rate."""

from collections.abc import Iterator
from typing import Literal

from ruler_dist.config.schema import Limits
from ruler_dist.evaluation.intervals import size_to_pass
from ruler_dist.evaluation.measurement import POPULATIONS, Gate, Measurement, Unfairness

Status = Literal["pass", "fail", "inconclusive"]


def limit_gates(measurement: Measurement, limits: Limits) -> Iterator[Gate]:
    """One for each population that has a limit and was measured, on all attributes together."""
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
