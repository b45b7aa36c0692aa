"""What methods may ask of a model, whichever engine computes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ruler_dist.arrays import Floats, Ints
from ruler_dist.config.schema import Frl
from ruler_dist.data.variants import Variants
from ruler_dist.models.encoding import Encoding
from ruler_dist.models.stack import Layer, Stack, State


class Batches(NamedTuple):
    """Training batches, end to end. Batch i is rows ``starts[i]`` to ``starts[i + 1]``.

    A batch opens with its ``pairs[i]`` pairs, two neighbouring rows each; labelled rows follow.
    Its loss is the weighted sum of the labelled rows' cross-entropies and the pairs' gaps. With
    d the difference between a pair's logits, its gap is max(d) - min(d) over the classes: the
    most that the log-odds of any two classes change. A pair's weight stands at its first row.

    A pair whose first row has a label is that row and its perturbed copy, as in TRADES. Its loss is
    the first row's weighted cross-entropy, plus the second's weight times KL(first, second).
    A batch that has one such pair holds nothing else.
    """

    rows: Floats
    labels: Ints
    weights: Floats
    starts: Ints
    pairs: Ints


@dataclass(frozen=True)
class Adam:
    """Adam with torch's defaults. The weights on ``frozen_columns`` of the input do not move."""

    weight_decay: float
    frozen_columns: tuple[int, ...] = ()


class Engine(Protocol):
    """A replica of a model. It takes rows of shape (rows, features) and encodes them itself."""

    def load(self, state: State) -> None:
        """Take a copy of these weights."""

    def state(self) -> State:
        """A copy of the current weights."""

    def logits(self, rows: Floats) -> Floats:
        """Shape (rows, outputs)."""

    def variant_logits(self, rows: Floats, table: Floats) -> Floats:
        """The logits of each row under each setting of a table: (variants, rows, outputs)."""

    def proven_answers(self, rows: Floats) -> Ints:
        """The answer of each row that is known to share it with all its variants, and else -1."""
        return np.full(len(rows), -1)

    def loss_gradient(self, rows: Floats, labels: Ints) -> tuple[Floats, Floats]:
        """The logits, and the gradient of each row's cross-entropy: (rows, features)."""

    def start_training(self, adam: Adam, saved: State) -> None:
        """Make an optimiser: a new one, or one that goes on from what ``optimiser`` gave."""

    def optimiser(self) -> State:
        """A copy of the optimiser's state."""

    def train(self, batches: Batches, rate: float) -> float:
        """Take one step for each batch, and return the sum of their losses."""


@dataclass(frozen=True)
class Placement:
    """The engine that computes, and its device.

    Unless it ``insists``, a worker whose GPU exists only in Ray's books takes the CPU.
    """

    engine: Literal["fused", "torch", "opaque"]
    device: Literal["cpu", "cuda"]
    insists: bool = False
    chunk_rows: int | None = None


@dataclass(frozen=True)
class Custom:
    """Any ``nn.Module``, of which ``builder`` makes a copy.

    ``entry`` is the Linear layer through which alone its input passes, if it has one.
    """

    builder: Callable[[], Any]
    outputs: int
    probabilities: bool
    entry: Layer | None
    learns: bool


@dataclass(frozen=True)
class Opaque:
    """A model that only answers. Its ``scorer`` takes rows, and gives logits."""

    scorer: Callable[[Floats], Floats]
    outputs: int
    entry = None
    learns = False


Architecture = Stack | Custom | Opaque


@dataclass(frozen=True)
class Blueprint:
    """All that a worker needs to build a replica, but for the weights.

    With a ``threat``, the rows that it measures are also attacked.
    """

    architecture: Architecture
    encoding: Encoding
    variants: Variants
    threshold: float
    placement: Placement
    threat: Frl | None = None

    @property
    def classes(self) -> int:
        return max(2, self.architecture.outputs)
