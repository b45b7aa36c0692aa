"""What one column is: a number, a category, or nothing that a model should learn from."""

import math
import re
from collections.abc import Collection
from decimal import Decimal
from typing import Literal

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ruler_dist.config.checks import MAX_VALUES
from ruler_dist.config.schema import Feature, Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.spelling import fold, spell
from ruler_dist.data.cells import LOOSE_NUMBER, NUMBER, as_value, usual_spellings
from ruler_dist.data.inference.identifiers import reason_it_is_personal
from ruler_dist.data.inference.profile import MOST_NUMBERS, Column
from ruler_dist.domain.fills import with_missing_value, with_other_value

# A numeric label with more values is taken for an amount.
_MOST_CLASSES = 20
# A number with up to so many values may be a code, of which a model knows no others.
_FEW_NUMBERS = 64
# A real number's grid is its percentiles, with both ends.
_QUANTILES = 101
# The rows hold at least one in so many of an index's numbers.
_SPARSEST_INDEX = 20
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{2,4}}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-\d\d"
    rf"|(\d\d?[ -]?)?{_MONTH}[ -]?(\d\d?,? )?\d{{2,4}}|\d\d?:\d\d(:\d\d)?)([ t]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


def reason_to_leave_out(column: Column) -> str | None:
    """Why a column makes no feature, if it does not."""
    if not column.counts:
        return "it is empty"
    if len(column.counts) == 1 and (not column.blanks or column.not_a_number is None):
        return "it has one value"
    if _holds_dates(column):
        return "it holds dates or times"
    if column.not_a_number is not None and not all(isinstance(v, Value) for v in column.counts):
        return f"it holds {column.kind}"
    if reason := reason_it_is_personal(column, is_text=_is_text(column)):
        return reason
    if _is_text(column) and len(column.counts) > MAX_VALUES:
        return f"it has over {MAX_VALUES:,} values; bin them to use it"
    return None


def _is_text(column: Column) -> bool:
    return column.not_a_number is not None and not is_spoilt_number(column)


def is_number(column: Column) -> bool:
    """A pandas categorical is a category, even one of numbers."""
    return column.not_a_number is None and not column.categorical


def is_index(column: Column) -> bool:
    """Whether a column holds codes that count from 0."""
    return column.whole and column.low == 0 and column.high < MAX_VALUES


def is_quantity(label: Column) -> bool:
    """Whether a label is an amount to predict, and no class: a number with many values."""
    return is_number(label) and len(label.counts) > _MOST_CLASSES


def is_code(column: Column, *, is_typed: bool) -> bool:
    """Whether a model would not get the column's own values from numbers: text, or many digits."""
    if pa.types.is_integer(column.kind):
        return max(-column.low, column.high) >= 2**53
    return is_typed and (pa.types.is_string(column.kind) or pa.types.is_large_string(column.kind))


def is_spoilt_number(column: Column) -> bool:
    """Whether a column of numbers holds some text, or spells its numbers in another way."""
    if column.not_a_number is None or column.categorical:
        return False
    numeric = [count for value, count in column.counts.items() if looks_numeric(value)]
    many = len(numeric) > max(_MOST_CLASSES, 0.9 * len(column.counts))
    return many or sum(numeric) >= 0.98 * column.counts.total()


def looks_numeric(value: object) -> bool:
    text = spell(value).strip()
    ranged = re.search(r"\d\s*-\s*\d", text)
    return not ranged and bool(re.match(NUMBER, text) or LOOSE_NUMBER.fullmatch(text))


