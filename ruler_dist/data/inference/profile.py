"""One pass over a table, which sums up each column in bounded memory."""

import functools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ruler_dist.config.checks import MAX_VALUES
from ruler_dist.core.errors import InputError
from ruler_dist.core.randomness import seeded
from ruler_dist.core.spelling import fold, spell
from ruler_dist.data import cells
from ruler_dist.data.cells import Origin
from ruler_dist.data.shards import Stretch
from ruler_dist.data.sources import Source

#: The distinct numbers that are counted for a column, which bounds the memory.
MOST_NUMBERS = 1000

# Enough for percentiles.
_SAMPLE_ROWS = 20_000
# A wide table gets fewer rows, which bounds the memory.
_SAMPLE_CELLS = 4_000_000


@dataclass
class Column:
    """What a column holds.

    ``counts`` stops growing once it is past MAX_VALUES. ``sample`` has the same rows in every
    column, with None for a blank. The range holds only where there is no ``not_a_number``, which
    is the error that reading the column as numbers gives. So do the counted ``numbers``, which
    stop growing once they are past MOST_NUMBERS, and the ``sampled_numbers``.
    """

    name: str
    kind: pa.DataType
    categorical: bool
    counts: Counter[Any] = field(default_factory=Counter)
    rows: int = 0
    blanks: int = 0
    sample: list[Any] = field(default_factory=list)
    not_a_number: InputError | None = None
    low: float = math.inf
    high: float = -math.inf
    whole: bool = True
    numbers: Counter[float] = field(default_factory=Counter)
    sampled_numbers: list[float] = field(default_factory=list)
    #: Whether ``counts``, and ``numbers``, have stopped growing.
    has_too_many_values: bool = False
    has_too_many_numbers: bool = False

    @property
    def is_binary(self) -> bool:
        in_range = 0 <= self.low <= self.high <= 1
        return self.not_a_number is None and self.whole and in_range

    @property
    def present(self) -> list[Any]:
        return [value for value in self.sample if value is not None]

    @property
    def ones(self) -> list[bool]:
        """Which of the sampled rows are 1."""
        return [fold(spell(value)) in ("1", "true") for value in self.sample]

    def continued(self) -> "Column":
        """An empty one for further rows, which leaves out what this one needs no more of."""
        return Column(
            self.name,
            self.kind,
            self.categorical,
            not_a_number=self.not_a_number,
            has_too_many_values=self.has_too_many_values,
            has_too_many_numbers=self.has_too_many_numbers,
        )

    def extend(self, more: "Column") -> None:
        """Take in what one that was ``continued`` has found."""
        self.rows += more.rows
        self.sample += more.sample
        if not self.has_too_many_values:
            self.counts.update(more.counts)
            self.blanks += more.blanks
            self.has_too_many_values = len(self.counts) > MAX_VALUES
        if not self.has_too_many_numbers:
            self.numbers.update(more.numbers)
            self.has_too_many_numbers = len(self.numbers) > MOST_NUMBERS
        self.not_a_number = self.not_a_number or more.not_a_number
        self.sampled_numbers += more.sampled_numbers
        self.low, self.high = min(self.low, more.low), max(self.high, more.high)
        self.whole &= more.whole

    def add(self, column: pa.Array, origin: Origin, sampled: np.ndarray) -> None:
        self.rows += len(column)
        values, indices = cells.distinct(column.take(sampled))
        values = [None if origin.is_blank(value) else value for value in values]
        self.sample += [values[index] for index in indices.tolist()]
        if not self.has_too_many_values:
            counts = cells.count_values(column, origin)
            self.counts.update(counts)
            self.blanks += len(column) - counts.total()
            self.has_too_many_values = len(self.counts) > MAX_VALUES
        if self.not_a_number is None:
            try:
                numbers = cells.numbers(column, self.name, origin)
            except InputError as error:
                self.not_a_number = error
                return
            if (endless := np.abs(numbers) > 1e38).any():
                problem = "is too large for a model. Correct the row, or empty the cell."
                origin.refuse("out_of_range", int(endless.argmax()), self.name, problem)
            self.sampled_numbers += numbers[sampled][~np.isnan(numbers[sampled])].tolist()
            if len(numbers := numbers[~np.isnan(numbers)]):
                if not self.has_too_many_numbers:
                    distinct, rows = np.unique(numbers, return_counts=True)
                    counted = zip(
                        distinct[: MOST_NUMBERS + 1].tolist(), rows.tolist(), strict=False
                    )
                    self.numbers.update(dict(counted))
                    self.has_too_many_numbers = len(self.numbers) > MOST_NUMBERS
                self.low, self.high = min(self.low, numbers.min()), max(self.high, numbers.max())
                self.whole &= bool((numbers == np.floor(numbers)).all())


def profile(source: Source, names: list[str], label: str | None) -> dict[str, Column]:
    """Rows without a ``label``, such as a row of totals, are left out as they are in training."""
    # Parquet keeps no dictionary for numbers, but pandas notes which columns were categoricals.
    noted = (source.schema.pandas_metadata or {}).get("columns", [])
    categoricals = {each["field_name"] for each in noted if each["pandas_type"] == "categorical"}
    columns = {
        name: Column(name, kind, name in categoricals or pa.types.is_dictionary(kind))
        for name in names
        for kind in [source.schema.field(name).type]
    }
    share = min(_SAMPLE_ROWS, _SAMPLE_CELLS / len(names)) / source.rows
    # The first stretch shows which columns have too many values to count, which spares the rest.
    stretches = source.stretches(names)
    for some in stretches[:1], stretches[1:]:
        blank = [each.continued() for each in columns.values()]
        for found in source.parallel_map(functools.partial(_profile, blank, label, share), some):
            for column, more in zip(columns.values(), found, strict=True):
                column.extend(more)
    if not columns[names[0]].rows:
        raise InputError("no_rows", f"No row of {source.location} has a label in {label!r}.")
    return columns


def _profile(
    blank: list[Column], label: str | None, share: float, stretch: Stretch
) -> list[Column]:
    columns = [each.continued() for each in blank]
    stream, first = seeded(0, "profile"), stretch.first_row
    for batch, origin in stretch:
        if label is not None:
            values, indices = cells.coded(batch.column(label))
            kept = np.flatnonzero(~np.array([*map(origin.is_blank, values)], np.bool_)[indices])
            if len(kept) < len(batch):
                batch, origin = batch.take(kept), replace(origin, kept=kept)
        sampled = np.flatnonzero(stream.uniform(first, first + len(batch)) < share)
        for column, array in zip(columns, batch.columns, strict=True):
            column.add(array, origin, sampled)
        first += len(batch)
    return columns
