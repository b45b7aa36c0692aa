"""What methods may ask of a model, whichever engine computes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Frl
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.task import answers, decide
from ruler_dist.domain.variants import Variants
from ruler_dist.models.encoding import Encoding, centred
from ruler_dist.models.mlp import MLP, Layer, State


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

    threshold: float

    def load(self, state: State) -> None:
        """Take a copy of these weights."""

    def state(self) -> State:
        """A copy of the current weights."""

    def logits(self, rows: Floats) -> Floats:
        """Shape (rows, outputs)."""

    def variant_logits(self, rows: Floats, table: Floats) -> Floats:
        """The logits of each row under each setting of a table: (variants, rows, outputs)."""

    def predict(self, rows: Floats) -> Ints:
        """Each row's class."""
        return decide(self.logits(rows), self.threshold)

    def variant_predictions(self, rows: Floats, table: Floats) -> NDArray[np.integer]:
        """Each row's class under each setting: (variants, rows), in a narrow type."""
        return answers(self.variant_logits(rows, table), self.threshold)

    def proven_predictions(self, rows: Floats) -> Ints:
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
class ModuleSpec:
    """Any ``nn.Module``, of which ``builder`` makes a copy.

    ``entry`` is the Linear layer through which alone its input passes, if it has one.
    """

    builder: Callable[[], Any]
    outputs: int
    probabilities: bool
    entry: Layer | None
    learns: bool


@dataclass(frozen=True)
class BlackBoxSpec:
    """A model that only answers. Its ``scorer`` takes rows, and gives decisions or logits."""

    scorer: Any
    outputs: int
    entry = None
    learns = False


Architecture = MLP | ModuleSpec | BlackBoxSpec


@dataclass(frozen=True)
class ModelSpec:
    """All that a worker needs to build a replica, but for the weights.

    With a ``threat``, the rows that it measures are also attacked.
    """

    architecture: Architecture
    encoding: Encoding
    variants: Variants
    threshold: float
    placement: Placement
    threat: Frl | None = None

    @cached_property
    def _centred(self) -> tuple[Doubles, Encoding]:
        origin, rest = centred({axis.name: axis.feature for axis in self.variants.domain.axes})
        return origin, Encoding.of(rest)

    @property
    def narrow_encoding(self) -> Encoding:
        """The encoding of rows that have been through ``narrow``."""
        return self._centred[1]

    def narrow(self, values: Floats, features: Sequence[int] | slice = slice(None)) -> Floats:
        """Rows, or some of their ``features``, in the float32 that a network computes with."""
        if values.dtype == np.float32:
            return values
        return np.asarray(values - self._centred[0][features], np.float32)

    @property
    def classes(self) -> int:
        return max(2, self.architecture.outputs)
