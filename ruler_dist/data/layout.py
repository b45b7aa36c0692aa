"""Which columns a model takes, and reading those cells of real rows as pandas has them."""

import itertools
import re
import weakref
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.spelling import fold
from ruler_dist.domain.real_rows import Cells
from ruler_dist.domain.rows import Rows

if TYPE_CHECKING:  # Arrow is slow to import, and most workers need none.
    import pyarrow as pa

    from ruler_dist.data.sources import Source

# Each source has a range of row numbers of its own, so a number stands for one row everywhere.
_first_numbers: "weakref.WeakKeyDictionary[Source, int]" = weakref.WeakKeyDictionary()
# Each source has a range of row numbers of its own, so a number stands for one row everywhere.
_SOURCES = 1 << 15
_ROWS_PER_SOURCE = 1 << 37
_opened = itertools.count()
_HEAD_ROWS = 65_536


def columns_taken(config: Config, stated: tuple[str, ...] | None) -> tuple[str, ...]:
    """Those that the model has ``stated``, or else the config's, or else those of the features."""
    inputs = {key: each for key, each in config.features.items() if each.input is not False}
    features = tuple(name for key, each in inputs.items() for name in each.columns or [key])
    return stated or config.model.columns or features


def match_columns(wanted: Iterable[str], held: Iterable[Hashable]) -> dict[str, Any]:
    """For each wanted name that a table holds, in their order, the table's own name.

    Case and spaces may differ. LightGBM and ONNX also write ``a_b`` for ``a b`` and ``a-b``.
    """
    held = list(held)
    found: dict[str, Any] = {}
    wanted = waiting = list(wanted)
    for respell in (str, fold, _letters):
        spelled: dict[str, list[Hashable]] = {}
        for name in held:
            spelled.setdefault(respell(str(name)), []).append(name)
        for name in waiting:
            if len(matches := spelled.get(respell(name), [])) == 1:
                found[name] = matches[0]
        waiting = [name for name in waiting if name not in found]
        if not waiting:
            break
        taken = set(found.values())
        held = [name for name in held if name not in taken]
    return {name: found[name] for name in wanted if name in found}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def held_frame(table: object) -> Any:
    """A table that was given in memory as a pandas frame, or None if it is an Arrow one."""
    import pandas as pd

    if isinstance(table, np.ndarray):
        return pd.DataFrame(table).infer_objects()
    if type(table).__module__.startswith("polars"):
        return table.to_pandas()  # type: ignore[attr-defined]
    if not isinstance(table, pd.DataFrame):
        return None
    sparse = sparse_types(table)
    return table.astype({name: kind.subtype for name, kind in sparse.items()}) if sparse else table


def sparse_types(table: Any) -> dict[Hashable, Any]:
    """The dtypes of a pandas frame's sparse columns. Cells are held dense, and given sparse."""
    if not hasattr(table, "iloc"):
        return {}
    return {name: kind for name, kind in table.dtypes.items() if hasattr(kind, "fill_value")}


class Head:
    """The first rows of a source as pandas has them, which are read only if they are asked for."""

    def __init__(self, source: "Source") -> None:
        self._source = source
        self.is_of_file = source.original is None

    @property
    def may_have_categories(self) -> bool:
        """False if no column can have pandas' dtype for them."""
        kinds = self._source.schema.types
        return not self.is_of_file or any(hasattr(kind, "index_type") for kind in kinds)

    @cached_property
    def frame(self) -> Any:
        source = self._source
        if (held := held_frame(source.original)) is not None:
            return held.iloc[:_HEAD_ROWS]
        batches = (batch for batch, _ in source.batches(None))
        frame = next(batches, source.schema.empty_table()).to_pandas()
        if source.notation.is_csv:
            for name in frame.select_dtypes(exclude=["number", "bool"]):
                texts = frame[name].astype(str).str.strip().str.casefold()
                frame[name] = frame[name].mask(texts.isin(source.notation.blanks))
        return frame


def in_dtype(column: Any, dtype: Any) -> Any:
    """A series in a dtype. ``astype`` would leave equal categories in another order as they are."""
    if hasattr(dtype, "categories") and hasattr(column, "cat"):
        if column.cat.categories.equals(dtype.categories):
            return column
        return column.cat.set_categories(dtype.categories, ordered=dtype.ordered)
    return column if column.dtype == dtype else column.astype(dtype)


@dataclass(frozen=True)
class Layout:
    """The ``columns`` that a model takes, in its order.

    ``dtypes`` has, by a file's location, those that pandas would find for the whole of it. The
    ``parsed`` columns are numbers, whatever type a CSV file's cells were given.
    """

    columns: tuple[str, ...]
    dtypes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    parsed: frozenset[str] = frozenset()

    def of(self, source: "Source") -> "CellReader":
        if source not in _first_numbers:
            _first_numbers[source] = 1 + next(_opened) % _SOURCES * _ROWS_PER_SOURCE
        names = match_columns(self.columns, source.schema.names)
        frame = held_frame(source.original)
        if frame is not None:
            labels = {str(label): label for label in frame.columns}
            frame = frame[[labels[own] for own in names.values()]].set_axis(list(names), axis=1)
        elif source.notation.is_csv:
            is_text = {own for own in names.values() if source.schema.field(own).type == "string"}
            names = {
                k: own for k, own in names.items() if k not in self.parsed or own not in is_text
            }
        dtypes = self.dtypes.get(source.location, {})
        return CellReader(names, frame, dtypes, _first_numbers[source], source.saved_index)


@dataclass(frozen=True)
class CellReader:
    """Reads the cells of one source: from the user's own ``frame``, or else from its batches.

    ``names`` has the source's name for each of the model's columns, and ``index`` the columns in
    which a file holds a frame's index.
    """

    names: Mapping[str, str]
    frame: Any
    dtypes: Mapping[str, Any]
    first_number: int
    index: tuple[str, ...] = ()

    @property
    def needs(self) -> list[str]:
        """The columns that a batch must hold."""
        return [] if self.frame is not None else [*self.names.values(), *self.index]

    def attach(self, rows: Rows, batch: "pa.RecordBatch", start: int) -> Rows:
        """Rows that were read from a batch, which starts at row ``start``, with their cells."""
        return replace(rows, cells=self._read(batch, start, rows.features))

    def _read(self, batch: "pa.RecordBatch", start: int, features: Floats) -> Cells:
        """The last of the ``features`` is each row's index in the batch, and becomes its number."""
        indices: Ints = features[:, -1].astype(np.int64)
        features[:, -1] += self.first_number + start
        if self.frame is not None:
            return Cells(self.frame.take(start + indices), features.copy())
        frame = batch.select(list(self.names.values())).take(indices).to_pandas()
        frame = frame.reset_index(drop=True).set_axis(list(self.names), axis=1)
        if self.index:
            levels = batch.select(list(self.index)).take(indices).to_pandas()
            frame.index = levels.set_index(list(self.index)).index
        for name in self.dtypes.keys() & self.names.keys():
            frame[name] = in_dtype(frame[name], self.dtypes[name])
        return Cells(frame, features.copy())
