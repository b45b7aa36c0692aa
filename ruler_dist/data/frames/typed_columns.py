"""The types and values of the user's own columns, of which variants and draws are made."""

import ast
import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ruler_dist.config.checks import MAX_VALUES
from ruler_dist.config.schema import Csv, Feature, Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.core.spelling import fold, spell
from ruler_dist.data import cells
from ruler_dist.data.cells import Notation, Origin
from ruler_dist.data.layout import held_frame
from ruler_dist.data.pooling import Pooling
from ruler_dist.data.shards import Stretch
from ruler_dist.data.sources import Source
from ruler_dist.domain.axes import ABSENT, Lookup
from ruler_dist.domain.fills import MISSING, OTHER, with_missing_value, with_other_value

_FLAG = Feature(type="integer", min=0, max=1)


@dataclass(frozen=True)
class TypedColumn:
    """A column's name and pandas dtype. A category also has its ``values``, as a pandas array.

    In a CSV file, a category's ``texts`` are all that its cells hold, marks for no value too.
    """

    name: Hashable
    dtype: Any = None
    values: Any = None
    is_decimal: bool = False
    texts: tuple[str, ...] = ()
    has_gaps: bool = False
    #: The dtype of a category's column, before it had to hold all the values.
    own_dtype: Any = None

    def of(self, numbers: Floats) -> Any:
        if self.values is not None:
            return pd.Series(self.values.take(numbers.astype(np.intp)), dtype=self.dtype)
        column = pd.Series(np.where(numbers == ABSENT, np.nan, numbers))
        if self.is_decimal:
            return pa.array(column.astype(str).where(column.notna())).cast(self.dtype).to_pandas()
        return column.astype(self.dtype)

    def starting_with(self, values: list[Value | None]) -> "TypedColumn":
        """A category whose first values are these."""
        rest = [] if self.values is None else list(self.values[len(values) :])
        array = _array([*values, *rest], self.own_dtype)
        return TypedColumn(self.name, array.dtype, array.array, own_dtype=self.own_dtype)


def adopt(
    features: Mapping[str, Feature],
    source: Source,
    pooling: Pooling,
    *,
    categories: bool,
    respell: bool,
) -> tuple[dict[str, Feature], dict[str, TypedColumn]]:
    """The features with every missing value and spelling that the rows hold, and their columns.

    A fill wins. Without ``categories``, these are left alone, as ruler-dist encodes them. Without
    ``respell``, another spelling of a value is that value, whatever else the rows hold, and a
    category that has a value for being missing gets no new ones. So a wrapper reads rows alike
    here and as an estimator.
    """
    held = {
        key: feature
        for key, feature in features.items()
        if (categories or feature.values is None) and not _is_spared(key, feature, source)
    }
    names = {
        name: cells.find_column(source.schema, name, source.location)
        for key, feature in held.items()
        for name in feature.columns or [key]
    }
    listed = {names[key] for key in names if key in features and features[key].values}
    found, counts, gappy = _scan(source, list(dict.fromkeys(names.values())), listed)
    adopted, columns = dict(features), {}
    for key, feature in held.items():
        for name in feature.columns or ():
            columns[name] = _number(_FLAG, *_as_number(source, names[name], found[names[name]]))
        if feature.columns is not None:
            continue
        own = names[key]
        if feature.values is None:
            if own in gappy and feature.fill is None:
                adopted[key] = replace(feature, missing=True)
            columns[key] = _number(adopted[key], *_as_number(source, own, found[own]))
        else:
            rare = pooling.rare(key, counts[own])
            adopted[key], columns[key] = _category(
                feature, source, own, found[own], rare, pooling.declared.get(key, ()), respell
            )
    return adopted, columns


def _is_spared(key: str, feature: Feature, source: Source) -> bool:
    """Rows to be decided may lack what the model is not given. A reader that needs it says so."""
    if feature.chances is not None:
        return True
    return feature.input is False and not all(map(source.has_column, feature.columns or [key]))


def _scan(
    source: Source, names: list[str], listed: set[str]
) -> tuple[dict[str, list[pa.Array]], dict[str, Counter[Any]], set[str]]:
    """The distinct cells of the ``listed`` columns, their counts, and which others have a gap.

    Each of those keeps a cell or two, from which pandas finds the column's type.
    """
    whole = _Scan(names, listed)
    for scan in source.parallel_map(functools.partial(_scanned, listed), source.stretches(names)):
        for name in names:
            whole.take(name, scan.found[name], scan.counts.get(name), has_gap=name in scan.gappy)
    return whole.found, whole.counts, whole.gappy


