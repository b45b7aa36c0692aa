"""Disclosure control for a whole and its slices, which a reader can subtract from each other.

People whose decisions would follow from the figures are first left out of their slice's, and go
to a *remainder* that counts for the whole alone. So a group that is small in every slice still has
its figures overall. Only people who are exposed there too are left out of the whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ruler_dist.core.arrays import Ints
from ruler_dist.stats.disclosure import Combination, Disclosure, exposing_combinations, shown_sums

#: In place of a slice, for people who are in no selection figure.
LEFT_OUT = -1
# Slices are checked in batches of about so many cells, since the work grows faster than they do.
# A combination that is safe within each batch is safe in all of them together.
_BATCH_CELLS = 1000


@dataclass(frozen=True)
class Disclosed:
    """What may be shown of the ``whole``, and of each of its ``slices``, if it has any.

    ``places`` has an axis for the slices, with the remainder last, and one for each attribute.
    It holds the slice in which the people of each cell are counted, or LEFT_OUT.
    """

    whole: Disclosure
    slices: tuple[Disclosure, ...]
    places: Ints

    @classmethod
    def of(cls, rows: Ints, min_rows: int) -> "Disclosed":
        """``rows`` has the people in each cell, in the shape of ``places``."""
        remainder = len(rows) - 1
        places = np.indices(rows.shape)[0]
        while True:
            whole = Disclosure.of((rows * (places != LEFT_OUT)).sum(axis=0), min_rows)
            places[:, (whole.counted == 0) & (whole.rows > 0)] = LEFT_OUT
            slices = tuple(
                _slice(rows[n], rows[n] * (places[n] == n), whole, min_rows)
                for n in range(remainder)
            )
            exposed = list(_exposed(rows, places, whole, slices, min_rows))
            if not exposed:
                whole = Disclosure(
                    rows.sum(axis=0), whole.counted, whole.groups, whole.intersections
                )
                return cls(whole, slices, places)
            if in_slices := [(n, cell) for n, cell in exposed if n != remainder]:
                places.reshape(len(rows), -1)[*zip(*in_slices, strict=True)] = remainder
                continue
            for _, cell in exposed:
                column = places.reshape(len(rows), -1)[:, cell]
                column[column == remainder] = LEFT_OUT

    @cached_property
    def moves_anyone(self) -> bool:
        """Whether some people are not counted where their rows put them."""
        return any(each.left_out for each in (self.whole, *self.slices))

    def places_of(self, cells: Ints) -> Ints:
        """For some rows, by their ``cells`` in the flattened table."""
        return np.asarray(self.places.ravel()[cells])


def _slice(rows: Ints, counted: Ints, whole: Disclosure, min_rows: int) -> Disclosure:
    """A slice shows its groups that are large enough, and no intersections."""
    everyone = Disclosure(counted, counted, (), rows < 0)
    groups = (shown & (everyone.sizes(axis) >= min_rows) for axis, shown in enumerate(whole.groups))
    return Disclosure(rows, counted, tuple(groups), rows < 0)


def _exposed(
    rows: Ints, places: Ints, whole: Disclosure, slices: tuple[Disclosure, ...], min_rows: int
) -> Iterator[tuple[int, int]]:
    """The place and the cell of people whose decisions would follow from the figures."""
    if not slices or whole.counted.sum() < min_rows:
        return
    remainder = (rows * (places == len(slices))).sum(axis=0)
    people = np.array([*(each.counted for each in slices), remainder]).reshape(len(rows), -1)
    overall = list(shown_sums(whole))
    overall += [{cell: 1} for cell in np.flatnonzero(whole.intersections).tolist()]
    # Each batch gets large slices as well as small ones.
    by_size = np.argsort(-people.sum(axis=1), kind="stable").tolist()
    batches = min(len(by_size), math.ceil(np.count_nonzero(people) / _BATCH_CELLS))
    for first in range(batches):
        yield from _exposed_in_batch(by_size[first::batches], people, overall, slices, min_rows)


def _exposed_in_batch(
    batch: list[int],
    people: Ints,
    overall: list[Combination],
    slices: tuple[Disclosure, ...],
    min_rows: int,
) -> Iterator[tuple[int, int]]:
    """``people`` is (places, cells). Within the batch, a cell is numbered as it is in that."""
    width = people.shape[1]
    sizes = {
        place * width + cell: int(people[place, cell])
        for place in batch
        for cell in np.flatnonzero(people[place]).tolist()
    }

    def spread(figure: Combination, over: list[int]) -> Combination:
        cells = (place * width + cell for place in over for cell in figure)
        return {cell: 1 for cell in cells if cell in sizes}

    def figures() -> list[Combination]:
        own = [
            spread(figure, [place])
            for place in batch
            if place < len(slices)
            for figure in shown_sums(slices[place])
        ]
        return [*own, *(spread(figure, batch) for figure in overall)]

    for combination in exposing_combinations(sizes, figures, min_rows):
        yield from (divmod(cell, width) for cell in combination)
