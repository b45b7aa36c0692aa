"""Products with a design of leaves. ``cells`` is (partitions, rows), numbered within each.

Partition ``p`` has its cells' values from ``starts[p]`` on.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.compiling import kernel

# Both kernels take four partitions at a time, and read before they write. A processor may hold
# each read back until it knows where all earlier writes go.


@kernel
def sum_over_partitions(cells: NDArray[Any], starts: Ints, values: Doubles) -> Doubles:
    """For each row, the sum of the values of the cells that it lies in."""
    sums = np.zeros(cells.shape[1])
    whole = len(cells) // 4 * 4
    for part in range(0, whole, 4):
        a, b = values[starts[part] :], values[starts[part + 1] :]
        c, d = values[starts[part + 2] :], values[starts[part + 3] :]
        for row in range(len(sums)):
            first = a[cells[part, row]] + b[cells[part + 1, row]]
            sums[row] += first + (c[cells[part + 2, row]] + d[cells[part + 3, row]])
    for part in range(whole, len(cells)):
        own = values[starts[part] :]
        for row in range(len(sums)):
            sums[row] += own[cells[part, row]]
    return sums


@kernel
def sum_over_rows(cells: NDArray[Any], starts: Ints, values: Doubles) -> Doubles:
    """For each cell, the sum of the values of the rows that lie in it."""
    sums = np.zeros(starts[-1])
    whole = len(cells) // 4 * 4
    for part in range(0, whole, 4):
        a, b = sums[starts[part] :], sums[starts[part + 1] :]
        c, d = sums[starts[part + 2] :], sums[starts[part + 3] :]
        for row in range(len(values)):
            value = values[row]
            i, j = cells[part, row], cells[part + 1, row]
            k, m = cells[part + 2, row], cells[part + 3, row]
            a[i], b[j], c[k], d[m] = a[i] + value, b[j] + value, c[k] + value, d[m] + value
    for part in range(whole, len(cells)):
        own = sums[starts[part] :]
        for row in range(len(values)):
            own[cells[part, row]] += values[row]
    return sums
