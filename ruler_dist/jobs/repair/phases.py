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
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.models.wrapper.backend import WrapperBackend
from ruler_dist.models.wrapper.weighting import SAMPLE_ROWS
from ruler_dist.repairs.neutral.corrector import ratios_of
from ruler_dist.repairs.neutral.distillation import DistillationError, distillation_error
from ruler_dist.repairs.neutral.min_ratio import Ratio
from ruler_dist.repairs.training.loop import TrainingData, TrainingLoop, TrainState
from ruler_dist.repairs.training.method import RepairRows, Start
from ruler_dist.repairs.training.validation import EpochScore, Validator
from ruler_dist.results.measurement import Measurement
from ruler_dist.runtime.pool import WorkerPool


class Result(NamedTuple):
    """The ``plan`` as it turned out, and the ``models`` and their ``scores`` before and after.

    Under ``repair.min_ratio``, ``lowest`` is the repaired model's ratio on validation rows.
    """

    plan: RepairPlan
    models: list[tuple[State, Measurement]]
    scores: list[EpochScore]
    lowest: Ratio | None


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
        # The rows on which ``neutral`` tries its corrections.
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
        return Result(plan, [(start, before), (repaired, after)], scores, self._lowest(repaired))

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
        }
        self._saved.end_phase({"best": chosen}, **notes)

    def _train(self, phase: Phase, weights: State) -> tuple[Start, int, State]:
        """How the phase starts, and the number and the weights of the epoch that is kept."""
        plan, saved, pool = self._plan, self._saved, self._pool
        method, loaded = plan.methods[phase], plan.loaded
        repair_rows = RepairRows(
            plan.data.train.stats.sample, plan.data.validation.stats.sample, self._study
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
        task, least = self._plan.evaluation.task, self._plan.config.repair.min_ratio
        logits = (self._outputs(state)[0] for state in (weights, wrapper))
        if (
            found := distillation_error(task, self._validation, *logits)
        ) is not None or least is None:
            return found
        own, wanted = self._lowest(weights), self._lowest(wrapper)
        if own is None or wanted is None or not own.value < least <= wanted.value:
            return None
        message = f"their lowest ratio is {own.value:.3f}, and a wrapper's {wanted.value:.3f}"
        return DistillationError(least - own.value, 0, message)

    def _lowest(self, state: State) -> Ratio | None:
        if self._study is None or self._plan.config.repair.min_ratio is None:
            return None
        evaluation = self._plan.evaluation
        outcomes = evaluation.task.outcomes(self._outputs(state)[1], evaluation.positive_class)
        return ratios_of(evaluation, self._validation).lowest(outcomes)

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
