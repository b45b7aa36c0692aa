"""The domain: every combination of the features' allowed values.

A *row* is a vector of one number per feature, in the user's own units. A category is its index in
``values``, and a missing number is ABSENT. Rows are float32, or float64 where that would round what
a model is given. Backends encode rows for the model; nothing else sees the encoding.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.images import image_of
from ruler_dist.config.schema import ROW, Feature, Value
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.core.spelling import fold, spell

#: In a row, a number that is missing. NaN would equal nothing, and has its own use in a setting.
ABSENT = math.inf

_MOST_FILLED_IN = 10_000


class Lookup:
    """Finds a value in a list of them: as it is spelled or, failing that, folded."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.places = {spell(value): index for index, value in enumerate(values)}
        self._folded: dict[str, int | None] = {}
        for text, index in self.places.items():
            # A text that folds to two of the values stands for neither.
            self._folded[fold(text)] = None if fold(text) in self._folded else index

    def find(self, value: object) -> int | None:
        text = spell(value)
        index = self.places.get(text, self._folded.get(fold(text)))
        if index is None and isinstance(value, int | float):
            # pandas reads a CSV file's "07" as 7.
            same = [n for each, n in self.places.items() if each.strip().lstrip("0") == text]
            return same[0] if len(same) == 1 else None
        return index


@dataclass(frozen=True)
class Axis:
    """The values that one feature may take.

    Those that are drawn and tried are its *grid*. That runs from ``low`` in even steps and ends at
    ``high``, unless its ``points`` are listed.
    """

    name: str
    feature: Feature
    low: float
    high: float
    step: float
    whole: bool
    categories: Lookup | None = None
    points: tuple[float, ...] | None = None

    @classmethod
    def of(cls, name: str, feature: Feature) -> "Axis":
        if feature.values is not None:
            last = len(feature.values) - 1
            axis = cls(name, feature, 0, last, 1, True, Lookup(feature.values))
            if not (reserved := axis.reserved):
                return axis
            return replace(axis, points=tuple(n for n in range(last + 1) if n not in reserved))
        assert feature.min is not None
        assert feature.max is not None
        whole = feature.type == "integer"
        listed = feature.only or feature.grid
        points = None if listed is None else tuple(sorted(listed))
        if points is not None and len(points) > 1:
            usual_step = float(np.quantile(np.diff(points), 0.5, method="lower"))
        else:
            usual_step = 1 if whole else (feature.max - feature.min) / 100 or 1
        step = feature.step or usual_step
        return cls(name, feature, feature.min, feature.max, step, whole, points=points)

    @property
    def reserved(self) -> list[int]:
        """The indices of a category's values that are nobody's. A row may still hold one."""
        names = {spell(value) for value in self.feature.reserved or ()}
        values = self.feature.values or ()
        return [index for index, value in enumerate(values) if spell(value) in names]

    @property
    def is_estimated(self) -> bool:
        """Whether the rows hold only a chance of each value. Its index in a row is then 0."""
        return self.feature.chances is not None

    @property
    def fill(self) -> float | None:
        """What stands for a missing value in a row. A number's may lie outside its range."""
        fill = self.feature.fill
        if fill is None:
            return None
        return float(fill) if self.categories is None else self.categories.find(fill)

    @property
    def other(self) -> int | None:
        """The index of the value that stands for all that a category does not list."""
        if self.categories is None or self.feature.other is None:
            return None
        return self.categories.find(self.feature.other)

    @property
    def stored_indices(self) -> list[int]:
        """Of a category that the table holds one-hot, the value that each column stands for."""
        count = len(self.feature.values or ())
        is_short = len(self.feature.columns or ()) < count
        dropped = self.number(spell(self.feature.drop)) if is_short else None
        return [index for index in range(count) if index != dropped]

    @property
    def may_be_absent(self) -> bool:
        """Whether the grid ends in ABSENT. A fill wins."""
        return bool(self.feature.missing) and self.feature.fill is None

    @property
    def size(self) -> int:
        """The number of points on the grid."""
        if self.points is not None:
            return len(self.points) + self.may_be_absent
        # Without the margin, rounding could put a second point just below the last.
        return math.ceil((self.high - self.low) / self.step - 1e-6) + 1 + self.may_be_absent

    @property
    def needs_double(self) -> bool:
        """Whether float32 would round a whole value, or a real one by a share of its range."""
        largest = max(-self.low, self.high)
        return largest > 2**24 * (1 if self.whole else (self.high - self.low or largest) / 1e5)

    @property
    def grid_is_complete(self) -> bool:
        """Whether the grid is every whole number from ``low`` to ``high``."""
        return self.whole and self.step == 1 and self.points is None

    @property
    def tries_every_value(self) -> bool:
        """Whether the grid has every value that a person may have."""
        return self.grid_is_complete or self.categories is not None or bool(self.feature.only)

    @property
    def filled_in(self) -> "Axis":
        """With the whole numbers between listed points too, since a row may hold one of them."""
        if self.points is None or not self.whole or self.high - self.low >= _MOST_FILLED_IN:
            return self
        return replace(self, step=1, points=None)

    def grid(self) -> Doubles:
        return self.at(np.arange(self.size))

    def at(self, indices: NDArray[Any]) -> Doubles:
        """The grid's points at some indices, as one would write them: 0.3, not 3 times 0.1."""
        if self.points is not None:
            values = np.array(self.points, np.float64).take(indices.astype(np.intp), mode="clip")
        else:
            values = self.low + self.step * indices.astype(np.float64)
            decimals = max(
                -int(Decimal(repr(each)).as_tuple().exponent) for each in (self.low, self.step)
            )
            if 0 < decimals < 15 - math.log10(max(1, -self.low, self.high)):
                values = values.round(decimals)
            values = np.minimum(values, self.high)
        return np.where(self.may_be_absent & (indices == self.size - 1), ABSENT, values)

    def number(self, value: Value) -> float | None:
        """What stands for ``value`` in a row, or None if the feature cannot take it."""
        if self.categories is not None:
            return self.categories.find(value)
        try:
            number = float({"false": 0, "true": 1}.get(spell(value), value))
        except ValueError:
            return None
        allowed = self.low <= number <= self.high and not (self.whole and number % 1)
        return number if allowed else None


