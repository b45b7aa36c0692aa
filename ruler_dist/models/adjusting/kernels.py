"""Products with a design of leaves. ``leaves`` is (trees, rows), numbered within each tree.

Tree ``t`` has its parameters from ``starts[t]`` on.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.compiling import kernel

# So many rows' sums stay in the fastest cache while all trees pass over them.
_BLOCK_ROWS = 2048


@kernel
def sum_over_trees(leaves: NDArray[Any], starts: Ints, values: Doubles) -> Doubles:
    """For each row, the sum of the values of the leaves that it reaches."""
    sums = np.zeros(leaves.shape[1])
    for first in range(0, len(sums), _BLOCK_ROWS):
        block = sums[first : first + _BLOCK_ROWS]
        for tree in range(len(leaves)):
            own, reached = values[starts[tree] :], leaves[tree, first : first + _BLOCK_ROWS]
            for row in range(len(block)):
                block[row] += own[reached[row]]
    return sums


@kernel
def sum_over_rows(leaves: NDArray[Any], starts: Ints, values: Doubles) -> Doubles:
    """For each leaf, the sum of the values of the rows that reach it."""
    sums = np.zeros(starts[-1])
    # Many rows in turn reach one leaf, and each addition waits for the last. Four trees at a time
    # fill those waits.
    whole = len(leaves) // 4 * 4
    for tree in range(0, whole, 4):
        a, b = sums[starts[tree] :], sums[starts[tree + 1] :]
        c, d = sums[starts[tree + 2] :], sums[starts[tree + 3] :]
        for row in range(len(values)):
            value = values[row]
            a[leaves[tree, row]] += value
            b[leaves[tree + 1, row]] += value
            c[leaves[tree + 2, row]] += value
            d[leaves[tree + 3, row]] += value
    for tree in range(whole, len(leaves)):
        own = sums[starts[tree] :]
        for row in range(len(values)):
            own[leaves[tree, row]] += values[row]
    return sums
