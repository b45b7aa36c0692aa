"""The one loop that drives generators, fusion and trainer, in this process or on Ray.

Round r is searched with version max(0, r - lag) of the weights, so it is searched while the
rounds before it train. At most lag + 1 rounds are in flight: a slow trainer holds the search back.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ruler_dist.cluster.base import Actor, Cluster, Ref
from ruler_dist.data.rows import Rows
from ruler_dist.errors import InputError
from ruler_dist.models.engine import Adam, Blueprint
from ruler_dist.models.stack import State
from ruler_dist.training.blocks import Round, Schedule, Searched
from ruler_dist.training.fusion import Fusion, Recipe
from ruler_dist.training.generator import Generator
from ruler_dist.training.methods.base import Method, Score
from ruler_dist.training.trainer import Effort, Trainer, diverged
from ruler_dist.training.validation import Exam, Validator


@dataclass(frozen=True)
class Phase:
    """A stretch of training under one method: the warm-up, or the repair."""

    method: Method
    schedule: Schedule
    recipe: Recipe
    adam: Adam
    rate: float


@dataclass(frozen=True)
class Epoch:
    """A finished epoch. ``number`` counts from 1."""

    number: int
    weights: Ref[State]
    effort: Effort
    seconds: float
    score: Score


@dataclass(frozen=True)
class _Flight:
    round: Round
    effort: Ref[Effort]
    weights: Ref[State]


class Crew:
    """The actors of one repair."""

    def __init__(
        self,
        cluster: Cluster,
        generators: Sequence[Actor],
        blueprint: Blueprint,
        training: Rows,
        exam: Exam,
    ) -> None:
        self.cluster = cluster
        self._generators = generators
        self._fusion = cluster.spawn(Fusion, computes=False)
        self._trainer = cluster.spawn(Trainer, blueprint)
        self._training = cluster.share(training)
        self._searchers = itertools.cycle(generators)
        self._validator = Validator(exam, cluster, itertools.cycle(generators).__next__)

    def score(self, state: State) -> Score:
        return self._validator.submit(self.cluster.share(state))()

    def blocks_done(self) -> list[int]:
        counts = [generator.call(Generator.blocks_done) for generator in self._generators]
        return [self.cluster.get(count) for count in counts]

    def epochs(self, phase: Phase, state: State) -> Iterator[Epoch]:
        """Train from ``state``. The caller may stop at any epoch."""
        try:
            yield from self._epochs(phase, state)
        except InputError as error:
            # Outputs can overflow before the weights do. That is no fault of the user's model.
            if error.code == "model_nan":
                raise diverged() from error
            raise

    def _epochs(self, phase: Phase, state: State) -> Iterator[Epoch]:
        effort, since = Effort(), time.perf_counter()
        # An epoch is handed over one epoch late, so that its validation overlaps the next.
        judged: list[tuple[_Flight, Effort, float, Callable[[], Score]]] = []

        def hand_over() -> Iterator[Epoch]:
            for flight, spent, seconds, score in judged:
                yield Epoch(flight.round.epoch + 1, flight.weights, spent, seconds, score())
            judged.clear()

        for flight in self._rounds(phase, state):
            effort += self.cluster.get(flight.effort)
            if flight.round.ends_epoch:
                yield from hand_over()
                score, now = self._validator.submit(flight.weights), time.perf_counter()
                judged.append((flight, effort, now - since, score))
                effort, since = Effort(), now
        yield from hand_over()

    def _rounds(self, phase: Phase, state: State) -> Iterator[_Flight]:
        """Submit the rounds, and yield each once ``lag`` more are under way."""
        lag, recipe = phase.schedule.lag, self.cluster.share(phase.recipe)
        method = self.cluster.share(phase.method)
        versions = deque([self._trainer.call(Trainer.begin, state, phase.adam)], maxlen=lag + 1)
        flights: deque[_Flight] = deque()
        for version, round_ in enumerate(phase.schedule.rounds(), 1):
            deliveries = self._search(round_, versions[0], method)
            batches = self._fusion.call(Fusion.fuse, recipe, *deliveries)
            rate = phase.rate * phase.method.decline(round_.progress)
            effort = self._trainer.call(Trainer.train, batches, rate)
            versions.append(self._trainer.call(Trainer.publish, version))
            flights.append(_Flight(round_, effort, versions[-1]))
            if len(flights) > lag:
                yield flights.popleft()
        yield from flights

    def _search(
        self, round_: Round, weights: Ref[State], method: Ref[Method]
    ) -> list[Ref[dict[int, Searched]]]:
        """Deal the blocks out in turn, in one call for each generator."""
        hands = min(len(self._generators), len(round_.blocks))
        return [
            next(self._searchers).call(
                Generator.search, weights, method, self._training, round_.blocks[hand::hands]
            )
            for hand in range(hands)
        ]
