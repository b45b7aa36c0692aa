"""``repair``: warm up, measure, repair, measure again, and write the run."""

import dataclasses
import sys
import time

from msgspec.structs import asdict, replace

import ruler_dist
from ruler_dist.audit import pages
from ruler_dist.audit.auditing import audit
from ruler_dist.cluster.resources import Resources
from ruler_dist.config.files import save_config
from ruler_dist.config.schema import settled
from ruler_dist.errors import InputError
from ruler_dist.jobs import verdict
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.journal import Journal, Notes, Saved
from ruler_dist.jobs.setup import Setup, set_up
from ruler_dist.measure import flaws
from ruler_dist.measure.estimation import Estimator
from ruler_dist.measure.limits import limit_gates
from ruler_dist.measure.measurement import Measurement
from ruler_dist.models.stack import Stack
from ruler_dist.models.weights import save_state
from ruler_dist.progress import Progress
from ruler_dist.runs.checkpoint import Checkpoints, Identity, check_inputs, check_settings
from ruler_dist.runs.folder import RunFolder, to_json
from ruler_dist.runs.report import Report
from ruler_dist.runs.workload import workload
from ruler_dist.training.choice import Epoch, pretraining_chooser, repair_chooser, warmup_chooser
from ruler_dist.training.loop import Crew, Stand
from ruler_dist.training.methods.base import Score
from ruler_dist.training.team import Team


def repair(brief: Brief, run: RunFolder, resources: Resources, progress: Progress) -> Report:
    """Fill ``run``, from its checkpoint if it has one. An unmet gate is reported, not raised."""
    started, checkpoints = time.perf_counter(), Checkpoints(run.checkpoint, "repair", Notes)
    settings, earlier = brief.settings(), checkpoints.load()
    if earlier is None and run.report.is_file():
        raise InputError(
            "bad_checkpoint",
            f"{run.location} has no checkpoint to show that it is the result of this command. "
            "Choose another --out.",
        )
    if earlier is not None:
        check_settings(earlier.identity, settings)
        pinned = replace(brief.config.repair, engine=earlier.content.engine)
        brief.config = replace(brief.config, repair=pinned)
    fused_only = brief.config.repair.engine == "fused"
    with Team(resources, progress, fused_only=fused_only, trains=True) as team:
        setup = set_up(brief, team, progress)
        identity = Identity(settings, setup.fingerprints)
        if earlier is None:
            original = None if setup.warmup else setup.subject.state
            saved = Saved(Notes(engine=setup.config.repair.engine), original)
        else:
            check_inputs(earlier.identity, identity)
            if run.report.is_file():
                run.check_whole()
                return run.read_report()
            if earlier.version != ruler_dist.__version__:
                progress.note(f"Resuming a run of release {earlier.version}; its bytes may differ.")
            saved = Saved.of(earlier, checkpoints.arrays(earlier))
        setup.subject.equip(team, progress, setup.trainer)
        journal = Journal(run, checkpoints, identity, saved, team, progress, setup.rows["train"])
        journal.keep(saved)
        _save_config(setup, run)
        crew, estimator = (
            Crew(team, setup.training, setup.exam),
            Estimator(setup.survey, team, progress),
        )
        chosen, baseline, after = team.surviving(lambda: _work(setup, crew, estimator, journal))
        saved, before = journal.saved, settled(journal.saved.notes.before)
        models = [(saved.start, before), (chosen.weights, after)]
        audited = audit(setup.config, setup.survey, models, team, progress)
        work = workload(team)

    notes, blueprint = saved.notes, setup.subject.blueprint
    after = replace(after, gates=tuple(limit_gates(after, setup.config.gate)))
    report = Report(
        version=ruler_dist.__version__,
        method=setup.config.repair.method,
        seed=setup.config.repair.seed,
        synthetic=setup.synthetic,
        data_in_memory=brief.catalog.in_memory,
        before=before,
        after=after,
        gates=tuple(verdict.gates(setup, before, after, baseline, chosen.score)),
        warnings=tuple(dict.fromkeys(verdict.notices(setup, before, after, baseline))),
        rows=setup.rows,
        flaws=flaws.counts(setup.flaws),
        widths=blueprint.architecture.widths if isinstance(blueprint.architecture, Stack) else (),
        warmup_epochs=notes.warmup_epoch,
        epochs=sum(line.phase == "repair" for line in notes.history),
        chosen_epoch=chosen.number,
        engine=blueprint.placement.engine,
        device=team.device(trainer=False),
        trainer_device=team.device(trainer=True),
        workers=team.workers,
        **asdict(work),
        seconds=round(time.perf_counter() - started, 3),
    )
    save_state(settled(saved.original), run.original)
    if saved.pretrained is not None:
        save_state(saved.pretrained, run.pretrained)
    if setup.subject.has_program:
        run.program.write(setup.subject.program(chosen.weights))
    save_state(chosen.weights, run.model)
    run.audit.write(to_json(audited))
    run.page.write(pages.of_repair(report, notes.history, audited).encode())
    run.report.write(to_json(report))
    # What is left lets a repeated --resume tell the same command from another.
    checkpoints.save(identity, Notes(engine=notes.engine), {})
    return report


def _work(
    setup: Setup, crew: Crew, estimator: Estimator, journal: Journal
) -> tuple[Epoch, Score, Measurement]:
    """Go on from the last checkpoint. Returns the kept epoch, its start's score, and "after"."""
    if journal.saved.original is None:
        journal.begin("warm-up", None)
        stand = journal.saved.stand or Stand((setup.subject.state,))
        warmed = crew.train(
            settled(setup.warmup), stand, warmup_chooser(setup.config.warmup), journal
        )
        journal.keep(Saved(journal.saved.notes, warmed.weights), warmup_epoch=warmed.number)
    if setup.pretraining is not None and journal.saved.pretrained is None:
        journal.begin("pre-training", setup.pretraining.schedule.epochs)
        stand = journal.saved.stand or Stand((journal.saved.start,))
        hardened = crew.train(setup.pretraining, stand, pretraining_chooser, journal)
        journal.keep(dataclasses.replace(journal.saved, stand=None, pretrained=hardened.weights))
    start, method = journal.saved.start, setup.repair.method
    if journal.saved.notes.before is None:
        journal.keep(journal.saved, before=estimator.measure(start, "Measuring before"))
    baseline = crew.score(start)
    journal.begin("repair", setup.repair.schedule.epochs)
    stand = journal.saved.stand or Stand(
        (method.prepare(start, setup.subject.blueprint, setup.sample),)
    )
    chooser = repair_chooser(method, baseline, setup.repair.constraints)
    chosen = crew.train(setup.repair, stand, chooser, journal)
    done = Stand((chosen.weights,), rounds=sys.maxsize, best=chosen[:2])
    journal.keep(dataclasses.replace(journal.saved, stand=done))
    return chosen, baseline, estimator.measure(chosen.weights, "Measuring after")


def _save_config(setup: Setup, run: RunFolder) -> None:
    """A supplied model is named by the run's own copy, which no one will overwrite."""
    model = setup.config.model
    if setup.supplied:
        model = replace(model, weights=run.original.resolve().text)
    if setup.subject.has_program or (setup.subject.network.own and model.model is None):
        model = replace(model, model=run.program.resolve().text)
    save_config(replace(setup.config, model=model), run.config)
