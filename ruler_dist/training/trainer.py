"""The trainer: the one replica whose weights change."""

from dataclasses import dataclass

import numpy as np

from ruler_dist.errors import RunError
from ruler_dist.models.engine import Adam, Batches, Blueprint
from ruler_dist.models.replica import Replica
from ruler_dist.models.stack import State


@dataclass(frozen=True)
class Effort:
    """Some training: its ``steps``, their summed ``loss``, and the ``rows`` in their batches."""

    steps: int = 0
    loss: float = 0
    rows: int = 0

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(self.steps + other.steps, self.loss + other.loss, self.rows + other.rows)


class Trainer:
    """Version v of the weights is what v rounds of training leave."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._engine = Replica(blueprint).engine
        self._version = 0

    def begin(self, weights: State, adam: Adam) -> State:
        """Start afresh, and return version 0."""
        self._engine.load(weights)
        self._engine.start_training(adam)
        self._version = 0
        return self._engine.state()

    def train(self, batches: Batches, rate: float) -> Effort:
        """Train on one round's batches, which makes the next version."""
        loss = self._engine.train(batches, rate)
        self._version += 1
        return Effort(len(batches.pairs), loss, len(batches.rows))

    def publish(self, version: int) -> State:
        """The weights for the generators. ``version`` must be the current one."""
        if version != self._version:
            raise RunError("out_of_step", f"Asked for version {version} at {self._version}.")
        state = self._engine.state()
        if not all(np.isfinite(weights).all() for weights in state.values()):
            raise diverged()
        return state


def diverged() -> RunError:
    return RunError(
        "diverged",
        "Training diverged to NaN. Lower repair.learning_rate (or warmup.learning_rate), or give "
        "large features a mean and a scale.",
    )
