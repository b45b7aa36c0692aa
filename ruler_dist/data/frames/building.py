"""From rows to what a model that takes a frame is given.

A real row is the user's own row. A variant is that row with the cells that differ replaced, by
values of the same type. A draw is made of such values throughout, and borrows from a real row the
columns that are no features, such as an identifier or a date.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from ruler_dist.config.schema import ROW, Value
from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.core.errors import RunError
from ruler_dist.core.randomness import row_hashes
from ruler_dist.data.cells import as_value
from ruler_dist.data.frames.typed_columns import TypedColumn
from ruler_dist.data.layout import in_dtype, match_columns, sparse_types
from ruler_dist.domain.decoding import columns_of
from ruler_dist.domain.fills import MISSING
from ruler_dist.domain.real_rows import find_cells
from ruler_dist.domain.variants import Variants

Container = Literal["pandas", "numpy", "polars"]


@dataclass(frozen=True)
class Frames:
    """Builds a model's frames. Columns go by the names of ``labels`` until the last step.

    Attributes:
        labels: What the model calls each of its columns, in its order.
        features: The feature that each column holds. Any other column is passed through.
        typed: The type and the values of each feature's column, by the config's name for it.
        donors: The passed columns of a few real rows.
        heeded: Those of the passed columns that were seen to change a result.
        overwrites: In a wrapper, what it averages over. Those cells are always written anew.
        readings: By column, a last change, such as how pandas reads a CSV file's text.
        polars_types: The types of the user's polars frame.
        sparse: By column, the value that the user's sparse column leaves out.
        has_index: Whether the user's frame has an index of its own.
        gives_index: Whether the model gets that index. Only real rows have one.
    """

    variants: Variants
    labels: Mapping[str, Hashable]
    features: Mapping[str, tuple[int, str]]
    typed: Mapping[str, TypedColumn]
    donors: Any = None
    used_cells: tuple[str, ...] = ()
    overwrites: Variants | None = None
    readings: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    container: Container = "pandas"
    polars_types: Mapping[Any, Any] = field(default_factory=dict)
    sparse: Mapping[str, Any] = field(default_factory=dict)
    has_index: bool = False
    gives_index: bool = False

    @classmethod
    def of(
        cls,
        variants: Variants,
        columns: Sequence[str],
        held: Mapping[str, Hashable],
        typed: Mapping[str, TypedColumn],
        table: Any,
        *,
        stated: Sequence[str] | None,
    ) -> "Frames":
        """For a model that takes these ``columns``, and has ``stated`` their names or not.

        ``held`` has the label of each in the user's ``table``, if that has it.
        """
        features = {
            name: index
            for index, axis in enumerate(variants.domain.axes)
            if axis.feature.input is not False
            for name in axis.feature.columns or [axis.name]
        }
        indices = {
            name: (features[own], own) for name, own in match_columns(columns, features).items()
        }
        labels = {
            name: name if stated else held.get(name, name)
            for name in columns
            if name in indices or name in held
        }
        if isinstance(table, np.ndarray):
            return cls(variants, labels, indices, typed, container="numpy")
        if not type(table).__module__.startswith("polars"):
            kinds = sparse_types(table)
            sparse = {name: kinds[own].fill_value for name, own in held.items() if own in kinds}
            return cls(variants, labels, indices, typed, sparse=sparse)
        types = {str(labels[name]): table.schema[held[name]] for name in labels if name in held}
        return cls(variants, labels, indices, typed, container="polars", polars_types=types)

    @property
    def passed(self) -> list[str]:
        return [name for name in self.labels if name not in self.features]

    def __call__(self, rows: Floats) -> Any:
        frame = self._frame(rows)
        for name, reading in self.readings.items():
            frame[name] = reading(frame[name])
        for name in self.sparse.keys() & self.labels.keys():
            frame[name] = pd.arrays.SparseArray(frame[name], fill_value=self.sparse[name])
        if self.gives_index:
            frame.index = self._own_index(rows)
        if self._is_renamed:
            frame.columns = list(self.labels.values())
        if self.container == "numpy":
            return frame.to_numpy()
        if self.container == "polars":
            import polars

            return polars.from_pandas(frame).cast(self.polars_types)
        return frame

    def read_values(self) -> dict[str, list[Value | None]]:
        """By feature, its values as a reading of a CSV file gives them, if that changes any."""
        found = {}
        for name, (index, own) in self.features.items():
            values = self.variants.domain.axes[index].feature.values
            if name in self.readings and own in self.typed and self.typed[own].texts and values:
                read = self.readings[name](self.typed[own].of(np.arange(len(values)))).tolist()
                cells = [None if pd.isna(each) else as_value(each) for each in read]
                if cells != [None if each == MISSING else each for each in values]:
                    found[own] = cells
        return found

    def respelled(self, cells: Mapping[str, list[Value | None]]) -> "Frames":
        """With such values for the features of a table that is no CSV file."""
        typed = dict(self.typed)
        for name, values in cells.items():
            if not (column := typed.get(name, TypedColumn(name))).texts:
                typed[name] = column.starting_with(values)
        return replace(self, typed=typed)

    def through(self, step: Callable[[Any], Any], rows: Floats) -> Any:
        return step(self(rows))

    def series(self, index: int, numbers: Floats) -> Iterator[tuple[str, Any]]:
        """The config's name and the content of each column that holds a feature."""
        axis = self.variants.domain.axes[index]
        if axis.feature.columns is None and axis.name in self.typed:
            yield axis.name, self.typed[axis.name].of(numbers)
            return
        for name, array in columns_of(axis, np.ascontiguousarray(numbers)).items():
            typed = self.typed.get(name)
            yield name, array.to_pandas() if typed is None else typed.of(array.to_numpy())

    @cached_property
    def _is_renamed(self) -> bool:
        return any(name != label for name, label in self.labels.items())

    @cached_property
    def _columns_by_index(self) -> dict[int, dict[str, str]]:
        """For each feature that the model takes, the model's name for each of its columns."""
        found: dict[int, dict[str, str]] = {}
        for name, (index, own) in self.features.items():
            found.setdefault(index, {})[own] = name
        return found

    def _frame(self, rows: Floats) -> Any:
        frame, read = self._real(rows)
        is_new = self._rewritten(rows) | (rows != read)
        is_partial = len(frame.columns) < len(self.labels)
        added = {}
        for index, names in self._columns_by_index.items():
            is_lacking = is_partial and any(name not in frame for name in names.values())
            if not (is_lacking or is_new[:, index].any()):
                continue
            changed = is_new[:, index]
            # A cell that stays may have a code that the feature does not know.
            numbers = np.where(
                changed | is_lacking, rows[:, index], self.variants.domain.low[index]
            )
            for own, column in self.series(index, numbers):
                if own not in names:
                    continue
                if names[own] in frame:
                    frame[names[own]] = _mixed(frame[names[own]], column, changed)
                else:
                    added[names[own]] = column
        if not added:
            return frame
        return pd.DataFrame({n: added[n] if n in added else frame[n] for n in self.labels})

    def _real(self, rows: Floats) -> tuple[Any, Floats]:
        """The real row behind each row, and the features that it was read as: NaN for a draw."""
        read = np.full_like(rows, np.nan)
        parts, filled = [], []
        is_numbered = self.variants.domain.names[-1] == ROW
        for which, cells, indices in find_cells(rows[:, -1]) if is_numbered else ():
            read[which] = cells.features[indices]
            parts.append(cells.frame.take(indices))
            filled.append(which)
        others = np.flatnonzero(np.isnan(read[:, -1]))
        if len(others) and is_numbered and self.used_cells and rows[others, -1].any():
            raise RunError("internal", "A real row reached the model without its own cells.")
        if not parts:
            return self._borrowed(rows), read
        if len(others):
            # A draw among real rows starts as a copy of one, and all its features are written anew.
            copies = parts[0].take(np.zeros(len(others), np.intp)).reset_index(drop=True)
            parts.append(copies.assign(**self._borrowed(rows[others])))
            filled.append(others)
        frame = parts[0]
        if len(parts) > 1:
            frame = pd.concat(parts).take(np.argsort(np.concatenate(filled)))
        frame.index = pd.RangeIndex(len(rows))
        return frame, read

    def _own_index(self, rows: Floats) -> Any:
        found = list(find_cells(rows[:, -1]))
        first, *others = (cells.frame.index.take(indices) for _, cells, indices in found)
        return first.append(others).take(np.argsort(np.concatenate([each[0] for each in found])))

    def _borrowed(self, rows: Floats) -> Any:
        """The passed columns for some draws. A draw's variants borrow from the same donor."""
        if self.donors is None or not len(self.donors.columns):
            return pd.DataFrame(index=pd.RangeIndex(len(rows)))
        steady: Ints = np.delete(np.arange(rows.shape[1]), self.variants.varying)
        chosen = row_hashes(rows, steady) % np.uint64(len(self.donors))
        return self.donors.take(chosen.astype(np.intp)).reset_index(drop=True)

    def _rewritten(self, rows: Floats) -> Mask:
        """The cells that are written anew although their feature is as it was read."""
        marked = np.zeros(rows.shape, np.bool_)
        for index in self._filled:
            marked[:, index] = rows[:, index] == self.variants.domain.axes[index].fill
        if self.overwrites is not None:
            marked[:, self.overwrites.varying] |= self.overwrites.movable(rows)
        return marked

    @cached_property
    def _filled(self) -> list[int]:
        """The features whose missing and unseen values a fill replaces."""
        axes = self.variants.domain.axes
        return [n for n, axis in enumerate(axes) if axis.feature.fill not in (None, MISSING)]


def _mixed(real: Any, new: Any, changed: Mask) -> Any:
    """The new cells where they are ``changed``, and else the real ones."""
    if changed.all():
        return new
    if hasattr(new, "cat") and hasattr(real, "cat"):
        categories = new.cat.categories.append(real.cat.categories).unique()
        new = new.cat.set_categories(categories)
        real = in_dtype(real, new.dtype)
    elif new.dtype != real.dtype:
        both = pd.concat([real, new], ignore_index=True)
        return both.take(np.arange(len(real)) + len(real) * changed).reset_index(drop=True)
    cells = real.array.copy()
    cells[changed] = new.array[changed]
    return pd.Series(cells, dtype=real.dtype)
