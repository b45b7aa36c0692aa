"""One form for the trees of any library. A forest's *margin* is the sum of the leaves reached."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints, Mask

#: Some columns of a matrix, and the values that replace them in each setting: (settings, columns).
Replacement = tuple[Ints, Doubles]


class Split(NamedTuple):
    """A value goes left if it is at most ``bound`` or, for a category, among the ``members``."""

    column: int
    bound: float = 0.0
    members: frozenset[int] | None = None
    missing_left: bool = False
    zero_is_missing: bool = False

    def goes_left(self, values: Doubles) -> Mask:
        is_missing = np.isnan(values) | (self.zero_is_missing & (values == 0))
        if self.members is None:
            return np.where(is_missing, self.missing_left, values <= self.bound)
        return np.where(is_missing, self.missing_left, np.isin(np.floor(values), [*self.members]))


class Node(NamedTuple):
    """A split and its two sides. Only SHAP and feature importances read the last two fields.

    Attributes:
        share: The share of the node's training rows that went left.
        gain: What the split gained in training, for each of those rows.
    """

    split: Split
    left: "Branch"
    right: "Branch"
    share: float = 0.5
    gain: float = 0.0


#: A leaf is its value.
Branch = Node | float


class Tree(NamedTuple):
    """It adds to one ``output``. ``cover`` is the number or the weight of its training rows.

    Its leaves are already scaled by its ``learning_rate``, which only a later refit reads.
    """

    root: Branch
    output: int
    cover: float
    learning_rate: float = 1.0


@dataclass(frozen=True)
class Forest:
    """``base`` is the margin before any tree: (outputs,). The library adds up in ``dtype``."""

    trees: tuple[Tree, ...]
    base: Doubles
    dtype: type[np.floating]


def descend(root: Branch) -> Iterator[Branch]:
    """Every node and leaf: each before its left side, and that before its right."""
    waiting = [root]
    while waiting:
        yield (branch := waiting.pop())
        if isinstance(branch, Node):
            waiting += [branch.right, branch.left]


def leaves_of(root: Branch) -> list[float]:
    return [each for each in descend(root) if not isinstance(each, Node)]


def rescaled(branch: Branch, factor: float, constant: float = 0.0) -> Branch:
    """With each leaf multiplied by a factor, and then a constant added."""
    if not isinstance(branch, Node):
        return branch * factor + constant
    split, left, right, share, gain = branch
    left = rescaled(left, factor, constant)
    right = rescaled(right, factor, constant)
    return Node(split, left, right, share, gain * factor**2)


def with_leaves(branch: Branch, values: Iterator[float]) -> Branch:
    """With the next of some values in each leaf, in the order of ``leaves_of``."""
    if not isinstance(branch, Node):
        return next(values)
    left = with_leaves(branch.left, values)
    return branch._replace(left=left, right=with_leaves(branch.right, values))
