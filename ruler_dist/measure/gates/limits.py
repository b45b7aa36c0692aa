"""The gates that users set. Each is met only if a whole interval is within its limit."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from ruler_dist.config.schema import Limits
from ruler_dist.core.notices import Notice
from ruler_dist.domain.rows import Flaw
from ruler_dist.measure.gates.judging import (
    MOST_SMALL_GROUPS,
    VERDICTS,
    Finding,
    Status,
    judge,
    named,
)
from ruler_dist.measure.gates.proxy_gate import proxy_limit_gate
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
        yield _if_known(proxy_limit_gate(measurement, limits.proxy), measurement)


def skipped_notices(measurement: Measurement, limits: Limits) -> Iterator[Notice]:
    for name in Limits.__struct_fields__:
        if name == "ratio_drop":  # It is a repair's, and those always measure real rows.
            continue
        population: Population = "domain" if name == "domain" else "data"
        if getattr(limits, name) is not None and not (
            measurement.entries(population) or measurement.is_log
        ):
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
    findings, obstacles = list(_intersections(measurement)), []
    for comparison in measurement.comparisons:
        if obstacle := _obstacle(measurement, comparison):
            obstacles.append(obstacle)
        if comparison not in measurement.mostly_not_known:
            findings += _ratios(measurement, comparison)
    return _min_ratio_gate(measurement, "ratio", limit, findings, obstacles)


def _error_ratio_gate(measurement: Measurement, field: str, limit: float) -> Gate:
    """For the ratio of true, or of false, positive rates."""
    noun, findings, obstacles = RATIO_NOUNS[field], [], []
    for comparison in measurement.comparisons:
        if obstacle := _obstacle(measurement, comparison):
            obstacles.append(obstacle)
        for rate in measurement.rates(comparison.attribute):
            ratio, low, high = (getattr(rate, field + end) for end in ("", "_low", "_high"))
            if ratio is None:
                obstacles.append(f"{rate.name} has no {noun}, for want of labelled rows")
                continue
            text = f"{rate.name} has a {noun} of {ratio:.2f} {wording.bounds(low, high)}"
            high = math.inf if high is None else high
            # A reference that was chosen for its size alone may itself be the group that is harmed.
            if comparison.choice == "largest" and ratio > 1:
                low = min(low, 1 / high)
            findings.append(Finding(rate.name, text, -high, -low))
    return _min_ratio_gate(measurement, field, limit, findings, obstacles)


def _min_ratio_gate(
    measurement: Measurement, name: str, limit: float, findings: list[Finding], obstacles: list[str]
) -> Gate:
    """The ``findings`` have their ratios negated, so that the limit is an upper one."""
    judgement = judge([*findings, *_slices(measurement, name)], -limit)
    status, message = judgement.status, f"gate.{name} cannot be judged: no group has a ratio."
    if judgement.deciding:
        worst = judgement.deciding[0].text
        message = f"Of all groups, {worst}, {VERDICTS[status]} the minimum ratio of {limit:g}."
        message += judgement.others
    if measurement.collapsed:
        status, message = "fail", "The ratios mean nothing: the model gives one answer for all."
    elif obstacles and status != "fail":
        status, message = "inconclusive", f"gate.{name} cannot be judged: {obstacles[0]}."
    elif unseen := [each.name for each in measurement.groups if each.selected is None]:
        message += f" Too few rows to judge: {named(unseen, MOST_SMALL_GROUPS)}."
    counted = [*judgement.deciding, *(each for each in findings if each.must_settle)]
    value = min((-each.high for each in counted), default=0)
    return Gate(name=name, limit=limit, value=value, status=status, message=message)


def _obstacle(measurement: Measurement, comparison: Comparison) -> str | None:
    """Why an attribute's ratios cannot speak for it, if they cannot."""
    name, rates = comparison.attribute, measurement.rates(comparison.attribute)
    if comparison.choice is None and comparison.reference is not None:
        return f"the reference group of {name}, {comparison.reference!r}, has too few rows"
    if len(rates) < 2:
        return f"under two groups of {name} have enough rows"
    if 2 * sum(each.rows for each in rates) < measurement.real_rows:
        return f"most rows are in no group of {name} that has enough rows"
    if any(each.ratio is None for each in rates):
        return f"a group of {name} has no ratio, as a rate or a mean is zero or less"
    return None


def _ratios(measurement: Measurement, comparison: Comparison) -> Iterator[Finding]:
    """Each of an attribute's ratios that a limit applies to."""
    reference = f"{comparison.attribute} {comparison.reference!r}"
    for rate in measurement.rates(comparison.attribute):
        if rate.group == comparison.reference or rate.ratio is None:
            continue
        low, high = rate.ratio_bounds
        text = f"{rate.name} has a ratio of {wording.ratio(rate)} to {comparison.reference!r}"
        yield Finding(rate.name, text, -high, -low)
        # A reference that was chosen for its size alone may itself be the group that is harmed.
        if comparison.choice == "largest" and rate.ratio > 1:
            text = f"{reference} has a ratio of {1 / rate.ratio:.2f} to {rate.group!r}"
            yield Finding(reference, text, -1 / low if low else -math.inf, -1 / high)


def _intersections(measurement: Measurement) -> Iterator[Finding]:
    """They are many and small, so one that is not settled does not keep a pass away."""
    reference = measurement.reference(measurement.intersected or "")
    for rate in measurement.intersections:
        if rate.ratio is not None and reference is not None:
            low, high = rate.ratio_bounds
            text = f"{rate.name} has a ratio of {wording.ratio(rate)} to {reference.group!r}"
            yield Finding(rate.name, text, -high, -low, must_settle=False)


def _slices(measurement: Measurement, field: str) -> Iterator[Finding]:
    """As with intersections, only one that is clearly beyond the limit counts."""
    named = {each.attribute for each in measurement.comparisons if each.choice == "named"}
    for part in measurement.slices:
        where = f"where {measurement.by} is {part.value!r}"
        for rate in part.groups:
            ratio, low, high = (getattr(rate, field + end) for end in ("", "_low", "_high"))
            if ratio is None:
                continue
            name = f"{rate.name} {where}"
            text = f"{rate.name} has a {RATIO_NOUNS[field]} of {ratio:.2f} "
            text += f"{wording.bounds(low, high)} {where}"
            if high is not None:
                yield Finding(name, text, -high, -low, must_settle=False)
            # The whole's best group may be the one that is harmed in a slice.
            if low > 1 and rate.attribute not in named:
                text += f", and so the reference has {1 / ratio:.2f}"
                least = 0 if high is None else 1 / high
                yield Finding(name, text, -1 / low, -least, must_settle=False)


def _judge(entry: Unfairness, limit: float, collapsed: bool) -> tuple[Status, str, int | None]:
    if collapsed:
        return "fail", "the rate means nothing: the model gives one answer for all.", None
    if entry.rate is None or entry.low is None or entry.high is None:
        return "inconclusive", "there is no rate: the model is given no sensitive attribute.", None
    rate, high, most = (f"{100 * share:.3g}%" for share in (entry.rate, entry.high, limit))
    if entry.proven:
        return "pass", "no decision can change with a sensitive attribute: that is proven.", None
    status = judge([Finding("", "", entry.low, entry.high)], limit).status
    if status == "pass":
        tried = " over the sensitive values that were tried" if entry.lower_bound else ""
        return "pass", f"unfairness{tried} is at most {high}, within the limit of {most}.", None
    if status == "fail":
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
