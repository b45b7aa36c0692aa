"""Sums by group."""

from collections.abc import Iterable

import numpy as np

from ruler_dist.core.arrays import Array, Doubles, Ints


def tally(groups: Ints, size: int, columns: Iterable[Array]) -> Doubles:
    """The sum of each column over each group's rows: (size, columns).

    Rows whose group is -1, for not known, go to the last group.
    """
    groups = np.where(groups < 0, size - 1, groups)
    sums = []
    for column in columns:
        if column.dtype == np.bool_:  # Counting the marked rows is quicker than adding up zeros.
            sums.append(np.bincount(groups[column], minlength=size))
        else:
            sums.append(np.bincount(groups, column, size))
    return np.column_stack(sums).astype(np.float64)
