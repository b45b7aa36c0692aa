"""Descriptions of a model, from which a worker builds its replica."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ruler_dist.config.schema import Frl
from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import MLP, Layer

if TYPE_CHECKING:
    from ruler_dist.engines.networks.torch.folding import Folding
    from ruler_dist.engines.networks.torch.signature import Signature


@dataclass(frozen=True)
class Placement:
    """The backend that computes, which users call its ``engine``, and its device.

    Unless it ``insists``, a worker whose GPU exists only in Ray's books takes the CPU.
    """

    engine: Literal["fused", "torch", "triton", "opaque"]
    device: Literal["cpu", "cuda"]
    insists: bool = False
    chunk_rows: int | None = None


@dataclass(frozen=True)
class ModuleSpec:
    """Any ``nn.Module``, of which ``builder`` makes a copy.

    ``entry`` is the Linear layer through which alone its input passes, if it has one.
    With a ``folding``, the fused backend can score it. ``widest`` is the most numbers that one of
    its operations gives for a row, if that is known.
    """

    builder: Callable[[], Any]
    outputs: int
    probabilities: bool
    entry: Layer | None
    learns: bool
    signature: "Signature"
    folding: "Folding | None" = None
    widest: int = 1


class OpaqueSpec(ABC):
    """A model that is no network. It brings a backend of its own, which runs on the CPU."""

    outputs: int
    entry = None
    learns = False

    @abstractmethod
    def replica(self, spec: "ModelSpec") -> Any:
        """A ``Predictor`` with no state yet."""


Architecture = MLP | ModuleSpec | OpaqueSpec


@dataclass(frozen=True)
class ModelSpec:
    """All that a worker needs to build a replica, but for the weights.

    With a ``threat``, the rows that it measures are also attacked. ``around`` is put around each
    replica, as a wrapper's averaging is.
    """

    architecture: Architecture
    encoding: Encoding
    variants: Variants
    task: Task
    placement: Placement
    threat: Frl | None = None
    around: Callable[[Any], Any] | None = None

    @cached_property
    def _origin(self) -> Doubles:
        """A large number's mean goes first, so that float32 keeps the digits that differ."""
        axes, encoding = self.variants.domain.axes, self.encoding
        origin = np.zeros(len(axes))
        origin[encoding.source] = encoding.mean * ~encoding.logged
        return np.where([axis.needs_double for axis in axes], origin, 0)

    @property
    def narrow_encoding(self) -> Encoding:
        """The encoding of rows that have been through ``narrow``."""
        source, hot, mean, scale, logged = self.encoding
        hot, mean, scale = (a.astype(np.float32) for a in (hot, mean - self._origin[source], scale))
        return Encoding(source, hot, mean, scale, logged)

    def narrow(self, values: Floats, features: Sequence[int] | slice = slice(None)) -> Floats:
        """Rows, or some of their ``features``, in the float32 that a network computes with."""
        if values.dtype == np.float32:
            return values
        return np.asarray(values - self._origin[features], np.float32)

    def check_gradient(self) -> None:
        if isinstance(self.architecture, OpaqueSpec) or self.around is not None:
            raise no_gradient()
        if isinstance(self.architecture, ModuleSpec) and self.architecture.signature.prepare:
            refuse(
                "This needs the gradient of the model's inputs, which model.prepare hides. Use "
                "--strategy aequitas, random, sg or data, and --method neutral or ruler-plus.",
                "no_gradient",
            )
        if self.task.is_regression:
            refuse(
                "This follows the gradient of a class, and a regression has none. Use --strategy "
                "aequitas, random, sg or data, and --method neutral, ruler-plus or blind.",
                "no_gradient",
            )

    @property
    def classes(self) -> int:
        return self.task.classes(self.architecture.outputs)


def no_gradient() -> InputError:
    return InputError(
        "no_gradient",
        "This needs a torch model. An ONNX file, a function or a wrapper has no gradient: it can "
        "be measured, searched with --strategy random, aequitas, sg or data, and repaired by "
        "neutral.",
    )
