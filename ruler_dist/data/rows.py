"""Rows as the engines take them, and their checked conversion from Arrow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ruler_dist.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.config.schema import Value, spell
from ruler_dist.data.domain import Axis, Domain
from ruler_dist.errors import InputError, suggest

UNLABELLED = -1


@dataclass(frozen=True)
class Rows:
    """``features`` is (rows, features); ``labels`` is (rows,), class indexes or UNLABELLED."""

    features: Floats
    labels: Ints

    @classmethod
    def unlabelled(cls, features: Floats) -> "Rows":
        return cls(features, np.full(len(features), UNLABELLED))

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, which: slice | Ints | Mask) -> "Rows":
        return Rows(self.features[which], self.labels[which])


@dataclass(frozen=True)
class Origin:
    """Where a record batch starts, for messages."""

    file: str
    first_row: int

    def refuse(self, code: str, row: int, column: str, problem: str) -> NoReturn:
        where = f"{self.file}, row {self.first_row + row + 1:,}"
        raise InputError(code, f"{where}: column {column!r} {problem}")


@dataclass(frozen=True)
class Reader:
    """Turns record batches into rows, and refuses any value that the config does not allow."""

    domain: Domain
    label: str | None = None
    classes: tuple[Value, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.domain.names, *([] if self.label is None else [self.label])]

    def check_schema(self, schema: pa.Schema, source: str) -> None:
        for name in self.columns:
            check_column(schema, name, source)
        for axis in self.domain.axes:
            kind = schema.field(axis.name).type
            if axis.categories is None and not _holds_numbers(kind):
                raise InputError(
                    "bad_column",
                    f"{source}: column {axis.name!r} holds {kind}, but features.{axis.name} is a "
                    'number. Convert the column, or declare it with type = "category".',
                )

    def read(self, batch: pa.RecordBatch, origin: Origin) -> Rows:
        features = np.empty((batch.num_rows, len(self.domain.axes)), np.float32)
        for place, axis in enumerate(self.domain.axes):
            column = _filled(batch, axis.name, origin)
            if axis.categories is None:
                features[:, place] = _numbers(column, axis, origin)
            else:
                key = f"features.{axis.name}.values"
                features[:, place] = _indexes(column, axis.name, axis.categories, key, origin)
        if self.label is None:
            return Rows.unlabelled(features)
        places = {spell(label): place for place, label in enumerate(self.classes)}
        column = _filled(batch, self.label, origin)
        return Rows(features, _indexes(column, self.label, places, "data.classes", origin))


def check_column(schema: pa.Schema, name: str, source: str) -> None:
    """Refuse a schema that does not have exactly one plain column of this name."""
    if name not in schema.names:
        raise InputError(
            "missing_column", f"{source} has no column {name!r}. {suggest(name, schema.names)}"
        )
    if schema.names.count(name) > 1:
        raise InputError("bad_column", f"{source} has two columns named {name!r}. Rename one.")
    if pa.types.is_nested(kind := schema.field(name).type):
        raise InputError("bad_column", f"{source}: column {name!r} holds {kind}, not one value.")


def _holds_numbers(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _holds_numbers(kind.value_type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _filled(batch: pa.RecordBatch, name: str, origin: Origin) -> pa.Array:
    column = batch.column(name)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    row = pc.index(column.is_null(nan_is_null=True), True).as_py()
    if row >= 0:
        origin.refuse("missing_value", row, name, "has no value. Fill it in or drop the row.")
    return column


def _numbers(column: pa.Array, axis: Axis, origin: Origin) -> Doubles:
    values: Doubles = column.cast(pa.float64(), safe=False).to_numpy()
    # Compared as the model sees them, so a float32 column may hold a bound such as 0.1.
    with np.errstate(over="ignore"):
        seen = values if axis.whole else values.astype(np.float32)
    if (outside := (seen < axis.low) | (seen > axis.high)).any():
        row = int(outside.argmax())
        problem = (
            f"is {column[row]}, outside its declared range {axis.low} to {axis.high}. "
            f"Correct the row, or widen features.{axis.name}."
        )
        origin.refuse("out_of_range", row, axis.name, problem)
    if axis.whole and (broken := values != np.floor(values)).any():
        row = int(broken.argmax())
        problem = f'is {column[row]}, not whole. Correct the row, or declare type = "real".'
        origin.refuse("out_of_range", row, axis.name, problem)
    return values


def _indexes(
    column: pa.Array, name: str, places: Mapping[str, int], key: str, origin: Origin
) -> Ints:
    encoded = column.dictionary_encode()
    found = [spell(value) for value in encoded.dictionary.to_pylist()]
    known = np.array([places.get(text, -1) for text in found], np.int64)
    indexes: Ints = known[encoded.indices.to_numpy()]
    if (unknown := indexes < 0).any():
        row = int(unknown.argmax())
        text = spell(column[row].as_py())
        problem = f"is {text!r}, which is not in {key}. {suggest(text, places)}"
        origin.refuse("out_of_range", row, name, problem)
    return indexes
