"""Choosing an engine and a device, and building a replica on them."""

import ctypes
import sys
from typing import Literal

from ruler_dist.arrays import Floats, Ints
from ruler_dist.config.schema import EngineName
from ruler_dist.errors import InputError
from ruler_dist.models.decision import decide
from ruler_dist.models.engine import Blueprint, Custom, Engine, Placement
from ruler_dist.models.stack import Stack

DeviceName = Literal["auto", "cpu", "cuda"]


class Replica:
    """An engine, with the variants and the threshold by which its logits are judged."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.engine = _build_engine(blueprint)
        self.variants = blueprint.variants
        self.domain = blueprint.variants.domain
        self.classes = blueprint.classes
        self.may_embed = blueprint.architecture.entry is None
        self._threshold = blueprint.threshold

    def decide(self, logits: Floats) -> Ints:
        return decide(logits, self._threshold)

    def predict(self, rows: Floats) -> Ints:
        return self.decide(self.engine.logits(rows))


def place(engine: EngineName, device: DeviceName, architecture: Stack | Custom) -> Placement:
    """Settle ``auto``. Timing plays no part, so a machine always makes the same choice."""
    is_stack = isinstance(architecture, Stack)
    if device == "cuda" and not count_gpus():
        raise InputError("no_gpu", "--device cuda needs a GPU, and torch finds none. Use cpu.")
    if engine == "fused" and (device == "cuda" or not is_stack):
        raise InputError(
            "usage", "The fused engine runs Linear/ReLU stacks on the CPU only. Use --engine torch."
        )
    if engine != "fused" and device != "cpu" and count_gpus():
        return Placement("torch", "cuda")
    return Placement("fused" if is_stack and engine != "torch" else "torch", "cpu")


def count_gpus() -> int:
    # Importing torch takes seconds, and without the driver it would find nothing.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _build_engine(blueprint: Blueprint) -> Engine:
    if blueprint.placement.engine == "fused":
        from ruler_dist.models.fused.engine import FusedEngine

        return FusedEngine(blueprint)
    from ruler_dist.models.torch_engine import TorchEngine

    return TorchEngine(blueprint)
