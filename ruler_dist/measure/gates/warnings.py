"""Warnings about groups: a bias that works through proxies, and what a repair did to the rates."""

from collections.abc import Iterator

from ruler_dist.core.notices import Notice
from ruler_dist.measure.gates.ratio_drop import ratio_falls
from ruler_dist.proxies.gap_estimator import warned_size
from ruler_dist.results import wording
from ruler_dist.results.audit import Audit
from ruler_dist.results.measurement import Gap, Measurement

# A selection rate that moves by more than two points changes the owner's business.
_MOVED = 0.02
# On many rows even a trifling fall of a ratio is significant, so it must also be this large.
_RATIO_FALL = 0.02
# A group or an intersection with this share of the rows must have its proxy part settled.
_LARGE_SHARE = 0.05

MEMORISED = Notice(
    "memorised",
    "The model has learnt the measured rows by heart, so its decisions there are not those that "
    "new people get. Give rows that it was not trained on.",
)


def scale_of(measurement: Measurement) -> float:
    """What counts as a hundred points: a whole share, or a regression's mean prediction."""
    return abs(measurement.mean_prediction or 1)


def warned_part(measurement: Measurement) -> float:
    """The size above which a clear proxy part is warned of."""
    return warned_size(measurement.selected or 0, is_regression=measurement.is_regression)


def is_large(measurement: Measurement, gap: Gap) -> bool:
    """Whether the group has enough of the rows that its part must be settled."""
    rows = sum(each.rows for each in measurement.rates(gap.attribute) if each.group == gap.group)
    return rows >= _LARGE_SHARE * measurement.real_rows


def warned_gaps(measurement: Measurement) -> list[Gap]:
    """Those whose proxy part is both clear and large."""
    return [
        gap
        for gap in measurement.gaps
        if (gap.proxy_low or 0) * (gap.proxy_high or 0) > 0
        and abs(gap.proxy or 0) > warned_part(measurement)
        and not gap.intended
    ]


def unidentified_gaps(measurement: Measurement) -> list[Gap]:
    """Those whose proxy part could not be told. A small group is passed over if others were."""
    small = {(each.attribute, each.group) for each in measurement.groups if each.small}
    message = {gap.attribute for gap in measurement.gaps if gap.proxy is not None}
    return [
        gap
        for gap in measurement.gaps
        if gap.untold
        and gap.attribute not in measurement.estimated
        and not (gap.attribute in message and (gap.attribute, gap.group) in small)
    ]


def proxy_notices(measurement: Measurement) -> Iterator[Notice]:
    if unidentified := unidentified_gaps(measurement):
        reason = unidentified[0].untold
        names = dict.fromkeys(gap.attribute for gap in unidentified if gap.untold == reason)
        if len(names) > 1:
            names.pop(measurement.intersected or "", None)
        yield Notice(
            "proxy_untold",
            f"Whether the model reads {wording.listed(list(names))} from other features cannot be "
            f"told: {reason}.",
        )
    if clear := warned_gaps(measurement):
        plain = [each for each in clear if each.attribute != measurement.intersected]
        clear = plain or clear
        gap = max(clear, key=lambda each: abs(each.proxy or 0))
        through = f", mainly {wording.listed(gap.carriers, 'and')}" if gap.carriers else ""
        others = f" So it is for {len(clear) - 1} more groups." if len(clear) > 1 else ""
        yield Notice(
            "proxy_gap",
            f"The model reads {gap.attribute} from other features{through}. That moves the gap "
            f"between {gap.group!r} and {gap.against!r} by {wording.gap(measurement, gap.proxy)}."
            f'{others} To remove it, repair with method = "neutral" and proxies = true.',
        )


def ignored_notices(measurement: Measurement) -> Iterator[Notice]:
    """For a measurement without proxy parts."""
    if names := measurement.ignored:
        is_recorded = any(name not in measurement.estimated for name in names)
        advice = " estimate --proxies measures that." if is_recorded else ""
        yield Notice(
            "ignored_attribute",
            f"No score moves with {wording.listed(names)}, but the model may discriminate through "
            f"features that stand in for an attribute.{advice}",
        )


def change_notices(
    before: Measurement, after: Measurement, audit: Audit, method: str
) -> Iterator[Notice]:
    was, now = before.selected or 0, after.selected or 0
    if abs(now - was) > _MOVED * scale_of(before):
        what = "The mean prediction" if after.is_regression else "The share that is selected"
        advice = "" if method == "neutral" else ' The method "neutral" aims to keep it.'
        yield Notice(
            "selection_moved",
            f"{what} went from {wording.outcome(before, was)} to {wording.outcome(after, now)}."
            + advice,
        )
    if falls := [each for each in ratio_falls(before, after, audit) if each.size > _RATIO_FALL]:
        plain = [each for each in falls if each.new.attribute != after.intersected]
        texts = [each.text for each in (plain or falls)[:3]]
        yield Notice("ratio_fell", f"A group's ratio fell: {'; '.join(texts)}.")
