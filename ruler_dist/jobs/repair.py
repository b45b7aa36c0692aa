"""``repair``: warm up, measure, repair, measure again, and write the run."""

import dataclasses
import sys
import time

from msgspec.structs import asdict, replace

import ruler_dist
from ruler_dist.config.files import save_config
from ruler_dist.config.schema import settled
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.evaluation import flaws
from ruler_dist.evaluation.audit import audit
from ruler_dist.evaluation.estimation import Estimator
from ruler_dist.evaluation.limits import limit_gates
from ruler_dist.evaluation.measurement import Measurement
from ruler_dist.jobs import repair_verdict
from ruler_dist.jobs.checkpointer import Notes, RepairCheckpointer, Saved
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.repair_plan import RepairPlan, plan_repair
from ruler_dist.models.mlp import MLP
from ruler_dist.models.weights import save_state
from ruler_dist.reports import pages
from ruler_dist.reports.checkpoint import Checkpoints, Identity, check_inputs, check_settings
from ruler_dist.reports.folder import RunFolder, to_json
from ruler_dist.reports.report import Report
from ruler_dist.reports.workload import workload
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources
from ruler_dist.training.choice import Epoch, pretraining_chooser, repair_chooser, warmup_chooser
from ruler_dist.training.loop import TrainingLoop, TrainState
from ruler_dist.training.methods.base import Score


def repair(context: JobContext, run: RunFolder, resources: Resources, progress: Progress) -> Report:
    """Fill ``run``, from its checkpoint if it has one. An unmet gate is reported, not raised."""
    started, checkpoints = time.perf_counter(), Checkpoints(run.checkpoint, "repair", Notes)
    settings, earlier = context.settings(), checkpoints.load()
    if earlier is None and run.report.is_file():
        raise InputError(
            "bad_checkpoint",
            f"{run.location} has no checkpoint to show that it is the result of this command. "
            "Choose another --out.",
        )
    if earlier is not None:
        check_settings(earlier.identity, settings)
        pinned = replace(context.config.repair, engine=earlier.content.engine)
        context.config = replace(context.config, repair=pinned)
    fused_only = context.config.repair.engine == "fused"
    with WorkerPool(resources, progress, fused_only=fused_only, trains=True) as pool:
        plan = plan_repair(context, pool, progress)
        identity = Identity(settings, plan.fingerprints)
        if earlier is None:
            original = None if plan.warmup else plan.loaded.state
            saved = Saved(Notes(engine=plan.config.repair.engine), original)
        else:
            check_inputs(earlier.identity, identity)
            if run.report.is_file():
                run.check_whole()
                return run.read_report()
            if earlier.version != ruler_dist.__version__:
                progress.note(f"Resuming a run of release {earlier.version}; its bytes may differ.")
            saved = Saved.of(earlier, checkpoints.arrays(earlier))
        plan.loaded.setup(pool, progress, plan.trainer)
        checkpointer = RepairCheckpointer(
            run, checkpoints, identity, saved, pool, progress, plan.rows["train"]
        )
        checkpointer.keep(saved)
        _save_config(plan, run)
        loop, estimator = (
            TrainingLoop(pool, plan.training, plan.validation),
            Estimator(plan.evaluation, pool, progress),
        )
        chosen, baseline, after = pool.retrying(lambda: _work(plan, loop, estimator, checkpointer))
        saved, before = checkpointer.saved, settled(checkpointer.saved.notes.before)
        models = [(saved.start, before), (chosen.weights, after)]
        audited = audit(plan.config, plan.evaluation, models, pool, progress)
        work = workload(pool)

    notes, spec = saved.notes, plan.loaded.spec
    after = replace(after, gates=tuple(limit_gates(after, plan.config.gate)))
    report = Report(
        version=ruler_dist.__version__,
        method=plan.config.repair.method,
        seed=plan.config.repair.seed,
        synthetic=plan.synthetic,
        data_in_memory=context.catalog.in_memory,
        before=before,
        after=after,
        gates=tuple(repair_verdict.gates(plan, before, after, baseline, chosen.score)),
        warnings=tuple(dict.fromkeys(repair_verdict.notices(plan, before, after, baseline))),
        rows=plan.rows,
        flaws=flaws.counts(plan.flaws),
        widths=spec.architecture.widths if isinstance(spec.architecture, MLP) else (),
        warmup_epochs=notes.warmup_epoch,
        epochs=sum(line.phase == "repair" for line in notes.history),
        chosen_epoch=chosen.number,
        engine=spec.placement.engine,
        device=pool.device(trainer=False),
        trainer_device=pool.device(trainer=True),
        workers=pool.workers,
        **asdict(work),
        seconds=round(time.perf_counter() - started, 3),
    )
    save_state(settled(saved.original), run.original)
    if saved.pretrained is not None:
        save_state(saved.pretrained, run.pretrained)
    if plan.loaded.has_program:
        run.program.write(plan.loaded.program(chosen.weights))
    save_state(chosen.weights, run.model)
    run.audit.write(to_json(audited))
    run.page.write(pages.of_repair(report, notes.history, audited).encode())
    run.report.write(to_json(report))
    # What is left lets a repeated --resume tell the same command from another.
    checkpoints.save(identity, Notes(engine=notes.engine), {})
    return report


