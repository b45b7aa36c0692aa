"""The one loop that drives generators, fusion and trainer, in this process or on Ray.

Round r is searched with version max(0, r - lag) of the weights, so it is searched while the
rounds before it train. At most lag + 1 rounds are in flight: a slow trainer holds the search back.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ruler_dist.core.errors import InputError
from ruler_dist.data.partitions import Partition
from ruler_dist.domain.rows import Rows
from ruler_dist.models.mlp import State
from ruler_dist.runtime.cluster import Ref
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.blocks import Round, SearchedBlock
from ruler_dist.training.choice import Chooser, Epoch
from ruler_dist.training.constraints import Multipliers
from ruler_dist.training.fusion import Fusion, Recipe
from ruler_dist.training.generator import Generator
from ruler_dist.training.methods.base import Method, Score
from ruler_dist.training.phase import Phase
from ruler_dist.training.trainer import Trainer, TrainStats, diverged
from ruler_dist.training.validation import ValidationSet, Validator


@dataclass(frozen=True)
class TrainState:
    """All that a phase needs to go on as if it had never stopped.

    ``versions`` are the weights that coming rounds are searched with, the newest last. ``effort``
    and ``seconds`` are those of the epoch under way. ``best`` is the epoch kept so far.
    ``multipliers`` are those of the next round, in a phase with constraints.
    """

    versions: tuple[State, ...]
    rounds: int = 0
    optimiser: State = field(default_factory=dict)
    effort: TrainStats = field(default_factory=TrainStats)
    seconds: float = 0
    best: tuple[int, State] | None = None
    multipliers: Multipliers = field(default_factory=dict)


class Callback(Protocol):
    def epoch(self, epoch: Epoch, effort: TrainStats, seconds: float, used: Multipliers) -> None:
        """An epoch has been judged."""

    def wants_stand(self) -> bool:
        """Whether it is time for a checkpoint."""

    def stand(self, stand: TrainState) -> None:
        """Every epoch that ended before this stand has been told."""


@dataclass(frozen=True)
class _Flight:
    """A round on its way. ``optimiser`` is there if a checkpoint is to follow it."""

    round: Round
    version: int
    effort: Ref[TrainStats]
    versions: tuple[Ref[State], ...]
    optimiser: Ref[State] | None


class TrainingLoop:
    """Sets a team to train on some rows."""

    def __init__(
        self, pool: WorkerPool, training: Rows | Sequence[Partition], validation: ValidationSet
    ) -> None:
        self._pool, self._cluster = pool, pool.cluster
        self._streams = not isinstance(training, Rows)
        sources = [training] if isinstance(training, Rows) else training
        self._training: list[Ref[object]] = [self._cluster.share(each) for each in sources]
        self._turns = itertools.count()
        self._validator = Validator(validation, pool)

    def score(self, state: State) -> Score:
        return self._validator.submit(self._cluster.share(state))()

    def train(self, phase: Phase, stand: TrainState, choose: Chooser, callback: Callback) -> Epoch:
        """Train from ``stand`` until the schedule ends or ``choose`` stops it."""
        try:
            return self._train(phase, stand, choose, callback)
        except InputError as error:
            # Outputs can overflow before the weights do. That is no fault of the user's model.
            if error.code == "model_nan":
                raise diverged() from error
            raise

    def _train(self, phase: Phase, stand: TrainState, choose: Chooser, callback: Callback) -> Epoch:
        get, best = self._cluster.get, None
        if stand.best is not None:
            best = Epoch(*stand.best, self.score(stand.best[1]))
        constraints, multipliers = phase.constraints, stand.multipliers
        if constraints is not None and not multipliers:
            multipliers = constraints.update({}, self.score(stand.versions[-1]).data)
        effort, since = stand.effort, time.perf_counter() - stand.seconds
        # An epoch is judged one epoch late, so that its validation overlaps the next, unless the
        # next needs its multipliers.
        ended: list[tuple[_Flight, TrainStats, float, Callable[[], Score]]] = []

        def stops() -> bool:
            nonlocal best, multipliers
            if not ended:
                return False
            flight, spent, seconds, score = ended.pop()
            epoch = Epoch(flight.round.epoch + 1, get(flight.versions[-1]), score())
            callback.epoch(epoch, spent, seconds, multipliers)
            if constraints is not None:
                multipliers = constraints.update(multipliers, epoch.score.data)
            best, enough = choose(best, epoch)
            return enough

        for flight in self._rounds(phase, stand, callback, lambda: multipliers):
            effort += get(flight.effort)
            if flight.round.ends_epoch:
                if stops():
                    break
                score, now = self._validator.submit(flight.versions[-1]), time.perf_counter()
                ended.append((flight, effort, now - since, score))
                effort, since = TrainStats(), now
            if (constraints is not None or flight.optimiser is not None) and stops():
                break
            if flight.optimiser is not None:
                versions, kept = tuple(map(get, flight.versions)), best and best[:2]
                spent = effort, time.perf_counter() - since
                optimiser = get(flight.optimiser)
                callback.stand(
                    TrainState(versions, flight.version, optimiser, *spent, kept, multipliers)
                )
        stops()
        assert best is not None
        return best

    def _rounds(
        self,
        phase: Phase,
        stand: TrainState,
        callback: Callback,
        multipliers: Callable[[], Multipliers],
    ) -> Iterator[_Flight]:
        """Submit the rounds, and yield each once ``lag`` more are under way."""
        share, lag = self._cluster.share, phase.schedule.lag

        def steered() -> tuple[Ref[Method], Ref[Recipe]]:
            method, recipe = phase.under(multipliers())
            return share(method), share(recipe)

        method, recipe = steered()
        (fusion,), (trainer,) = map(self._pool.supervisor.actors, (Fusion, Trainer))
        versions = deque(map(share, stand.versions), maxlen=lag + 1)
        begun = trainer.call(Trainer.begin, versions[-1], phase.adam, stand.optimiser, stand.rounds)
        self._cluster.get(begun)
        flights: deque[_Flight] = deque()
        for version, round_ in enumerate(phase.schedule.rounds(stand.rounds), stand.rounds + 1):
            batches = fusion.call(Fusion.fuse, recipe, *self._search(round_, versions[0], method))
            rate = phase.rate * phase.method.lr_schedule(round_.progress)
            effort = trainer.call(Trainer.train, batches, rate)
            versions.append(trainer.call(Trainer.publish, version))
            saves = all(each.optimiser is None for each in flights) and callback.wants_stand()
            optimiser = trainer.call(Trainer.optimiser) if saves else None
            flights.append(_Flight(round_, version, effort, tuple(versions), optimiser))
            steers = phase.constraints is not None and round_.ends_epoch
            while len(flights) > (0 if steers else lag):
                yield flights.popleft()
            if steers:
                method, recipe = steered()
        yield from flights

    def _search(
        self, round_: Round, weights: Ref[State], method: Ref[Method]
    ) -> list[Ref[dict[int, SearchedBlock]]]:
        generators, blocks = self._pool.generators, list(round_.blocks)
        if self._streams:
            # A partition stays with the generator that has it on disk.
            partitions = [block.number % len(self._training) for block in blocks]
            hands = [(n, self._training[n], [b]) for n, b in zip(partitions, blocks, strict=True)]
        else:
            count = min(len(generators), len(blocks))
            hands = [(next(self._turns), self._training[0], blocks[n::count]) for n in range(count)]
        return [
            generators[turn % len(generators)].call(Generator.search, weights, method, rows, hand)
            for turn, rows, hand in hands
        ]
