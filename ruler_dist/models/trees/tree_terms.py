"""The terms of any boosted trees: a forest, and the bytes that it is read from."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.trees.forest import (
    Forest,
    Node,
    Replacement,
    Tree,
    descend,
    leaves_of,
    with_leaves,
)
from ruler_dist.models.adjusting.designs import LeafDesign
from ruler_dist.models.margins.parameters import Adjustable, Directions
from ruler_dist.models.margins.terms import UNCHANGED, Terms, Varied
from ruler_dist.models.trees import averaging, links
from ruler_dist.models.trees.orderings import monotone_bounds

if TYPE_CHECKING:
    from ruler_dist.engines.trees.walking import Walker

KEY = "booster"


class TreeTerms(Terms):
    def __init__(self, content: bytes) -> None:
        self.content = content

    @abstractmethod
    def _read(self) -> Forest:
        """Raises ``UnreadableError`` for a booster that is more than a sum of constant leaves."""

    @abstractmethod
    def _content_with(self, forest: Forest) -> bytes:
        """The content for other trees."""

    @cached_property
    def forest(self) -> Forest:
        return self._read()

    @cached_property
    def _walker(self) -> "Walker":
        from ruler_dist.engines.trees.walking import Walker

        return Walker(self.forest)

    def __getstate__(self) -> dict[str, Any]:
        """A worker reads the file again, which is quicker than unpickling every node."""
        return {key: each for key, each in vars(self).items() if key not in ("forest", "_walker")}

    def state(self) -> State:
        return {KEY: np.frombuffer(self.content, np.uint8)}

    def loaded(self, state: State) -> Self:
        content = state[KEY].tobytes()
        if content == self.content:
            return self
        terms = copy.copy(self)  # As a pickle does, a copy leaves out what was read.
        terms.content = content
        return terms

    def slack(self, matrix: Doubles) -> float:
        return self._walker.slack

    def margins(
        self, matrix: Doubles, replacements: Sequence[Replacement], *, only_ends: bool = False
    ) -> list[Doubles]:
        return self._walker.margins(matrix, replacements, only_ends=only_ends)

    def margins_beside(self, own: Doubles, matrix: Doubles, replacement: Replacement) -> Doubles:
        """Only the trees that read a replaced column are walked."""
        columns = frozenset(replacement[0].tolist())
        if not columns:
            return np.tile(own, (len(replacement[1]), 1, 1))
        now, before = self._walker.of_columns(columns).margins(matrix, [replacement, UNCHANGED])
        now += own - before
        return now

    def reads(self, columns: Ints) -> bool:
        wanted = set(columns.tolist())
        branches = (branch for tree in self.forest.trees for branch in descend(tree.root))
        return any(isinstance(each, Node) and each.split.column in wanted for each in branches)

    def tells_apart(self, columns: Ints, values: Doubles) -> bool:
        return links.tells_apart(self.forest, columns, values)

    def averaged(self, features: Sequence[Varied], weights: Doubles) -> Self:
        return self._with(averaging.averaged(self.forest, features, weights).trees)

    def check_adjustable(self) -> None:
        self._read()

    def adjustable(
        self, batches: Iterable[Any], output: int, monotone: Sequence[Directions]
    ) -> Adjustable:
        trees = self.forest.trees
        own = [number for number, tree in enumerate(trees) if tree.output == output]
        roots = [trees[number].root for number in own]
        values = [leaves_of(root) for root in roots]
        dtype = np.min_scalar_type(max(map(len, values)))
        leaves = np.hstack(
            [self._walker.leaves(self.matrix(each)).astype(dtype)[own] for each in batches]
        )
        flat = np.concatenate(values)

        def changed(change: Doubles) -> TreeTerms:
            new, changed_trees = iter((flat + change).tolist()), list(trees)
            for number in own:
                changed_trees[number] = trees[number]._replace(
                    root=with_leaves(trees[number].root, new)
                )
            return self._with(changed_trees)

        design = LeafDesign(leaves, [*map(len, values)])
        return Adjustable(design, monotone_bounds(roots, flat, monotone), changed)

    def _with(self, trees: Sequence[Tree]) -> Self:
        content = self._content_with(replace(self.forest, trees=tuple(trees)))
        return self.loaded({KEY: np.frombuffer(content, np.uint8)})
