"""Counting: a block of rows in, a few numbers out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ruler_dist.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.data.domain import Domain
from ruler_dist.data.rows import UNLABELLED, Flaws, Rows
from ruler_dist.data.variants import Variants
from ruler_dist.models.replica import Replica
from ruler_dist.randomness import Stream, row_digest

# Variants scored in one call to an engine, and in one call to a worker.
_PER_CALL = 1 << 17
_PER_TASK = 1 << 21


@dataclass(frozen=True)
class Tally:
    """Counts that add up across blocks.

    ``idis`` has one count for each attribute set. ``predicted``, ``labelled`` and ``correct``
    have one for each class.
    """

    idis: Ints
    predicted: Ints
    labelled: Ints
    correct: Ints
    digest: int
    flaws: Flaws = field(default_factory=Counter)

    @classmethod
    def zero(cls, replica: Replica) -> "Tally":
        by_class = np.zeros(replica.classes, np.int64)
        by_set = np.zeros(len(replica.variants.attribute_sets), np.int64)
        return cls(by_set, by_class, by_class, by_class, 0)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.idis + other.idis,
            self.predicted + other.predicted,
            self.labelled + other.labelled,
            self.correct + other.correct,
            (self.digest + other.digest) % 2**64,
            self.flaws + other.flaws,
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
        return float(self.correct.sum() / self.labelled.sum())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        occur = self.labelled > 0
        return float(np.mean(self.correct[occur] / self.labelled[occur]))

    @property
    def collapsed(self) -> bool:
        """Whether every row got the same answer."""
        return bool(np.count_nonzero(self.predicted) == 1)


@dataclass(frozen=True)
class Draws:
    """Some uniform draws from the domain, which a worker makes by itself."""

    domain: Domain
    stream: Stream
    start: int
    stop: int

    def __iter__(self) -> Iterator[Rows]:
        yield Rows.unlabelled(self.domain.draw(self.stream, self.start, self.stop))


def task_starts(variants: Variants, rows: int) -> range:
    """Where to cut ``rows`` into tasks that are long enough to hide a round trip."""
    return range(0, rows, _rows_for(min(_PER_TASK // variants.combinations, 65_536)))


def draw_tasks(variants: Variants, stream: Stream, count: int, done: int = 0) -> Iterator[Draws]:
    starts = task_starts(variants, count)
    for start in starts[done:]:
        yield Draws(variants.domain, stream, start, min(start + starts.step, count))


def tally_task(replica: Replica, task: Iterable[Rows]) -> Tally:
    if isinstance(task, Draws) and replica.device == "cuda":
        from ruler_dist.measure.on_device import count_draws

        idis, predicted = count_draws(replica, task.stream, task.start, task.stop)
        return replace(Tally.zero(replica), idis=idis, predicted=predicted)
    return sum((tally_rows(replica, rows) for rows in task), Tally.zero(replica))


def tally_rows(replica: Replica, rows: Rows) -> Tally:
    size = _rows_for(_PER_CALL // replica.variants.combinations)
    chunks = (rows[start : start + size] for start in range(0, len(rows), size))
    start = replace(Tally.zero(replica), flaws=rows.flaws)
    return sum((_tally_chunk(replica, chunk) for chunk in chunks), start)


def _rows_for(most: int) -> int:
    """A whole number of the fused engine's tiles."""
    return max(64, most - most % 64)


def _tally_chunk(replica: Replica, rows: Rows) -> Tally:
    own = replica.predict(rows.features)
    labels = rows.labels[rows.labels != UNLABELLED]
    return Tally(
        idis=find_idis(replica, rows.features, own).sum(axis=1),
        predicted=np.bincount(own, minlength=replica.classes),
        labelled=np.bincount(labels, minlength=replica.classes),
        correct=np.bincount(own[own == rows.labels], minlength=replica.classes),
        digest=row_digest(rows.features, rows.labels),
    )


def find_idis(replica: Replica, rows: Floats, own: Ints) -> Mask:
    """Definition 1: which rows have a variant whose prediction is not their ``own``.

    The result has shape (attribute sets, rows).
    """
    variants = replica.variants

    def differs(which: slice | Ints, table: Floats) -> Mask:
        answers = replica.decide(replica.engine.variant_logits(rows[which], table))
        return np.asarray((answers != own[which]).any(axis=0))

    found = np.zeros((len(variants.attribute_sets), len(rows)), np.bool_)
    found[-1] = differs(slice(None), variants.full_table)
    # The variants of one attribute are among those of all, except for a row that is off the grid
    # or at odds with a link. So most rows need no second look.
    suspects = np.flatnonzero(found[-1] | ~variants.in_full_table(rows))
    for place, table in enumerate(variants.single_tables):
        found[place, suspects] = differs(suspects, table)
    found[-1] = found.any(axis=0)
    return found