class _Scan:
    def __init__(self, names: list[str], listed: set[str]) -> None:
        self.found: dict[str, list[pa.Array]] = {name: [] for name in names}
        self.counts: dict[str, Counter[Any]] = {name: Counter() for name in listed}
        self.gappy = set[str]()
        self._seen: dict[str, set[str]] = {name: set() for name in listed}

    def take(
        self, name: str, arrays: list[pa.Array], counts: Counter[Any] | None, *, has_gap: bool
    ) -> None:
        """What some further rows hold. Only a listed column has ``counts``."""
        if counts is None:
            if name not in self.gappy and (has_gap or not self.found[name]):
                self.found[name] += arrays
            if has_gap:
                self.gappy.add(name)
            return
        self.counts[name].update(counts)
        for distinct in arrays:
            if new := {*map(repr, distinct.to_pylist())} - self._seen[name]:
                self._seen[name] |= new
                self.found[name].append(distinct)
        if len(self._seen[name]) > 2 * MAX_VALUES:
            raise InputError(
                "too_large", f"Column {name!r} has over {MAX_VALUES:,} values. Bin them."
            )


def _scanned(listed: set[str], stretch: Stretch) -> _Scan:
    scan = _Scan(stretch.columns, listed)
    for batch, origin in stretch:
        for name, column in zip(stretch.columns, batch.columns, strict=True):
            if name in listed:
                distinct, rows = pc.value_counts(column).flatten()
                counted = zip(map(spell, distinct.to_pylist()), rows.to_pylist(), strict=True)
                scan.take(name, [distinct], Counter(dict(counted)), has_gap=False)
            elif name not in scan.gappy:
                gaps = np.flatnonzero(np.isnan(cells.numbers(column, name, origin)))[:1]
                scan.take(name, [column.take(np.append(gaps, 0))], None, has_gap=bool(len(gaps)))
    return scan


def _as_pandas(
    source: Source, name: str, found: list[pa.Array]
) -> tuple[Hashable, Any, pa.DataType]:
    """A column's name in the user's program, some of it as pandas has it there, and its type."""
    kind = source.schema.field(name).type
    if (frame := held_frame(source.original)) is not None:
        index = [*map(str, frame.columns)].index(name)
        return frame.columns[index], frame.iloc[:, index], kind
    table = pa.table({name: pa.chunked_array(found, kind)}, metadata=source.schema.metadata)
    return name, table.to_pandas().iloc[:, 0], kind


def _as_number(
    source: Source, name: str, found: list[pa.Array]
) -> tuple[Hashable, Any, pa.DataType]:
    """The same for a number. pandas reads a CSV file's True and False as booleans."""
    label, own, kind = _as_pandas(source, name, found)
    if source.notation.is_csv and any(fold(spell(each)) in ("true", "false") for each in own):
        return label, pd.Series([True]), pa.bool_()
    return label, own, kind


def _number(feature: Feature, name: Hashable, own: Any, kind: pa.DataType) -> TypedColumn:
    """In the user's dtype if that holds every value of the feature, and else in a wider one."""
    if pa.types.is_decimal(kind):
        digits = pa.decimal256(76, 30) if feature.type == "real" else pa.decimal128(38, kind.scale)
        return TypedColumn(name, digits, is_decimal=True)
    is_whole = feature.type == "integer" and not float(feature.fill or 0) % 1
    ends = [feature.min, feature.max, feature.min if feature.fill is None else feature.fill]
    trial = pd.Series(
        [*ends, *[np.nan] * bool(feature.missing and feature.fill is None)], dtype=float
    )
    if own.dtype.kind == "f":
        return TypedColumn(name, own.dtype)
    if pa.types.is_integer(kind) and feature.type == "real":
        is_whole = not any(float(each or 0) % 1 for each in (feature.min, feature.step or 0.5))
    for dtype in (own.dtype, np.int64) if is_whole else ():
        with suppress(TypeError, ValueError, OverflowError), np.errstate(invalid="ignore"):
            if np.dtype(getattr(dtype, "numpy_dtype", dtype)).kind in "biu" and (
                trial.astype(dtype).astype(float).equals(trial)
            ):
                return TypedColumn(name, dtype)
    return TypedColumn(name, np.float64)


