"""The phases of a repair, from wherever its last checkpoint stands."""

import functools
from typing import NamedTuple

from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.jobs.repair.checkpointer import Phase, RepairCheckpointer
from ruler_dist.jobs.repair.plan import RepairPlan
from ruler_dist.measure.estimation import Estimation
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.gates.model_constraints import kept_constraints
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.models.wrapper.backend import WrapperBackend
from ruler_dist.models.wrapper.weighting import SAMPLE_ROWS
from ruler_dist.repairs.neutral.distillation import (
    DistillationError,
    distillation_error,
    ratio_error,
)
from ruler_dist.repairs.training.loop import TrainingData, TrainingLoop, TrainState
from ruler_dist.repairs.training.method import RepairRows, Start
from ruler_dist.repairs.training.validation import EpochScore, Validator
from ruler_dist.results.measurement import Measurement
from ruler_dist.runtime.pool import WorkerPool


class Result(NamedTuple):
    """The ``plan`` as it turned out, and the ``models`` and their ``scores`` before and after.

    ``kept`` tells which of the model's constraints the repaired one keeps.
    """

    plan: RepairPlan
    models: list[tuple[State, Measurement]]
    scores: list[EpochScore]
    kept: dict[tuple[str, ...], bool]


class Phases:
    def __init__(
        self,
        plan: RepairPlan,
        study: ProxyStudy | None,
        saved: RepairCheckpointer,
        pool: WorkerPool,
        progress: Progress,
    ) -> None:
        self._plan, self._study, self._saved = plan, study, saved
        self._pool, self._progress = pool, progress
        stream = seeded(plan.config.repair.seed, "repair").child("checked")
        self._validation = plan.data.validation.stats.sample.sample(SAMPLE_ROWS, stream)

    def run(self) -> Result:
        """It may be called again after a worker is lost."""
        plan, saved, pool = self._plan, self._saved, self._pool
        if saved.notes.phase == "warm-up":
            _, number, warmed = self._train("warm-up", plan.loaded.state)
            saved.end_phase({"original": warmed}, warmup_epoch=number)
        if saved.notes.phase == "pre-training":
            _, _, pretrained = self._train("pre-training", saved.weights["original"])
            saved.end_phase({"pretrained": pretrained})
        start = saved.weights.get("pretrained", saved.weights["original"])
        before = saved.notes.before
        if before is None:
            before = self._measure(plan, start, "Measuring before")
        if saved.notes.phase == "before":
            saved.end_phase({}, before=before)
        if saved.notes.phase == "repair":
            self._repair(start)
        if saved.notes.distillation_error is not None and not plan.is_form_set:
            message = saved.notes.distillation_error.message
            plan = plan.as_wrapper(f"the weights that were trained do not fit: {message}")
            plan.loaded.setup(pool, self._progress)
        repaired = saved.weights["best"]
        after = self._measure(plan, repaired, "Measuring after")
        validator = Validator(plan.validation, pool)
        scores = [validator.score(start), validator.score(repaired)]
        return Result(
            plan, [(start, before), (repaired, after)], scores, self._kept(plan, repaired)
        )

    def _measure(self, plan: RepairPlan, state: State, title: str) -> Measurement:
        return Estimation(plan.evaluation, self._pool, self._progress).measure(state, title)

    def _repair(self, original: State) -> None:
        start, number, chosen = self._train("repair", original)
        error = None
        if start.wrapper is not None:
            error = self._distillation_error(chosen, start.wrapper)
            if error is not None and not self._plan.is_form_set:
                chosen = start.wrapper
        notes = {
            "best_epoch": number,
            "distillation_error": error,
            "is_corrected": start.is_corrected,
            "fitted_rows": start.fitted_rows,
            "aims": start.aims,
            "why_uncorrected": start.why_uncorrected,
            "why_unneeded": start.why_unneeded,
        }
        self._saved.end_phase({"best": chosen}, **notes)

    def _train(self, phase: Phase, weights: State) -> tuple[Start, int, State]:
        """How the phase starts, and the number and the weights of the epoch that is kept."""
        plan, saved, pool = self._plan, self._saved, self._pool
        method, loaded = plan.methods[phase], plan.loaded
        repair_rows = RepairRows(
            plan.data.train.stats.sample,
            plan.data.validation.stats.sample,
            self._study,
            plan.constraints,
        )
        start = method.prepare(loaded.model, loaded.spec, weights, repair_rows, pool)
        if phase == "repair" and not plan.learns:
            return start, 0, start.state
        saved.begin(method)
        rows = plan.data.training(plan.config.repair)
        if isinstance(rows, Rows):
            rows = method.with_targets(rows, pool)
        validator = Validator(plan.validation, pool, proven=start.is_proven)
        baseline = Validator(plan.validation, pool).score(weights)
        loop = TrainingLoop(
            TrainingData(pool, rows), validator, method, start.adam, baseline, saved
        )
        number, chosen = loop.run(saved.training or TrainState((start.state,)))[:2]
        return start, number, chosen

    def _distillation_error(self, weights: State, wrapper: State) -> DistillationError | None:
        evaluation, rows = self._plan.evaluation, self._validation
        (logits, decisions), (wanted_logits, wanted) = map(self._outputs, (weights, wrapper))
        error = distillation_error(evaluation.task, rows, logits, wanted_logits)
        min_ratios = self._plan.config.repair.min_ratios
        return error or ratio_error(evaluation, min_ratios, rows, decisions, wanted)

    def _kept(self, plan: RepairPlan, state: State) -> dict[tuple[str, ...], bool]:
        if not plan.kept:
            return {}
        replica = plan.loaded.on_cpu().replica()
        replica.load(state)
        return kept_constraints(replica, plan.constraints, plan.data.train.stats.sample.features)

    def _outputs(self, state: State) -> tuple[Floats, Array]:
        work = functools.partial(_outputs, state)
        ((logits, predictions),) = self._pool.map(Evaluator.perform, work, [self._validation])
        return logits, predictions


def _outputs(state: State, replica: Predictor, rows: Rows) -> tuple[Floats, Array]:
    """For plain weights, or for a wrapper's state."""
    if not isinstance(replica, WrapperBackend):
        replica = WrapperBackend(replica)
    replica.load(state)
    return replica.outputs(rows.features)
