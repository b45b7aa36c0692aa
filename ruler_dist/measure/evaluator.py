"""The worker that measures: it holds a replica, and counts what it is handed."""

from collections.abc import Callable
from typing import TypeVar

from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.placement import BUILDING, build_replica
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.measure.individual.counts import Counts, CountTask
from ruler_dist.runtime.role import Role, timed

A = TypeVar("A")
T = TypeVar("T")


class Evaluator(Role):
    """Each call brings its own weights, so its result never depends on the calls before it."""

    @timed
    def apply(self, work: Callable[[A], T], task: A) -> T:
        """Do some work that needs no replica."""
        return work(task)

    def setup(self, spec: ModelSpec) -> str:
        """Build the replica, and return its device."""
        with BUILDING:
            self._replica = build_replica(spec)
        return self._replica.spec.placement.device

    @timed
    def tally(self, weights: State, task: CountTask) -> Counts:
        self._replica.load(weights)
        tally = task(self._replica)
        self._work.rows += tally.total
        return tally

    @timed
    def tally_log(self, count: Callable[[A], Counts], task: A) -> Counts:
        """A log needs no replica."""
        tally = count(task)
        self._work.rows += tally.total
        return tally

    @timed
    def perform(self, work: Callable[[Predictor, A], T], task: A) -> T:
        """Lend the replica to some work, which loads the weights that it needs."""
        return work(self._replica, task)
