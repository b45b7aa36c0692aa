"""The gates on proxy parts: the user's own, and the one that holds ``neutral`` to its word."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ruler_dist.config.schema import Repair
from ruler_dist.core.notices import Notice
from ruler_dist.measure.gates.judging import (
    MOST_SMALL_GROUPS,
    VERDICTS,
    Finding,
    Judgement,
    Status,
    judge,
    named,
)
from ruler_dist.measure.gates.warnings import MEMORISED, is_large, unidentified_gaps, warned_gaps
from ruler_dist.results import wording
from ruler_dist.results.measurement import Gap, Gate, Measurement

# A part that lies right at its limit would take endless rows to settle. It is taken to lie at least
# this share of the limit away.
_LEAST_DISTANCE = 0.2


def proxy_limit_gate(measurement: Measurement, limit: float) -> Gate:
    """``gate.proxy``, which every group must be shown to meet."""
    findings = [
        _finding(measurement, gap, must_settle=gap.attribute != measurement.intersected)
        for gap in measurement.gaps
        if gap.proxy is not None
    ]
    judgement = judge(findings, limit)
    untold = [e for e in unidentified_gaps(measurement) if e.attribute != measurement.intersected]
    if not judgement.deciding:
        message = "gate.proxy cannot be judged: no proxy part could be measured on these rows."
    elif judgement.status == "pass" and untold:
        message = f"gate.proxy cannot be judged for {untold[0].attribute}: {untold[0].untold}."
    else:
        message = _sentence(measurement, judgement, limit)
        value = max(each.high for each in judgement.deciding)
        return Gate(
            name="proxy", limit=limit, value=value, status=judgement.status, message=message
        )
    return Gate(name="proxy", limit=limit, value=1, status="inconclusive", message=message)


@dataclass(frozen=True)
class ProxyVerdict:
    """What the test rows say of the proxy parts that a repair has left.

    Attributes:
        rows: All that the repair was given, for training, validation and testing.
        known_groups: The names of the groups in the training rows.
        why_uncorrected: Why a correction was not made, if one was called for.
        why_unneeded: Why none was called for, if none was.
    """

    settings: Repair
    before: Measurement
    after: Measurement
    rows: int
    known_groups: list[str]
    why_uncorrected: str | None
    why_unneeded: str | None

    def gates(self) -> Iterator[Gate]:
        """``proxies_removed``, unless all that can be said is in the ``notices``."""
        if not self.settings.proxies:
            yield from self._grown()
            return
        judgement = judge(map(self._finding, self._judged), self._limit)
        is_settled = judgement.status == "fail" or not self._unsettled
        if not (is_settled or self.why_uncorrected or any(map(self._blocks, self._unsettled))):
            return
        if judgement.status == "fail":
            yield self._gate("fail", _sentence(self.after, judgement, self._limit))
        elif self._unsettled:
            yield self._inconclusive(max(self._unsettled, key=self._gravity))
        elif judgement.deciding:
            limit = wording.gap(self.after, self._limit)[1:]
            yield self._gate("pass", f"Any proxy part that is left is within {limit}.")
        elif self._has_nothing_else_to_show or self.why_uncorrected:
            message = "No proxy part could be judged: no two groups have enough test rows."
            yield self._gate("inconclusive", message)

    def notices(self) -> Iterator[Notice]:
        wide = [gap for gap in self._unsettled if gap.proxy is not None]
        if self.settings.proxies and wide and not any(self.gates()):
            message = self._inconclusive(max(wide, key=self._gravity)).message
            yield Notice("proxy_unsettled", f"Proxies are not settled. {message}")

    @property
    def _limit(self) -> float:
        return self.after.proxy_limit or 0

    @property
    def _is_narrowed(self) -> bool:
        return bool(self.settings.without or self.settings.min_ratios)

    @property
    def _judged(self) -> list[Gap]:
        return [gap for gap in self.after.gaps if gap.proxy is not None and not gap.intended]

    @property
    def _unsettled(self) -> list[Gap]:
        """The gaps of large groups whose part is not shown to be within the limit."""
        untold = [gap for gap in self.after.gaps if gap.untold]
        wide = [gap for gap in self._judged if self._finding(gap).high > self._limit]
        return [gap for gap in (*wide, *untold) if is_large(self.after, gap)]

    @property
    def _has_nothing_else_to_show(self) -> bool:
        """Whether removing proxies was all that the repair had to do."""
        return not self._is_narrowed and len(self.before.ignored) == len(self.before.attributes)

    def _blocks(self, gap: Gap) -> bool:
        """A repair that removed a direct effect has done some good, whatever is left to doubt."""
        if gap.proxy is None:
            return self._has_nothing_else_to_show
        is_intersection = gap.attribute == self.after.intersected
        attributes = self.before.attributes if is_intersection else [gap.attribute]
        had_direct_effect = any(each not in self.before.ignored for each in attributes)
        return not had_direct_effect or self._excess(gap) > self._limit

    def _gravity(self, gap: Gap) -> tuple[bool, float]:
        return self._blocks(gap), math.inf if gap.proxy is None else self._finding(gap).high

    def _finding(self, gap: Gap) -> Finding:
        must_settle = is_large(self.after, gap)
        return _finding(self.after, gap, must_settle=must_settle, may_narrow=self._is_narrowed)

    def _excess(self, gap: Gap) -> float:
        """The size of the estimate itself."""
        lowest, highest = _allowed(gap, may_narrow=self._is_narrowed)
        return max(lowest - (gap.proxy or 0), (gap.proxy or 0) - highest, 0)

    def _inconclusive(self, gap: Gap) -> Gate:
        if gap.proxy_low is None or gap.proxy_high is None:
            message = f"No proxy of {gap.attribute} could be removed: {gap.untold}."
            return self._gate("inconclusive", message)
        message = _sentence(
            self.after, Judgement("inconclusive", [self._finding(gap)]), self._limit
        )
        if MEMORISED in self.after.warnings:
            return self._gate("inconclusive", f"{message} {MEMORISED.message}")
        # An interval narrows with the root of the rows, until it no longer reaches the limit.
        distance = max(abs(self._limit - self._excess(gap)), _LEAST_DISTANCE * self._limit, 1e-9)
        times = max(((gap.proxy_high - gap.proxy_low) / 2 / distance) ** 2, 1.5)
        needed = int(float(f"{times * self.rows:.2g}"))
        message += (
            f" About {needed:,} labelled rows would settle it, where there are {self.rows:,}."
        )
        return self._gate("inconclusive", message, needed)

    def _gate(self, status: Status, message: str, needed: int | None = None) -> Gate:
        reason = self.why_uncorrected or (None if status == "pass" else self.why_unneeded)
        if reason is not None and reason not in message:
            message += f" Nothing was corrected: {reason}."
        if small := self._small_groups():
            message += f" Too few rows to settle: {named(small, MOST_SMALL_GROUPS)}."
        return Gate(
            name="proxies_removed",
            limit=self._limit,
            value=max(map(self._excess, self._judged), default=0),
            status=status,
            message=message,
            needed=needed,
        )

    def _small_groups(self) -> list[str]:
        """Those that the status does not speak for."""
        gaps = self.after.gaps
        covered = {f"{gap.attribute} {gap.against!r}" for gap in gaps}
        covered |= {gap.name for gap in gaps if gap.intended or is_large(self.after, gap)}
        covered |= {gap.name for gap in self._judged if self._finding(gap).high <= self._limit}
        names = [*self.known_groups, *(each.name for each in self.after.groups)]
        names += [gap.name for gap in gaps]
        return [name for name in dict.fromkeys(names) if name not in covered]

    def _grown(self) -> Iterator[Gate]:
        """Where proxies were to be left, no part may lie beyond all that it may have been."""
        earlier = {gap.name: gap for gap in self.before.gaps}
        for new in sorted(warned_gaps(self.after), key=lambda gap: -abs(gap.proxy or 0)):
            old = earlier[new.name]
            if abs(new.proxy or 0) > max(abs(old.proxy_low or 0), abs(old.proxy_high or 0)):
                was, now = wording.gap(self.before, old.proxy), wording.gap(self.after, new.proxy)
                message = f"The proxy part of the gap of {new.name} grew from {was} to {now}."
                yield self._gate("fail", message)
                return


def _allowed(gap: Gap, *, may_narrow: bool) -> tuple[float, float]:
    """The parts that count as none. One that may narrow a gap may go as far as to mirror it."""
    mirrored = -2 * (gap.remaining or 0) if may_narrow else 0
    return min(0, mirrored), max(0, mirrored)


def _finding(
    measurement: Measurement, gap: Gap, *, must_settle: bool, may_narrow: bool = False
) -> Finding:
    """The size of a gap's proxy part, whichever way it lies."""
    low, high = gap.proxy_low or 0, gap.proxy_high or 0
    lowest, highest = _allowed(gap, may_narrow=may_narrow)
    part, start, end = (wording.gap(measurement, each) for each in (gap.proxy, low, high))
    text = f"The proxy part of the gap of {gap.name} is {part} ({start} to {end})"
    least, most = max(low - highest, lowest - high, 0), max(high - highest, lowest - low, 0)
    return Finding(gap.name, text, least, most, must_settle)


def _sentence(measurement: Measurement, judgement: Judgement, limit: float) -> str:
    verdict, most = VERDICTS[judgement.status], wording.gap(measurement, limit)[1:]
    return f"{judgement.deciding[0].text}, {verdict} the limit of {most}.{judgement.others}"
