"""Names for the array types that cross function boundaries."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
"""Of float32. Rows alone may be float64: see ``Domain.dtype``."""
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Array = Any
"""A NumPy array or a torch tensor. Code that takes one computes with its ``namespace``."""


def namespace(array: Array) -> Any:
    """``numpy`` or ``torch``."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def as_doubles(array: Array) -> Array:
    """In float64. A tensor keeps its gradient."""
    return np.asarray(array, np.float64) if isinstance(array, np.ndarray) else array.double()


def take(array: Array, indices: Array) -> Array:
    """``array[indices]``, which NumPy does much more slowly."""
    return array.take(indices, axis=0) if isinstance(array, np.ndarray) else array[indices]
