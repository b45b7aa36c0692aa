"""``repair``: warm up, measure, repair, measure again, and write the run."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

import ruler_dist
from ruler_dist.config.files import save_config
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.setup import Setup, set_up
from ruler_dist.jobs.workers import Resources, start_generators
from ruler_dist.measure import flaws, guards
from ruler_dist.measure.estimation import Estimator
from ruler_dist.measure.measurement import Gate, Measurement, Notice
from ruler_dist.models.stack import Stack, State
from ruler_dist.models.weights import save_state
from ruler_dist.progress import Progress
from ruler_dist.runs.folder import RunFolder, to_json
from ruler_dist.runs.report import GeneratorWork, HistoryLine, PhaseName, Report
from ruler_dist.training.choice import accuracy_drop, choose_repair, choose_warmup, within_budget
from ruler_dist.training.loop import Crew, Epoch, Phase
from ruler_dist.training.methods.base import Score


def repair(brief: Brief, run: RunFolder, resources: Resources, progress: Progress) -> Report:
    """Fill the new folder ``run``. A gate that is not met is reported, not raised."""
    started = time.perf_counter()
    setup = set_up(brief, resources.device, progress)
    config, blueprint, state = setup.config, setup.subject.blueprint, setup.subject.state
    method = setup.repair.method
    _save_config(setup, run)

    def logged(crew: Crew, name: PhaseName, phase: Phase, start: State) -> Iterator[Epoch]:
        total = phase.schedule.epochs if name == "repair" else None
        progress.stage("Repairing" if name == "repair" else "Warming up", total)
        for epoch in crew.epochs(phase, start):
            line = _history_line(name, epoch, len(setup.training))
            run.log(line)
            progress.advance(
                f"accuracy {line.accuracy:.2%}, unfairness {line.domain_unfairness:.2%} domain "
                f"{line.data_unfairness:.2%} rows"
            )
            yield epoch

    with start_generators(setup.subject, resources.workers, progress, training=True) as workers:
        crew = Crew(*workers, blueprint, setup.training, setup.exam)
        estimator = Estimator(setup.survey, *workers, progress)
        warmed = None
        if setup.warmup is not None:
            warmed = choose_warmup(logged(crew, "warm-up", setup.warmup, state), config.warmup)
            state = crew.cluster.get(warmed.weights)
        save_state(state, run.original)
        before, baseline = estimator.measure(state, "Measuring before"), crew.score(state)
        start = method.prepare(state, blueprint, setup.training)
        chosen = choose_repair(logged(crew, "repair", setup.repair, start), method, baseline)
        repaired = crew.cluster.get(chosen.weights)
        after = estimator.measure(repaired, "Measuring after")
        blocks = crew.blocks_done()

    report = Report(
        version=ruler_dist.__version__,
        method=config.repair.method,
        seed=config.repair.seed,
        synthetic=setup.synthetic,
        before=before,
        after=after,
        gates=tuple(_gates(setup, before, after, baseline, chosen.score)),
        warnings=tuple(dict.fromkeys(_notices(setup, before, after, warmed))),
        rows={
            "train": len(setup.training),
            "validation": len(setup.exam.rows),
            "test": setup.test_rows,
        },
        flaws=flaws.counts(setup.flaws),
        widths=blueprint.architecture.widths if isinstance(blueprint.architecture, Stack) else (),
        warmup_epochs=warmed.number if warmed else 0,
        epochs=setup.repair.schedule.epochs,
        chosen_epoch=chosen.number,
        engine=blueprint.placement.engine,
        device=blueprint.placement.device,
        workers=resources.workers,
        generators=tuple(map(GeneratorWork, blocks)),
        seconds=round(time.perf_counter() - started, 3),
    )
    if setup.subject.has_program:
        setup.subject.save_program(repaired, run.program)
    save_state(repaired, run.model)
    run.report.write_bytes(to_json(report))
    return report


def _save_config(setup: Setup, run: RunFolder) -> None:
    """A supplied model is named by the run's own copy, which no one will overwrite."""
    model = setup.config.model
    if setup.supplied:
        model = replace(model, weights=str(run.original.resolve()))
    if setup.subject.has_program or (setup.subject.network.own and model.model is None):
        model = replace(model, model=str(run.program.resolve()))
    save_config(replace(setup.config, model=model), run.config)


def _history_line(phase: PhaseName, epoch: Epoch, originals: int) -> HistoryLine:
    return HistoryLine(
        phase=phase,
        epoch=epoch.number,
        loss=epoch.effort.loss / epoch.effort.steps,
        accuracy=epoch.score.data.accuracy,
        balanced_accuracy=epoch.score.data.balanced_accuracy,
        domain_unfairness=float(epoch.score.domain.rates[-1]),
        data_unfairness=float(epoch.score.data.rates[-1]),
        instance_rows=epoch.effort.rows - originals,
        rows_per_second=round(originals / epoch.seconds, 1),
    )


def _gates(
    setup: Setup, before: Measurement, after: Measurement, baseline: Score, kept: Score
) -> Iterator[Gate]:
    yield guards.answers_gate(after)
    if setup.repair.method.promises_fairness and not setup.starts_untrained:
        yield guards.fairer_gate(before, after)
    if (budget := setup.config.repair.max_accuracy_drop) is not None:
        met = within_budget(kept, baseline, budget)
        yield guards.budget_gate(accuracy_drop(kept, baseline), budget, met)


def _notices(
    setup: Setup, before: Measurement, after: Measurement, warmed: Epoch | None
) -> Iterator[Notice]:
    yield from setup.notices
    yield from flaws.notices(setup.flaws)
    if (cause := setup.subject.network.untraceable) is not None:
        yield Notice(
            "no_program",
            f"The run has no model.pt2, so it needs the model's own code to be used. {cause}",
        )
    if setup.starts_untrained:
        yield Notice("untrained", 'The warm-up was skipped, so "before" is an untrained network.')
    else:
        for notice in before.warnings:
            if notice not in after.warnings:
                yield Notice(notice.code, f"Before the repair: {notice.message}")
        yield from guards.comparison_notices(before, after)
    wanted = setup.config.warmup.accuracy
    if warmed is not None and wanted is not None and warmed.score.data.accuracy < wanted:
        yield Notice(
            "warmup_short",
            f"The warm-up never reached {wanted:.2%}. Its best epoch, at "
            f"{warmed.score.data.accuracy:.2%}, was used.",
        )
    yield from (notice for notice in after.warnings if notice.code not in flaws.TREATMENTS)
