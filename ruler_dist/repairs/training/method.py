"""The base of every method: its defaults, its objective, its examples and its choice of epoch."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from ruler_dist.config.resolved import ResolvedConfig, ResolvedRepair, with_defaults
from ruler_dist.config.schema import Repair
from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.core.errors import InputError, refuse, suggest
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.core.spelling import spell
from ruler_dist.data.stats import SplitStats
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.objectives import Adam, Loss, Objective
from ruler_dist.engines.spec import ModelSpec, no_gradient
from ruler_dist.measure.gates import guards
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.models.adjusting.constraints import ModelConstraints
from ruler_dist.models.base import Model
from ruler_dist.repairs.training.blocks import Examples, SearchedBlock
from ruler_dist.repairs.training.constraints import Constraints, Multipliers
from ruler_dist.repairs.training.validation import Epoch, EpochScore
from ruler_dist.results.aims import AimResult
from ruler_dist.results.measurement import Gate, Population
from ruler_dist.results.report import PhaseName
from ruler_dist.runtime.pool import WorkerPool

# Enough blocks to keep several workers busy. It must not depend on their number.
_BLOCKS_PER_EPOCH = 32


@dataclass(frozen=True)
class Situation:
    """What a repair has to work with. ``reached`` tells which attributes the model is given."""

    has_labels: bool
    has_weights: bool
    reached: tuple[bool, ...]
    is_regression: bool = False
    default_form: Literal["weights", "wrapper"] = "weights"
    may_do_nothing: bool = False


class RepairRows(NamedTuple):
    """Some ``training`` and ``validation`` rows, and the ``study`` of proxies, if there is one."""

    training: Rows
    validation: Rows
    study: ProxyStudy | None = None
    #: What the repaired model must keep.
    constraints: ModelConstraints = ModelConstraints()


class Start(NamedTuple):
    """How a phase starts. Under ``is_proven``, training cannot give the weights an IDI."""

    state: State
    adam: Adam
    is_proven: bool = False
    #: For weights that are to learn a wrapper's answers, the state of that wrapper.
    wrapper: State | None = None
    #: Whether the attribute steered a correction, how near that came to its aims, and else why not.
    is_corrected: bool = False
    aims: tuple[AimResult, ...] = ()
    why_uncorrected: str | None = None
    why_unneeded: str | None = None
    #: The rows that anything was fitted to before the training, if there is any.
    fitted_rows: int = 0


class Method:
    """Plain training, which each method alters. Generators are sent a copy."""

    #: Names the phase, and the random stream of its shuffles and its search.
    phase: ClassVar[PhaseName] = "repair"
    objective = Objective()
    #: The rows of an instance: 1, 2 for a pair, or 0 for a method that has none.
    instance_size = 0
    #: The populations on which an unfair model must become fairer.
    aims: tuple[Population, ...] = ("domain", "data")
    #: Whether the measured rows are attacked too, for robust errors.
    is_adversarial = False
    #: Whether it has a purpose without a sensitive attribute.
    is_robust_training = False
    #: Whether ``rank`` reads the domain rates, which must then come from many draws.
    ranks_on_draws = False
    #: Whether ``search`` needs the weights that are being trained.
    reads_weights = True
    #: Whether its search needs the gradient of a class by the inputs.
    follows_gradient = False
    #: The default size of a round, which sets how stale the searched weights get.
    least_batches_per_block, most_batches_per_block, blocks_per_round = 1, 64, 8

    def __init__(self, config: ResolvedConfig, stats: SplitStats) -> None:
        """``stats`` are those of the training rows."""
        self.settings, self.stream = config.repair, seeded(config.repair.seed, self.phase)
        # Every batch divides by the size of a full one, so a row counts the same in a short batch.
        self.pairs = room_for(self.settings, 2) if self.instance_size == 2 else 0
        labelled = self.settings.batch_rows - 2 * self.pairs
        counts, sample = stats.classes, stats.sample
        self.class_weights = (_class_weights(config, counts) / labelled).astype(np.float32)
        self.mean_weight, self.scale = float(sample.weights_or_ones.mean()) or 1, 1.0
        if config.model.output == "log" and (self.phase, self.settings.method) != (
            "repair",
            "neutral",
        ):
            refuse(
                'Only neutral can repair a model with model.output = "log", and the model must be '
                "your own: a new network, and the other methods, learn the label itself."
            )
        if config.model.is_regression:
            # A step on a device works out both losses for every row, so neither may read a class.
            is_pair = self.objective.instances == Loss.PAIR_GAP
            instances = Loss.PAIR_GAP if is_pair else Loss.SQUARED_ERROR
            self.objective = Objective(instances, Loss.SQUARED_ERROR)
            # Errors count in standard deviations of the label.
            self.scale = (
                float(sample.labels[sample.labelled].std()) or 1 if sample.labelled.any() else 1
            )
            self.class_weights = np.array([1 / labelled / self.scale**2])
        self.constraints: Constraints | None = None
        if self.settings.class_constraint and self.phase == "repair":
            self.constraints = Constraints(config.frl, counts, robust=False)

    @classmethod
    def accept(cls, given: Repair, situation: Situation) -> Repair:
        """The settings, with defaults for the situation. Refuses one that it cannot serve."""
        if not situation.has_labels:
            refuse(f"{given.method} needs labels. Set data.label, or use --method neutral.")
        if not situation.has_weights:
            raise no_gradient()
        if situation.reached and not any(situation.reached):
            refuse(
                f"Every sensitive feature has input = false, so {given.method} has nothing to "
                "repair. Use --method neutral, or tie features that restate one with [[linked]]."
            )
        if given.form == "wrapper" or given.proxies or given.without or given.min_ratios:
            refuse("repair.form, proxies, without and minimum ratios are for --method neutral.")
        # The weights of a regressor's last layer are as large as its outputs, and must stay so.
        return with_defaults(Repair, given, weight_decay=0.0 if situation.is_regression else None)

    @classmethod
    def resolve(cls, given: Repair, rows: int, combinations: int) -> ResolvedRepair:
        """The settings, with this method's defaults for so many training rows and variants."""
        size = cls.instance_size
        originals = given.batch_rows - (size and size * room_for(given, size))
        # A block of whole batches wastes no step on a short one.
        batches = max(cls.least_batches_per_block, round(rows / _BLOCKS_PER_EPOCH / originals))
        on_draws = cls.ranks_on_draws or given.max_accuracy_drop is not None
        on_draws |= given.class_constraint and bool(cls.aims)
        epochs, learning_rate, weight_decay = cls.default_length(given, rows)
        return with_defaults(
            ResolvedRepair,
            given,
            epochs=epochs,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            block_rows=min(batches, cls.most_batches_per_block) * originals,
            blocks_per_round=cls.blocks_per_round,
            validation_draws=max(256, (32_768 if on_draws else 4096) * 64 // max(64, combinations)),
        )

    @classmethod
    def default_length(cls, given: Repair, rows: int) -> tuple[int, float, float]:
        """The epochs, and the learning rate and weight decay that go with them."""
        return 70, 3e-3, 5e-4

    def pretraining(self) -> "Method | None":
        """The method of a phase that must come first."""
        return None

    def check(self, model: Model, spec: ModelSpec, sample: Rows) -> None:
        """Refuse a model that the method cannot train, before any work starts."""
        if not model.architecture.learns:
            raise InputError("bad_model", "None of the model's parameters has requires_grad set.")

    def prepare(
        self, model: Model, spec: ModelSpec, state: State, data: RepairRows, pool: WorkerPool
    ) -> Start:
        """Get ready to train from ``state``."""
        return Start(state, self.optimiser(state, {}))

    def optimiser(self, state: State, frozen: Mapping[str, Mask]) -> Adam:
        """A regressor's large weights take steps of their own size, and so does their bias."""
        scales = {key: (~mask).astype(np.float32) for key, mask in frozen.items()}
        if self.objective.originals != Loss.SQUARED_ERROR:
            return Adam(self.settings.weight_decay, scales)
        for key in state:
            weight = state.get(key.removesuffix("bias") + "weight", state[key])
            if weight.ndim == 2 and (size := 3 * float(np.sqrt(np.square(weight).mean()))) > 3:
                scales[key] = size * scales.get(key, np.ones(state[key].shape, np.float32))
        return Adam(self.settings.weight_decay, scales)

    def with_targets(self, rows: Rows, pool: WorkerPool) -> Rows:
        """Training rows that are held in memory, with any targets that never change."""
        return rows

    def remarks(self, *, is_corrected: bool) -> Iterator[str]:
        """What a reader of the result should know of the method."""
        yield from ()

    def lr_schedule(self, progress: float) -> float:
        """The share of the learning rate that is left once this share of the epochs is done."""
        return 1

    def under(self, multipliers: Multipliers) -> Self:
        """The method for an epoch that has these multipliers."""
        method = copy.copy(self)
        if self.constraints is not None:
            weights = self.class_weights * self.constraints.weights(multipliers["natural"])
            method.class_weights = weights.astype(np.float32)
        return method

    def search(self, replica: Predictor, originals: Rows, stream: Stream) -> SearchedBlock:
        """One block's examples. ``stream`` is the block's own."""
        none = np.zeros(len(originals), np.bool_)
        return SearchedBlock(self.labelled(originals), none, self.labelled(originals[:0]))

    def labelled(self, rows: Rows) -> Examples:
        is_class = rows.labels.dtype.kind == "i"
        weights = (
            self.class_weights[rows.labels] if is_class else self.class_weights.repeat(len(rows))
        )
        weights = weights if rows.weights is None else weights * rows.weights / self.mean_weight
        targets = rows.labels.astype(np.float32)[:, None, None]
        return Examples(rows.features[:, None], targets, weights[:, None].astype(np.float32))

    def choose(self, best: Epoch, epoch: Epoch, start: EpochScore) -> tuple[Epoch, bool]:
        """From the epoch kept so far and a new one: the one to keep, and whether to stop.

        Of the epochs nearest to meeting any constraints, it is the fairest within the accuracy
        budget. Failing that, or with neither, it is the highest by ``rank``, or else the last.
        """

        def key(each: Epoch) -> tuple[float, ...]:
            score, by_fairness = each.score, self.constraints is not None and bool(self.aims)
            if self.settings.max_accuracy_drop is not None:
                by_fairness = self.within_budget(score, start)
            worse = max(score.data.rates[-1], score.domain.rates[-1])
            rank = (-worse, score.data.accuracy) if by_fairness else self.rank(score, start)
            return -self.excess(score), by_fairness, *rank, each.number

        return max(best, epoch, key=key), False

    def rank(self, score: EpochScore, start: EpochScore) -> tuple[float, ...]:
        return ()

    def excess(self, score: EpochScore) -> float:
        """By how much any constraints are violated."""
        if self.constraints is None:
            return 0
        return math.inf if score.data.collapsed else self.constraints.excess(score.data)

    def within_budget(self, score: EpochScore, start: EpochScore) -> bool:
        budget = self.settings.max_accuracy_drop
        return budget is None or (not score.data.collapsed and _drop(score, start) <= budget)

    def gates(self, start: EpochScore, kept: EpochScore) -> Iterator[Gate]:
        """The method's own conditions, on validation rows."""
        if (budget := self.settings.max_accuracy_drop) is not None:
            yield guards.budget_gate(_drop(kept, start), budget, self.within_budget(kept, start))
        if self.constraints is not None:
            yield guards.constraints_gate(self.constraints.excess(kept.data))


def room_for(settings: Repair, size: int) -> int:
    """The instances of ``size`` rows in a full batch: up to the cap, and one per original."""
    return min(
        math.floor(settings.eta * settings.batch_rows) // size, settings.batch_rows // (size + 1)
    )


def _drop(score: EpochScore, start: EpochScore) -> float:
    return float((start.data.correct.sum() - score.data.correct.sum()) / score.data.total)


def _class_weights(config: ResolvedConfig, counts: Ints) -> Doubles:
    classes, given = [*map(spell, config.data.classes)], config.repair.class_weight or {}
    if isinstance(given, str):
        return int(counts.sum()) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    for label in given:
        if label not in classes:
            refuse(
                f"repair.class_weight names {label!r}, which is no class. {suggest(label, classes)}"
            )
    return np.array([given.get(label, 1.0) for label in classes])
