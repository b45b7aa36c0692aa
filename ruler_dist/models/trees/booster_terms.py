"""A booster's terms: its forest, and the library's file that it was read from."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.engines.trees.forest import Forest
from ruler_dist.models.trees.tree_terms import TreeTerms

#: By column, the categories that its codes stand for.
Categories = dict[int, tuple[Any, ...]]


class BoosterTerms(TreeTerms):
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
    def _written(self, forest: Forest) -> bytes:
        """This file, with other trees."""

    def file(self, suffix: str) -> bytes:
        """The content in one of the library's formats."""
        return self.content

    def _content_with(self, forest: Forest) -> bytes:
        """Through the library and back, so that what is measured is what the library loads."""
        return self.content_of(self.booster(self._written(forest)))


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
