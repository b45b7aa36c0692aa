"""The gates and warnings of a repair."""

from collections.abc import Iterator

import numpy as np

from ruler_dist.core.notices import Notice
from ruler_dist.domain.groups import group_names, recorded_groups
from ruler_dist.jobs.repair.aim_gates import aim_gates
from ruler_dist.jobs.repair.checkpointer import Notes
from ruler_dist.jobs.repair.phases import Result
from ruler_dist.jobs.repair.plan import RepairPlan
from ruler_dist.measure import flaws
from ruler_dist.measure.gates import guards
from ruler_dist.measure.gates.model_constraints import constraints_gate
from ruler_dist.measure.gates.proxy_gate import ProxyVerdict
from ruler_dist.measure.gates.ratio_drop import ratio_drop_gate
from ruler_dist.measure.gates.warnings import change_notices
from ruler_dist.results import wording
from ruler_dist.results.audit import Audit
from ruler_dist.results.cautions import CAUTIONS
from ruler_dist.results.measurement import Gate, Measurement

_SHIFTED = "scores are shifted by an estimate of the attribute, which some laws forbid"
_STEERED = "scores are shifted by a fit that the attribute steered, which some laws forbid"


def gates(
    result: Result, before: Measurement, after: Measurement, notes: Notes, audit: Audit
) -> Iterator[Gate]:
    distillation_error = notes.distillation_error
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
            "Remove repair.form to get the wrapper, or raise repair.epochs.",
        )
    if settings.method == "neutral":
        yield from _proxy_verdict(plan, before, after, notes).gates()
    if method.aims and after.favourable is not None and not plan.starts_untrained:
        yield ratio_drop_gate(before, after, audit, plan.config.gate.ratio_drop)
    yield from aim_gates(plan, notes, after)
    yield from constraints_gate(plan.kept, result.kept)
    yield from method.gates(*result.scores)
    yield from after.gates


def _proxy_verdict(
    plan: RepairPlan, before: Measurement, after: Measurement, notes: Notes
) -> ProxyVerdict:
    variants, names = plan.evaluation.variants, []
    groups = recorded_groups(variants, plan.data.train.stats.sample)
    for column, attribute in enumerate(variants.names):
        if attribute not in after.estimated:
            own = np.unique(groups[groups[:, column] >= 0, column])
            names += [f"{attribute} {name!r}" for name in group_names(variants, column, own)]
    reasons = notes.why_uncorrected, notes.why_unneeded
    return ProxyVerdict(plan.config.repair, before, after, plan.data.rows, names, *reasons)


def remarks(plan: RepairPlan, *, is_corrected: bool) -> Iterator[str]:
    settings = plan.config.repair
    if plan.why_wrapped is not None:
        yield f"The result is a wrapper around the original, since {plan.why_wrapped}."
    if settings.without:
        yield f"Averaged out too: {wording.listed(settings.without, 'and')}."
    if not is_corrected:
        return
    is_own = settings.form == "weights" and not plan.learns
    how = _STEERED if is_own else _SHIFTED
    if settings.min_ratios:
        aims = wording.listed([f"repair.{key}" for key in settings.min_ratios], "and")
        yield f"To reach {aims}, {how}."
    else:
        yield (
            f"To take out what reached the model through other features, {how}. "
            "repair.proxies = false leaves it."
        )


def notices(
    result: Result, before: Measurement, after: Measurement, notes: Notes, audit: Audit
) -> Iterator[Notice]:
    plan, baseline = result.plan, result.scores[0]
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
    if plan.config.repair.method == "neutral":
        yield from _proxy_verdict(plan, before, after, notes).notices()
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
