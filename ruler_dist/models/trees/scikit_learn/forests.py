"""scikit-learn's random forests, extra trees and single trees.

Their margin is the mean of the leaves: an amount, or the probability of the second class.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.models.adjusting.designs import LeafDesign
from ruler_dist.models.margins.called import CalledModel
from ruler_dist.models.margins.parameters import Adjustable, Directions, UnreadableError
from ruler_dist.models.margins.shell import class_name
from ruler_dist.models.trees.leaf_values import LeafValues
from ruler_dist.models.trees.orderings import monotone_bounds
from ruler_dist.models.trees.scikit_learn.nodes import as_float32, read_tree, stated_monotone

_CLASSES = [
    f"sklearn.{name}{task}"
    for name in ("RandomForest", "ExtraTrees", "DecisionTree", "ExtraTree")
    for task in ("Classifier", "Regressor")
]


class ForestLeaves(LeafValues):
    """``values`` has each tree's leaves in turn, from left to right."""

    def __init__(self, estimator: Any) -> None:
        self._trees = _trees_of(estimator)
        self._nodes = [_leaf_nodes(tree) for tree in self._trees]
        self._classes = len(getattr(estimator, "classes_", ()))
        self._monotone = stated_monotone(estimator)
        pairs = zip(self._trees, self._nodes, strict=True)
        self.values = np.concatenate([tree.value[nodes, 0, -1] for tree, nodes in pairs])

    def monotone(self) -> dict[int, int]:
        return self._monotone

    def matrix(self, inputs: Any) -> Doubles:
        return as_float32(inputs)

    def check_adjustable(self) -> None:
        if self._classes > 2:
            raise UnreadableError("each leaf of its trees holds the shares of over two classes")

    def put_into(self, estimator: Any) -> None:
        ends = np.cumsum([*map(len, self._nodes)])
        parts = zip(
            _trees_of(estimator), self._nodes, np.split(self.values, ends[:-1]), strict=True
        )
        for tree, nodes, values in parts:
            tree.value[nodes, 0, -1] = values
            if self._classes:
                tree.value[nodes, 0, 0] = 1 - values

    def adjustable(
        self, batches: Iterable[Any], output: int, monotone: Sequence[Directions]
    ) -> Adjustable:
        matrix = np.vstack([np.ascontiguousarray(self.matrix(e), np.float32) for e in batches])
        sizes, count = [*map(len, self._nodes)], len(self._trees)
        leaves = np.empty((count, len(matrix)), np.min_scalar_type(max(sizes)))
        for own, tree, nodes in zip(leaves, self._trees, self._nodes, strict=True):
            numbers = np.zeros(tree.node_count, np.int64)
            numbers[nodes] = np.arange(len(nodes))
            own[:] = numbers[tree.apply(matrix)]
        roots = [read_tree(tree, tree.value[:, 0, -1]) for tree in self._trees] if monotone else []
        # A parameter is a leaf's part of the mean.
        bounds = monotone_bounds(roots, self.values / count, monotone)
        # A probability stays within 0 and 1, and an amount that was never negative stays so.
        lowest = 0 if self.values.min() >= 0 else -np.inf
        highest = 1 if self._classes else np.inf
        bounds = bounds._replace(
            lower=(lowest - self.values) / count, upper=(highest - self.values) / count
        )

        def changed(change: Doubles) -> ForestLeaves:
            return self._with(np.clip(self.values + count * change, lowest, highest))

        return Adjustable(LeafDesign(leaves, sizes), bounds, changed)


def _trees_of(estimator: Any) -> list[Any]:
    return [each.tree_ for each in getattr(estimator, "estimators_", [estimator])]


def _leaf_nodes(tree: Any) -> Ints:
    """The numbers of a tree's leaves, from left to right."""
    lefts, rights = tree.children_left, tree.children_right
    nodes = np.zeros(1, np.int64)
    while (is_inner := lefts[nodes] >= 0).any():
        sides = np.column_stack([np.where(is_inner, lefts[nodes], nodes), rights[nodes]])
        nodes = sides[sides >= 0]
    return nodes


class ForestModel(CalledModel):
    kind = "forest"
    noun = "a forest"

    @classmethod
    def parameters_of(cls, estimator: Any) -> ForestLeaves | None:
        if class_name(estimator) in _CLASSES and getattr(estimator, "n_outputs_", 0) == 1:
            return ForestLeaves(estimator)
        return None
