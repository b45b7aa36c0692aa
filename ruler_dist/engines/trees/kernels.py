"""The walk, for a tile of 64 rows at a time.

The rows that reach a node are the 64 bits of one number, so a tree is walked without a branch. At
a split on a column that the settings replace, all rows go both ways. A leaf then adds to those
settings that reach it. These lie in a few runs, so it is added where a run starts and taken off
where it stops, and one running sum gives every setting's margin.

Leaves are whole numbers. So the order of a sum changes nothing, and variants that reach the same
leaves have exactly the same margin.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.core.compiling import kernel, subroutine

TILE = 64
Bits = NDArray[np.uint64]


class Splits(NamedTuple):
    """The distinct splits. ``members[starts[i]:starts[i + 1]]`` marks the codes that go left.

    That range is empty for a split on a number.
    """

    columns: Ints
    bounds: Doubles
    missing_left: Mask
    zero_is_missing: Mask
    starts: Ints
    members: Mask


class Plan(NamedTuple):
    """How to walk a forest for one table of settings.

    Attributes:
        parents: For each node and leaf, its parent. Node 0 stands above all the roots.
        ways: For each, the way that leads to it: 2 * split for left, one more for right, and
            2 * the number of splits if every row takes it.
        leaves: The leaves, in groups that add to the same output under the same settings.
        values: The value of each of those.
        leaf_starts: Where each group starts in ``leaves``.
        runs: The start and the stop of each run, as indices in (outputs, settings + 1).
        run_starts: Where each group starts in ``runs``.
        order: The settings, in the order in which runs are counted.
    """

    parents: Ints
    ways: Ints
    leaves: Ints
    values: Ints
    leaf_starts: Ints
    runs: Ints
    run_starts: Ints
    order: Ints


@subroutine
def _find_ways(splits: Splits, tile: Doubles, missing: Bits, zero: Bits, ways: Bits) -> None:
    """Which rows take each way. ``tile`` is (columns, TILE)."""
    for column in range(len(tile)):
        nan_bits = zero_bits = np.uint64(0)
        for row in range(TILE):
            nan_bits |= np.uint64(np.isnan(tile[column, row])) << np.uint64(row)
            zero_bits |= np.uint64(tile[column, row] == 0) << np.uint64(row)
        missing[column], zero[column] = nan_bits, zero_bits
    for split in range(len(splits.columns)):
        column, start = splits.columns[split], splits.starts[split]
        size, left = splits.starts[split + 1] - start, np.uint64(0)
        if size:
            for row in range(TILE):
                value = tile[column, row]
                # The last code is never a member, and stands for all that are unknown.
                code = int(value) if (value >= 0) & (value < size) else size - 1
                left |= np.uint64(splits.members[np.uint64(start + code)]) << np.uint64(row)
        else:
            bound = splits.bounds[split]
            for row in range(TILE):
                left |= np.uint64(tile[column, row] <= bound) << np.uint64(row)
        gaps = missing[column] | zero[column] if splits.zero_is_missing[split] else missing[column]
        left = left | gaps if splits.missing_left[split] else left & ~gaps
        ways[2 * split], ways[2 * split + 1] = left, ~left


@subroutine
def _add_leaves(plan: Plan, ways: Bits, reached: Bits, group_sum: Ints, steps: Ints) -> None:
    """Fill ``steps`` with how much each setting's margin exceeds that of the one before it."""
    for node in range(1, len(plan.parents)):
        reached[node] = reached[np.uint64(plan.parents[node])] & ways[np.uint64(plan.ways[node])]
    for index in range(len(steps)):
        for row in range(TILE):
            steps[index, row] = 0
    for group in range(len(plan.leaf_starts) - 1):
        is_reached = False
        for row in range(TILE):
            group_sum[row] = 0
        for leaf in range(plan.leaf_starts[group], plan.leaf_starts[group + 1]):
            rows, value = reached[plan.leaves[leaf]], plan.values[leaf]
            if rows:
                is_reached = True
                for row in range(TILE):
                    group_sum[row] += value if rows & (np.uint64(1) << np.uint64(row)) else 0
        if not is_reached:
            continue
        for run in range(plan.run_starts[group], plan.run_starts[group + 1]):
            start, stop = plan.runs[run, 0], plan.runs[run, 1]
            for row in range(TILE):
                steps[start, row] += group_sum[row]
            for row in range(TILE):
                steps[stop, row] -= group_sum[row]


