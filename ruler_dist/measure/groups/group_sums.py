"""What a worker adds up of each group. The sums are of a fixed size, and add across shards."""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Array, Doubles, Floats, Ints
from ruler_dist.domain.bands import band_starts
from ruler_dist.domain.groups import groups_of, probabilities_of, recorded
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


class ScoredRows(NamedTuple):
    """Some rows with a model's ``predictions`` and, if it has scores, its ``logits``."""

    rows: Rows
    predictions: Array
    logits: Floats | None = None


def group_sums(
    variants: Variants, task: Task, positive_class: int, judged: ScoredRows
) -> dict[str, Doubles]:
    """Flat arrays, which add up key by key."""
    rows, shape = judged.rows, _shape(variants)
    weights = None if rows.weights is None else rows.weights_or_ones
    outcomes = task.outcomes(judged.predictions, positive_class)
    cells = cells_of(variants, rows)
    columns = np.full(len(rows), UNLABELLED)
    if not task.is_regression:
        columns[rows.labelled] = UNDESERVING
        columns[rows.labels == positive_class] = DESERVING
    count = math.prod(shape)
    table = Moments.by_cell(
        _COLUMNS * cells + columns, _COLUMNS * count, outcomes, weights
    ).reshape(count, _COLUMNS, -1)
    if task.is_regression:
        table[:, SCORES] = table[:, UNLABELLED]
    elif judged.logits is not None:
        scores = task.scores(judged.logits)[:, positive_class]
        # A row's cell is doubled, and then one more if it has a label.
        by_label = Moments.by_cell(2 * cells + rows.labelled, 2 * count, scores, weights)
        table[:, SCORES] = by_label[::2] + by_label[1::2]
        table[:, LABELLED_SCORES] = by_label[1::2]
    joint = table[:, :SCORES].sum(axis=1)
    sums = {EVERYONE: joint.sum(axis=0), _CELLS: joint.ravel()}
    for attribute_index, index in enumerate(recorded(variants)):
        others = tuple(each for each in range(len(shape)) if each != attribute_index)
        name = variants.domain.names[index]
        sums[f"groups of {name}"] = table.reshape(*shape, -1).sum(axis=others).ravel()
    for index, name in zip(variants.sensitive, variants.names, strict=True):
        if variants.domain.axes[index].is_estimated:
            probabilities = probabilities_of(variants, index, rows)
            sums[f"groups of {name}"] = _by_probabilities(
                probabilities, outcomes, rows.weights_or_ones
            ).ravel()
            sums[f"chances of {name}"] = probability_products(
                probabilities, outcomes, rows.weights_or_ones
            )
    return sums


def cells_of(variants: Variants, rows: Rows) -> Ints:
    """Each row's index in the flattened table of all the recorded attributes' groups."""
    cells = np.zeros(len(rows), np.int64)
    for index, size in zip(recorded(variants), _shape(variants), strict=True):
        # NOT_KNOWN is -1, so it takes the last index.
        cells = cells * size + groups_of(variants, index, rows) % size
    return cells


def cell_sizes(variants: Variants, rows: Rows) -> Ints:
    """The number of rows in each cell of that table."""
    shape = _shape(variants)
    return np.bincount(cells_of(variants, rows), minlength=math.prod(shape)).reshape(shape)


def summed_cell_sizes(variants: Variants, sums: dict[str, Doubles]) -> Ints:
    """The same, from the sums of some rows."""
    return np.asarray(joint_table(sums, variants)[..., 0].round().astype(np.int64))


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
