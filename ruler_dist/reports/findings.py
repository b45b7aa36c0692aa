"""What a reader asks first: what is decided, for whom it is worse, why, and what can be done."""

import functools
from collections.abc import Iterator, Sequence

from ruler_dist.core.notices import Notice
from ruler_dist.core.spelling import spell
from ruler_dist.results import wording
from ruler_dist.results.audit import Audit, Subject
from ruler_dist.results.disparities import (
    FOUR_FIFTHS,
    Disparity,
    is_low_the_other_way,
    low_slices,
    lowest_ratios,
)
from ruler_dist.results.measurement import Gap, Measurement

_MOST_EXPLAINED = 2


def decided(measurement: Measurement, subject: Subject | None) -> Iterator[str]:
    label = (subject and subject.label) or "the outcome"
    rule = f", {subject.rule}" if subject else ""
    if measurement.is_regression:
        yield f"The amount of {label}{f', where {subject.rule}' if subject else ''}."
        if measurement.comparisons:
            yield f"Its mean is {wording.outcome(measurement, measurement.selected)}."
        if measurement.favourable is not None:
            yield f"People want it {measurement.favourable}."
        return
    wanted = "" if measurement.favourable is None else " That is the outcome that people want."
    yield f"Whether {label} is {selected_class(measurement)}{rule}.{wanted}"
    if measurement.selected is not None:
        yield f"Of all rows, {wording.share(measurement.selected)} get it."


def selected_class(measurement: Measurement) -> str:
    name = measurement.selected_class
    return "the last class" if name is None else f"“{spell(name)}”"


def groups_heading(measurement: Measurement) -> str:
    return "How groups differ" if measurement.favourable is None else "For whom it is worse"


def groups(measurement: Measurement, subject: Subject | None = None) -> Iterator[str]:
    """A sentence for each attribute, and what keeps its groups from being compared."""
    if not measurement.comparisons:
        yield "Groups were not compared."
    disparities = {each.rate.attribute: each for each in lowest_ratios(measurement)}
    for comparison in measurement.comparisons:
        name = comparison.attribute
        if name in disparities:
            lower = lower_small_group(measurement, disparities[name])
            message = " ".join([disparity(measurement, disparities[name], subject), *lower])
        elif len(measurement.rates(name)) < 2 or comparison.choice is None:
            message = f"The groups of {name} have too few rows to be compared."
        else:
            message = f"The groups of {name} have no ratios, as a rate or a mean is zero or less."
        if comparison.estimated:
            message += f" These are estimates, from each row's chances of each {name}."
        if comparison.not_known:
            message += f" Counted apart: {wording.not_known(measurement, comparison)}."
        yield message
    if measurement.intersected in disparities:
        yield disparity(measurement, disparities[measurement.intersected], subject)
    if measurement.slices:
        yield _slices(measurement)
    if measurement.left_out:
        yield (
            f"These figures leave out {wording.counted(measurement.left_out, 'row')}, whose "
            "decisions would follow from them."
        )


def _slices(measurement: Measurement) -> str:
    total, low = len(measurement.slices), low_slices(measurement)
    if not low:
        return (
            f"By {measurement.by}, none of the {total:,} slices has a ratio that is clearly below "
            "four fifths. A small slice can hide one."
        )
    count = len({each.value for each, _ in low})
    part, (rate, reference, _) = low[0]
    own, other = (wording.outcome(measurement, each.selected) for each in (rate, reference))
    return (
        f"By {measurement.by}, a ratio is clearly below four fifths in {count:,} of {total:,} "
        f"slices. The clearest is {spell(part.value)}: {own} for {rate.attribute} “{rate.group}”, "
        f"and {other} for “{reference.group}”."
    )


def lower_small_group(measurement: Measurement, named: Disparity) -> Iterator[str]:
    """A group below four fifths that was passed over for its few rows, though it is lower."""
    rates = [each for each in measurement.rates(named.rate.attribute) if each.ratio is not None]
    lowest = min(rates, key=lambda each: each.least_ratio)
    if lowest.least_ratio < min(named.rate.least_ratio, FOUR_FIFTHS):
        yield f"“{lowest.group}” is lower still, on {lowest.rows:,} rows: {wording.ratio(lowest)}."