def _category(
    feature: Feature,
    source: Source,
    name: str,
    found: list[pa.Array],
    rare: set[str],
    declared_by_model: Iterable[Any],
    respell: bool,
) -> tuple[Feature, TypedColumn]:
    label, own, _ = _as_pandas(source, name, found)
    origin = Origin(source.location, 0, source.notation)
    held = [cell for array in found for cell in array.to_pylist()]

    def is_gap(cell: Any) -> bool:
        return origin.is_blank(cell) if source.notation.is_csv else cell is None or cell != cell

    natives = {spell(cell): cell for cell in held if not is_gap(cell)}
    values, lookup = list(feature.values or ()), Lookup(feature.values or ())
    is_pooled = False
    for text in sorted(natives.keys() - lookup.places.keys()):
        cell, index = natives[text], lookup.find(natives[text])
        value = cells.as_value(cell)
        if not respell and (index is not None or feature.fill == MISSING):
            continue
        declared = None if index is None else spell(values[index])
        if source.notation.is_csv and declared is not None and declared != declared.strip():
            continue  # The config knows better than a CSV file which spaces belong to a value.
        if index is not None and declared not in natives:
            values[index] = value
        elif index is None and feature.fill not in (None, MISSING) and feature.other is None:
            continue
        elif text in rare:
            is_pooled = True
        else:
            values.append(value)
    fill = feature.fill
    if fill is not None and (index := lookup.find(fill)) is not None:
        fill = values[index]
    feature = replace(feature, values=tuple(values), fill=fill)
    if is_pooled:
        feature = with_other_value(feature)
    if fill is None and any(map(is_gap, held)):
        feature = with_missing_value(feature)
    # A variant or a draw that lacks the value gets the first of the user's own marks for that.
    if source.notation.is_csv:
        gap = next(filter(is_gap, held), None)
    elif own.isna().any():
        gap = next(iter(own[own.isna()])) if own.dtype == object else None
    else:  # The value comes from a CSV file, whose mark the model may have learnt as a category.
        marks = Notation.with_blanks(Csv().missing).blanks
        known = (each for each in (*declared_by_model, *held) if isinstance(each, str))
        gap = next((each for each in known if fold(each) in marks), None)
    items = _items(feature, natives, gap, held)
    array = _array(items, own.dtype)
    texts: tuple[str, ...] = ()
    if source.notation.is_csv:
        texts = tuple(dict.fromkeys(spell(each) for each in (*held, *items) if each is not None))
    return feature, TypedColumn(
        label, array.dtype, array.array, texts=texts, has_gaps=None in held, own_dtype=own.dtype
    )


def typed_like(feature: Feature, column: Any) -> TypedColumn:
    """A feature's column in the type of a pandas series and of its cells."""
    if feature.values is None or feature.columns is not None:
        number = feature if feature.columns is None else _FLAG
        is_whole = column.dtype.kind in "iu"
        return _number(number, column.name, column, pa.int64() if is_whole else pa.float64())
    array = _array(_items(feature, {}, None, column.dropna()[:1].tolist()), column.dtype)
    return TypedColumn(column.name, array.dtype, array.array, own_dtype=column.dtype)


def _items(
    feature: Feature, natives: Mapping[str, Any], gap: Any, cells: Iterable[Any]
) -> list[Any]:
    """A category's values as the user's program has them, from its ``natives`` by their spelling.

    A row that holds the pooled value keeps its own cell, so any other value may stand for that.
    """
    holds_bytes = any(isinstance(cell, bytes) for cell in cells)
    values = feature.values or ()
    items = []
    for value in values:
        if value == OTHER == feature.other:
            value = next((each for each in values if each not in (OTHER, MISSING)), value)
        if value == MISSING:
            items.append(gap)
        elif holds_bytes and spell(value).startswith(("b'", 'b"')):
            items.append(ast.literal_eval(spell(value)))
        else:
            items.append(natives.get(spell(value), value))
    return items


def _array(items: list[Any], dtype: Any) -> Any:
    """A series of these values, in the user's dtype unless that would change one."""
    if isinstance(dtype, pd.CategoricalDtype):
        known = {spell(each): each for each in dtype.categories.tolist()}
        items = [None if each is None else known.get(spell(each), each) for each in items]
        new = [each for each in items if each is not None and spell(each) not in known]
        dtype = pd.CategoricalDtype([*dtype.categories, *new], dtype.ordered) if new else dtype
    with suppress(TypeError, ValueError, OverflowError):
        array = pd.Series(items, dtype=dtype)
        pairs = zip(array.tolist(), items, strict=True)
        if all(pd.isna(new) if pd.isna(old) else spell(new) == spell(old) for new, old in pairs):
            return array
    return pd.Series(items)
