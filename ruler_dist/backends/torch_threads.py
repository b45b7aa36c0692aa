"""Torch's thread count: one while a backend computes, and the caller's own again afterwards."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_earlier: list[int] = []


def use_one_thread() -> None:
    """Torch's rounding depends on the number of threads."""
    torch = sys.modules["torch"]
    _earlier[:] = _earlier or [torch.get_num_threads()]
    torch.set_num_threads(1)


@contextmanager
def callers_threads() -> Iterator[None]:
    _earlier.clear()
    try:
        yield
    finally:
        if _earlier:
            sys.modules["torch"].set_num_threads(_earlier.pop())
