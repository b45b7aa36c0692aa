"""A forest as flat arrays, and the plans by which the kernels walk it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.engines.trees import kernels
from ruler_dist.engines.trees.forest import Branch, Forest, Node, Replacement, Split

_KEPT_PLANS = 64
_KEPT_WALKERS = 4


class Walker:
    """It gives a forest's margins.

    ``slack`` is the most by which the library's own sum, in its own precision, can differ.
    """

    def __init__(self, forest: Forest) -> None:
        self._forest, self._base = forest, forest.base
        numbers: dict[Split, int] = {}
        parents, ways = [0], [-1]
        leaves, outputs, starts = [], [], [0]
        values: list[float] = []
        # No running sum of an output can be larger than this.
        largest, rounding = abs(forest.base), np.zeros(len(forest.base))
        for tree in forest.trees:
            first = len(values)
            waiting: list[tuple[Branch, int, int]] = [(tree.root, 0, -1)]
            while waiting:
                branch, parent, way = waiting.pop()
                node = len(parents)
                parents.append(parent)
                ways.append(way)
                if isinstance(branch, Node):
                    left = 2 * numbers.setdefault(branch.split, len(numbers))
                    waiting += [(branch.right, node, left + 1), (branch.left, node, left)]
                else:
                    leaves.append(node)
                    values.append(branch)
                    outputs.append(tree.output)
            largest[tree.output] += max(map(abs, values[first:]))
            rounding[tree.output] += largest[tree.output]
            starts.append(len(values))
        self._starts = np.array(starts)
        self.slack = float(np.finfo(forest.dtype).eps * (rounding / 2 + 4 * largest).max())
        self._unit = 2.0 ** (math.ceil(math.log2(largest.max() or 1)) - 60)
        self._splits = list(numbers)
        self._parents = np.array(parents)
        self._ways = np.array(ways) % (2 * len(numbers) + 1)
        self._leaves, self._outputs = np.array(leaves, np.int64), np.array(outputs, np.int64)
        self._values = np.rint(np.array(values) / self._unit).astype(np.int64)
        self._used, self._packed = _packed(self._splits)
        self._plan = lru_cache(_KEPT_PLANS)(self._make_plan)
        self.of_columns = lru_cache(_KEPT_WALKERS)(self._of_columns)

    def margins(
        self, matrix: Doubles, replacements: Sequence[Replacement], *, only_ends: bool = False
    ) -> list[Doubles]:
        """For each replacement, shape (settings, rows, outputs).

        With ``only_ends``, the least and the greatest margin stand in place of the settings.
        """
        ways = kernels.find_ways(self._packed, np.ascontiguousarray(matrix, np.float64), self._used)
        found: list[Any] = []
        for columns, values in replacements:
            plan = self._plan(tuple(columns.tolist()), len(values), values.tobytes())
            sums = kernels.walk(plan, ways, len(self._base), only_ends)[..., : len(matrix)]
            found.append(np.moveaxis(sums, 0, -1) * self._unit)
            found[-1] += self._base
        return found

    def leaves(self, matrix: Doubles) -> NDArray[np.int32]:
        """Each row's leaf, by its index in its tree's ``leaves_of``: (trees, rows)."""
        ways = kernels.find_ways(self._packed, np.ascontiguousarray(matrix, np.float64), self._used)
        found = kernels.find_leaves(self._parents, self._ways, self._leaves, self._starts, ways)
        return found[:, : len(matrix)]

    def _of_columns(self, columns: frozenset[int]) -> "Walker":
        """A walker of those trees that split on any of some columns."""
        splits = [number for number, each in enumerate(self._splits) if each.column in columns]
        nodes = np.flatnonzero(np.isin(self._ways // 2, splits))
        roots = np.flatnonzero(self._parents == 0)[1:]
        numbers = np.unique(np.searchsorted(roots, nodes, "right") - 1)
        return Walker(replace(self._forest, trees=tuple(self._forest.trees[n] for n in numbers)))

    def _make_plan(self, columns: tuple[int, ...], settings: int, content: bytes) -> kernels.Plan:
        values = np.frombuffer(content).reshape(settings, len(columns))
        # The column with the most values, such as an age, changes fastest, which makes runs long.
        finest_first = sorted(values.T, key=lambda column: -len(np.unique(column)))
        order = np.lexsort([np.arange(settings), *finest_first])
        by_column = dict(zip(columns, values[order].T, strict=True))
        taking: dict[int, Mask] = {}
        for number, split in enumerate(self._splits):
            if split.column in by_column:
                taking[2 * number] = split.goes_left(by_column[split.column])
                taking[2 * number + 1] = ~taking[2 * number]
        sets, set_of_node = self._reaching(taking, settings)
        groups = set_of_node[self._leaves] * len(self._base) + self._outputs
        ranked = np.argsort(groups, kind="stable")
        distinct, starts = np.unique(groups[ranked], return_index=True)
        runs = []
        for number, output in zip(*np.divmod(distinct, len(self._base)), strict=True):
            edges = np.flatnonzero(np.diff(sets[number], prepend=False, append=False))
            runs.append(edges.reshape(-1, 2) + output * (settings + 1))
        return kernels.Plan(
            parents=self._parents,
            ways=np.where(np.isin(self._ways, [*taking]), 2 * len(self._splits), self._ways),
            leaves=self._leaves[ranked],
            values=self._values[ranked],
            leaf_starts=np.append(starts, len(ranked)),
            runs=np.concatenate([np.empty((0, 2), np.int64), *runs]),
            run_starts=np.cumsum([0, *map(len, runs)]),
            order=order,
        )

    def _reaching(self, taking: dict[int, Mask], settings: int) -> tuple[list[Mask], Ints]:
        """The distinct sets of settings that reach a node, and the number of each node's."""
        sets = [np.ones(settings, np.bool_)]
        numbers = {sets[0].tobytes(): 0}
        set_of_node = [0]
        for parent, way in zip(self._parents[1:].tolist(), self._ways[1:].tolist(), strict=True):
            number = set_of_node[parent]
            if way in taking:
                narrowed = sets[number] & taking[way]
                number = numbers.setdefault(narrowed.tobytes(), len(sets))
                if number == len(sets):
                    sets.append(narrowed)
            set_of_node.append(number)
        return sets, np.array(set_of_node)


def _packed(splits: list[Split]) -> tuple[Ints, kernels.Splits]:
    """The columns that are used, and the splits as arrays."""
    columns = np.array([split.column for split in splits], np.int64)
    used, indices = np.unique(columns, return_inverse=True)
    masks = []
    for split in splits:
        size = 0 if split.members is None else max(split.members, default=0) + 2
        masks.append(np.zeros(size, np.bool_))
        masks[-1][[*(split.members or ())]] = True
    return used, kernels.Splits(
        columns=indices,
        bounds=np.array([split.bound for split in splits], np.float64),
        missing_left=np.array([split.missing_left for split in splits], np.bool_),
        zero_is_missing=np.array([split.zero_is_missing for split in splits], np.bool_),
        starts=np.cumsum([0, *map(len, masks)]),
        members=np.concatenate([np.empty(0, np.bool_), *masks]),
    )
