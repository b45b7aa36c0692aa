"""The ratios that a repair has lowered, and the gate against opening a wide gap."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

from ruler_dist.results.audit import Audit
from ruler_dist.results.disparities import FOUR_FIFTHS
from ruler_dist.results.measurement import Gate, GroupRate, Measurement

# A two-sided test at 1%, since every group is tested.
_ALPHA = 0.01


class RatioFall(NamedTuple):
    """A group that was above its reference is no further from it for falling towards it."""

    old: GroupRate
    new: GroupRate

    @property
    def size(self) -> float:
        return min(1, self.old.least_ratio) - self.new.least_ratio

    @property
    def text(self) -> str:
        return f"{self.new.name} from {self.old.least_ratio:.2f} to {self.new.least_ratio:.2f}"


def ratio_drop_gate(before: Measurement, after: Measurement, audit: Audit, limit: float) -> Gate:
    falls = [e for e in ratio_falls(before, after, audit) if e.new.least_ratio < FOUR_FIFTHS]
    value = max((each.size for each in falls), default=0)
    if not (wide := [each.text for each in falls if each.size > limit]):
        message = f"No ratio has clearly fallen by over {limit:g} to below four fifths."
        return Gate(name="ratio_drop", limit=limit, value=value, status="pass", message=message)
    message = (
        f"The repair opened a wide gap: the ratio fell for {'; '.join(wide[:3])}. The attribute "
        "may have made up for a feature that understates a group. To hold a ratio, set "
        "repair.min_ratio."
    )
    return Gate(name="ratio_drop", limit=limit, value=value, status="fail", message=message)


def ratio_falls(before: Measurement, after: Measurement, audit: Audit) -> Iterator[RatioFall]:
    """Those beyond chance. Both models judged the same rows, so only changed ones add variance."""
    changed = {
        (attribute.name, each.name): (each.towards or 0) + (each.away or 0)
        for attribute in audit.attributes
        for each in attribute.groups
    }
    earlier = {each.name: each for each in (*before.groups, *before.intersections)}

    def variance(new: GroupRate) -> float:
        """That of the change in a group's rate, relative to the rate."""
        old = earlier[new.name]
        rate = max(old.selected or 0, new.selected or 0)
        if after.is_regression:
            return (((old.high or 0) - (old.low or 0)) / 4 / (old.selected or 1)) ** 2
        # Where the changes were not counted, the two models are taken to decide independently.
        moved = changed.get((new.attribute, new.group), 2 * rate * (1 - rate) * new.rows)
        return max(moved, 1) / max(1, rate * new.rows) ** 2

    for rates, tests in (after.groups, 1), (after.intersections, len(after.intersections)):
        for new in rates:
            fall, reference = RatioFall(earlier[new.name], new), after.reference(new.attribute)
            if fall.old.ratio is None or new.ratio is None or reference is None:
                continue
            error = fall.old.ratio * math.sqrt(variance(new) + variance(reference))
            if fall.size > NormalDist().inv_cdf(1 - _ALPHA / 2 / tests) * error:
                yield fall
