"""Which column each of a LightGBM file's lists of categories belongs to.

The file has a list for each column that was a pandas categorical, in the columns' order, and does
not name them. They need not be the columns that it splits as categories: an ordered categorical is
split as a number, and a column of whole numbers may be split as categories.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ruler_dist.core.spelling import fold, spell
from ruler_dist.models.stated import unstated_categories


class _Column(NamedTuple):
    """The ``codes`` that the file saw in a column, as their least and greatest, and its ``cells``.

    Either is None where it is not known.
    """

    codes: tuple[float, float] | None
    cells: Any
    numbers: Any

    @classmethod
    def of(cls, described: str, cells: Any) -> "_Column":
        """``described`` is its entry in ``feature_infos``: ``[0:4]``, ``-1:2:0:1`` or ``none``."""
        import pandas as pd

        codes = None
        if described != "none":
            seen = [float(each) for each in described.strip("[]").split(":")]
            if not described.startswith("["):  # Among categories, -1 stands for a missing one.
                seen = [each for each in seen if each >= 0] or [0]
            codes = min(seen), max(seen)
        if cells is None or not len(cells := cells.dropna()):
            return cls(codes, None, None)
        return cls(codes, cells, pd.to_numeric(cells.astype(object), errors="coerce").dropna())

    @property
    def is_text(self) -> bool:
        return self.cells is not None and 2 * len(self.numbers) < len(self.cells)

    @property
    def needs_a_list(self) -> bool:
        """Whether its cells cannot be the numbers that the file saw."""
        if self.cells is None:
            return False
        if self.is_text or hasattr(self.cells, "cat"):
            return True
        return self.codes is not None and not self.numbers.between(*self.codes).all()

    def may_have(self, categories: Sequence[Any]) -> bool:
        low, high = self.codes or (0, 0)
        if low < 0 or high >= len(categories) or low % 1 or high % 1:
            return False
        if self.cells is None:
            return True
        if self.is_text and any(isinstance(each, str) for each in categories):
            return True
        known = {fold(spell(each)) for each in categories}
        counts = self.cells.value_counts().items()
        return 2 * sum(n for cell, n in counts if fold(spell(cell)) in known) > len(self.cells)


def columns_of_lists(
    lists: Sequence[Sequence[Any]],
    described: Sequence[str],
    usual: Collection[int],
    cells: Mapping[int, Any],
    names: Sequence[str],
) -> tuple[int, ...]:
    """The column of each list, from some ``cells`` of the columns, as pandas series.

    The ``usual`` columns are taken unless the cells speak for others.
    """
    typed = tuple(index for index, each in sorted(cells.items()) if hasattr(each, "cat"))
    if len(typed) == len(lists):
        return typed
    columns = [_Column.of(each, cells.get(index)) for index, each in enumerate(described)]
    candidates = [[n for n, each in enumerate(columns) if each.may_have(own)] for own in lists]
    # One column that needs a list outweighs all the usual ones.
    weights = [
        (len(lists) + 1) * each.needs_a_list + (n in usual) for n, each in enumerate(columns)
    ]
    first, last = (_heaviest(candidates, weights, ties=side) for side in (-1, 1))
    if len(first) < len(lists):
        # The rows fit no reading, as where they hold values that the model has never seen.
        return tuple(sorted(usual)) if len(usual) == len(lists) else ()
    for categories, one, other in zip(lists, first, last, strict=True):
        is_own_codes = list(categories) == list(range(len(categories)))
        if one != other and not is_own_codes:
            raise unstated_categories(
                names[one], f"its file does not say whether a list is for it or {names[other]!r}"
            )
    return first


def _heaviest(
    candidates: Sequence[Sequence[int]], weights: Sequence[int], ties: int
) -> tuple[int, ...]:
    """One candidate for each list, in rising order, with the greatest sum of weights.

    Of equal choices it is the last if ``ties`` is 1, and the first if it is -1.
    """

    def rank(choice: tuple[int, ...]) -> tuple[int, int]:
        return sum(weights[each] for each in choice), ties * sum(choice)

    # The best choice so far that ends in each column.
    choices: list[tuple[int, ...]] = [()]
    for columns in candidates:
        ranked = sorted(choices, key=rank, reverse=True)
        choices = []
        for column in columns:
            earlier = next((each for each in ranked if not each or each[-1] < column), None)
            if earlier is not None:
                choices.append((*earlier, column))
    return max(choices, key=rank, default=())
