"""What a worker adds up of each group. The sums are of a fixed size, and add across shards."""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Array, Doubles, Floats
from ruler_dist.domain.bands import band_starts
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.groups import groups_of
from ruler_dist.evaluation.moments import Moments

#: The columns of an attribute's table. The first three hold the outcomes of rows by their label:
#: the class that counts as selected, another class, or none. The last holds all rows' scores.
DESERVING, UNDESERVING, UNLABELLED, SCORES = range(4)
EVERYONE = "everyone"
_INTERSECTIONS = "intersections"


class Judged(NamedTuple):
    """Some rows with a model's ``predictions`` and, if it has scores, its ``logits``."""

    rows: Rows
    predictions: Array
    logits: Floats | None = None


def group_sums(variants: Variants, task: Task, focus: int, judged: Judged) -> dict[str, Doubles]:
    """Flat arrays, which add up key by key. ``focus`` is the class that counts as selected."""
    rows, shape = judged.rows, _shape(variants)
    weights = None if rows.weights is None else rows.weights_or_ones
    outcomes = task.outcomes(judged.predictions, focus)
    cells = np.zeros(len(rows), np.int64)
    for place, size in zip(variants.sensitive, shape, strict=True):
        # NOT_KNOWN is -1, so it takes the last place.
        cells = cells * size + groups_of(variants, place, rows) % size
    columns = np.full(len(rows), UNLABELLED)
    if not task.is_regression:
        columns[rows.labelled] = UNDESERVING
        columns[rows.labels == focus] = DESERVING
    count = math.prod(shape)
    table = Moments.by_cell(4 * cells + columns, 4 * count, outcomes, weights).reshape(count, 4, -1)
    if task.is_regression:
        table[:, SCORES] = table[:, UNLABELLED]
    elif judged.logits is not None:
        scores = task.scores(judged.logits)[:, focus]
        table[:, SCORES] = Moments.by_cell(cells, count, scores, weights)
    joint = table[:, :SCORES].sum(axis=1)
    sums = {EVERYONE: joint.sum(axis=0)}
    if len(shape) > 1:
        sums[_INTERSECTIONS] = joint.ravel()
    for slot, name in enumerate(variants.names):
        others = tuple(each for each in range(len(shape)) if each != slot)
        sums[f"groups of {name}"] = table.reshape(*shape, -1).sum(axis=others).ravel()
    return sums


def attribute_table(sums: dict[str, Doubles], attribute: str) -> Doubles:
    """(groups, columns, moments). The last group is the rows whose attribute is not known."""
    return sums[f"groups of {attribute}"].reshape(-1, 4, len(Moments._fields))


def joint_table(sums: dict[str, Doubles], variants: Variants) -> Doubles:
    """The moments of the outcome, with an axis for each attribute, of the rows that have all."""
    shape = _shape(variants)
    return sums[_INTERSECTIONS].reshape(*shape, -1)[(slice(-1),) * len(shape)]


def _shape(variants: Variants) -> tuple[int, ...]:
    return tuple(len(band_starts(variants.domain.axes[place])) + 1 for place in variants.sensitive)
