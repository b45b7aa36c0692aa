"""What a reader asks first of a repair: where people stand now, at what cost, and by what means."""

from collections.abc import Iterator

from ruler_dist.reports import findings
from ruler_dist.results import wording
from ruler_dist.results.audit import Subject
from ruler_dist.results.cautions import CAUTIONS
from ruler_dist.results.disparities import lowest_ratios
from ruler_dist.results.measurement import GroupRate, Measurement
from ruler_dist.results.report import Report

# How the names begin of the gates that state a repair's aims.
_AIMS = "min_", "proxies_removed", "class_constraints"


def standing(report: Report, subject: Subject | None) -> Iterator[str]:
    """Each group that was worst off, any that has taken its place, and the aims that were met."""
    after = report.after
    was_worst = {each.rate.attribute: each.rate for each in lowest_ratios(report.before)}
    for old in was_worst.values():
        new = same_group(after, old)
        was, now = (wording.outcome(after, each.selected) for each in (old, new))
        moved = f"stays at {now}" if was == now else f"went from {was} to {now}"
        yield f"By {old.attribute}, “{old.group}” {moved}. Its ratio is now {wording.ratio(new)}."
    for lowest in lowest_ratios(after):
        old_worst = was_worst.get(lowest.rate.attribute)
        if old_worst is None or old_worst.group != lowest.rate.group:
            yield f"Another group is now lowest. {findings.disparity(after, lowest, subject)}"
        yield from findings.lower_small_group(after, lowest)
    for gate in report.gates:
        if gate.status == "pass" and gate.name.startswith(_AIMS):
            aim = f"The aim was {gate.name} = {gate.limit:g}. " if "min_" in gate.name else ""
            yield aim + gate.message


def same_group(measurement: Measurement, rate: GroupRate) -> GroupRate:
    return next(each for each in measurement.rates(rate.attribute) if each.group == rate.group)


def cost(report: Report) -> Iterator[str]:
    before, after = report.before, report.after
    if before.accuracy is not None:
        yield f"Accuracy went from {before.accuracy:.2%} to {after.accuracy:.2%}."
    if before.auc is not None:
        yield f"AUC went from {before.auc:.3f} to {after.auc:.3f}."
    if before.rmse is not None and after.rmse is not None:
        was, now = wording.amount(before.rmse), wording.amount(after.rmse)
        yield f"The typical error went from {was} to {now}."
    yield from prices(report)
    yield from _unequal_opportunity(report)
    if (changes := report.changes) is not None:
        yield f"{changes.changed:,} of {changes.rows:,} decisions changed."
        if changes.needless and changes.needless < changes.changed:
            yield f"For {changes.needless:,} of those, no attribute had mattered directly."


def _unequal_opportunity(report: Report) -> Iterator[str]:
    """Equal selection rates can cost equal true positive rates."""
    low = [e for e in report.after.groups if e.tpr_ratio and (e.tpr_ratio_high or 1) < 1]
    if not low:
        return
    new = min(low, key=lambda each: each.tpr_ratio_high or 1)
    was = same_group(report.before, new).tpr_ratio
    if was is not None and was > (new.tpr_ratio_high or 1):
        yield (
            f"For {new.attribute} “{new.group}”, the ratio of true positive rates fell from "
            f"{was:.2f} to {new.tpr_ratio:.2f}."
        )


def prices(report: Report) -> Iterator[str]:
    """What a repair did to a regression's total, and to each attribute's most changed group."""
    before, after = report.before, report.after
    if before.total_prediction is None or after.total_prediction is None:
        return
    was, now = map(wording.amount, (before.total_prediction, after.total_prediction))
    moved = wording.relative(before.total_prediction, after.total_prediction)
    yield f"The total went from {was} to {now} ({moved})."
    for name in after.attributes:
        pairs = list(zip(before.rates(name), after.rates(name), strict=True))
        pairs.sort(key=lambda pair: (pair[1].selected or 0) / (pair[0].selected or 1))
        ends = [pairs[0], pairs[-1]] if len(pairs) > 1 else []
        message = [f"{wording.relative(a.selected, b.selected)} for “{b.group}”" for a, b in ends]
        if message:
            yield f"By {name}, the mean moved by {' and '.join(message)}."


def steering(report: Report) -> Iterator[str]:
    if report.steered is None or not report.after.attributes:
        return
    attributes = wording.listed(report.after.attributes, "and")
    if report.steered:
        yield (
            f"Yes. The scores were shifted by a fit that was given people's {attributes}, so that "
            "groups fare differently than before. Some laws forbid that, whatever its purpose."
        )
    else:
        yield (
            "No score was shifted to change how a group fares. The repair used "
            f"{attributes} only to compare each person with their counterparts."
        )


def unsettled(report: Report) -> Iterator[str]:
    """The cautions, the first of each kind, and the groups that are too small to judge."""
    for code in CAUTIONS:
        if own := [each for each in report.warnings if each.code == code]:
            more = f" Under Warnings: {len(own) - 1} more of this kind." if len(own) > 1 else ""
            yield own[0].message + more
    after = report.after
    for limit in (gate.limit for gate in report.gates if gate.name == "min_ratio"):
        if any(each.rate.ratio_bounds[0] < limit for each in lowest_ratios(after)):
            yield f"The test rows alone do not show that every ratio reaches {limit:g}."
    if small := [each for each in after.groups + after.intersections if each.small and each.rows]:
        yield f"Groups with too few test rows to judge: {len(small):,}. The tables mark them."
    yield "No figure can tell whether the labels are fair, or a gap that other features explain."
