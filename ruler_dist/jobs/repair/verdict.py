"""The gates and warnings of a repair."""

from collections.abc import Iterator
from typing import Literal

from ruler_dist.core.notices import Notice
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.variants import Variants
from ruler_dist.jobs.repair.phases import Result
from ruler_dist.jobs.repair.plan import RepairPlan
from ruler_dist.measure import flaws
from ruler_dist.measure.gates import guards
from ruler_dist.measure.gates.proxy_gate import proxy_gates
from ruler_dist.measure.gates.warnings import change_notices
from ruler_dist.repairs.neutral.distillation import DistillationError
from ruler_dist.repairs.neutral.min_ratio import Ratio
from ruler_dist.repairs.training.validation import EpochScore
from ruler_dist.results import wording
from ruler_dist.results.audit import Audit
from ruler_dist.results.cautions import CAUTIONS
from ruler_dist.results.measurement import Gate, Measurement

_SHIFTED = "scores are shifted by an estimate of the attribute, which some laws forbid"


def gates(
    result: Result,
    before: Measurement,
    after: Measurement,
    distillation_error: DistillationError | None,
    *,
    is_corrected: bool,
) -> Iterator[Gate]:
    plan, settings = result.plan, result.plan.config.repair
    yield guards.answers_gate(after)
    method = plan.methods["repair"]
    if method.aims and not plan.starts_untrained:
        yield guards.fairer_gate(before, after, method.aims)
    if distillation_error is not None and not plan.wraps:
        yield Gate(
            name="fit",
            limit=distillation_error.limit,
            value=distillation_error.value,
            status="fail",
            message=f"The weights do not fit on validation rows: {distillation_error.message}. "
            "Remove "
            "repair.form to get the wrapper, or raise repair.epochs.",
        )
    if settings.method == "neutral":
        variants = plan.evaluation.variants
        yield from proxy_gates(settings, variants, before, after, is_corrected=is_corrected)
    if settings.min_ratio is not None:
        yield _ratio_gate(plan.evaluation.variants, settings.min_ratio, result.lowest)
    yield from method.gates(*result.scores)
    yield from after.gates


def _ratio_gate(variants: Variants, least: float, lowest: Ratio | None) -> Gate:
    if lowest is None:
        message = "repair.min_ratio cannot be judged: too few validation rows are in two groups."
        return Gate(name="min_ratio", limit=least, value=0, status="inconclusive", message=message)
    axis = variants.domain.axes[variants.sensitive[lowest.pair.attribute_index]]
    group = band_names(axis)[lowest.pair.group]
    message = (
        f"On validation rows the lowest ratio is {lowest.value:.3f}, of {axis.name} {group!r}."
    )
    is_met = lowest.value >= least
    if not is_met:
        message += f" A ratio of {least:g} is out of reach by the other features."
    status: Literal["pass", "fail"] = "pass" if is_met else "fail"
    return Gate(name="min_ratio", limit=least, value=lowest.value, status=status, message=message)


def remarks(plan: RepairPlan, *, is_corrected: bool) -> Iterator[str]:
    settings = plan.config.repair
    if plan.why_wrapped is not None:
        yield f"The result is a wrapper around the original, since {plan.why_wrapped}."
    if settings.without:
        yield f"Averaged out too: {wording.listed(settings.without, 'and')}."
    if is_corrected and settings.min_ratio is not None:
        yield f"To reach repair.min_ratio, {_SHIFTED}."
    elif is_corrected:
        yield (
            f"To take out what reached the model through other features, {_SHIFTED}. "
            "repair.proxies = false leaves it."
        )


def notices(
    plan: RepairPlan, before: Measurement, after: Measurement, baseline: EpochScore, audit: Audit
) -> Iterator[Notice]:
    yield from plan.notices
    yield from flaws.notices(plan.data.flaws, plan.data.rows)
    yield from plan.loaded.notices
    yield from plan.loaded.model.notices()
    if plan.why_wrapped is not None and plan.expects_own_form:
        yield Notice("wrapped", f"The result is not of the model's own class: {plan.why_wrapped}.")
    if plan.config.repair.form == "weights" and not any(
        e.proven or e.rate is None for e in after.unfairness[-1:]
    ):
        yield Notice(
            "not_proven",
            "A sensitive or linked input could not be cut off in this network, so the result is "
            'measured and not proven. repair.form = "wrapper" would prove it.',
        )
    if plan.starts_untrained:
        yield Notice("untrained", 'The warm-up was skipped, so "before" is an untrained network.')
    else:
        for notice in before.warnings:
            if notice not in after.warnings and notice.code not in CAUTIONS:
                yield Notice(notice.code, f"Before the repair: {notice.message}")
        yield from guards.comparison_notices(before, after)
        yield from change_notices(before, after, audit, str(plan.config.repair.method))
    wanted = plan.config.warmup.accuracy
    if (
        [*plan.methods] == ["warm-up", "repair"]
        and wanted is not None
        and baseline.data.accuracy < wanted
    ):
        yield Notice(
            "warmup_short",
            f"The warm-up never reached {wanted:.2%}. Its best epoch, at "
            f"{baseline.data.accuracy:.2%}, was used.",
        )
    yield from (notice for notice in after.warnings if notice.code not in flaws.TREATMENTS)
