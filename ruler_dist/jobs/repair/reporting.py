"""A finished repair's report."""

from msgspec.structs import asdict, replace

from ruler_dist.core.version import VERSION
from ruler_dist.data.demo import is_demo_data
from ruler_dist.engines.networks.mlp import MLP
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.repair import verdict
from ruler_dist.jobs.repair.checkpointer import Notes
from ruler_dist.jobs.repair.phases import Result
from ruler_dist.measure import flaws
from ruler_dist.measure.gates.limits import limit_gates
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.trainer import Trainer
from ruler_dist.reports import pages
from ruler_dist.results.audit import Audit
from ruler_dist.results.report import Changes, Report
from ruler_dist.runs.workload import workload
from ruler_dist.runtime.pool import WorkerPool


def report_of(
    context: JobContext, result: Result, audited: Audit, notes: Notes, pool: WorkerPool
) -> Report:
    """With its gates and warnings. The caller sets its ``seconds``."""
    plan, ((_, before), (_, after)) = result.plan, result.models
    spec, model = plan.loaded.spec, plan.loaded.model
    after = replace(after, gates=tuple(limit_gates(after, plan.config.gate)))
    engine, device = spec.placement.engine, pool.supervisor.replies[Generator]
    if engine == "triton" and device == "cpu":  # The workers' GPUs were only in Ray's books.
        engine = "torch"
    rows = {name: split.stats.rows for name, split in plan.data.splits.items()}
    rows["fitted"] = max(notes.fitted_rows, plan.data.training_rows if plan.learns else 0)
    return Report(
        version=VERSION,
        method=str(plan.config.repair.method),
        kind=model.stored_kind,
        form=plan.config.repair.form or "weights",
        steered=notes.is_corrected,
        remarks=(
            *plan.methods["repair"].remarks(is_corrected=notes.is_corrected),
            *verdict.remarks(plan, is_corrected=notes.is_corrected),
        ),
        seed=plan.config.repair.seed,
        synthetic=is_demo_data(plan.data.train.selection.source.schema),
        data_in_memory=context.catalog.in_memory,
        before=before,
        after=after,
        gates=tuple(verdict.gates(result, before, after, notes, audited)),
        warnings=tuple(dict.fromkeys(verdict.notices(result, before, after, notes, audited))),
        rows=rows,
        changes=_changes(audited),
        created=pages.now(),
        flaws=flaws.counts(plan.data.flaws, plan.data.rows),
        widths=spec.architecture.widths if isinstance(spec.architecture, MLP) else (),
        warmup_epochs=notes.warmup_epoch,
        epochs=sum(line.phase == "repair" for line in notes.history),
        chosen_epoch=notes.best_epoch,
        engine=engine,
        device=device,
        trainer_device=pool.supervisor.replies.get(Trainer),
        workers=pool.size,
        **asdict(workload(pool)),
        seconds=0,
    )


def _changes(audit: Audit) -> Changes | None:
    if audit.everyone is None:
        return None
    return Changes(*(getattr(audit.everyone, name) for name in Changes.__struct_fields__))
