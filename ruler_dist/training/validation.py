"""Judging an epoch, on validation rows and on draws of its own. Test rows play no part."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.counts import Counts, draw_tasks, task_starts
from ruler_dist.models.mlp import State
from ruler_dist.runtime.cluster import Ref
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.generator import Generator
from ruler_dist.training.methods.base import Score


@dataclass(frozen=True)
class ValidationSet:
    """The same rows and draws judge every epoch, so chance does not separate two of them."""

    variants: Variants
    rows: Rows
    draws: int
    stream: Stream


class Validator:
    def __init__(self, validation: ValidationSet, pool: WorkerPool) -> None:
        self._pool, self._turns = pool, itertools.count()
        self._cluster = cluster = pool.cluster
        starts = task_starts(validation.variants, len(validation.rows))
        self._rows = [cluster.share([validation.rows[at : at + starts.step]]) for at in starts]
        self._draws = [
            cluster.share(task)
            for task in draw_tasks(validation.variants, validation.stream, validation.draws)
        ]

    def submit(self, weights: Ref[State]) -> Callable[[], Score]:
        """Set the generators to work, and return a function that waits for their score."""
        generators = self._pool.generators
        data, domain = (
            [
                generators[next(self._turns) % len(generators)].call(Generator.tally, weights, task)
                for task in tasks
            ]
            for tasks in (self._rows, self._draws)
        )
        return lambda: Score(self._add_up(data), self._add_up(domain))

    def _add_up(self, tallies: Sequence[Ref[Counts]]) -> Counts:
        return reduce(add, map(self._cluster.get, tallies))
