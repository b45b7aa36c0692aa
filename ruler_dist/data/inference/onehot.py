"""Sensitive attributes that the table already holds one-hot."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ruler_dist.config.schema import Feature
from ruler_dist.core.arrays import Ints
from ruler_dist.core.spelling import fold
from ruler_dist.data.inference.profile import Column

_SEPARATOR = re.compile(r"[_=:. -]+")
_OTHER = "(other)"


def find_group(
    name: str, sensitive: Sequence[str], columns: Mapping[str, Column]
) -> tuple[str, Feature] | None:
    """The one-hot category that ``name`` stands for or is a column of, and its own name.

    For ``race_White`` and ``race_Black``, the name may be ``race`` or either of the two. Columns
    without a common stem form a group if all of them are sensitive.
    """
    binary = {each: column for each, column in columns.items() if column.is_binary}
    is_column = fold(name) in map(fold, columns)
    if is_column and fold(name) not in map(fold, binary):
        return None
    stems = [name[: cut.start()] for cut in _SEPARATOR.finditer(name)] if is_column else [name]
    for stem in filter(None, reversed(stems)):
        pattern = re.compile(f"{re.escape(stem)}{_SEPARATOR.pattern}(.+)", re.IGNORECASE)
        values = {each: match[1] for each in binary if (match := pattern.fullmatch(each))}
        hot = _hot_counts([binary[each] for each in values])
        taken = is_column and fold(stem) in map(fold, columns)
        if len(values) > is_column and hot.max() == 1 and not taken:
            return stem, _feature(values, complete=hot.min() == 1)
    named = {each: each for each in binary if fold(each) in map(fold, sensitive)}
    if is_column and len(named) > 1 and (_hot_counts([binary[n] for n in named]) == 1).all():
        return "/".join(named), _feature(named, complete=True)
    return None


def _hot_counts(columns: Sequence[Column]) -> Ints:
    """How many of the columns are 1, in each sampled row."""
    return np.asarray(np.sum([each.ones for each in columns], axis=0))


def _feature(values: Mapping[str, str], *, complete: bool) -> Feature:
    """Where some rows have no 1, their value is the one whose column was dropped."""
    return Feature(
        type="category",
        values=(*(() if complete else (_OTHER,)), *values.values()),
        columns=tuple(values),
        encode="onehot",
        drop=None if complete else _OTHER,
    )
