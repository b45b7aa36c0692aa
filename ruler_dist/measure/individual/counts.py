"""Counting: a block of rows in, a few numbers out."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ruler_dist.core.arrays import Array, Doubles, Ints, Mask
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Flaws, Rows
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.attack import crosses
from ruler_dist.engines.base import Differentiable, Predictor, require
from ruler_dist.engines.idis import find_idis, rows_for
from ruler_dist.stats.auc import ScoreSketch

# Variants scored in one call to a worker.
_PER_TASK = 1 << 21
# Tasks are merged only while enough are left for a large cluster.
_ENOUGH_TASKS = 1024
_MOST_MERGED = 8


@dataclass(frozen=True)
class Counts:
    """Counts that add up across blocks.

    ``idis`` has one count for each attribute set. ``predicted``, ``labelled`` and ``correct``
    have one for each class. So have, after an attack, the labelled rows whose answer ``crossed``
    the boundary, and those that are ``broken``: wrong, or crossed. ``sums`` has further
    figures by name. Those whose name starts with ``max`` combine by their maximum.
    """

    idis: Ints
    predicted: Ints
    labelled: Ints
    correct: Ints
    digest: int
    flaws: Flaws = field(default_factory=Counter)
    crossed: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    broken: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    sums: dict[str, Doubles] = field(default_factory=dict)
    sketch: ScoreSketch = field(default_factory=ScoreSketch)

    @classmethod
    def zero(cls, replica: Predictor) -> "Counts":
        by_class = np.zeros(replica.classes, np.int64)
        by_set = np.zeros(len(replica.variants.attribute_sets), np.int64)
        return cls(by_set, by_class, by_class, by_class, 0)

    def __add__(self, other: "Counts") -> "Counts":
        shared = self.sums.keys() & other.sums.keys()
        return Counts(
            self.idis + other.idis,
            self.predicted + other.predicted,
            self.labelled + other.labelled,
            self.correct + other.correct,
            (self.digest + other.digest) % 2**64,
            self.flaws + other.flaws,
            self.crossed + other.crossed,
            self.broken + other.broken,
            self.sums | other.sums | {name: _combined(name, self, other) for name in shared},
            self.sketch.merge(other.sketch),
        )

    @property
    def total(self) -> int:
        return int(self.predicted.sum())

    @property
    def rates(self) -> Doubles:
        """Unfairness for each attribute set. The last is for all attributes together."""
        return self.idis / self.total

    @property
    def accuracy(self) -> float:
        """0 without labels."""
        return float(self.correct.sum() / max(1, self.labelled.sum()))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        occur = self.labelled > 0
        return float(np.mean(self.correct[occur] / self.labelled[occur]))

    @property
    def majority(self) -> float:
        """The accuracy of always answering the commonest class."""
        return float(self.labelled.max() / self.labelled.sum())

    @property
    def collapsed(self) -> bool:
        """Whether every row got the same answer."""
        if len(self.predicted) == 1:
            return not self.sums["max_prediction"].sum()
        return bool(np.count_nonzero(self.predicted) == 1)

    @property
    def rmse(self) -> float | None:
        """Of a regression with labels."""
        weight, _, squares = self.sums.get("errors", np.zeros(3))
        return math.sqrt(squares / weight) if weight else None


def _combined(name: str, left: Counts, right: Counts) -> Doubles:
    return np.asarray(
        (np.maximum if name.startswith("max") else np.add)(left.sums[name], right.sums[name])
    )


CountTask = Callable[[Predictor], Counts]
"""Some rows or draws, which a worker reads or makes, and counts, by itself."""


@dataclass(frozen=True)
class Draws:
    """Some uniform draws. A ``proven`` model is only asked for its predictions."""

    stream: Stream
    start: int
    stop: int
    proven: bool = False

    def __call__(self, replica: Predictor) -> Counts:
        total, step = Counts.zero(replica), replica.draws_per_call
        if not self.proven:
            counted = replica.own_draw_counts(self.stream, self.start, self.stop)
            if counted is not None:
                return replace(total, predicted=counted[0], idis=counted[1])
        for start in range(self.start, self.stop, step):
            rows = replica.draw(self.stream, start, min(start + step, self.stop))
            own, found = find_idis(replica, rows, proven=self.proven, drawn=True)
            total += count_predictions(replica.task, replica.classes, own, found.sum(axis=1))
        return total


def task_starts(variants: Variants, rows: int) -> range:
    """Where to cut ``rows`` into tasks that are long enough to hide a round trip."""
    return range(0, rows, rows_for(min(_PER_TASK // variants.combinations, 65_536)))


def draw_starts(variants: Variants, count: int) -> range:
    """Longer tasks for a long estimate, since Ray's work on each call is taken from the cores.

    A saved estimate counts the tasks that are done, so these cuts are part of its format.
    """
    short = task_starts(variants, count)
    return short[:: max(1, min(len(short) // _ENOUGH_TASKS, _MOST_MERGED))]


def draw_tasks(
    variants: Variants, stream: Stream, count: int, done: int = 0, *, proven: bool = False
) -> Iterator[Draws]:
    starts = draw_starts(variants, count)
    for start in starts[done:]:
        yield Draws(stream, start, min(start + starts.step, count), proven)


def count_predictions(task: Task, classes: int, own: Array, idis: Ints) -> Counts:
    by_class = np.zeros(classes, np.int64)
    counts = Counts(idis, task.count(own, classes), by_class, by_class, 0)
    if task.is_regression and own.size:
        counts.sums["max_prediction"] = np.array([own.max(), -own.min()], np.float64)
        counts.sums["predictions"] = np.array([own.size, own.sum(dtype=np.float64)])
    return counts


def count_rows(replica: Predictor, rows: Rows, *, proven: bool = False) -> Counts:
    return count_found(replica, rows, *find_idis(replica, rows.features, proven=proven))


def count_found(replica: Predictor, rows: Rows, own: Array, found: Mask) -> Counts:
    """The counts of rows that have these predictions, and of which these are IDIs."""
    tally = count_answers(replica.task, replica.classes, rows, own, found.sum(axis=1))
    if (threat := replica.spec.threat) is None or replica.task.is_regression:
        return tally
    radii = np.full(len(rows), threat.epsilon, np.float32)
    attacked, stream = require(replica, Differentiable), Stream(tally.digest).child("attack")
    crossed = crosses(attacked, rows.features, own, radii, threat.attack_steps, stream)
    return replace(
        tally,
        crossed=_by_label(rows, replica.classes, crossed)[1],
        broken=_by_label(rows, replica.classes, crossed | (own != rows.labels))[1],
    )


def count_answers(task: Task, classes: int, rows: Rows, own: Array, idis: Ints) -> Counts:
    """The counts that need no model: of the rows' ``own`` predictions, against their labels."""
    tally = replace(
        count_predictions(task, classes, own, idis), digest=rows.digest, flaws=rows.flaws
    )
    if not task.is_regression:
        wrong, correct = _by_label(rows, classes, own == rows.labels)
        return replace(tally, labelled=wrong + correct, correct=correct)
    labelled, weights = rows.labelled, rows.weights_or_ones
    errors = abs(own - rows.labels)[labelled]
    tally.sums["errors"] = weights[labelled] @ errors[:, None] ** np.arange(3)
    tally.sums["predictions"] = np.array([weights.sum(), weights @ own])
    tally.sums["deviance"] = _deviance(own[labelled], rows.labels[labelled], weights[labelled])
    return tally


def _by_label(rows: Rows, classes: int, marked: Mask) -> Ints:
    """(2, classes): the labelled rows that are not marked, and those that are."""
    # UNLABELLED is -1, so those rows are counted first, and dropped.
    counts = np.bincount(2 * (rows.labels + 1) + marked, minlength=2 * (classes + 1))
    return np.asarray(counts.reshape(-1, 2)[1:].T.copy())


def _deviance(predictions: Array, labels: Array, weights: Doubles) -> Doubles:
    """The rows that have no Poisson deviance, the sum of the others', and that of the labels."""
    has_one = (predictions > 0) & (labels >= 0)
    expected, seen = predictions[has_one].astype(np.float64), labels[has_one]
    each = 2 * (seen * np.log(np.where(seen > 0, seen / expected, 1)) - seen + expected)
    return np.array([np.count_nonzero(~has_one), weights[has_one] @ each, weights @ labels])
