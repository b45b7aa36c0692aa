"""The weighted mean of a forest's margin over some settings, as a forest with no sensitive split.

At a sensitive split both sides count, each with the weight of the settings that take it. The sum
of the two sides is one tree, with a copy of the second under each leaf of the first. Where that
would grow too large, the second side goes into a tree of its own.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ruler_dist.core.arrays import Doubles, Mask
from ruler_dist.engines.trees.forest import Branch, Forest, Node, leaves_of, rescaled
from ruler_dist.models.margins.terms import Varied
from ruler_dist.models.trees.links import link_test
from ruler_dist.models.trees.paths import Path, open_ways

# Two sides are joined while the product of their leaves is at most this.
_MOST_JOINED_LEAVES = 256


def averaged(forest: Forest, features: Sequence[Varied], weights: Doubles) -> Forest:
    averaging = _Averaging(features, weights)
    everyone = np.ones(len(weights), np.bool_)
    trees = [
        tree._replace(root=root)
        for tree in forest.trees
        for root in averaging.parts(tree.root, everyone, 1.0, {})
    ]
    return replace(forest, trees=tuple(trees))


class _Averaging:
    def __init__(self, features: Sequence[Varied], weights: Doubles) -> None:
        self._features = features
        self._weights = weights / weights.sum()
        #: For each column that varies, the number of its feature and its index in that.
        self._indices = {
            column: (number, index)
            for number, feature in enumerate(features)
            for index, column in enumerate(feature.columns.tolist())
        }
        self._link_tests: dict[tuple[int, bool], Branch] = {}

    def parts(
        self, branch: Branch, settings: Mask, weight: float, moves: Mapping[int, bool]
    ) -> list[Branch]:
        """Trees that add up to a branch's part of the mean.

        The ``settings`` reach it, with this ``weight`` in all. ``moves`` says, for the linked
        features that have been tested on the way, whether the rows here hold a value of the link.
        """
        if not isinstance(branch, Node):
            return [branch * weight]
        split = branch.split
        if split.column in self._indices:
            number, index = self._indices[split.column]
            feature = self._features[number]
            if feature.values is None or moves.get(number):
                goes_left = split.goes_left(feature.settings[:, index])
                return self._both_sides(branch, settings, goes_left, moves)
            if number not in moves:
                ways = split.goes_left(feature.values[feature.moves, index])
                if ways.any() != ways.all():
                    held = self.parts(branch, settings, weight, {**moves, number: True})
                    others = self.parts(branch, settings, weight, {**moves, number: False})
                    test = self._link_test(number, by_members=split.members is not None)
                    pairs = itertools.zip_longest(held, others, fillvalue=0.0)
                    return [_chosen(test, *pair) for pair in pairs]
        lefts = self.parts(branch.left, settings, weight, moves)
        rights = self.parts(branch.right, settings, weight, moves)
        # Only the first of the trees takes the credit for the split.
        gains = itertools.chain([branch.gain * weight**2], itertools.repeat(0.0))
        return [
            _node(Node(split, left, right, branch.share, next(gains)))
            for left, right in itertools.zip_longest(lefts, rights, fillvalue=0.0)
        ]

    def _both_sides(
        self, node: Node, settings: Mask, goes_left: Mask, moves: Mapping[int, bool]
    ) -> list[Branch]:
        joined: list[Branch] = []
        for side, taking in (
            (node.left, settings & goes_left),
            (node.right, settings & ~goes_left),
        ):
            if taking.any():
                for part in self.parts(side, taking, float(self._weights[taking].sum()), moves):
                    _join(joined, part)
        return joined

    def _link_test(self, number: int, *, by_members: bool) -> Branch:
        if (number, by_members) not in self._link_tests:
            test = link_test(self._features[number], by_members=by_members)
            self._link_tests[number, by_members] = test
        return self._link_tests[number, by_members]


def _join(trees: list[Branch], new: Branch) -> None:
    """Add ``new`` to the first of the trees that has room for it, or else after them."""
    size = len(leaves_of(new))
    for index, tree in enumerate(trees):
        own = len(leaves_of(tree))
        if min(own, size) == 1 or own * size <= _MOST_JOINED_LEAVES:
            trees[index] = _sum(tree, new, {})
            return
    trees.append(new)


def _sum(first: Branch, second: Branch, path: Path) -> Branch:
    """One tree for the sum of two, without the splits that the ``path`` has settled."""
    if not isinstance(first, Node):
        if not isinstance(second, Node):
            return first + second
        if not path:
            return rescaled(second, 1, first)
        first, second = second, first
    split = first.split
    above = path.get(split.column, ())
    if len(ways := open_ways(split, above)) == 1:
        return _sum(first.left if True in ways else first.right, second, path)
    left = _sum(first.left, second, {**path, split.column: (*above, (split, True))})
    right = _sum(first.right, second, {**path, split.column: (*above, (split, False))})
    return _node(first._replace(left=left, right=right))


def _chosen(test: Branch, held: Branch, others: Branch) -> Branch:
    """A link's test, with ``held`` in place of each leaf of 1, and ``others`` of each of 0."""
    if not isinstance(test, Node):
        return held if test else others
    left, right = _chosen(test.left, held, others), _chosen(test.right, held, others)
    return _node(test._replace(left=left, right=right))


def _node(node: Node) -> Branch:
    """A split between two equal leaves is none."""
    return node.left if not isinstance(node.left, Node) and node.left == node.right else node
