"""Columns as small codes, and how much one of them tells of another."""

from dataclasses import dataclass

import numpy as np

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.fills import MISSING

# A number is binned by quantiles, finely enough to show what it tells of a label.
_BINS = 32
# A number with no more values than this needs no bins.
_MOST_LEVELS = 200


@dataclass(frozen=True)
class Coded:
    """Each sampled row's code, and each code's value. That is None for what is no one value."""

    codes: Ints
    values: list[Value | None]

    @classmethod
    def of_numbers(cls, numbers: Doubles, most_levels: int = _MOST_LEVELS) -> "Coded":
        """Where they have many values, a code stands for a stretch of them."""
        distinct, codes = np.unique(numbers, return_inverse=True)
        if len(distinct) <= most_levels:
            return cls(codes, [_plain(each) for each in distinct.tolist()])
        is_known = np.isfinite(numbers)
        edges = np.quantile(numbers[is_known], np.linspace(0, 1, _BINS + 1))
        codes = np.where(is_known, np.searchsorted(edges, numbers, "right"), 0)
        return cls(codes, [None] * (int(codes.max()) + 1))

    @classmethod
    def of(cls, axis: Axis, numbers: Doubles) -> "Coded":
        """A feature's column of some rows, which has NaN for what is missing."""
        if (names := axis.feature.values) is None:
            return cls.of_numbers(numbers)
        indices = cls.of_numbers(numbers, most_levels=len(numbers))
        nobodys = {None, axis.other, *axis.reserved}
        values = [None if each in nobodys else names[int(each or 0)] for each in indices.values]
        return cls(indices.codes, [None if value == MISSING else value for value in values])


def crosstab(clue: Coded, answer: Coded, rows: slice = slice(None)) -> Ints:
    """How many rows have each pair of codes: (the clue's codes, the answer's codes)."""
    shape = len(clue.values), len(answer.values)
    cells = clue.codes[rows] * shape[1] + answer.codes[rows]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def gain(clue: Coded, answer: Coded) -> float:
    """The share of a constant guess's errors that the clue spares.

    Each half of the rows judges the rule that the other half gives.
    """
    halves = crosstab(clue, answer, slice(0, None, 2)), crosstab(clue, answer, slice(1, None, 2))
    totals = np.bincount(answer.codes, minlength=len(answer.values))
    usual = totals / (totals.sum() + 1)  # Decides ties, and codes that a half never saw.
    right = sum(
        judge[np.arange(len(judge)), (rule + usual).argmax(axis=1)].sum()
        for rule, judge in (halves, halves[::-1])
    )
    errors = totals.sum() - totals.max()
    return float((right - totals.max()) / errors) if errors >= 10 else 0


def _plain(number: float) -> Value | None:
    if not np.isfinite(number):
        return None
    return int(number) if number.is_integer() else number
