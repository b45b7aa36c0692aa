"""The trainer: the replica whose weights change. Several take a slice of each batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ruler_dist.core.errors import InputError, RunError
from ruler_dist.engines.base import Learner, require
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.objectives import Adam, Batches, Objective
from ruler_dist.engines.placement import BUILDING, build_replica
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.runtime.cluster import Board
from ruler_dist.runtime.role import Role, timed

if TYPE_CHECKING:
    from ruler_dist.engines.trainer_group import Group


@dataclass(frozen=True)
class TrainStats:
    """Some training: its ``steps``, their summed ``loss``, and the ``rows`` in their batches."""

    steps: int = 0
    loss: float = 0
    rows: int = 0

    def __add__(self, other: "TrainStats") -> "TrainStats":
        return TrainStats(self.steps + other.steps, self.loss + other.loss, self.rows + other.rows)


class Trainer(Role):
    """Version v of the weights is what v rounds of training leave."""

    _group: "Group | None" = None

    def setup(self, spec: ModelSpec) -> str:
        """Build the replica, and return its device."""
        with BUILDING:
            self._replica = require(build_replica(spec), Learner)
        return self._replica.spec.placement.device

    def join(self, board: Board, rank: int, size: int, address: str) -> None:
        """Meet the other trainers."""
        from ruler_dist.engines.trainer_group import Group

        self._group = self._replica.group = Group(board, rank, size, address)

    def close(self) -> None:
        if self._group is not None:
            self._group.leave()

    def begin(
        self, objective: Objective, adam: Adam, weights: State, optimiser: State, version: int
    ) -> None:
        """Start afresh, or from a checkpoint."""
        self._replica.load(weights)
        self._replica.start_training(objective, adam, optimiser)
        self._version = version

    @timed
    def optimiser(self) -> State:
        return self._replica.optimiser()

    @timed
    def train(self, batches: Batches | None, rate: float) -> TrainStats:
        """Train on one round's batches, which makes the next version."""
        self._version += 1
        if batches is None:
            return TrainStats()
        try:
            loss = self._replica.train(batches, rate)
        except BaseException:
            self.close()
            raise
        return TrainStats(len(batches.instances), loss, len(batches.rows))

    @timed
    def publish(self, version: int) -> State:
        """The weights for the generators. ``version`` must be the current one."""
        if version != self._version:
            raise RunError("out_of_step", f"Asked for version {version} at {self._version}.")
        state = self._replica.state()
        if not all(np.isfinite(weights).all() for weights in state.values()):
            raise diverged()
        return state


def diverged() -> RunError:
    return RunError(
        "diverged",
        "Training diverged to NaN. Lower repair.learning_rate (or warmup.learning_rate), or give "
        "large features a mean and a scale.",
    )


@contextmanager
def as_divergence() -> Iterator[None]:
    """Outputs can overflow before the weights do. That is no fault of the user's model."""
    try:
        yield
    except InputError as error:
        if error.code == "model_nan":
            raise diverged() from error
        raise
