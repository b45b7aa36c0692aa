"""scikit-learn's ``Tree``, read and written, and the constraints that its estimators state."""

from typing import Any

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.engines.trees.forest import Branch, Node, Split, Tree
from ruler_dist.models.trees.layout import numbered, share_of

_LEAF = -1
_UNDEFINED = -2


def read_tree(tree: Any, values: Doubles) -> Branch:
    """``values`` has one for each node."""
    lefts, rights = tree.children_left.tolist(), tree.children_right.tolist()
    columns, bounds = tree.feature.tolist(), tree.threshold.tolist()
    covers, missing_left = tree.weighted_n_node_samples.tolist(), tree.missing_go_to_left.tolist()
    losses = (tree.impurity * tree.weighted_n_node_samples).tolist()

    def branch(node: int) -> Branch:
        left, right = lefts[node], rights[node]
        if left == _LEAF:
            return float(values[node])
        split = Split(columns[node], bounds[node], missing_left=bool(missing_left[node]))
        gain = (losses[node] - losses[left] - losses[right]) / (covers[node] or 1)
        return Node(split, branch(left), branch(right), share_of(covers[left], covers[right]), gain)

    return branch(0)


def written_tree(tree: Tree, columns: int) -> Any:
    """A ``Tree`` of scikit-learn's, for a regression on so many columns."""
    from sklearn.tree import _tree

    nodes = numbered(tree)
    records = np.zeros(len(nodes), _tree.NODE_DTYPE)
    losses, depths = np.zeros(len(nodes)), np.zeros(len(nodes), np.int64)
    for index, node in reversed(list(enumerate(nodes))):
        fields: tuple[float, ...] = _LEAF, _LEAF, _UNDEFINED, _UNDEFINED
        if isinstance(branch := node.branch, Node):
            sides = slice(node.left, node.left + 2)
            fields = node.left, node.left + 1, branch.split.column, branch.split.bound
            # Feature importances are worked out from the fall in impurity.
            losses[index] = branch.gain * node.cover + losses[sides].sum()
            depths[index] = 1 + depths[sides].max()
        missing_left = isinstance(branch, Node) and branch.split.missing_left
        rows = max(1, round(node.cover))
        records[index] = (*fields, losses[index] / node.cover, rows, node.cover, missing_left)
    written = _tree.Tree(columns, np.ones(1, np.intp), 1)
    values = np.array([node.mean for node in nodes]).reshape(-1, 1, 1)
    state = {"max_depth": depths[0], "node_count": len(nodes), "nodes": records, "values": values}
    written.__setstate__(state)
    return written


def stated_monotone(estimator: Any) -> dict[int, int]:
    """By column, from a list or from a dictionary of names."""
    stated = getattr(estimator, "monotonic_cst", None)
    if isinstance(stated, dict):
        stated = [stated.get(name, 0) for name in estimator.feature_names_in_]
    return {} if stated is None else {n: int(sign) for n, sign in enumerate(stated) if sign}


def as_float32(inputs: Any) -> Doubles:
    """The numbers that a tree compares."""
    dense = inputs.toarray() if hasattr(inputs, "toarray") else inputs
    return np.asarray(dense, np.float32).astype(np.float64)