@kernel
def find_ways(splits: Splits, matrix: Doubles, used: Ints) -> Bits:
    """Which rows take each way: (tiles, ways). The splits number the ``used`` columns."""
    tiles = (len(matrix) + TILE - 1) // TILE
    ways = np.empty((tiles, 2 * len(splits.columns) + 1), np.uint64)
    tile = np.zeros((len(used), TILE))
    missing, zero = np.empty(len(used), np.uint64), np.empty(len(used), np.uint64)
    for number in range(tiles):
        for row in range(min(TILE, len(matrix) - number * TILE)):
            for column in range(len(used)):
                tile[column, row] = matrix[number * TILE + row, used[column]]
        _find_ways(splits, tile, missing, zero, ways[number])
        ways[number, -1] = ~np.uint64(0)
    return ways


@kernel
def walk(plan: Plan, ways: Bits, outputs: int, only_ends: bool) -> Ints:
    """The sums of the leaves: (outputs, settings, rows), with rows for whole tiles.

    With ``only_ends``, the least and the greatest stand in place of the settings.
    """
    settings = len(plan.order)
    sums = np.empty((outputs, 2 if only_ends else settings, len(ways) * TILE), np.int64)
    steps = np.empty((outputs * (settings + 1), TILE), np.int64)
    reached = np.empty(len(plan.parents), np.uint64)
    reached[0] = ~np.uint64(0)
    total, low, high = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    for number in range(len(ways)):
        _add_leaves(plan, ways[number], reached, total, steps)
        first = np.uint64(number * TILE)
        for output in range(outputs):
            for row in range(TILE):
                total[row], low[row], high[row] = 0, 1 << 62, -(1 << 62)
            for setting in range(settings):
                index = output * (settings + 1) + setting
                for row in range(TILE):
                    total[row] += steps[index, row]
                    low[row] = min(low[row], total[row])
                    high[row] = max(high[row], total[row])
                if not only_ends:
                    for row in range(TILE):
                        sums[output, plan.order[setting], first + np.uint64(row)] = total[row]
            if only_ends:
                for row in range(TILE):
                    sums[output, 0, first + np.uint64(row)] = low[row]
                    sums[output, 1, first + np.uint64(row)] = high[row]
    return sums


@kernel
def find_leaves(
    parents: Ints, node_ways: Ints, leaves: Ints, starts: Ints, ways: Bits
) -> NDArray[np.int32]:
    """The leaf that each row reaches in each tree: (trees, rows), with rows for whole tiles.

    ``leaves`` lists their nodes, and those of tree ``t`` begin at ``starts[t]``.
    """
    found = np.zeros((len(starts) - 1, len(ways) * TILE), np.int32)
    reached = np.empty(len(parents), np.uint64)
    reached[0] = ~np.uint64(0)
    for number in range(len(ways)):
        for node in range(1, len(parents)):
            reached[node] = reached[parents[node]] & ways[number, node_ways[node]]
        for tree in range(len(found)):
            tile = found[tree, number * TILE : (number + 1) * TILE]
            for leaf in range(starts[tree], starts[tree + 1]):
                rows, value = reached[leaves[leaf]], np.int32(leaf - starts[tree])
                if rows:
                    for row in range(TILE):
                        tile[row] += value if rows & (np.uint64(1) << np.uint64(row)) else 0
    return found
