"""``repair``: warm up, measure, repair, measure again, and write the run."""

import dataclasses
import time

from msgspec.structs import asdict, replace

from ruler_dist.config.files import save_config
from ruler_dist.config.schema import FORMAT, IN_PYTHON
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.core.storage import Location
from ruler_dist.core.version import VERSION
from ruler_dist.data.demo import is_demo_data
from ruler_dist.engines.networks.mlp import MLP, State
from ruler_dist.engines.networks.weights import save_state
from ruler_dist.jobs.delivery.objects import check_delivery
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.earlier_run import saved_config
from ruler_dist.jobs.pool import open_pool, start_actors
from ruler_dist.jobs.repair import verdict
from ruler_dist.jobs.repair.checkpointer import Notes, RepairCheckpointer
from ruler_dist.jobs.repair.phases import Phases
from ruler_dist.jobs.repair.plan import RepairPlan, plan_repair
from ruler_dist.jobs.subject import subject_of
from ruler_dist.measure import flaws
from ruler_dist.measure.audit import Auditor
from ruler_dist.measure.estimation import Estimation, Sample
from ruler_dist.measure.gates.limits import limit_gates
from ruler_dist.measure.proxy_parts import with_gaps
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.models.kinds import names_code
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.trainer import Trainer
from ruler_dist.reports import pages
from ruler_dist.results.audit import Audit
from ruler_dist.results.measurement import Measurement
from ruler_dist.results.report import Changes, Report
from ruler_dist.runs import migrations
from ruler_dist.runs.checkpoint import Checkpoints, Identity, Manifest, check_inputs, check_settings
from ruler_dist.runs.folder import RunFolder, to_json
from ruler_dist.runs.workload import workload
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
    settings, earlier = context.settings(), checkpoints.load()
    if earlier is None and run.report.is_file():
        raise InputError(
            "bad_checkpoint",
            f"{run.location} has no checkpoint to show that it is the result of this command. "
            "Choose another --out.",
        )
    if earlier is not None:
        earlier = migrations.migrate_checkpoint(earlier, settings)
        check_settings(earlier.identity, settings)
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
        _save_config(plan, run, context.given.source)
        study = plan.study(pool, progress)
        result = pool.retrying(Phases(plan, study, saved, pool, progress).run)
        plan = result.plan
        estimation = Estimation(plan.evaluation, pool, progress)
        sample = pool.retrying(lambda: estimation.sample(result.models[0][1]))
        models, audited = pool.retrying(
            lambda: _audit(context, plan, study, result.models, sample, pool, progress)
        )
        work = workload(pool)

    (_, before), (repaired, after) = models
    notes, spec, model = saved.notes, plan.loaded.spec, plan.loaded.model
    after = replace(after, gates=tuple(limit_gates(after, plan.config.gate)))
    engine, device = spec.placement.engine, pool.supervisor.replies[Generator]
    if engine == "triton" and device == "cpu":  # The workers' GPUs were only in Ray's books.
        engine = "torch"
    report = Report(
        version=VERSION,
        method=str(plan.config.repair.method),
        kind=model.stored_kind,
        form=plan.config.repair.form or "weights",
        remarks=(
            *plan.methods["repair"].remarks(),
            *verdict.remarks(plan, is_corrected=notes.is_corrected),
        ),
        seed=plan.config.repair.seed,
        synthetic=is_demo_data(plan.data.train.selection.source.schema),
        data_in_memory=context.catalog.in_memory,
        before=before,
        after=after,
        gates=tuple(
            verdict.gates(
                result, before, after, notes.distillation_error, is_corrected=notes.is_corrected
            )
        ),
        warnings=tuple(
            dict.fromkeys(verdict.notices(plan, before, after, result.scores[0], audited))
        ),
        rows={name: split.stats.rows for name, split in plan.data.splits.items()},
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
        **asdict(work),
        seconds=round(time.perf_counter() - started, 3),
    )
    _save_config(plan, run, context.given.source)  # The form may have changed.
    save_state(saved.weights["original"], run.original)
    if "pretrained" in saved.weights:
        save_state(saved.weights["pretrained"], run.pretrained)
    if model.has_file:
        _model_file(plan, run).write(model.file(spec, repaired))
    save_state(repaired, run.model)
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


def _as_started(context: JobContext, earlier: Manifest[Notes], run: RunFolder) -> JobContext:
    """A run keeps its engine. One of an earlier format also keeps the defaults that it had."""
    config = context.config
    if (earlier.format < FORMAT or earlier.content.is_migrated) and run.config.is_file():
        config = migrations.as_it_was_made(config, saved_config(run))
    config = replace(config, repair=replace(config.repair, engine=earlier.content.engine))
    return dataclasses.replace(context, config=config)


def _audit(
    context: JobContext,
    plan: RepairPlan,
    study: ProxyStudy | None,
    models: list[tuple[State, Measurement]],
    sample: Sample | None,
    pool: WorkerPool,
    progress: Progress,
) -> tuple[list[tuple[State, Measurement]], Audit]:
    """The measurements with the parts of their gaps, and the audit of both models."""
    config, evaluation, data = plan.config, plan.evaluation, plan.data
    training = data.train.stats.sample
    if sample and (rows := sample.rows):
        study = None if config.data.label is None else study
        is_narrowed = bool(config.repair.without or config.repair.min_ratio)
        (start, before), (repaired, after) = models
        before = with_gaps(evaluation, start, before, rows, study, pool)
        after = with_gaps(evaluation, repaired, after, rows, study, pool, is_narrowed=is_narrowed)
        models = [(start, before), (repaired, after)]
    auditor = Auditor(config, evaluation, sample, [training, data.validation.stats.sample], pool)
    subject = subject_of(context, plan.loaded, data.test.selection.source)
    return models, auditor.audit(models, subject, progress)


def _changes(audit: Audit) -> Changes | None:
    if audit.everyone is None:
        return None
    return Changes(*(getattr(audit.everyone, name) for name in Changes.__struct_fields__))


def _model_file(plan: RepairPlan, run: RunFolder) -> Location:
    """Inside a wrapper lies the original, which must not pass for the repaired model."""
    return run.location / f"{'original' if plan.wraps else 'model'}{plan.loaded.model.suffix}"


def _save_config(plan: RepairPlan, run: RunFolder, source: object) -> None:
    """A supplied model is named by the run's own copy, which no one will overwrite."""
    model, settings = plan.loaded.model, plan.config.model
    is_code = isinstance(source, str) and names_code(source)
    named = settings.model
    if model.has_file or (model.suffix is not None and not is_code):
        named = _model_file(plan, run).resolve().text
    elif source is not None and not is_code:
        named = IN_PYTHON
    weights = run.original.resolve().text if plan.supplied and model.has_weights else None
    task = "regression" if settings.is_regression else "classification"
    settings = replace(settings, model=named, weights=weights, kind=model.stored_kind, task=task)
    save_config(replace(plan.config, model=settings), run.config)
