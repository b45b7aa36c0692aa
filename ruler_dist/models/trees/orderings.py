"""Monotone trees: which leaves must stay in order.

A tree is monotone in a column if, wherever a rising value steps from one leaf into another, the two
leaves' values are in order. Missing values lie on no such line.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.engines.trees.forest import Branch, Node, Split, descend, with_leaves
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.margins.parameters import Directions
from ruler_dist.models.trees.paths import Path, open_ways

# Leaves that a library meant to be equal may be out of order by the rounding of float32.
_ROUNDING = 1e-6


def monotone_bounds(
    roots: Sequence[Branch], values: Doubles, monotone: Sequence[Directions]
) -> Bounds:
    """For the leaves of some trees, which have these ``values`` in the order of ``leaves_of``."""
    bounds = Bounds.none(len(values))
    if not monotone:
        return bounds
    numbers = itertools.count()
    numbered = [with_leaves(root, numbers) for root in roots]
    pairs, slacks = [np.empty((0, 2), np.int64)], [np.empty(0)]
    for directions in monotone:
        for_feature = [pairs[0]]
        for column, sign in sorted(directions):
            steps = [_steps(root, column) for root in numbered]
            for_feature.append(np.concatenate(steps)[:, ::sign])
        pairs.append(np.concatenate(for_feature))
        slack = values[pairs[-1][:, 1]] - values[pairs[-1][:, 0]]
        # Trees that are monotone only in their sum may only become more so.
        has_slack = slack.min(initial=0) >= -_ROUNDING * abs(values).max()
        slacks.append(np.maximum(slack, 0) if has_slack else np.zeros_like(slack))
    smaller, larger = np.concatenate(pairs).T
    return bounds._replace(smaller=smaller, larger=larger, slack=np.concatenate(slacks))


def shown_direction(roots: Sequence[Branch], column: int, least_steps: int) -> int:
    """1 or -1 if every tree is monotone in a column, with so many steps in all. Else 0."""
    signs: list[float] = []
    for root in roots:
        signs += [math.copysign(1, b - a) for a, b in _neighbours(root, column, {}) if a != b]
        if len({*signs}) > 1:
            return 0
    return int(signs[0]) if len(signs) >= least_steps else 0


def _steps(root: Branch, column: int) -> Ints:
    """Shape (pairs, 2), for a tree whose leaves hold their own numbers."""
    if not any(isinstance(each, Node) and each.split.column == column for each in descend(root)):
        return np.empty((0, 2), np.int64)
    return np.array([*_neighbours(root, column, {})], np.int64).reshape(-1, 2)


def _neighbours(branch: Branch, column: int, path: Path) -> Iterator[tuple[float, float]]:
    """Each leaf that a rising value may leave, with the leaf that it then enters."""
    if not isinstance(branch, Node):
        return
    split = branch.split
    if split.column == column and split.members is None:
        above = path.get(column, ())
        low = max((each.bound for each, went_left in above if not went_left), default=-math.inf)
        high = min((each.bound for each, went_left in above if went_left), default=math.inf)
        if low < split.bound < high:
            yield from _facing(branch.left, branch.right, split, path)
    for side, further in _open_sides(branch, path):
        yield from _neighbours(side, column, further)


def _facing(below: Branch, above: Branch, cut: Split, path: Path) -> Iterator[tuple[float, float]]:
    """The leaves that touch across a ``cut``, and that overlap in every other column."""
    while isinstance(below, Node) and below.split.column == cut.column:
        below = below.left if cut.bound <= below.split.bound else below.right
    while isinstance(above, Node) and above.split.column == cut.column:
        above = above.left if cut.bound < above.split.bound else above.right
    if isinstance(below, Node):
        for side, further in _open_sides(below, path):
            yield from _facing(side, above, cut, further)
    elif isinstance(above, Node):
        for side, further in _open_sides(above, path):
            yield from _facing(below, side, cut, further)
    else:
        yield below, above


def _open_sides(node: Node, path: Path) -> Iterator[tuple[Branch, Path]]:
    split = node.split
    above = path.get(split.column, ())
    for goes_left in sorted(open_ways(split, above)):
        side = node.left if goes_left else node.right
        yield side, {**path, split.column: (*above, (split, goes_left))}
