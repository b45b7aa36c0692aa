"""The gate that holds ``neutral`` to its word about proxies, on the test rows."""

from collections.abc import Iterator
from typing import Literal

from ruler_dist.config.schema import Repair
from ruler_dist.domain.variants import Variants
from ruler_dist.measure.gates.warnings import unidentified_gaps, warned_gaps, warned_part
from ruler_dist.results import wording
from ruler_dist.results.measurement import Gap, Gate, Measurement


def proxy_gates(
    settings: Repair,
    variants: Variants,
    before: Measurement,
    after: Measurement,
    why_uncorrected: str | None,
) -> Iterator[Gate]:
    """No proxy part may have grown and, where they were to be removed, none may be left."""
    status: Literal["pass", "fail", "inconclusive"] = "pass"
    earlier = {(gap.attribute, gap.group): gap for gap in before.gaps}
    left = warned_gaps(after)
    if not settings.proxies:
        left = [gap for gap in left if _has_grown(earlier[gap.attribute, gap.group], gap)]
    unseen = [
        variants.domain.names[index]
        for index in variants.sensitive
        if not variants.reach_the_model([index])
    ]
    # Where the model is not given an attribute, removing its proxies is all that a repair does.
    unidentified = [gap for gap in unidentified_gaps(after) if gap.attribute in unseen]
    is_only_aim = len(unseen) == len(variants.sensitive)
    is_only_aim &= not (settings.without or settings.least_ratios)
    if left:
        gap = max(left, key=_size)
        was = wording.gap(before, earlier[gap.attribute, gap.group].proxy)
        status = "fail"
        message = (
            f"The proxy part of the gap of {gap.attribute} {gap.group!r} was {was}, and after the "
            f"repair it is {wording.gap(after, gap.proxy)}."
        )
        if settings.proxies and why_uncorrected is not None:
            message += f" Nothing was corrected: {why_uncorrected}."
    elif is_only_aim and unidentified:
        status = "inconclusive"
        message = (
            f"No proxy of {unidentified[0].attribute} could be removed: {unidentified[0].untold}."
        )
    elif not after.has_proxy_parts:
        return
    elif settings.proxies:
        message = "No clear proxy part is left."
    else:
        message = "No proxy part has grown."
    value = max((_size(gap) for gap in after.gaps if not gap.intended), default=0)
    yield Gate(
        name="proxies_removed",
        limit=warned_part(after),
        value=value,
        status=status,
        message=message,
    )


def _size(gap: Gap) -> float:
    return abs(gap.proxy or 0)


def _has_grown(old: Gap, new: Gap) -> bool:
    """Whether it now lies beyond all that it may have been."""
    return _size(new) > max(abs(old.proxy_low or 0), abs(old.proxy_high or 0))
