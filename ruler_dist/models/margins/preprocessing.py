"""From rows to the matrix that a model's last step computes with, and where each feature lies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.trees.forest import Replacement
from ruler_dist.models.margins.lineage import Sources
from ruler_dist.models.margins.parameters import UnreadableError
from ruler_dist.models.margins.terms import Varied

_CELLS_AT_ONCE = 1 << 20
_MOST_ROWS_AT_ONCE = 1 << 14
_MOST_LINKED_VALUES = 10_000


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The ``stages`` lead from rows to the matrix. ``draw`` is any row that the model takes."""

    domain: Domain
    stages: tuple[Callable[[Any], Any], ...]
    sources: Sources
    draw: Floats
    _cells: dict[tuple[int, bytes], Doubles] = field(default_factory=dict)

    @property
    def rows_at_once(self) -> int:
        return max(64, min(_MOST_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(self.sources)))

    def matrix(self, rows: Floats) -> Doubles:
        parts = [np.empty((0, len(self.sources))), *map(self.stages[-1], self.batches(rows))]
        return parts[-1] if len(parts) == 2 else np.concatenate(parts)

    def batches(self, rows: Floats) -> Iterator[Any]:
        """What the last step is given, as a frame or a matrix for some of the rows at a time."""
        for start in range(0, len(rows), self.rows_at_once):
            inputs = rows[start : start + self.rows_at_once]
            for stage in self.stages[:-1]:
                inputs = stage(inputs)
            yield inputs

    def columns(self, feature: int) -> Ints:
        """Those that hold a feature, and nothing else."""
        columns = [n for n, each in enumerate(self.sources) if feature in each]
        if any(len(self.sources[n]) > 1 for n in columns):
            name = self.domain.names[feature]
            raise UnreadableError(f"a step of its pipeline may mix {name!r} with other columns")
        return np.array(columns, np.int64)

    def cells(self, feature: int, values: Floats) -> Doubles:
        """What a feature's columns hold for some of its values: (values, columns)."""
        distinct, indices = np.unique(values, return_inverse=True)
        if (key := (feature, distinct.tobytes())) not in self._cells:
            rows = np.tile(self.draw, (len(distinct), 1))
            rows[:, feature] = distinct
            self._cells[key] = self.matrix(rows)[:, self.columns(feature)]
        return self._cells[key][indices]

    def replacement(self, features: Sequence[int], table: Floats) -> Replacement:
        """For a table that has a value for each of some features: (settings, features)."""
        columns = [np.empty(0, np.int64), *map(self.columns, features)]
        cells = [np.empty((len(table), 0)), *map(self.cells, features, table.T)]
        return np.concatenate(columns), np.hstack(cells)

    def varied(self, variants: Variants, table: Floats) -> list[Varied]:
        """The features of a table that gives each of them a value in every setting."""
        effects = {link.feature: link.effects for link in variants.links}
        found = []
        for feature, values in zip(variants.varying, table.T, strict=True):
            varied = Varied(self.columns(feature), self.cells(feature, values))
            if feature in effects and len(varied.columns):
                axis = self.domain.axes[feature]
                if axis.size > _MOST_LINKED_VALUES:
                    raise UnreadableError(f"the linked feature {axis.name!r} has too many values")
                every = np.union1d(axis.grid(), effects[feature])
                moves = np.isin(every, effects[feature])
                varied = varied._replace(values=self.cells(feature, every), moves=moves)
            found.append(varied)
        return found
