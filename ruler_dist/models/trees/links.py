"""Linked features in trees: testing for a link's values, and proving that they count alike."""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.engines.trees.forest import Branch, Forest, Node, Split
from ruler_dist.models.margins.parameters import UnreadableError
from ruler_dist.models.margins.terms import Varied


def link_test(feature: Varied, *, by_members: bool) -> Branch:
    """A small tree that gives 1 for the link's values, and 0 for the feature's others."""
    assert feature.values is not None
    assert feature.moves is not None
    held = feature.values[feature.moves]
    # An encoder gives a value that it has never seen as NaN, as -1 or as a row of zeros.
    unseen = np.outer([np.nan, -1, 0], np.ones(len(feature.columns)))
    others = np.concatenate([feature.values[~feature.moves], unseen])
    # What the model cannot tell from a value of the link counts as one.
    is_same = (others[:, None] == held) | (np.isnan(others[:, None]) & np.isnan(held))
    values = np.concatenate([held, others[~is_same.all(2).any(1)]])
    return _separating(feature.columns, values, np.arange(len(values)) < len(held), by_members)


def _separating(columns: Ints, values: Doubles, moves: Mask, by_members: bool) -> Branch:
    if moves.all() or not moves.any():
        return float(moves[0])
    best, least = None, np.inf
    for index, column in enumerate(columns.tolist()):
        for split in _candidates(column, values[:, index], moves, by_members):
            left = split.goes_left(values[:, index])
            if left.any() and not left.all():
                mixing = sum(side.sum() * moves[side].var() for side in (left, ~left))
                if mixing < least:
                    best, least = (split, left), mixing
    if best is None:
        raise UnreadableError("no split can tell the values of a link from the feature's others")
    split, left = best
    sides = (_separating(columns, values[side], moves[side], by_members) for side in (left, ~left))
    return Node(split, next(sides), next(sides), float(left.mean()))


def _candidates(column: int, cells: Doubles, moves: Mask, by_members: bool) -> Iterator[Split]:
    is_known = ~np.isnan(cells)
    if by_members:
        for side in (moves, ~moves):
            if codes := frozenset(cells[side & is_known & (cells >= 0)].astype(int).tolist()):
                yield Split(column, members=codes)
        return
    distinct = np.unique(cells[is_known])
    # Halfway to each neighbour of a link's value. XGBoost holds a bound as float32.
    edges = np.concatenate([distinct[:1] - 1, distinct, distinct[-1:] + 1])
    indices = np.flatnonzero(np.isin(distinct, cells[moves]))
    for bound in ((edges[:-1] + edges[1:]) / 2)[np.union1d(indices, indices + 1)]:
        for missing_left in (False, True):
            yield Split(column, float(np.float32(bound)), missing_left=missing_left)


def tells_apart(forest: Forest, columns: Ints, values: Doubles) -> bool:
    """False if, tree by tree, the same is left once the columns hold any of these values."""
    cells = [dict(zip(columns.tolist(), each[:, None], strict=True)) for each in values]
    return any(len({_given(tree.root, each) for each in cells}) > 1 for tree in forest.trees)


def _given(branch: Branch, cells: Mapping[int, Doubles]) -> Hashable:
    """The splits and leaves that are left, once some columns hold these cells."""
    if not isinstance(branch, Node):
        return branch
    split = branch.split
    if split.column in cells:
        return _given(
            branch.left if split.goes_left(cells[split.column])[0] else branch.right, cells
        )
    left, right = _given(branch.left, cells), _given(branch.right, cells)
    return left if left == right else (split, left, right)