class EvenGrid(NamedTuple):
    """Place p of each feature is min(low + p * step, high). The arrays are of shape (features,).

    A feature whose points are listed counts 0, 1, 2 and so on here, to be looked up afterwards.
    """

    low: Doubles
    step: Doubles
    sizes: Doubles
    high: Doubles


class Domain:
    """All the features' axes, also as arrays of shape (features,)."""

    def __init__(self, features: Mapping[str, Feature], *, double: bool = False) -> None:
        """With ``double``, rows are float64 whatever their ranges."""
        self.axes = tuple(Axis.of(name, feature) for name, feature in features.items())
        self.is_double = double or any(axis.needs_double for axis in self.axes)
        self.dtype = np.dtype(np.float64 if self.is_double else np.float32)
        self.features, self.names = dict(features), tuple(features)
        self.image = image_of(features)
        self.low = np.array([axis.low for axis in self.axes], np.float64)
        self.high = np.array([axis.high for axis in self.axes], np.float64)
        self.step = np.array([axis.step for axis in self.axes], np.float64)
        self.is_number = np.array([axis.categories is None for axis in self.axes])
        self.sizes = np.array([float(axis.size) for axis in self.axes])
        #: By the feature's index, each grid that is not one of even steps.
        self.listed = {n: axis.grid() for n, axis in enumerate(self.axes) if axis.points}
        is_listed = np.array([bool(axis.points) for axis in self.axes], np.bool_)
        self.even = EvenGrid(
            np.where(is_listed, 0, self.low),
            np.where(is_listed, 1, self.step),
            self.sizes,
            np.where(is_listed, self.sizes - 1, self.high),
        )
        self._last_number = self.sizes - 1 - [axis.may_be_absent for axis in self.axes]

    def draw(self, stream: Stream, start: int, stop: int) -> Floats:
        """Draws ``start`` to ``stop`` of a stream, uniform on the grid: (draws, features)."""
        if not self.is_double:
            return self._look_up(stream.on_grid(start, stop, *self.even))
        # A row's number takes no lot, so every kind of model is judged on the same draws.
        width = len(self.axes) - (self.names[-1] == ROW)
        uniforms = np.zeros((stop - start, len(self.axes)))
        uniforms[:, :width] = stream.uniform(start * width, stop * width).reshape(-1, width)
        return self.at(np.floor(uniforms * self.sizes))

    def at(self, indices: NDArray[Any]) -> Floats:
        """The rows at these indices of each feature's grid: (rows, features)."""
        if not self.is_double:
            low, step, _, high = self.even
            return self._look_up(np.minimum(low + indices * step, high).astype(np.float32))
        return np.column_stack(
            [axis.at(each) for axis, each in zip(self.axes, indices.T, strict=True)]
        )

    def indices(self, rows: Floats) -> Doubles:
        """The index of each value's nearest point on its grid: (rows, features)."""
        indices = np.clip(np.rint((rows - self.low) / self.step), 0, self._last_number)
        # The last step may be a short one.
        before_last = self.low + (self._last_number - 1) * self.step
        indices = np.where(rows > (before_last + self.high) / 2, self._last_number, indices)
        for feature, points in self.listed.items():
            indices[:, feature] = np.searchsorted((points[:-1] + points[1:]) / 2, rows[:, feature])
        return np.where(rows == ABSENT, self.sizes - 1, indices)

    def snap(self, rows: Floats) -> Floats:
        """The nearest points of the grid, exactly as ``draw`` would give them."""
        return self.at(self.indices(rows))

    def bounded(self, rows: Floats) -> Floats:
        """Within each feature's range. A missing number lies a step above it."""
        return np.clip(rows, self.low, self.high + self.step).astype(rows.dtype)

    def stepped(self, rows: Floats, features: Ints, up: Ints) -> Floats:
        """Each row moved by a step of one feature: up or down or, at an edge, the other way."""
        moved, numbers = rows.copy(), np.arange(len(rows))
        own, unit = rows[numbers, features], self.step[features]
        rises = (own - unit / 2 < self.low[features]) | (
            (up > 0) & (own + 0.999 * unit <= self.high[features])
        )
        moved[numbers, features] = own + np.where(rises, unit, -unit)
        for feature, points in self.listed.items():
            which, last = features == feature, len(points) - 1
            index = np.searchsorted((points[:-1] + points[1:]) / 2, own[which])
            rises = (index == 0) | ((up[which] > 0) & (index < last))
            moved[which, feature] = points.take(index + np.where(rises, 1, -1), mode="clip")
        return moved

    def box(self, rows: Floats, radius: Floats) -> tuple[Floats, Floats]:
        """The corners of all that is within reach of each row, and in the domain.

        A fill may lie outside its range. It may then stay there, but go no further out.
        """
        low, high = self.low.astype(self.dtype), self.high.astype(self.dtype)
        return (
            np.maximum(rows - radius, np.minimum(rows, low)),
            np.minimum(rows + radius, np.maximum(rows, high)),
        )

    def _look_up(self, rows: Floats) -> Floats:
        """Replace the index of each listed feature by its point."""
        for feature, points in self.listed.items():
            rows[:, feature] = points.take(rows[:, feature].astype(np.intp))
        return rows
