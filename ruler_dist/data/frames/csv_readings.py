"""The ways in which the user's program may have read a CSV file's column of categories.

The file holds only text. By default pandas reads ``01001`` as a number, ``True`` as a boolean and
``None`` as no value, and keeps ``?`` and the spaces around a cell. Options change each of these.
"""

import csv
import io
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ruler_dist.config.schema import Csv
from ruler_dist.core.spelling import spell


@dataclass(frozen=True)
class Reading:
    """The ``values`` that stand for some ``texts``. The last stands for an empty cell."""

    texts: Any
    values: Any

    def __call__(self, column: Any) -> Any:
        codes, cells = pd.factorize(column)
        indices = np.append(self.texts.get_indexer([*map(spell, cells.tolist())]), -1)
        indices = np.where(indices < 0, len(self.values) - 1, indices)
        return pd.Series(self.values.take(indices[codes]), dtype=self.values.dtype)

    @property
    def is_text(self) -> bool:
        return any(isinstance(each, str) for each in self.values)

    def as_category(self) -> "Reading":
        return Reading(self.texts, pd.Categorical(self.values))

    def known_by(self, categories: Collection[Any]) -> int:
        """How many of the values are among a model's own, with the same type."""
        known = {
            (isinstance(each, str), "" if pd.isna(each) else spell(each)) for each in categories
        }
        values = self.values.tolist()
        return sum((isinstance(v, str), "" if pd.isna(v) else spell(v)) in known for v in values)


def readings(texts: tuple[str, ...], options: Csv, *, has_gaps: bool) -> list[Reading]:
    """Those that differ, with pandas' default first, unless the user has listed the marks."""
    marks = {"na_values": [*map(spell, options.missing)]}
    as_text = {"dtype": str, "keep_default_na": False, "na_values": [""]}
    choices: list[dict[str, Any]] = [{}, marks] if options.missing == Csv().missing else [marks, {}]
    choices += [{"dtype": str}, {"dtype": str, **marks}, as_text]
    found: dict[str, Reading] = {}
    for cells in (texts, tuple(text.strip() for text in texts)):
        for choice in choices:
            values = _parsed([*cells, ""] if has_gaps else [*cells], options, choice)
            found.setdefault(repr(values.tolist()), Reading(pd.Index(texts), values.array))
    return list(found.values())


def _parsed(cells: list[str], options: Csv, choice: dict[str, Any]) -> Any:
    file = io.StringIO()
    csv.writer(file).writerows(enumerate(cells))
    file.seek(0)
    return pd.read_csv(file, header=None, decimal=options.decimal, **choice)[1]
