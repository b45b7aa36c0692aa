"""What a worker adds up of each group. The sums are of a fixed size, and add across shards."""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Array, Doubles, Ints
from ruler_dist.core.errors import InputError
from ruler_dist.domain.bands import band_starts
from ruler_dist.domain.groups import NOT_KNOWN, groups_of, probabilities_of, recorded
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.stats.group_probabilities import Products, probability_products
from ruler_dist.stats.moments import Moments

#: The columns of an attribute's table. The first three hold the outcomes of rows by their label:
#: the class that counts as selected, another class, or none. The last two hold the scores of all
#: rows, and of those that have a label.
DESERVING, UNDESERVING, UNLABELLED, SCORES, LABELLED_SCORES = range(5)
_COLUMNS = 5
EVERYONE = "everyone"
_CELLS = "cells"
_BY_SLICE = "by slice: "
# Each takes 280 bytes, in every task.
_MOST_CELLS = 250_000


class ScoredRows(NamedTuple):
    """Some rows with their ``predictions`` and, if there are any, the positive class's scores."""

    rows: Rows
    predictions: Array
    scores: Doubles | None = None


def group_sums(
    variants: Variants, task: Task, positive_class: int, judged: ScoredRows, slices: int = 0
) -> dict[str, Doubles]:
    """Flat arrays, which add up key by key.

    With so many ``slices``, each sum is also kept by slice. One more holds the rows that count
    for the whole alone.
    """
    rows, shape = judged.rows, (slices + 1, *_shape(variants))
    weights = None if rows.weights is None else rows.weights_or_ones
    outcomes = task.outcomes(judged.predictions, positive_class)
    cells, count = sliced_cells(variants, rows), math.prod(shape)
    columns = np.full(len(rows), UNLABELLED)
    if not task.is_regression:
        columns = np.where(rows.labelled, UNDESERVING, UNLABELLED)
        columns = np.where(rows.labels == positive_class, DESERVING, columns)
    table = Moments.by_cell(
        _COLUMNS * cells + columns, _COLUMNS * count, outcomes, weights
    ).reshape(count, _COLUMNS, -1)
    if task.is_regression:
        table[:, SCORES] = table[:, UNLABELLED]
    elif judged.scores is not None:
        # A row's cell is doubled, and then one more if it has a label.
        by_label = Moments.by_cell(2 * cells + rows.labelled, 2 * count, judged.scores, weights)
        table[:, SCORES] = by_label[::2] + by_label[1::2]
        table[:, LABELLED_SCORES] = by_label[1::2]
    joint = table[:, :SCORES].sum(axis=1).reshape(slices + 1, -1, len(Moments._fields))
    by_slice = {EVERYONE: joint.sum(axis=1), _CELLS: joint}
    for axis, index in enumerate(recorded(variants), 1):
        others = tuple(each for each in range(1, len(shape)) if each != axis)
        name = variants.domain.names[index]
        by_slice[f"groups of {name}"] = table.reshape(*shape, -1).sum(axis=others)
    for index, name in zip(variants.sensitive, variants.names, strict=True):
        if variants.domain.axes[index].is_estimated:
            arrays = probabilities_of(variants, index, rows), outcomes, rows.weights_or_ones
            parts = [[each[own] for each in arrays] for own in _rows_by_slice(rows, slices)]
            by_slice[f"groups of {name}"] = np.array([_by_probabilities(*each) for each in parts])
            by_slice[f"chances of {name}"] = np.array([probability_products(*e) for e in parts])
    sums = {key: each.sum(axis=0).ravel() for key, each in by_slice.items()}
    if slices:
        sums |= {_BY_SLICE + key: each.ravel() for key, each in by_slice.items()}
    return sums


def sums_of_slice(sums: dict[str, Doubles], index: int, slices: int) -> dict[str, Doubles]:
    """What ``group_sums`` would give for the rows of one slice."""
    return {
        key.removeprefix(_BY_SLICE): each.reshape(slices + 1, -1)[index]
        for key, each in sums.items()
        if key.startswith(_BY_SLICE)
    }


def _rows_by_slice(rows: Rows, slices: int) -> list[Ints]:
    if rows.slices is None:
        return [np.arange(len(rows))]
    ends = np.cumsum(np.bincount(rows.slices, minlength=slices + 1))
    return np.split(np.argsort(rows.slices, kind="stable"), ends[:-1])


def sliced_cells(variants: Variants, rows: Rows) -> Ints:
    """Each row's index in the flattened table of the slices and the recorded attributes' groups."""
    cells = np.zeros(len(rows), np.int64) if rows.slices is None else rows.slices
    for index, size in zip(recorded(variants), _shape(variants), strict=True):
        groups = groups_of(variants, index, rows)
        cells = cells * size + np.where(groups == NOT_KNOWN, size - 1, groups)
    return cells


def cell_sizes(variants: Variants, rows: Rows, slices: int = 0) -> Ints:
    """The number of rows in each cell of that table."""
    shape = (slices + 1, *_shape(variants))
    return np.bincount(sliced_cells(variants, rows), minlength=math.prod(shape)).reshape(shape)


def summed_cell_sizes(variants: Variants, sums: dict[str, Doubles]) -> Ints:
    """The same, from the sums of some rows."""
    table = sums.get(_BY_SLICE + _CELLS, sums[_CELLS])
    sizes = table.reshape(-1, *_shape(variants), len(Moments._fields))[..., 0]
    return np.asarray(sizes.round().astype(np.int64))


def check_cell_count(variants: Variants, slices: int) -> None:
    if (cells := (slices + 1) * math.prod(_shape(variants))) > _MOST_CELLS:
        raise InputError(
            "too_large",
            f"The groups{' and slices' if slices else ''} make {cells:,} combinations; the limit "
            f"is {_MOST_CELLS:,}. Take fewer attributes at a time, or bin their values.",
        )


def _by_probabilities(probabilities: Doubles, outcomes: Doubles, weights: Doubles) -> Doubles:
    """An attribute's table, in which each row counts for each group by its chance."""
    shares = np.column_stack([probabilities, ~probabilities.any(axis=1)])
    table = np.zeros((shares.shape[1], _COLUMNS, len(Moments._fields)))
    one_cell = np.zeros(len(outcomes), np.int64)
    for group, share in enumerate(shares.T):
        moments = Moments.of(Moments.by_cell(one_cell, 1, outcomes, weights * share))
        table[group, UNLABELLED] = moments._replace(rows=share.sum())
    return table


def products(sums: dict[str, Doubles], attribute: str) -> Products:
    """Those of an attribute that is known only as probabilities."""
    return Products(sums[f"chances of {attribute}"], len(attribute_table(sums, attribute)) - 1)


def attribute_table(sums: dict[str, Doubles], attribute: str) -> Doubles:
    """(groups, columns, moments). The last group is the rows whose attribute is not known."""
    return sums[f"groups of {attribute}"].reshape(-1, _COLUMNS, len(Moments._fields))


def joint_table(sums: dict[str, Doubles], variants: Variants) -> Doubles:
    """The moments of the outcome, with an axis for each recorded attribute."""
    return sums[_CELLS].reshape(*_shape(variants), -1)


def _shape(variants: Variants) -> tuple[int, ...]:
    return tuple(len(band_starts(variants.domain.axes[index])) + 1 for index in recorded(variants))
