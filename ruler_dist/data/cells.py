"""What a table's columns and cells hold, however their names and values are spelled."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.core.errors import InputError, suggest
from ruler_dist.core.spelling import fold, spell

#: A number as a program writes it, and as people do, with commas, a currency or a percent sign.
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
LOOSE_NUMBER = re.compile(r"[(\-+\u2212]?[$€£¥]?\s?-?\d[\d.,'\u2019\s]*[$€£¥%]?[)\-]?")
# Up to so many values, looking at each of them is quicker than finding those that occur.
_MOST_CODES = 128


def grouped_number(mark: str) -> str:
    """The pattern of a number whose thousands ``mark`` separates."""
    return rf"^[+-]?\d{{1,3}}([{mark}]\d{{3}})+([^\d{mark}]\d*)?$"


@dataclass(frozen=True)
class Notation:
    """How a file writes its cells: the folded texts that mean "no value", and the decimal mark."""

    blanks: frozenset[str] = frozenset({""})
    decimal: str = "."
    thousands: str | None = None
    is_csv: bool = False

    @classmethod
    def with_blanks(cls, marks: Iterable[object]) -> "Notation":
        return cls(frozenset({"", *(fold(spell(each)) for each in marks)}))

    def number(self, value: object) -> float | None:
        text = spell(value).strip()
        text = {"false": "0", "true": "1"}.get(text.casefold(), text)
        if self.thousands and re.match(grouped_number(self.thousands), text):
            text = text.replace(self.thousands, "")
        if self.decimal == ",":
            text = text.replace(".", "?").replace(",", ".")
        return float(text) if re.match(NUMBER, text) else None


@dataclass(frozen=True)
class Origin:
    """Where a record batch starts. If rows were taken out, ``kept`` has the others' indices."""

    file: str
    first_row: int
    notation: Notation
    kept: Ints | None = None

    def is_blank(self, value: object) -> bool:
        if isinstance(value, str):
            return fold(value) in self.notation.blanks
        return value is None or value != value

    def locate(self, row: int) -> str:
        row = row if self.kept is None else int(self.kept[row])
        return f"{self.file}, row {self.first_row + row + 1:,}"

    def refuse(self, code: str, row: int, column: str, problem: str) -> NoReturn:
        raise InputError(code, f"{self.locate(row)}: column {column!r} {problem}")


def matching_columns(schema: pa.Schema, name: str) -> list[str]:
    """The columns that are called ``name`` or, failing that, fold to it."""
    exact = [name] * len(schema.get_all_field_indices(name))
    return exact or [each for each in schema.names if fold(each) == fold(name)]


def find_column(schema: pa.Schema, name: str, source: str) -> str:
    """The schema's own name for the one plain column that ``name`` stands for."""
    found = matching_columns(schema, name)
    if not found and {f"{name}.1", f"{name}.2"} <= {*schema.names}:
        raise InputError(
            "bad_column",
            f"{source} has two columns named {name!r}, which differ. Rename one, or call them "
            f"'{name}.1' and '{name}.2'.",
        )
    if not found:
        headless = any(re.match(NUMBER, each) for each in schema.names)
        raise InputError(
            "missing_column",
            f"{source} has no column {name!r}. {suggest(name, schema.names)}"
            + headless * " If it has no header, name its columns in data.csv.columns (--columns).",
        )
    if len(found) > 1:
        raise InputError("bad_column", f"{source} has two columns named {name!r}. Rename one.")
    if pa.types.is_nested(kind := schema.field(found[0]).type):
        raise InputError("bad_column", f"{source}: column {name!r} holds {kind}, not one value.")
    return found[0]


def plain(column: pa.Array) -> pa.Array:
    """A column without a dictionary, and in a type that all of Arrow's functions take."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def distinct(column: pa.Array) -> tuple[list[Any], Ints]:
    """A column's distinct values, and each row's index among them."""
    if pa.types.is_dictionary(column.type):
        # Its codes are much quicker to tell apart than its values.
        codes = column.indices.dictionary_encode(null_encoding="encode")
        values, indices = distinct(column.dictionary.take(codes.dictionary))
        return values, indices[codes.indices.to_numpy()]
    encoded = plain(column).dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def coded(column: pa.Array) -> tuple[list[Any], Ints]:
    """As ``distinct``, but there may be values that no row has. That spares hashing every cell."""
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= _MOST_CODES:
        values, indices = plain(column.dictionary).to_pylist(), column.indices
        if indices.null_count:
            indices = pc.fill_null(indices.cast(pa.int64()), len(values))
        return [*values, None], indices.to_numpy().astype(np.int64, copy=False)
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        whole = column.to_numpy().astype(np.int64, copy=False)
        low, high = int(whole.min()), int(whole.max())
        if high - low < _MOST_CODES:
            return list(range(low, high + 1)), whole - low if low else whole
    return distinct(column)


def scalar(value: Any) -> Any:
    """A decimal as the plain number that a config can hold."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value


def as_value(cell: Any) -> Value:
    """What a config holds for a cell: itself, or else its text."""
    return cell if isinstance(cell, Value) else spell(cell)


def count_values(column: pa.Array, origin: Origin) -> Counter[Any]:
    """How often each value occurs, blanks aside."""
    values, indices = coded(column)
    counts: Counter[Any] = Counter()
    for value, count in zip(values, np.bincount(indices).tolist(), strict=False):
        if count and not origin.is_blank(value):
            counts[value] += count
    return counts


def usual_spellings(counts: Mapping[Value, int]) -> list[Value]:
    """Of the values that fold to the same text, the commonest, without spaces around it."""
    usual: dict[str, Value] = {}
    for value in sorted(counts, key=lambda value: (-counts[value], spell(value))):
        usual.setdefault(fold(spell(value)), value.strip() if isinstance(value, str) else value)
    return list(usual.values())


def numbers(column: pa.Array, name: str, origin: Origin) -> Doubles:
    """A column's numbers, with NaN for blanks. Anything else in it is refused."""
    if not (pa.types.is_dictionary(column.type) and column.type.value_type == pa.string()):
        column = plain(column)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # The direct cast is off by a bit.
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if any(test(column.type) for test in kinds):
        return np.asarray(pc.fill_null(column.cast(pa.float64(), safe=False), np.nan))
    values, indices = distinct(column)
    parsed = np.full(len(values), np.nan)
    for index, value in enumerate(values):
        if not origin.is_blank(value):
            if (number := origin.notation.number(value)) is None:
                _refuse_text(spell(value).strip(), int((indices == index).argmax()), name, origin)
            parsed[index] = number
    return parsed[indices]


def are_rounded(column: pa.Array, values: Doubles) -> Mask:
    """Which cells differ from their float64 ``values``."""
    column = plain(column)
    if pa.types.is_decimal(column.type):
        cells = zip(column.to_pylist(), values.tolist(), strict=True)
        return np.array(
            [own is not None and own != Decimal(repr(near)) for own, near in cells], bool
        )
    return np.asarray((np.abs(values) >= 2**53) & pa.types.is_integer(column.type))


def _refuse_text(text: str, row: int, name: str, origin: Origin) -> NoReturn:
    advice = (
        "For a decimal comma, set data.csv.decimal = ',' (--decimal ,) and use it throughout. "
        "For a thousands separator, set data.csv.thousands (--thousands). Remove currency signs "
        "and percent signs."
        if LOOSE_NUMBER.fullmatch(text)
        else "If it stands for no value, list it in data.csv.missing (--missing). If the column "
        "is a category, declare it as one (--categorical)."
    )
    origin.refuse("bad_column", row, name, f"is {text!r}, not a number. {advice}")
