"""The terms of scikit-learn's boosters. They have no file, so their trees are saved as JSON."""

import json
from typing import Any

import numpy as np

from ruler_dist.engines.trees.forest import Branch, Forest, Node, Split, Tree
from ruler_dist.models.margins.terms import MarginLink
from ruler_dist.models.trees.layout import in_rounds
from ruler_dist.models.trees.tree_terms import TreeTerms

# By the name of the link that a loss has.
_LINKS = {
    "LogLink": MarginLink("log"),
    "LogitLink": MarginLink("logit"),
    "HalfLogitLink": MarginLink("logit", 2),
    "MultinomialLogit": MarginLink("logit"),
}


class BoostingTerms(TreeTerms):
    def __init__(self, estimator: Any, forest: Forest) -> None:
        super().__init__(_dumped(forest))
        self.scale = _LINKS.get(type(estimator._loss.link).__name__, MarginLink("amount"))

    def rounds(self) -> list[tuple[Tree, ...]]:
        """Each has a tree for every output."""
        trees, size = self.forest.trees, len(self.forest.base)
        return [trees[start : start + size] for start in range(0, len(trees), size)]

    def _read(self) -> Forest:
        trees, base = json.loads(self.content)
        read = (Tree(_branch(root), *rest) for root, *rest in trees)
        return Forest(tuple(read), np.array(base), np.float64)

    def _content_with(self, forest: Forest) -> bytes:
        return _dumped(Forest(tuple(in_rounds(forest)), forest.base, forest.dtype))


def _dumped(forest: Forest) -> bytes:
    """Tuples become lists, and so does a split's set of members."""
    content = [forest.trees, forest.base.tolist()]
    return json.dumps(content, default=sorted, separators=(",", ":")).encode()


def _branch(dumped: Any) -> Branch:
    if not isinstance(dumped, list):
        return float(dumped)
    (column, bound, members, *missing), left, right, share, gain = dumped
    split = Split(column, bound, None if members is None else frozenset(members), *missing)
    return Node(split, _branch(left), _branch(right), share, gain)
