"""A booster's terms: its forest, and the library's file that it was read from."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.trees.forest import Forest, Node, Replacement, Tree, descend, rescaled
from ruler_dist.models.margins.terms import Terms, Varied
from ruler_dist.models.trees import averaging, links

if TYPE_CHECKING:
    from ruler_dist.engines.trees.walking import Walker

#: By column, the categories that its codes stand for.
Categories = dict[int, tuple[Any, ...]]

KEY = "booster"
#: The trees that stand for a correction, for each output. More would slow predictions.
CORRECTION_TREES = 200
#: The most leaves of each.
CORRECTION_LEAVES = 24
#: Their targets have no noise, so the learning rate can be high.
CORRECTION_RATE = 0.2
#: No leaf is for fewer rows, so none gives a person away.
LEAST_LEAF_ROWS = 20


class BoosterTerms(Terms):
    """``content`` is the library's own file. A subclass reads it, and writes one like it."""

    #: The extensions of the library's files. ``content`` has the first.
    suffixes: ClassVar[tuple[str, ...]]
    #: The names of the columns, if the booster was given any.
    names: tuple[str, ...] | None
    #: Those that the file states.
    categories: Categories
    #: What stands for a missing cell, besides NaN.
    missing: float = np.nan
    #: Whether the library puts an offset in place of the base margin, and does not add it.
    offset_replaces_base: ClassVar[bool] = False
    #: Whether it was fitted with such an offset. Its margins are then those for an offset of zero.
    has_offset = False

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    def of(cls, model: Any) -> Self:
        """Those of a ``Booster`` or an estimator."""
        terms = cls(cls.content_of(model))
        if (missing := getattr(model, "missing", None)) is not None:
            terms.missing = float(missing)
        return terms

    @staticmethod
    @abstractmethod
    def content_of(model: Any) -> bytes:
        """The file of a ``Booster`` or an estimator, with the trees that its ``predict`` uses."""

    @staticmethod
    @abstractmethod
    def booster(content: bytes) -> Any:
        """The library's ``Booster``."""

    @classmethod
    def opened(cls, content: bytes) -> Any:
        """The ``Booster`` of a user's file, which predicts as the object that saved it did."""
        return cls.booster(content)

    @abstractmethod
    def lacks_categories(self, stated: Categories) -> bool:
        """Whether the file, and what a config has ``stated``, leave a column's categories open."""

    @abstractmethod
    def categories_in(self, columns: Mapping[int, Any], *, is_file: bool) -> Categories:
        """Those that only the user's rows tell. ``columns`` has some cells of each, in pandas."""

    def with_categories(self, categories: Categories) -> Categories:
        """Its own, and those that a config states."""
        return self.categories | categories

    def may_have_offset(self) -> bool:
        """Whether the trees leave open that an offset took the place of the base margin."""
        return False

    @abstractmethod
    def predict(self, booster: Any, inputs: Any) -> Any:
        """What a ``Booster`` itself gives: as a rule, probabilities or amounts."""

    def raw_outputs(self) -> str | None:
        """What ``predict`` gives if it is neither: ``logits``, or a class as its ``prediction``."""
        return None

    def scores(self, booster: Any, inputs: Any) -> Any:
        """A ``Booster``'s probabilities or amounts, whatever its objective."""
        return self.predict(booster, inputs)

    @abstractmethod
    def _read(self) -> Forest:
        """Raises ``UnreadableError`` for a booster that is more than a sum of constant leaves."""

    @abstractmethod
    def _written(self, forest: Forest) -> bytes:
        """This file, with other trees."""

    @abstractmethod
    def _trained(self, matrix: Doubles, target: Doubles, weights: Doubles) -> Forest:
        """Trees that the library fits to one target, by least squares."""

    def file(self, suffix: str) -> bytes:
        """The content in one of the library's formats."""
        return self.content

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

    def reads(self, columns: Ints) -> bool:
        wanted = set(columns.tolist())
        branches = (branch for tree in self.forest.trees for branch in descend(tree.root))
        return any(isinstance(each, Node) and each.split.column in wanted for each in branches)

    def tells_apart(self, columns: Ints, values: Doubles) -> bool:
        return links.tells_apart(self.forest, columns, values)

    def averaged(self, features: Sequence[Varied], weights: Doubles) -> Self:
        return self._with(averaging.averaged(self.forest, features, weights).trees)

    def fitted_to(self, matrix: Doubles, targets: Doubles, weights: Doubles) -> Self:
        trees = []
        for output, target in enumerate(targets.T):
            size = float(target.std()) or 1  # The libraries' least gains are absolute.
            forest = self._trained(matrix, target / size, weights / weights.mean())
            trees += [
                each._replace(root=rescaled(each.root, size), output=output)
                for each in forest.trees
            ]
            # The file's own base stays in the margin.
            trees.append(Tree(float(size * forest.base[0] - self.forest.base[output]), output, 1))
        return self._with(trees)

    def plus(self, other: Self | None, factor: float = 1, constant: float = 0) -> Self:
        trees, constants = list(self.forest.trees), np.full(len(self.forest.base), constant, float)
        if other is not None:
            trees += [
                each._replace(root=rescaled(each.root, factor)) for each in other.forest.trees
            ]
            constants += factor * other.forest.base
        return self._with(
            [*trees, *(Tree(each, n, 1) for n, each in enumerate(constants.tolist()))]
        )

    def _with(self, trees: Sequence[Tree]) -> Self:
        """Through the library and back, so that what is measured is what the library loads."""
        written = self._written(replace(self.forest, trees=tuple(trees)))
        content = self.content_of(self.booster(written))
        return self.loaded({KEY: np.frombuffer(content, np.uint8)})


def coded(frame: Any, categories: dict[int, Sequence[Any]]) -> Doubles:
    """A pandas frame as numbers. A category becomes its index in the column's ``categories``."""
    matrix = np.empty(frame.shape)
    for index, (_, column) in enumerate(frame.items()):
        if hasattr(column, "cat"):
            known = categories.get(index, column.cat.categories)
            codes = column.cat.set_categories(known).cat.codes.to_numpy()
            matrix[:, index] = np.where(codes < 0, np.nan, codes)
        else:
            matrix[:, index] = column.to_numpy(np.float64, na_value=np.nan)
    return matrix