def number(column: Column, *, sensitive: bool, min_rows: int, may_be_index: bool) -> Feature:
    """The values that occur, if they are few. Else their quantiles if sensitive, or even steps.

    Unless it is sensitive, values that under ``min_rows`` rows hold are listed only where most rows
    have such a one and share it. With a supplied model, a number ``may_be_index``.
    """
    low, high = (column.low, column.high) if column.counts else (0, 0)
    is_whole = column.whole and max(-low, high) < 1e15
    kind: Literal["integer", "real"] = "integer" if is_whole else "real"
    convert = int if is_whole else float
    count, most = len(column.numbers), _FEW_NUMBERS
    if sensitive:
        min_rows, most = 1, MOST_NUMBERS if is_whole else _QUANTILES
    if is_whole and high - low + 1 == count <= most:
        return Feature(type=kind, min=int(low), max=int(high))
    if 1 < count <= most and min(column.numbers.values()) >= min_rows:
        only = tuple(map(convert, sorted(column.numbers)))
        return Feature(type=kind, min=only[0], max=only[-1], only=only)
    if sensitive and count > most:
        shares = np.linspace(0, 1, _QUANTILES)
        # Those of the distinct values matter where most rows share one, such as zero.
        present = column.sampled_numbers or [low]
        points = np.quantile(present, shares, method="nearest")
        if len(np.unique(points)) < _QUANTILES / 2:
            points = np.append(
                points, np.quantile(np.unique(present), shares[::2], method="nearest")
            )
        grid = tuple(map(convert, sorted({low, *points.tolist(), high})))
        return Feature(type=kind, min=grid[0], max=grid[-1], grid=grid)
    if not is_whole:
        steps = _real_steps(low, high)
    else:
        step = None if high - low <= 200 else int(_round_step((high - low) / 100))
        steps = Feature(type=kind, min=int(low), max=int(high), step=step)
        if min_rows > 1:
            steps = _with_round_ends(steps, column, min_rows, may_be_index=may_be_index)
    # Values that repeat may be codes, between which a model knows no others.
    for least in (min_rows, 2) if count <= most else ():
        held = {value: rows for value, rows in column.numbers.items() if rows >= least}
        if len(held) > 1 and 2 * sum(held.values()) > column.numbers.total():
            return replace(steps, step=None, grid=tuple(map(convert, sorted(held))))
    return steps


def _with_round_ends(
    steps: Feature, column: Column, min_rows: int, *, may_be_index: bool
) -> Feature:
    """The end of a wide range of whole numbers is often one person's value, so it is rounded.

    It is not where a model may know nothing beyond it: at zero or below, and in an index.
    """
    low, high, step = int(column.low), int(column.high), int(steps.step or 1)
    is_dense = _SPARSEST_INDEX * len(column.counts) > high - low
    if low in (0, 1) and (may_be_index or is_dense):
        return steps
    if low > 1 and column.counts[low] < min_rows:
        unit = min(step, 10 ** math.floor(math.log10(low)))
        low = low // unit * unit
    if column.counts[high] < min_rows:
        high = -(-high // step) * step
    return replace(steps, min=low, max=high)


def _real_steps(low: float, high: float) -> Feature:
    unit = _round_step((high - low) / 100 or 1)
    return Feature(
        type="real",
        min=float(math.floor(Decimal(repr(float(low))) / unit) * unit),
        max=float(math.ceil(Decimal(repr(float(high))) / unit) * unit),
        step=float(unit),
    )


def category(column: Column, rare: Collection[str] = ()) -> Feature:
    """The values whose spelling is ``rare`` are pooled into one."""
    if len(column.counts) > MAX_VALUES:
        raise InputError(
            "too_large",
            f"Column {column.name!r} has over {MAX_VALUES:,} values, the limit for a category. "
            "Bin the rare ones into one value, or drop the column.",
        )
    counts = {value: rows for value, rows in column.counts.items() if spell(value) not in rare}
    values = [*map(as_value, usual_spellings(counts))]
    values.sort(key=lambda value: fold(value) if isinstance(value, str) else value)
    feature = Feature(type="category", values=tuple(values))
    feature = with_other_value(feature) if rare else feature
    return with_missing_value(feature) if column.blanks else feature


def _round_step(about: float) -> Decimal:
    """The least of 1, 2 and 5 times a power of ten that reaches ``about``."""
    power = Decimal(10) ** math.floor(math.log10(about))
    return next(power * times for times in (1, 2, 5, 10) if float(power * times) >= about)


def _holds_dates(column: Column) -> bool:
    if pa.types.is_temporal(column.kind):
        return True
    if column.not_a_number is None:
        return "date" in column.name.casefold() and column.low >= 18000101 and column.whole
    dates = sum(bool(_DATE.fullmatch(spell(value).strip())) for value in column.counts)
    return dates >= 0.9 * len(column.counts)
