"""Slices: the rows that share a column's value or, where it holds dates, a month."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Ints
from ruler_dist.core.errors import InputError
from ruler_dist.core.spelling import fold, spell
from ruler_dist.data import cells
from ruler_dist.data.cells import Origin
from ruler_dist.data.shards import Stretch
from ruler_dist.domain.fills import MISSING

if TYPE_CHECKING:
    from ruler_dist.data.sources import Source

MOST_SLICES = 1000
# Every day of so many months. A column with more values is refused before all of it is read.
_MOST_DATES = 31 * MOST_SLICES
# A time of day after a date, with whatever follows it.
_TIME = r"(\d)[ T,]+\d\d?:\d\d.*$"
# These formats are for a date whose separators have been replaced by spaces.
_PLAIN_FORMATS = (
    *("%Y %m %d", "%Y %m", "%Y%m%d", "%m %Y"),
    *("%d %b %Y", "%d %B %Y", "%d %b %y", "%d%b%Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y"),
)
_DAY_FIRST = "%d %m %Y", "%d %m %y"
_MONTH_FIRST = "%m %d %Y", "%m %d %y"
# A number such as 1234.5 or 10000101 fits a format too, but is no date of anyone's decision.
_YEARS = range(1900, 2100)
# A spreadsheet counts days from 1900, or from 1904. These are the years from about 1980 to 2060.
_SERIAL_DAYS = range(29_000, 59_000)


@dataclass(frozen=True)
class Slicing:
    """The slices of a ``column``, by their ``values``.

    ``indices`` has each cell's slice, by the cell's folded text. A blank cell's is the last.
    """

    column: str
    values: tuple[Value, ...]
    indices: dict[str, int]

    @classmethod
    def of(cls, source: "Source", name: str) -> "Slicing":
        column = cells.find_column(source.schema, name, source.location)
        found = Counter[Any]()
        for counts in source.parallel_map(_count_values, source.stretches([column])):
            found.update(counts)
            _check_count(column, len(found), _MOST_DATES)
        has_blanks = found.total() < source.rows
        usual = cells.usual_spellings(
            {cells.as_value(cells.scalar(v)): n for v, n in found.items()}
        )
        slice_of = _months(column, usual) or {value: value for value in usual}
        values = sorted({*slice_of.values()}, key=lambda v: fold(v) if isinstance(v, str) else v)
        _check_count(column, len(values), MOST_SLICES)
        indices = {value: index for index, value in enumerate(values)}
        return cls(
            column,
            (*values, MISSING) if has_blanks else tuple(values),
            {fold(spell(cell)): indices[value] for cell, value in slice_of.items()},
        )

    def read(self, column: pa.Array, origin: Origin) -> Ints:
        """Each row's index among the ``values``."""
        values, codes = cells.coded(_without_times(column))
        for value in values:
            if value not in self._seen:
                text = None if origin.is_blank(value) else fold(spell(value))
                self._seen[value] = self.indices.get(text or "", len(self.values) - 1)
        return np.array([self._seen[value] for value in values], np.int64)[codes]

    @cached_property
    def _seen(self) -> dict[object, int]:
        """Each batch has much the same values, and folding them all again would be slow."""
        return {}


def _count_values(stretch: Stretch) -> Counter[Any]:
    found = Counter[Any]()
    for batch, origin in stretch:
        found.update(cells.count_values(_without_times(batch.column(0)), origin))
        _check_count(stretch.columns[0], len(found), _MOST_DATES)
    return found


def _without_times(column: pa.Array) -> pa.Array:
    """Text keeps its date. Of a typed date only the month is left, in its own time zone."""
    if pa.types.is_dictionary(column.type):
        values = cells.plain(_without_times(column.dictionary))
        return pa.DictionaryArray.from_arrays(column.indices, values)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _as_months(column)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, _TIME, r"\1")
    return column


def _as_months(column: pa.Array) -> pa.Array:
    if getattr(column.type, "tz", None):
        column = pc.local_timestamp(column)
    if column.null_count == len(column):
        return pa.nulls(len(column))
    times = pc.fill_null(column, pc.min(column)) if column.null_count else column
    days = times.to_numpy(zero_copy_only=False).astype("datetime64[D]").view(np.int64)
    # Calendar arithmetic is slow, so it is done once for each day.
    first = days.min()
    months = np.arange(first, days.max() + 1).view("datetime64[D]").astype("datetime64[M]")
    names, of_day = np.unique(months, return_inverse=True)
    is_null = column.is_null().to_numpy(zero_copy_only=False) if column.null_count else None
    return pa.DictionaryArray.from_arrays(
        of_day[days - first], names.astype(str), mask=is_null, safe=False
    )


def _months(column: str, values: list[Value]) -> dict[Value, Value] | None:
    """Each date's month, such as "2026-03", or None if the values are no dates."""
    if any(isinstance(value, float) and not value.is_integer() for value in values):
        return None
    is_named_so = re.search(r"date|(?<![a-z])day(?![a-z])", column.lower())
    if is_named_so and values and all(isinstance(v, int) and v in _SERIAL_DAYS for v in values):
        raise InputError(
            "bad_column",
            f"Column {column!r} holds {values[0]!r}, which looks like a spreadsheet's count of "
            "days. Save it as dates, or rename the column to slice by these numbers.",
        )
    readings = [
        {value: _month(spell(value), (*_PLAIN_FORMATS, *order)) for value in values}
        for order in (_DAY_FIRST, _MONTH_FIRST)
    ]
    if 2 * sum(any(each[value] for each in readings) for value in values) <= len(values):
        return None
    whole: list[dict[Value, Any]] = [each for each in readings if all(each.values())]
    if not whole:
        best = max(readings, key=lambda each: sum(map(bool, each.values())))
        odd = next(value for value, month in best.items() if month is None)
        raise InputError(
            "bad_column",
            f"Column {column!r} holds dates, and {odd!r} cannot be read as the others are. "
            "Write them all as year-month-day.",
        )
    # With full stops, the day comes first everywhere.
    unclear = [v for v in values if whole[0][v] != whole[-1][v] and "." not in spell(v)]
    if unclear:
        raise InputError(
            "bad_column",
            f"In column {column!r}, {unclear[0]!r} may have the day or the month first, and no "
            "other date tells which. Write them as year-month-day.",
        )
    return whole[0]


def _month(text: str, formats: tuple[str, ...]) -> str | None:
    if text.isdigit() and len(text) != len("20260331"):
        return None
    spaced = re.sub(r"[-/., ]+", " ", text.strip())
    for each in formats:
        with suppress(ValueError):
            if (date := datetime.strptime(spaced, each)).year in _YEARS:
                return f"{date:%Y-%m}"
    return None


def _check_count(column: str, count: int, most: int) -> None:
    if count > most:
        raise InputError(
            "too_large",
            f"Column {column!r} makes over {MOST_SLICES:,} slices, which is the limit. Bin its "
            "values, or slice by a date, which falls into its month.",
        )
