"""Counting: a block of rows in, a few numbers out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ruler_dist.backends.attack import attack
from ruler_dist.backends.base import Differentiable, Predictor, require
from ruler_dist.backends.idis import find_idis, rows_for
from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.core.randomness import Stream, row_digest
from ruler_dist.domain.rows import Flaws, Rows
from ruler_dist.domain.variants import Variants

# Variants scored in one call to a worker.
_PER_TASK = 1 << 21
# Tasks are merged only while enough are left for a large cluster.
_ENOUGH_TASKS, _MOST_MERGED = 1024, 8


@dataclass(frozen=True)
class Counts:
    """Counts that add up across blocks.

    ``idis`` has one count for each attribute set. ``predicted``, ``labelled`` and ``correct``
    have one for each class. So have, after an attack, the labelled rows whose answer ``crossed``
    the boundary, and those that are ``broken``: wrong, or crossed.
    """

    idis: Ints
    predicted: Ints
    labelled: Ints
    correct: Ints
    digest: int
    flaws: Flaws = field(default_factory=Counter)
    crossed: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    broken: Ints = field(default_factory=lambda: np.zeros(1, np.int64))

    @classmethod
    def zero(cls, replica: Predictor) -> "Counts":
        by_class = np.zeros(replica.classes, np.int64)
        by_set = np.zeros(len(replica.variants.attribute_sets), np.int64)
        return cls(by_set, by_class, by_class, by_class, 0)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.idis + other.idis,
            self.predicted + other.predicted,
            self.labelled + other.labelled,
            self.correct + other.correct,
            (self.digest + other.digest) % 2**64,
            self.flaws + other.flaws,
            self.crossed + other.crossed,
            self.broken + other.broken,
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
        return bool(np.count_nonzero(self.predicted) == 1)


CountTask = Callable[[Predictor], Counts] | Iterable[Rows]
"""A part of the domain, whose points a worker makes and counts by itself, or some rows."""


@dataclass(frozen=True)
class Draws:
    """Some uniform draws. A ``proven`` model is only asked for its predictions."""

    stream: Stream
    start: int
    stop: int
    proven: bool = False

    def __call__(self, replica: Predictor) -> Counts:
        total, step = Counts.zero(replica), replica.draws_per_call
        for start in range(self.start, self.stop, step):
            rows = replica.draw(self.stream, start, min(start + step, self.stop))
            own, found = find_idis(replica, rows, proven=self.proven)
            predicted = np.bincount(own, minlength=replica.classes)
            total += replace(Counts.zero(replica), idis=found.sum(axis=1), predicted=predicted)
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


def count_task(replica: Predictor, task: CountTask) -> Counts:
    if callable(task):
        return task(replica)
    return sum((count_rows(replica, rows) for rows in task), Counts.zero(replica))


def count_rows(replica: Predictor, rows: Rows, *, proven: bool = False) -> Counts:
    (own, found), labelled = find_idis(replica, rows.features, proven=proven), rows.labelled

    def by_class(which: Mask) -> Ints:
        return np.bincount(rows.labels[labelled & which], minlength=replica.classes)

    tally = Counts(
        idis=found.sum(axis=1),
        predicted=np.bincount(own, minlength=replica.classes),
        labelled=by_class(labelled),
        correct=by_class(own == rows.labels),
        digest=row_digest(rows.features, rows.labels),
        flaws=rows.flaws,
    )
    if (threat := replica.spec.threat) is None:
        return tally
    radii = np.full(len(rows), threat.epsilon, np.float32)
    _, crossed = attack(
        require(replica, Differentiable), rows.features, own, radii, threat.attack_steps
    )
    return replace(
        tally, crossed=by_class(crossed), broken=by_class(crossed | (own != rows.labels))
    )
