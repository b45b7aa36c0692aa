"""Descriptions of a model, from which a worker builds its replica."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ruler_dist.config.schema import Frl
from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.core.errors import InputError
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.models.encoding import Encoding, centred
from ruler_dist.models.mlp import MLP, Layer


@dataclass(frozen=True)
class Placement:
    """The backend that computes, which users call its ``engine``, and its device.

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
    task: Task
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

    def check_gradient(self) -> None:
        if isinstance(self.architecture, BlackBoxSpec):
            raise no_gradient()

    @property
    def classes(self) -> int:
        return max(2, self.architecture.outputs)


def no_gradient() -> InputError:
    return InputError(
        "no_gradient",
        "This needs a torch model. An ONNX file or a function has no gradient: it can be measured, "
        "and searched with --strategy random, aequitas or data, but not repaired or attacked.",
    )
