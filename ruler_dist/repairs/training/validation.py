"""Scoring an epoch, on validation rows and on draws of its own. Test rows play no part."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.individual.counts import Counts, count_rows, draw_tasks, task_starts
from ruler_dist.runtime.cluster import Ref
from ruler_dist.runtime.pool import WorkerPool


@dataclass(frozen=True)
class EpochScore:
    """How some weights do on the validation rows and on the validation draws."""

    data: Counts
    domain: Counts


class Epoch(NamedTuple):
    """A finished epoch. ``number`` counts from 1."""

    number: int
    weights: State
    score: EpochScore


@dataclass(frozen=True)
class ValidationSet:
    """The same rows and draws judge every epoch, so chance does not separate two of them."""

    variants: Variants
    rows: Rows
    draws: int
    stream: Stream


class Validator:
    def __init__(
        self, validation: ValidationSet, pool: WorkerPool, *, proven: bool = False
    ) -> None:
        """No variants or draws are tried if the weights are ``proven`` to have no IDI."""
        self._pool, self._turns = pool, itertools.count()
        self._cluster = cluster = pool.cluster
        starts = task_starts(validation.variants, len(validation.rows))
        self._rows = [
            cluster.share(
                functools.partial(
                    count_rows, rows=validation.rows[at : at + starts.step], proven=proven
                )
            )
            for at in starts
        ]
        draws = 1 if proven else validation.draws
        self._draws = [
            cluster.share(task)
            for task in draw_tasks(validation.variants, validation.stream, draws, proven=proven)
        ]

    def score(self, state: State) -> EpochScore:
        return self.submit(self._cluster.share(state))()

    def submit(self, weights: Ref[State]) -> Callable[[], EpochScore]:
        """Set the generators to work, and return a function that waits for their score."""
        generators = self._pool.workers
        counted = [
            [
                generators[next(self._turns) % len(generators)].actor.call(
                    Evaluator.tally, weights, task
                )
                for task in tasks
            ]
            for tasks in (self._rows, self._draws)
        ]
        return lambda: EpochScore(*(reduce(add, map(self._cluster.get, refs)) for refs in counted))
