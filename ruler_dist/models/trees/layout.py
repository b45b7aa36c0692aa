"""A forest as the libraries' files hold one: in rounds of trees, each a list of numbered nodes."""

import itertools
from dataclasses import dataclass

from ruler_dist.engines.trees.forest import Branch, Forest, Node, Tree, rescaled


@dataclass
class Numbered:
    """A node or a leaf. ``left`` is the index of its first child, which the second follows.

    ``cover`` is the weight of the training rows that reach it, and ``mean`` their mean leaf.
    """

    branch: Branch
    cover: float
    parent: int
    left: int = -1
    mean: float = 0.0


def in_rounds(forest: Forest) -> list[Tree]:
    """One tree for each output, in turn. Trees of one leaf go into their output's first tree."""
    columns = []
    for output in range(len(forest.base)):
        own = [tree for tree in forest.trees if tree.output == output]
        constant = sum(tree.root for tree in own if not isinstance(tree.root, Node))
        trees = [tree for tree in own if isinstance(tree.root, Node)] or [Tree(0.0, output, 1)]
        trees[0] = trees[0]._replace(root=rescaled(trees[0].root, 1, constant))
        columns.append(trees)
    return [
        Tree(0.0, output, 1) if tree is None else tree
        for trees in itertools.zip_longest(*columns)
        for output, tree in enumerate(trees)
    ]


def numbered(tree: Tree, *, members_go_right: bool = False) -> list[Numbered]:
    """The root first, and then level by level."""
    nodes = [Numbered(tree.root, tree.cover, parent=-1)]
    for index, node in enumerate(nodes):
        if isinstance(branch := node.branch, Node):
            sides = [
                Numbered(branch.left, node.cover * branch.share, index),
                Numbered(branch.right, node.cover * (1 - branch.share), index),
            ]
            if members_go_right and branch.split.members is not None:
                sides.reverse()
            node.left = len(nodes)
            nodes += sides
    for node in reversed(nodes):
        if isinstance(branch := node.branch, Node):
            sides = nodes[node.left : node.left + 2]
            node.mean = sum(side.mean * side.cover for side in sides) / node.cover
        else:
            node.mean = branch
    return nodes


def share_of(left: float, right: float) -> float:
    """The left side's share of two covers. SHAP divides by each, so neither may vanish."""
    return min(max(left / (left + right), 1e-6), 1 - 1e-6) if left + right > 0 else 0.5