def disparity(measurement: Measurement, found: Disparity, subject: Subject | None) -> str:
    rate, reference, clear = found
    own, other = (wording.outcome(measurement, each.selected) for each in (rate, reference))
    if measurement.is_regression:
        message = f"the mean was {own} for “{rate.group}” and {other} for “{reference.group}”"
    else:
        outcome = selected_class(measurement)
        if subject and subject.label:
            outcome = f"{subject.label} {outcome}"
        message = f"{own} of “{rate.group}” got {outcome}, and {other} of “{reference.group}”"
    message = f"By {rate.attribute}, {message}: a ratio of {wording.ratio(rate)}"
    if clear > 1:
        others = wording.counted(clear - 1, "more group")
        return f"{message}, clearly below four fifths, as for {others}."
    if clear:
        return f"{message}, clearly below four fifths."
    if found.is_wide:
        return f"{message}, below four fifths though not surely so."
    if is_low_the_other_way(measurement, found):
        return f"{message}. For not getting it, a ratio is below four fifths."
    return f"{message}, which may be chance." if found.may_be_chance else f"{message}."


def causes(measurement: Measurement, audit: Audit | None) -> Iterator[str]:
    """The parts of the widest gaps, the features behind them, and what was not looked at."""
    drivers = {each.name: each.drivers for each in (audit.attributes if audit else ())}
    real = [each for each in lowest_ratios(measurement) if not each.may_be_chance]
    real.sort(key=lambda e: (e.rate.attribute == measurement.intersected, e.rate.ratio or 0))
    for found in real[:_MOST_EXPLAINED]:
        message = [_parts(measurement, found)]
        if features := [each.feature for each in drivers.get(found.rate.attribute, ())]:
            message.append(f"It is widened most by {wording.listed(features, 'and')}.")
        yield " ".join(message)
    measured = {gap.attribute for gap in measurement.gaps if gap.proxy is not None}
    unidentified = {gap.attribute: gap.untold for gap in measurement.gaps if gap.untold}
    lacking = [name for name in measurement.attributes if name not in measured]
    for name in filter(unidentified.get, lacking):
        yield f"Whether other features stand in for {name} cannot be told: {unidentified[name]}."
    if unmeasured := [name for name in lacking if name not in unidentified]:
        yield f"Whether other features stand in for {wording.listed(unmeasured)} was not measured."


def _parts(measurement: Measurement, found: Disparity) -> str:
    """Gaps are all against one group, so that between two others is their difference."""
    attribute, first, second = found.rate.attribute, found.rate, found.reference
    gaps = {each.group: each for each in measurement.gaps if each.attribute == attribute}
    if first.group in {each.against for each in gaps.values()}:
        first, second = second, first  # So the signs are those of the table of gaps.
    for name in {each.against for each in gaps.values()}:
        gaps[name] = Gap(attribute=attribute, group=name, against=name, total=0, direct=0, proxy=0)
    own, other = gaps.get(first.group), gaps.get(second.group)
    total = (first.selected or 0) - (second.selected or 0)
    size = functools.partial(wording.gap, measurement)
    opening = f"By {attribute}, “{first.group}” less “{second.group}” is {size(total)}"
    if own is None or other is None or own.direct is None or other.direct is None:
        return f"{opening}."
    direct = own.direct - other.direct
    if len(measurement.ignored) == len(measurement.attributes):
        parts = []
    else:
        parts = [f"{size(direct)} from {wording.listed(measurement.attributes, 'and')} directly"]
    if own.proxy is not None and other.proxy is not None:
        proxy = own.proxy - other.proxy
        parts.append(f"{size(proxy)} from features used as stand-ins")
        parts.append(f"{size(total - direct - proxy)} that other features explain, fairly or not")
    else:
        parts.append(f"{size(total - direct) if parts else 'all'} through other features")
    return f"{opening}: {wording.listed(parts, 'and')}."


def remedies(
    measurement: Measurement, warnings: Sequence[Notice], method: str | None
) -> Iterator[str]:
    """``method`` is that of the repair which made the model, if this is about one."""
    codes = {each.code for each in warnings}
    if "label_leak" in codes:
        yield "First train the model without the features that give away the label."
    if "restates_sensitive" in codes:
        yield "Link or leave out the features that restate an attribute."
    if measurement.comparisons and measurement.favourable is None:
        yield "Set data.favourable to the outcome that people want, to learn who is worse off."
    if measurement.is_log:
        yield "To learn why groups differ, measure the model that decided."
        return
    if method != "neutral" and any(each.count for each in measurement.unfairness):
        yield "ruler-dist repair, by its default method, takes out an attribute's own effect."
    was_asked = any(gap.proxy is not None or gap.untold for gap in measurement.gaps)
    is_recorded = len(measurement.estimated) < len(measurement.comparisons)
    if is_recorded and not was_asked and method is None:
        yield "With labels, ruler-dist estimate --proxies looks for stand-ins."
    if any(each.is_wide for each in lowest_ratios(measurement)):
        yield "ruler-dist alternatives shows what a smaller gap would cost."
