"""The user's own cells behind real rows, for a model that takes a frame.

Algorithms work on a matrix of numbers, which cannot hold a date, a note or a spelling. So where a
model takes a frame, the matrix gets a last feature, ``ROW``, that numbers the real rows. A variant
keeps the number of its row, and a draw has 0. The replica finds a row's cells by that number, for
as long as some ``Rows`` in its process hold them. Neither the number nor the cells are ever saved.
"""

import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.schema import ROW, Config, Feature
from ruler_dist.core.arrays import Floats, Ints, Mask

_held: "weakref.WeakSet[Cells]" = weakref.WeakSet()
_holding = threading.Lock()


def numbered(config: Config) -> Config:
    """The config with the row's number as its last feature."""
    number = Feature(type="integer", min=0, max=0, input=False)
    return replace(config, features={**config.features, ROW: number})


class Cells:
    """A pandas ``frame`` of real rows, and the ``features`` that were read from it."""

    def __init__(self, frame: Any, features: Floats) -> None:
        self.frame = frame
        self.features = features
        self._order = np.argsort(features[:, -1], kind="stable")
        self._numbers = features[self._order, -1]
        with _holding:
            _held.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        return Cells, (self.frame, self.features)

    def __getitem__(self, which: slice | Ints | Mask) -> "Cells":
        # A copy, so that a small sample does not keep its whole batch in memory.
        indices = np.arange(len(self.features))[which]
        return Cells(self.frame.take(indices), self.features[indices])

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        import pandas as pd

        if len(parts) == 1:
            return parts[0]
        frame = pd.concat([part.frame for part in parts])
        return cls(frame, np.concatenate([part.features for part in parts]))

    def indices_of(self, numbers: Floats) -> Ints:
        """Where each of these numbers lies in the frame, or -1."""
        nearest = np.minimum(np.searchsorted(self._numbers, numbers), len(self._numbers) - 1)
        return np.where(self._numbers[nearest] == numbers, self._order[nearest], -1)

    def may_hold(self, low: float, high: float) -> bool:
        return bool(len(self._numbers) and self._numbers[0] <= high and low <= self._numbers[-1])


def find_cells(numbers: Floats) -> Iterator[tuple[Ints, Cells, Ints]]:
    """Some indices in ``numbers``, the cells that hold those rows, and their indices there."""
    wanted = np.flatnonzero(numbers)
    if not len(wanted):
        return
    low, high = numbers[wanted].min(), numbers[wanted].max()
    with _holding:
        candidates = [cells for cells in _held if cells.may_hold(low, high)]
    for cells in candidates:
        indices = cells.indices_of(numbers[wanted])
        is_found = indices >= 0
        if is_found.any():
            yield wanted[is_found], cells, indices[is_found]
            wanted = wanted[~is_found]
        if not len(wanted):
            return
