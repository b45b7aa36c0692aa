"""``repair``: warm up, measure, repair, measure again, and write the run."""

import dataclasses
import time
from typing import Any

from msgspec.structs import replace

from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.core.version import VERSION
from ruler_dist.jobs.delivery.objects import check_delivery
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.earlier_run import saved_config
from ruler_dist.jobs.pool import open_pool, start_actors
from ruler_dist.jobs.repair.checkpointer import Notes, RepairCheckpointer
from ruler_dist.jobs.repair.phases import Phases, Result
from ruler_dist.jobs.repair.plan import plan_repair
from ruler_dist.jobs.repair.reporting import report_of
from ruler_dist.jobs.repair.saving import save_models, save_run_config
from ruler_dist.jobs.subject import subject_of
from ruler_dist.measure.audit import Auditor
from ruler_dist.measure.estimation import Estimation, Sample
from ruler_dist.measure.proxy_parts import MeasuredModel, with_gaps
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.reports import pages
from ruler_dist.results.audit import Audit
from ruler_dist.results.report import Report
from ruler_dist.runs import migrations
from ruler_dist.runs.checkpoint import Checkpoints, Identity, Manifest, check_inputs, check_settings
from ruler_dist.runs.folder import RunFolder, to_json
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources

# So many of the measured rows are put to the model that is handed over.
_DELIVERY_ROWS = 2048


def repair(
    context: JobContext,
    run: RunFolder,
    resources: Resources,
    progress: Progress,
    *,
    gives_object: bool = False,
) -> Report:
    """Fill ``run``, from its checkpoint if it has one. An unmet gate is reported, not raised.

    A caller ``gives_object`` if it hands the model over as a Python object, beside the files.
    """
    started, checkpoints = time.perf_counter(), Checkpoints(run.checkpoint, "repair", Notes)
    settings = context.settings()
    earlier = _earlier_checkpoint(checkpoints, settings, run)
    if earlier is not None:
        context = _as_started(context, earlier, run)
    asked = context.config.repair
    with open_pool(context, resources, progress, asked.engine, asked.trainers) as pool:
        plan = plan_repair(context, pool, progress)
        identity = Identity.of(settings, plan.fingerprints)
        saved = RepairCheckpointer(run, identity, plan, pool, progress)
        if earlier is not None:
            check_inputs(migrations.migrate_inputs(earlier, identity), identity)
            if run.report.is_file():
                run.check_whole()
                return run.read_report()
            if earlier.version != VERSION:
                progress.note(f"Resuming a run of release {earlier.version}; its bytes may differ.")
            saved.restore(earlier)
        on_gpu = plan.trainer is not None and plan.trainer.device == "cuda"
        start_actors(pool, asked.trainers if plan.trainer else 0, on_gpu=on_gpu)
        plan.loaded.setup(pool, progress, plan.trainer)
        saved.save()
        save_run_config(plan, run, context.given.source)
        study = plan.study(pool, progress)
        result = pool.retrying(Phases(plan, study, saved, pool, progress).run)
        estimation = Estimation(result.plan.evaluation, pool, progress)
        sample = pool.retrying(lambda: estimation.sample(result.models[0][1]))
        result, audited = pool.retrying(
            lambda: _audit(context, study, result, sample, pool, progress)
        )
        report = report_of(context, result, audited, saved.notes, pool)

    report = replace(report, seconds=round(time.perf_counter() - started, 3))
    plan, (repaired, _), notes = result.plan, result.models[1], saved.notes
    save_run_config(plan, run, context.given.source)  # The form may have changed.
    save_models(plan, run, saved.weights, repaired)
    # Weights alone are the very file that was measured, and need no torch to be checked.
    if sample and sample.rows and (gives_object or context.given.source is not None):
        rows = sample.rows.sample(_DELIVERY_ROWS, seeded(0, "delivery"))
        check_delivery(context, run, plan.loaded, repaired, rows.features)
    run.audit.write(to_json(audited))
    run.page.write(pages.of_repair(report, notes.history, audited).encode())
    run.report.write(to_json(report))
    # What is left lets a repeated --resume tell the same command from another.
    checkpoints.save(identity, Notes(engine=notes.engine), {})
    return report


def _earlier_checkpoint(
    checkpoints: Checkpoints[Notes], settings: dict[str, Any], run: RunFolder
) -> Manifest[Notes] | None:
    """That of the same command, if the folder has one. Another command's is refused."""
    earlier = checkpoints.load()
    if earlier is None:
        if run.report.is_file():
            raise InputError(
                "bad_checkpoint",
                f"{run.location} has no checkpoint to show that it is the result of this command. "
                "Choose another --out.",
            )
        return None
    earlier = migrations.migrate_checkpoint(earlier, settings)
    check_settings(earlier.identity, settings)
    return earlier


def _as_started(context: JobContext, earlier: Manifest[Notes], run: RunFolder) -> JobContext:
    """A resumed run keeps its engine, and the defaults that it had."""
    config = context.config
    if run.config.is_file():
        config = migrations.migrate_defaults(config, earlier, lambda: saved_config(run))
    config = replace(config, repair=replace(config.repair, engine=earlier.content.engine))
    return dataclasses.replace(context, config=config)


def _audit(
    context: JobContext,
    study: ProxyStudy | None,
    result: Result,
    sample: Sample | None,
    pool: WorkerPool,
    progress: Progress,
) -> tuple[Result, Audit]:
    """The measurements with the parts of their gaps, and the audit of both models."""
    plan, models = result.plan, result.models
    config, evaluation, data = plan.config, plan.evaluation, plan.data
    training = data.train.stats.sample
    if sample and sample.rows:
        study = None if config.data.label is None else study
        is_narrowed = bool(config.repair.without or config.repair.min_ratios)
        (start, before), (repaired, after) = models
        both = MeasuredModel(start, before), MeasuredModel(repaired, after, is_narrowed)
        before, after = with_gaps(evaluation, both, sample, study, pool)
        models = [(start, before), (repaired, after)]
    auditor = Auditor(config, evaluation, sample, [training, data.validation.stats.sample], pool)
    subject = subject_of(context, plan.loaded, data.test.selection.source)
    return result._replace(models=models), auditor.audit(models, subject, progress)
