"""Disclosure control: which figures can be shown without giving a few people's decisions away.

Rows fall into *cells*, one for each combination of the attributes' groups. Every figure that is
shown is a sum over cells, so a reader can add figures and subtract them from each other. No such
combination may concern fewer than ``min_rows`` people. Where one would, a further intersection is
hidden (complementary suppression) or, if only groups make it up, those people are left out.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ruler_dist.core.arrays import Ints, Mask

#: Only so many intersections, the largest, are listed.
MOST_INTERSECTIONS = 200
# Each round of the search for combinations is one Gaussian elimination.
_MOST_ROUNDS = 5
# Each intersection that might be shown after all takes another search.
_MOST_RECONSIDERED = 12

#: A combination of figures: each cell's coefficient, by its index in the flattened table.
Combination = dict[int, Fraction | int]


@dataclass(frozen=True)
class Disclosure:
    """Its tables have an axis for each attribute, on which the last index is for "not known".

    Attributes:
        rows: The people in each cell.
        counted: Those of them who are in the selection figures.
        groups: For each attribute, the groups whose figures are shown.
        intersections: The cells whose figures are shown.
    """

    rows: Ints
    counted: Ints
    groups: tuple[Mask, ...]
    intersections: Mask

    @classmethod
    def of(cls, rows: Ints, min_rows: int) -> "Disclosure":
        return cls._of(rows.astype(np.int64).tobytes(), rows.shape, min_rows)

    @classmethod
    @functools.lru_cache(maxsize=2)  # Each model that is measured on the same rows asks again.
    def _of(cls, content: bytes, shape: tuple[int, ...], min_rows: int) -> "Disclosure":
        """The people of a hidden group are left out, unless that would cost a large group."""
        rows = np.frombuffer(content, np.int64).reshape(shape)
        for leaves_out_groups in (True, False):
            found = _suppressed(rows, min_rows, leaves_out_groups=leaves_out_groups)
            large = (_sizes(rows, axis) >= max(SMALL_GROUP, min_rows) for axis in range(rows.ndim))
            loses_a_group = any(
                (each & ~shown)[:-1].any() for each, shown in zip(large, found.groups, strict=True)
            )
            if found.counted.any() and not (leaves_out_groups and loses_a_group):
                return found
        # There are so few rows that only their total can be shown.
        return cls(rows, rows, tuple(each & False for each in found.groups), rows < 0)

    @property
    def left_out(self) -> int:
        return int((self.rows - self.counted).sum())

    def sizes(self, attribute: int) -> Ints:
        """The people in each of an attribute's groups, whether they are counted or not."""
        return _sizes(self.rows, attribute)


def listed_intersections(rows: Ints) -> Mask:
    """The largest of the cells in which every attribute is known."""
    known = np.zeros_like(rows)
    if rows.ndim > 1:
        known[(slice(-1),) * rows.ndim] = rows[(slice(-1),) * rows.ndim]
    listed = np.zeros(rows.size, np.bool_)
    listed[np.argsort(-known.ravel(), kind="stable")[:MOST_INTERSECTIONS]] = True
    return np.asarray(listed.reshape(rows.shape) & (known > 0))


def _sizes(rows: Ints, axis: int) -> Ints:
    return np.asarray(rows.sum(axis=tuple(each for each in range(rows.ndim) if each != axis)))


def _suppressed(rows: Ints, min_rows: int, *, leaves_out_groups: bool) -> Disclosure:
    large = listed_intersections(rows) & (rows >= min_rows)
    counted, shown = rows.copy(), large.copy()
    while True:
        if leaves_out_groups:
            _leave_out_small_groups(counted, min_rows)
        groups = tuple(_sizes(counted, axis) >= min_rows for axis in range(rows.ndim))
        for each in groups:
            each[-1] = False
        exposing = _exposing(Disclosure(rows, counted, groups, shown), min_rows)
        if not exposing:
            break
        covers = [[cell for cell in each if shown.flat[cell]] for each in exposing]
        for combination, cells in zip(exposing, covers, strict=True):
            if cells:
                shown.flat[min(cells, key=lambda cell: (rows.flat[cell], cell))] = False
            else:
                counted.flat[list(combination)] = 0
    # A cell that was hidden early may have been made needless by later ones.
    disclosure, spared = Disclosure(rows, counted, groups, shown), np.flatnonzero(large & ~shown)
    for cell in spared[np.argsort(-rows.flat[spared], kind="stable")][:_MOST_RECONSIDERED]:
        shown.flat[cell] = True
        shown.flat[cell] = not _exposing(disclosure, min_rows)
    return disclosure


