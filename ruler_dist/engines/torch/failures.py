"""Errors that say whose fault it is when torch fails in the middle of a job."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ruler_dist.core.errors import RunError

BACKWARD = "The model's backward pass"


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """For every call that a replica makes into the user's code."""
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        if _is_out_of_memory(error):
            raise
        raise RunError(
            "model_failed", f"{culprit} raised {type(error).__name__}: {error}"
        ) from error


@contextmanager
def within_memory(setting: str) -> Iterator[None]:
    """``setting`` is the one that sets how much this work holds at once."""
    try:
        yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        raise RunError(
            "out_of_memory",
            f"The GPU ran out of memory. Lower {setting}, or --workers if several share a GPU.",
        ) from error


def _is_out_of_memory(error: Exception) -> bool:
    """CUDA and cuBLAS report it in their own words while they start."""
    message = str(error)
    if "CUDA error: out of memory" in message or "CUBLAS_STATUS_ALLOC_FAILED" in message:
        return True
    return isinstance(error, torch.OutOfMemoryError)
