"""Choosing an engine and a device, and building a replica on them."""

import ctypes
import sys
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ruler_dist.arrays import Floats, Ints
from ruler_dist.cluster.resources import DeviceName
from ruler_dist.config.schema import EngineName
from ruler_dist.errors import InputError
from ruler_dist.models.decision import decide
from ruler_dist.models.engine import Architecture, Blueprint, Engine, Opaque, Placement
from ruler_dist.models.stack import Stack

_SMALL_STACK = 100_000
# Beyond this many weights a layer outgrows the cache, and torch's blocked products catch up.
_LARGE_STACK = 300_000


class Replica:
    """An engine, with the variants and the threshold by which its logits are judged."""

    def __init__(self, blueprint: Blueprint) -> None:
        placement = blueprint.placement
        if placement.device == "cuda" and not count_gpus():
            if placement.insists:
                raise _no_gpu()
            blueprint = replace(blueprint, placement=replace(placement, device="cpu"))
        self.blueprint = blueprint
        self.device = blueprint.placement.device
        self.engine = _build_engine(blueprint)
        self.variants = blueprint.variants
        self.domain = blueprint.variants.domain
        self.classes = blueprint.classes
        self.may_embed = blueprint.architecture.entry is None
        self.threshold = blueprint.threshold

    def decide(self, logits: Floats) -> Ints:
        return decide(logits, self.threshold)

    def predict(self, rows: Floats) -> Ints:
        return self.engine.predict(rows)

    def variant_answers(self, rows: Floats, table: Floats) -> NDArray[np.integer]:
        """Shape (variants, rows), in a narrow type."""
        return self.engine.variant_answers(rows, table)


@dataclass(frozen=True)
class Choice:
    """What the user asked for. ``gpus`` are those of a cluster, or by default this machine's."""

    engine: EngineName = "auto"
    device: DeviceName = "auto"
    gpus: int | None = None


def place(choice: Choice, architecture: Architecture) -> Placement:
    """Settle ``auto``. Timing plays no part, so a machine always makes the same choice."""
    engine, device, is_stack = choice.engine, choice.device, isinstance(architecture, Stack)
    if isinstance(architecture, Opaque):
        return Placement("opaque", "cpu")
    if engine == "fused" and (device == "cuda" or not is_stack):
        raise InputError(
            "usage", "The fused engine runs Linear/ReLU stacks on the CPU only. Use --engine torch."
        )
    if engine != "fused" and device != "cpu":
        if count_gpus() if choice.gpus is None else choice.gpus:
            return Placement("torch", "cuda", insists=device == "cuda")
        if device == "cuda":
            raise _no_gpu()
    if engine == "auto":
        suits = isinstance(architecture, Stack) and architecture.weights <= _LARGE_STACK
        engine = "fused" if suits else "torch"
    return Placement(engine, "cpu")


def place_trainer(choice: Choice, generators: Placement, architecture: Architecture) -> Placement:
    """A step of a small stack takes less time on the fused engine than a GPU takes to start one."""
    is_small = isinstance(architecture, Stack) and architecture.weights <= _SMALL_STACK
    if choice.device == "auto" and generators.device == "cuda":
        if choice.engine == "torch" or not is_small:
            return generators
        choice = replace(choice, device="cpu")
    elif choice.device == "auto":
        return generators
    return place(choice, architecture)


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


def _build_engine(blueprint: Blueprint) -> Engine:
    if blueprint.placement.engine == "fused":
        from ruler_dist.models.fused.engine import FusedEngine

        return FusedEngine(blueprint)
    if blueprint.placement.engine == "opaque":
        from ruler_dist.models.opaque import OpaqueEngine

        return OpaqueEngine(blueprint)
    from ruler_dist.models.torch_engine import TorchEngine

    return TorchEngine(blueprint)
