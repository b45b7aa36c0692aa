"""The gates and warnings of a repair."""

from collections.abc import Iterator

from ruler_dist.core.notices import Notice
from ruler_dist.evaluation import flaws, guards
from ruler_dist.evaluation.audit_record import Audit
from ruler_dist.evaluation.group_warnings import CAUTIONS, change_notices, warned_gaps
from ruler_dist.evaluation.measurement import Gate, Measurement
from ruler_dist.evaluation.proxy_gate import proxy_gates
from ruler_dist.jobs.repair_plan import RepairPlan
from ruler_dist.training.validation import EpochScore


def gates(
    plan: RepairPlan,
    before: Measurement,
    after: Measurement,
    baseline: EpochScore,
    kept: EpochScore,
) -> Iterator[Gate]:
    yield guards.answers_gate(after)
    method = plan.methods["repair"]
    if method.aims and not plan.starts_untrained:
        yield guards.fairer_gate(before, after, method.aims)
    if plan.config.repair.method == "neutral":
        yield from proxy_gates(plan.config.repair, plan.evaluation.variants, before, after)
    yield from method.gates(baseline, kept)
    yield from after.gates


def remarks(plan: RepairPlan, before: Measurement, after: Measurement) -> Iterator[str]:
    if plan.config.repair.proxies and warned_gaps(before) and not warned_gaps(after):
        yield (
            "What reached the model through other features was taken out too. That shifts scores "
            "by an estimate of the attribute, which some laws forbid. repair.proxies = false "
            "leaves it."
        )


def notices(
    plan: RepairPlan, before: Measurement, after: Measurement, baseline: EpochScore, audit: Audit
) -> Iterator[Notice]:
    yield from plan.notices
    yield from flaws.notices(plan.data.flaws)
    yield from plan.loaded.model.notices()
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
