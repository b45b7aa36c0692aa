"""Counter-based random numbers.

Number i of a stream depends on the stream's key and on i alone, so any worker can make any part
of it. The mixing function is SplitMix64.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.compiling import inlined, kernel


@dataclass(frozen=True)
class Stream:
    """An endless, addressable sequence of random numbers."""

    key: int

    def child(self, *names: str | int) -> "Stream":
        """An unrelated stream for each distinct list of names."""
        digest = hashlib.blake2b("/".join(map(str, (self.key, *names))).encode(), digest_size=8)
        return Stream(int.from_bytes(digest.digest(), "little"))

    def uniform(self, start: int, stop: int) -> Doubles:
        """Numbers ``start`` to ``stop``, each uniform in [0, 1)."""
        return _uniform(np.uint64(self.key), start, stop)

    def on_grid(
        self, start: int, stop: int, low: Doubles, step: Doubles, sizes: Doubles, high: Doubles
    ) -> Floats:
        """Points ``start`` to ``stop``, each from as many numbers as the grid has axes."""
        return _on_grid(np.uint64(self.key), start, stop, low, step, sizes, high)

    def shuffled(self, size: int, start: int, stop: int) -> Ints:
        """Places ``start`` to ``stop`` of a permutation of ``range(size)``, without the rest."""
        half_bits = max(2, ((size - 1).bit_length() + 1) // 2)
        return _shuffled(np.uint64(self.key), size, half_bits, start, stop)


def seeded(seed: int, purpose: str) -> Stream:
    """The stream for one purpose. Measuring and training never share one."""
    return Stream(seed).child(purpose)


def row_digest(rows: Floats, labels: Ints) -> int:
    """The sum of the rows' 64-bit hashes, which their order and grouping do not change."""
    narrow = np.ascontiguousarray(rows, np.float32)
    total = int(_row_digest(narrow.view(np.uint32), labels.view(np.int64)))
    if rows.itemsize == 8:
        # A row that float32 would round also counts with all its digits.
        is_rounded = ((narrow != rows) & (rows == rows)).any(axis=1)
        wide = np.ascontiguousarray(rows[is_rounded]).view(np.uint32)
        total += int(_row_digest(wide, labels[is_rounded].view(np.int64)))
    return total % 2**64


def row_hashes(rows: Floats, columns: Ints) -> NDArray[np.uint64]:
    """A 64-bit hash of these columns of each row."""
    if rows.itemsize == 8:
        columns = np.concatenate([2 * columns, 2 * columns + 1])
    return _row_hashes(np.ascontiguousarray(rows).view(np.uint32), columns)


@inlined
def _mix(key: np.uint64, counter: int | np.integer) -> np.uint64:
    z = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def _unit(key: np.uint64, counter: int) -> np.float64:
    return np.int64(_mix(key, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def _uniform(key: np.uint64, start: int, stop: int) -> Doubles:
    numbers = np.empty(stop - start)
    for i in range(stop - start):
        numbers[i] = _unit(key, start + i)
    return numbers


@kernel
def _on_grid(
    key: np.uint64,
    start: int,
    stop: int,
    low: Doubles,
    step: Doubles,
    sizes: Doubles,
    high: Doubles,
) -> Floats:
    width = len(low)
    points = np.empty((stop - start, width), np.float32)
    for row in range(stop - start):
        for axis in range(width):
            index = np.floor(_unit(key, (start + row) * width + axis) * sizes[axis])
            points[row, axis] = min(low[axis] + index * step[axis], high[axis])
    return points


@kernel
def _shuffled(key: np.uint64, size: int, half_bits: int, start: int, stop: int) -> Ints:
    # A Feistel network permutes the numbers of 2 * half_bits bits. Repeating it until the result
    # lies below `size` leaves a permutation of range(size).
    indices = np.empty(stop - start, np.int64)
    mask = (1 << half_bits) - 1
    for i in range(stop - start):
        index = start + i
        while True:
            left, right = index >> half_bits, index & mask
            for turn in range(6):
                noise = np.int64(_mix(key, right * 6 + turn) >> np.uint64(1))
                left, right = right, left ^ int(noise & mask)
            index = (left << half_bits) | right
            if index < size:
                break
        indices[i] = index
    return indices


@kernel
def _row_digest(bits: NDArray[np.uint32], labels: Ints) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(bits)):
        state = _mix(np.uint64(0), labels[row])
        for value in bits[row]:
            state = _mix(state, value)
        total += state
    return total


@kernel
def _row_hashes(bits: NDArray[np.uint32], columns: Ints) -> NDArray[np.uint64]:
    hashes = np.zeros(len(bits), np.uint64)
    for row in range(len(bits)):
        for column in columns:
            # A sum lets the terms be worked out side by side.
            hashes[row] += _mix(np.uint64(bits[row, column]) << np.uint64(20), column)
    return hashes
