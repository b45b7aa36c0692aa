"""Torch's global settings: ours while a backend computes, and the caller's own again afterwards."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

#: What brings back the caller's settings, once ours are in force.
_undo: list[Callable[[], None]] = []


def use_exact_settings() -> None:
    """One thread and full float32 products: torch's rounding depends on both.

    A caller may have allowed TF32 or bfloat16, which keep only three digits.
    """
    torch = sys.modules["torch"]
    undo: list[Callable[[], None]] = [
        functools.partial(torch.set_num_threads, torch.get_num_threads())
    ]
    torch.set_num_threads(1)
    cuda, cpu = torch.backends.cuda, torch.backends.mkldnn
    precisions = [
        (each, each.fp32_precision) for each in (cuda.matmul, cpu.matmul, cpu.conv, cpu.rnn)
    ]
    if any(precision not in ("none", "ieee") for _, precision in precisions):
        # Torch has two interfaces to this, and raises where they disagree.
        with suppress(RuntimeError):
            named = torch.get_float32_matmul_precision()
            undo.append(functools.partial(torch.set_float32_matmul_precision, named))
        torch.set_float32_matmul_precision("highest")
        for operation, precision in precisions:
            undo.append(functools.partial(_set_precision, operation, precision))
            _set_precision(operation, "ieee")
    if not _undo:
        _undo.extend(undo)


@contextmanager
def callers_settings() -> Iterator[None]:
    """Leave torch's settings as they were found. It may be nested."""
    outer = _undo[:]
    _undo.clear()
    try:
        yield
    finally:
        for step in _undo:
            step()
        _undo[:] = outer


def _set_precision(operation: Any, precision: str) -> None:
    operation.fp32_precision = precision