def _work(
    plan: RepairPlan, loop: TrainingLoop, estimator: Estimator, checkpointer: RepairCheckpointer
) -> tuple[Epoch, Score, Measurement]:
    """Go on from the last checkpoint. Returns the kept epoch, its start's score, and "after"."""
    if checkpointer.saved.original is None:
        checkpointer.begin("warm-up", None)
        stand = checkpointer.saved.stand or TrainState((plan.loaded.state,))
        warmed = loop.train(
            settled(plan.warmup), stand, warmup_chooser(plan.config.warmup), checkpointer
        )
        checkpointer.keep(
            Saved(checkpointer.saved.notes, warmed.weights), warmup_epoch=warmed.number
        )
    if plan.pretraining is not None and checkpointer.saved.pretrained is None:
        checkpointer.begin("pre-training", plan.pretraining.schedule.epochs)
        stand = checkpointer.saved.stand or TrainState((checkpointer.saved.start,))
        hardened = loop.train(plan.pretraining, stand, pretraining_chooser, checkpointer)
        checkpointer.keep(
            dataclasses.replace(checkpointer.saved, stand=None, pretrained=hardened.weights)
        )
    start, method = checkpointer.saved.start, plan.repair.method
    if checkpointer.saved.notes.before is None:
        checkpointer.keep(checkpointer.saved, before=estimator.measure(start, "Measuring before"))
    baseline = loop.score(start)
    checkpointer.begin("repair", plan.repair.schedule.epochs)
    stand = checkpointer.saved.stand or TrainState(
        (method.prepare(start, plan.loaded.spec, plan.sample),)
    )
    chooser = repair_chooser(method, baseline, plan.repair.constraints)
    chosen = loop.train(plan.repair, stand, chooser, checkpointer)
    done = TrainState((chosen.weights,), rounds=sys.maxsize, best=chosen[:2])
    checkpointer.keep(dataclasses.replace(checkpointer.saved, stand=done))
    return chosen, baseline, estimator.measure(chosen.weights, "Measuring after")


def _save_config(plan: RepairPlan, run: RunFolder) -> None:
    """A supplied model is named by the run's own copy, which no one will overwrite."""
    model = plan.config.model
    if plan.supplied:
        model = replace(model, weights=run.original.resolve().text)
    if plan.loaded.has_program or (plan.loaded.network.own and model.model is None):
        model = replace(model, model=run.program.resolve().text)
    save_config(replace(plan.config, model=model), run.config)
