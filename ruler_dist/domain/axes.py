"""The domain: every combination of the features' allowed values.

A *row* is a vector of one number per feature, in the user's own units. A category is its index in
``values``, and a missing number is ABSENT. Rows are float32, or float64 where that would round what
a model is given. Backends encode rows for the model; nothing else sees the encoding.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Feature, Value
from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.core.randomness import Stream
from ruler_dist.core.spelling import fold, spell

#: In a row, a number that is missing. NaN would equal nothing, and has its own use in a setting.
ABSENT = math.inf


class Lookup:
    """Finds a value in a list of them: as it is spelled or, failing that, folded."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.places = {spell(value): place for place, value in enumerate(values)}
        self._folded: dict[str, int | None] = {}
        for text, place in self.places.items():
            # A text that folds to two of the values stands for neither.
            self._folded[fold(text)] = None if fold(text) in self._folded else place

    def find(self, value: object) -> int | None:
        text = spell(value)
        return self.places.get(text, self._folded.get(fold(text)))


@dataclass(frozen=True)
class Axis:
    """The values that one feature may take."""

    name: str
    feature: Feature
    low: float
    high: float
    step: float
    whole: bool
    categories: Lookup | None = None

    @classmethod
    def of(cls, name: str, feature: Feature) -> "Axis":
        if feature.values is not None:
            return cls(name, feature, 0, len(feature.values) - 1, 1, True, Lookup(feature.values))
        assert feature.min is not None
        assert feature.max is not None
        whole = feature.type == "integer"
        usual_step = 1 if whole else (feature.max - feature.min) / 100 or 1
        return cls(name, feature, feature.min, feature.max, feature.step or usual_step, whole)

    @property
    def fill(self) -> float | None:
        """What stands for a missing value in a row. A number's may lie outside its range."""
        fill = self.feature.fill
        if fill is None:
            return None
        return float(fill) if self.categories is None else self.categories.find(fill)

    @property
    def stored_places(self) -> list[int]:
        """Of a category that the table holds one-hot, the value that each column stands for."""
        is_short = len(self.feature.columns or ()) < self.size
        dropped = self.number(spell(self.feature.drop)) if is_short else None
        return [place for place in range(self.size) if place != dropped]

    @property
    def may_be_absent(self) -> bool:
        """Whether the grid ends in ABSENT. A fill wins."""
        return bool(self.feature.missing) and self.feature.fill is None

    @property
    def size(self) -> int:
        """The number of points on the grid. The margin keeps 0.3 on a grid of step 0.1."""
        return math.floor((self.high - self.low) / self.step + 1e-9) + 1 + self.may_be_absent

    @property
    def needs_double(self) -> bool:
        """Whether float32 would round a whole value, or a real one by a share of its range."""
        largest = max(-self.low, self.high)
        return largest > 2**24 * (1 if self.whole else (self.high - self.low or largest) / 1e5)

    @property
    def grid_is_complete(self) -> bool:
        """Whether every allowed value lies on the grid."""
        return self.whole and self.step == 1

    def grid(self) -> Doubles:
        return self.at(np.arange(self.size))

    def at(self, places: NDArray[Any]) -> Doubles:
        """The grid's points at some places, as one would write them: 0.3, not 3 times 0.1."""
        values = np.minimum(self.low + self.step * places.astype(np.float64), self.high)
        decimals = max(
            -int(Decimal(repr(each)).as_tuple().exponent) for each in (self.low, self.step)
        )
        if 0 < decimals < 15 - math.log10(max(1, -self.low, self.high)):
            values = values.round(decimals)
        return np.where(self.may_be_absent & (places == self.size - 1), ABSENT, values)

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


class Domain:
    """All the features' axes, also as arrays of shape (features,)."""

    def __init__(self, features: Mapping[str, Feature], *, double: bool = False) -> None:
        """With ``double``, rows are float64 whatever their ranges."""
        self.axes = tuple(Axis.of(name, feature) for name, feature in features.items())
        self.is_double = double or any(axis.needs_double for axis in self.axes)
        self.dtype = np.dtype(np.float64 if self.is_double else np.float32)
        self.features, self.names = dict(features), tuple(features)
        self.low = np.array([axis.low for axis in self.axes], np.float64)
        self.high = np.array([axis.high for axis in self.axes], np.float64)
        self.step = np.array([axis.step for axis in self.axes], np.float64)
        self.is_number = np.array([axis.categories is None for axis in self.axes])
        self.sizes = np.array([float(axis.size) for axis in self.axes])

    def draw(self, stream: Stream, start: int, stop: int) -> Floats:
        """Draws ``start`` to ``stop`` of a stream, uniform on the grid: (draws, features)."""
        if not self.is_double:
            return stream.on_grid(start, stop, self.low, self.step, self.sizes, self.high)
        lots = stream.uniform(start * len(self.axes), stop * len(self.axes))
        return self.at(np.floor(lots.reshape(-1, len(self.axes)) * self.sizes))

    def at(self, places: NDArray[Any]) -> Floats:
        """The rows at these places of each feature's grid: (rows, features)."""
        if not self.is_double:
            return np.asarray(np.minimum(self.low + places * self.step, self.high), np.float32)
        return np.column_stack(
            [axis.at(each) for axis, each in zip(self.axes, places.T, strict=True)]
        )

    def snap(self, rows: Floats) -> Floats:
        """The nearest points of the grid, exactly as ``draw`` would give them."""
        return self.at(np.clip(np.rint((rows - self.low) / self.step), 0, self.sizes - 1))

    def box(self, rows: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """The corners of all that is within reach of each row, and in the domain.

        A fill may lie outside its range. It may then stay there, but go no further out.
        """
        low, high = self.low.astype(self.dtype), self.high.astype(self.dtype)
        return (
            np.maximum(rows - reach, np.minimum(rows, low)),
            np.minimum(rows + reach, np.maximum(rows, high)),
        )