def _leave_out_small_groups(counted: Ints, min_rows: int) -> None:
    """Without those people another attribute's group may be small, so it goes on until none is."""
    total = None
    while total != (total := counted.sum()):
        for axis in range(counted.ndim):
            np.moveaxis(counted, axis, 0)[_sizes(counted, axis) < min_rows] = 0


def _exposing(disclosure: Disclosure, min_rows: int) -> list[Combination]:
    """Combinations that, less the intersections that are shown, concern too few people."""
    hidden = np.flatnonzero((disclosure.counted > 0) & ~disclosure.intersections)
    people = dict(zip(hidden.tolist(), disclosure.counted.flat[hidden].tolist(), strict=True))
    return exposing_combinations(people, lambda: list(shown_sums(disclosure)), min_rows)


def exposing_combinations(
    people: dict[int, int], figures: Callable[[], list[Combination]], min_rows: int
) -> list[Combination]:
    """Combinations of some ``figures`` that concern under ``min_rows`` of the cells' ``people``.

    Row reduction lists the combinations that hold just one pivot. It is repeated with other
    pivots, each cell serving at most once for each of its people. After ``min_rows / 2`` rounds,
    any combination of fewer than ``min_rows`` people has held just one pivot in some round.
    A combination whose cells run out before that cannot be shown to be safe.
    """
    if min(people.values(), default=min_rows) >= min_rows:
        return []
    # For a large min_rows, one round stands for several.
    turns_left, turns = dict(people), math.ceil(min_rows / 2 / _MOST_ROUNDS)
    for _ in range(math.ceil(min_rows / 2 / turns)):
        order, found = sorted(people, key=lambda cell: -turns_left[cell]), []
        for pivot, combination in _row_reduced(figures(), order).items():
            turns_left[pivot] -= turns
            if turns_left[pivot] < 0 or sum(people.get(cell, 0) for cell in combination) < min_rows:
                found.append(combination)
        if found:
            return found
    return []


def shown_sums(disclosure: Disclosure) -> Iterator[Combination]:
    """Each group that is shown and, for each attribute, the rest of the total."""
    cells = np.flatnonzero(disclosure.counted)
    if not disclosure.groups:
        yield dict.fromkeys(cells.tolist(), 1)
        return
    indices = np.unravel_index(cells, disclosure.counted.shape)
    for shown, groups in zip(disclosure.groups, indices, strict=True):
        sums: dict[int, Combination] = defaultdict(dict)
        for cell, group in zip(cells.tolist(), np.where(shown[groups], groups, -1), strict=True):
            sums[int(group)][cell] = 1
        yield from sums.values()


def _row_reduced(rows: list[Combination], order: list[int]) -> dict[int, Combination]:
    """Exact Gauss-Jordan elimination, with pivots in this ``order``. The result is by pivot."""
    holders: dict[int, set[int]] = defaultdict(set)
    for number, row in enumerate(rows):
        for cell in row:
            holders[cell].add(number)
    pivots: dict[int, int] = {}
    for pivot in order:
        if not (free := [number for number in holders[pivot] if number not in pivots]):
            continue
        # The shortest row keeps the others sparse.
        chosen = min(free, key=lambda number: (len(rows[number]), number))
        pivots[chosen], source = pivot, rows[chosen]
        for number in holders[pivot] - {chosen}:
            row = rows[number]
            factor: Fraction | int = Fraction(row[pivot]) / source[pivot]
            if factor.denominator == 1:  # Whole numbers are much quicker.
                factor = factor.numerator
            for cell, coefficient in source.items():
                row[cell] = row.get(cell, 0) - factor * coefficient
                holders[cell].add(number)
                if not row[cell]:
                    del row[cell]
                    holders[cell].remove(number)
    return {pivot: rows[number] for number, pivot in pivots.items()}


#: A group with fewer rows is marked as small.
SMALL_GROUP = 100
