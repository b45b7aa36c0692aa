"""The one loop that drives generators, fusion and trainer, in this process or on Ray.

Round r is searched with version max(0, r - lag) of the weights, so it is searched while the
rounds before it train. At most lag + 1 rounds are in flight: a slow trainer holds the search back.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from ruler_dist.config.resolved import ResolvedRepair
from ruler_dist.data.partitions import Partition
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.objectives import Adam
from ruler_dist.repairs.training.blocks import Block, Round, Schedule
from ruler_dist.repairs.training.constraints import Multipliers
from ruler_dist.repairs.training.fusion import Fusion
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.method import Method
from ruler_dist.repairs.training.trainer import Trainer, TrainStats, as_divergence
from ruler_dist.repairs.training.validation import Epoch, EpochScore, Validator
from ruler_dist.runtime.cluster import Ref
from ruler_dist.runtime.pool import WorkerPool

T = TypeVar("T")

# A call on Ray costs some milliseconds in all, so it must bring more work than that.
_LEAST_SECONDS_A_CALL = 0.01
# The pace changes slowly, so it is asked for only once in so many rounds.
_ROUNDS_PER_PACE = 16


@dataclass(frozen=True)
class TrainState:
    """All that a phase needs to go on as if it had never stopped.

    ``versions`` are the weights that coming rounds are searched with, the newest last. ``stats``
    and ``seconds`` are those of the epoch under way. ``best`` is the epoch kept so far.
    ``multipliers`` are those of the next round, in a phase with constraints.
    """

    versions: tuple[State, ...]
    rounds: int = 0
    optimiser: State = field(default_factory=dict)
    stats: TrainStats = field(default_factory=TrainStats)
    seconds: float = 0
    best: tuple[int, State] | None = None
    multipliers: Multipliers = field(default_factory=dict)


class Callback(Protocol):
    def on_epoch(self, epoch: Epoch, stats: TrainStats, seconds: float, used: Multipliers) -> None:
        """Report an epoch that has been scored."""

    def checkpoint_is_due(self) -> bool: ...

    def on_checkpoint(self, state: TrainState) -> None:
        """Save a checkpoint. Called after every earlier epoch has been reported."""


class TrainingData:
    """The training rows, or their partitions, where the generators can reach them."""

    def __init__(self, pool: WorkerPool, training: Rows | list[Partition]) -> None:
        self.pool, self._training, self._turns = pool, training, itertools.count()
        sources = [training] if isinstance(training, Rows) else training
        self._shared: list[Ref[object]] = [pool.cluster.share(each) for each in sources]
        self._rounds, self._pace = itertools.count(), math.inf
        self._asked: Future[float] | None = None

    def schedule(self, settings: ResolvedRepair) -> Schedule:
        rows = len(self._training)
        if not isinstance(self._training, Rows):  # A partition's blocks need not be of one size.
            rows *= self._training[0].blocks * settings.block_rows
        sizes = settings.block_rows, settings.blocks_per_round
        return Schedule(rows, settings.epochs, *sizes)

    def search(self, blocks: Sequence[Block], *arguments: object) -> list[Ref[Any]]:
        """Deal some blocks to the generators, each with the same first ``arguments``."""
        workers, shared = self.pool.workers, self._shared
        if isinstance(self._training, Rows):
            count = min(len(workers), len(blocks), self._worthwhile_hands(len(blocks)))
            hands = [(next(self._turns), shared[0], blocks[n::count]) for n in range(count)]
        else:  # A partition stays with the generator that has it on disk.
            hands = [(n := each.number % len(shared), shared[n], [each]) for each in blocks]
        return [
            workers[turn % len(workers)].actor.call(Generator.search, *arguments, rows, hand)
            for turn, rows, hand in hands
        ]

    def _worthwhile_hands(self, blocks: int) -> int:
        """Quick blocks go to few generators. Who searches a block changes nothing in it."""
        if self._asked is not None and self._asked.done():
            self._pace, self._asked = self._asked.result() or math.inf, None
        if self.pool.size and next(self._rounds) % _ROUNDS_PER_PACE == 2:
            self._asked = self.pool.cluster.future(self.pool.workers[0].actor.call(Generator.pace))
        return max(1, int(min(blocks, blocks * self._pace / _LEAST_SECONDS_A_CALL)))


class _PendingRound(NamedTuple):
    """A round on its way. ``optimiser`` is there if a checkpoint is to follow it."""

    round: Round
    version: int
    stats: list[Ref[TrainStats]]
    versions: tuple[Ref[State], ...]
    optimiser: Ref[State] | None


class _PendingEpoch(NamedTuple):
    """An epoch that has trained. ``score`` waits for its validation."""

    number: int
    weights: Ref[State]
    score: Callable[[], EpochScore]
    stats: TrainStats
    seconds: float


@dataclass
class TrainingLoop:
    """One phase under one method. ``start`` is the score that its epochs are compared with."""

    data: TrainingData
    validator: Validator
    method: Method
    adam: Adam
    start: EpochScore
    callback: Callback

    @as_divergence()
    def run(self, state: TrainState) -> Epoch:
        """Train from ``state`` until the schedule ends or the method stops. Returns its choice."""
        self._restore(state)
        rounds = self.data.schedule(self.method.settings).rounds(state.rounds)
        for version, round_ in enumerate(rounds, state.rounds + 1):
            self._submit(round_, version)
            # The next epoch needs this one's multipliers, if there are any.
            waits = self.method.constraints is not None and round_.ends_epoch
            self._collect(leave=0 if waits else self._ahead())
            if self._stops:
                break
            if waits:
                self._shared = self._cluster.share(self.method.under(self._multipliers))
        self._collect(leave=0)
        self._judge_epochs()
        assert self._best is not None
        return self._best

    def _restore(self, state: TrainState) -> None:
        pool, method, score = self.data.pool, self.method, self.validator.score
        self._cluster, self._stops = pool.cluster, False
        (fusion,), trainers = map(pool.supervisor.placed, (Fusion, Trainer))
        self._fusion, self._trainers = fusion.actor, [each.actor for each in trainers]
        if (size := len(trainers)) > 1:
            board = pool.cluster.board()
            pool.together(
                [
                    each.actor.call(Trainer.join, board, rank, size, each.started.result().address)
                    for rank, each in enumerate(trainers)
                ]
            )
        self._rounds, self._epochs = deque[_PendingRound](), deque[_PendingEpoch]()
        self._best = None if state.best is None else Epoch(*state.best, score(state.best[1]))
        self._multipliers = state.multipliers
        if method.constraints is not None and not state.multipliers:
            self._multipliers = method.constraints.update({}, score(state.versions[-1]).data)
        self._shared = pool.cluster.share(method.under(self._multipliers))
        self._stats, self._since = state.stats, time.perf_counter() - state.seconds
        self._versions = deque(map(pool.cluster.share, state.versions), method.settings.lag + 1)
        saved = self._versions[-1], state.optimiser, state.rounds
        pool.together(self._to_trainers(Trainer.begin, method.objective, self.adam, *saved))

    def _ahead(self) -> int:
        """The rounds in flight. A search that reads no weights runs ahead to fill the workers."""
        settings, workers = self.method.settings, len(self.data.pool.workers)
        filling = 0 if self.method.reads_weights else 2 * workers // settings.blocks_per_round
        return max(settings.lag, filling)

    def _to_trainers(self, method: Callable[..., T], *arguments: object) -> list[Ref[T]]:
        return [each.call(method, *arguments) for each in self._trainers]

    def _submit(self, round_: Round, version: int) -> None:
        settings, trainer = self.method.settings, self._trainers[0]
        weights = self._versions[0] if self.method.reads_weights else None
        searched = self.data.search(round_.blocks, weights, self._shared)
        batches = self._fusion.call(Fusion.fuse, settings.batch_rows, settings.eta, *searched)
        rate = settings.learning_rate * self.method.lr_schedule(round_.progress)
        stats = self._to_trainers(Trainer.train, batches, rate)
        self._versions.append(trainer.call(Trainer.publish, version))
        is_saving = any(each.optimiser is not None for each in self._rounds)
        saves = not is_saving and self.callback.checkpoint_is_due()
        optimiser = trainer.call(Trainer.optimiser) if saves else None
        self._rounds.append(_PendingRound(round_, version, stats, tuple(self._versions), optimiser))

    def _collect(self, leave: int) -> None:
        """Wait for the oldest rounds. An epoch is judged late, to overlap its validation."""
        while len(self._rounds) > leave and not self._stops:
            done = self._rounds.popleft()
            self._stats += self.data.pool.together(done.stats)
            if done.round.ends_epoch:
                self._judge_epochs()
                weights, now = done.versions[-1], time.perf_counter()
                pending = self.validator.submit(weights), self._stats, now - self._since
                self._epochs.append(_PendingEpoch(done.round.epoch + 1, weights, *pending))
                self._stats, self._since = TrainStats(), now
            if self.method.constraints is not None or done.optimiser is not None:
                self._judge_epochs()
            if done.optimiser is not None and not self._stops:
                versions, best = tuple(map(self._cluster.get, done.versions)), self._best
                spent = self._stats, time.perf_counter() - self._since
                saved = versions, done.version, self._cluster.get(done.optimiser), *spent
                self.callback.on_checkpoint(
                    TrainState(*saved, best and best[:2], self._multipliers)
                )

    def _judge_epochs(self) -> None:
        while self._epochs and not self._stops:
            ended = self._epochs.popleft()
            epoch = Epoch(ended.number, self._cluster.get(ended.weights), ended.score())
            self.callback.on_epoch(epoch, ended.stats, ended.seconds, self._multipliers)
            if (constraints := self.method.constraints) is not None:
                self._multipliers = constraints.update(self._multipliers, epoch.score.data)
            self._best, self._stops = self.method.choose(self._best or epoch, epoch, self.start)
