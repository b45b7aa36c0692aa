"""Telling new rows from those that were seen before, in 16 to 32 bytes a row."""

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.core.compiling import kernel
from ruler_dist.core.randomness import row_hashes

Hashes = NDArray[np.uint64]


class Seen:
    """A set of the hashes of some ``columns``. A collision loses a row, and never repeats one."""

    def __init__(self, columns: Ints) -> None:
        self.count = 0
        self._columns, self._slots = columns, np.zeros(1 << 12, np.uint64)

    def add(self, rows: Floats) -> Ints:
        """The indices of the rows that are new."""
        if (needed := 2 * (self.count + len(rows))) > len(self._slots):
            old, self._slots = self._slots, np.zeros(1 << needed.bit_length(), np.uint64)
            _insert(self._slots, old[old != 0])
        hashes = row_hashes(rows, self._columns) | np.uint64(1)  # Zero marks an empty slot.
        new = np.flatnonzero(_insert(self._slots, hashes))
        self.count += len(new)
        return new


@kernel
def _insert(slots: Hashes, hashes: Hashes) -> Mask:
    new, mask = np.empty(len(hashes), np.bool_), len(slots) - 1
    for row, key in enumerate(hashes):
        slot = np.int64(key >> np.uint64(1)) & mask
        while slots[slot] and slots[slot] != key:
            slot = (slot + 1) & mask
        new[row], slots[slot] = not slots[slot], key
    return new
