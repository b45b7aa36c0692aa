"""How Numba compiles this package's kernels.

There is no fastmath: every operation rounds as written, so each process gives the same bytes.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])

# Without Numba's runtime a function cannot allocate, and its slices cost no reference counting.
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it on disk.

    Numba watches only the kernel's own file. The cache goes by the function's name, so a digest in
    the name also renews it when a subroutine in a neighbouring file changes.
    """
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    compiled = numba.njit(error_model="numpy", nogil=True)(function)
    # With a read-only install and home, there is nowhere to cache, and each process compiles.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(F, compiled)


def subroutine(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(error_model="numpy", **_INNER)(function))


def inlined(function: F) -> F:
    """Compile a few instructions into each of their callers."""
    return cast(F, numba.njit(error_model="numpy", forceinline=True, **_INNER)(function))


def view(function: F) -> F:
    """Paste a function into its callers, which lets it return a slice to a subroutine."""
    return cast(F, numba.njit(inline="always")(function))


@functools.cache
def _digest(folder: Path) -> str:
    sources = [Path(__file__), *sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()[:8]
