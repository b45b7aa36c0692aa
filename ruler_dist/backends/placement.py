"""Choosing an engine and a device, and building a replica on them."""

import ctypes
import sys
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ruler_dist.backends.base import Architecture, BlackBoxSpec, Engine, ModelSpec, Placement
from ruler_dist.config.schema import EngineName
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.errors import InputError
from ruler_dist.domain.task import decide
from ruler_dist.models.mlp import MLP
from ruler_dist.runtime.resources import DeviceName

_SMALL_MLP = 100_000
# Beyond this many weights a layer outgrows the cache, and torch's blocked products catch up.
_LARGE_MLP = 300_000


class Replica:
    """An engine, with the variants and the threshold by which its logits are judged."""

    def __init__(self, spec: ModelSpec) -> None:
        placement = spec.placement
        if placement.device == "cuda" and not count_gpus():
            if placement.insists:
                raise _no_gpu()
            spec = replace(spec, placement=replace(placement, device="cpu"))
        self.spec = spec
        self.device = spec.placement.device
        self.engine = _build_engine(spec)
        self.variants = spec.variants
        self.domain = spec.variants.domain
        self.classes = spec.classes
        self.may_embed = spec.architecture.entry is None
        self.threshold = spec.threshold

    def decide(self, logits: Floats) -> Ints:
        return decide(logits, self.threshold)

    def predict(self, rows: Floats) -> Ints:
        return self.engine.predict(rows)

    def variant_predictions(self, rows: Floats, table: Floats) -> NDArray[np.integer]:
        """Shape (variants, rows), in a narrow type."""
        return self.engine.variant_predictions(rows, table)


@dataclass(frozen=True)
class BackendOptions:
    """What the user asked for. ``gpus`` are those of a cluster, or by default this machine's."""

    engine: EngineName = "auto"
    device: DeviceName = "auto"
    gpus: int | None = None


def place(options: BackendOptions, architecture: Architecture) -> Placement:
    """Settle ``auto``. Timing plays no part, so a machine always makes the same choice."""
    engine, device, is_mlp = options.engine, options.device, isinstance(architecture, MLP)
    if isinstance(architecture, BlackBoxSpec):
        return Placement("opaque", "cpu")
    if engine == "fused" and (device == "cuda" or not is_mlp):
        raise InputError(
            "usage", "The fused engine runs Linear/ReLU stacks on the CPU only. Use --engine torch."
        )
    if engine != "fused" and device != "cpu":
        if count_gpus() if options.gpus is None else options.gpus:
            return Placement("torch", "cuda", insists=device == "cuda")
        if device == "cuda":
            raise _no_gpu()
    if engine == "auto":
        suits = isinstance(architecture, MLP) and architecture.weights <= _LARGE_MLP
        engine = "fused" if suits else "torch"
    return Placement(engine, "cpu")


def place_trainer(
    options: BackendOptions, generators: Placement, architecture: Architecture
) -> Placement:
    """A step of a small stack takes less time on the fused engine than a GPU takes to start one."""
    is_small = isinstance(architecture, MLP) and architecture.weights <= _SMALL_MLP
    if options.device == "auto" and generators.device == "cuda":
        if options.engine == "torch" or not is_small:
            return generators
        options = replace(options, device="cpu")
    elif options.device == "auto":
        return generators
    return place(options, architecture)


def count_gpus() -> int:
    # Importing torch takes seconds, and without the driver it would find nothing.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _no_gpu() -> InputError:
    return InputError("no_gpu", "--device cuda needs a GPU, and none is found. Use cpu.")


def _build_engine(spec: ModelSpec) -> Engine:
    if spec.placement.engine == "fused":
        from ruler_dist.backends.fused.backend import FusedBackend

        return FusedBackend(spec)
    if spec.placement.engine == "opaque":
        from ruler_dist.backends.blackbox import BlackBoxBackend

        return BlackBoxBackend(spec)
    from ruler_dist.backends.torch.backend import TorchBackend

    return TorchBackend(spec)
