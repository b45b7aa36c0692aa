"""What a model sees: the columns that a backend makes from a row."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import DTypeLike

from ruler_dist.config.schema import Feature
from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.core.spelling import spell
from ruler_dist.domain.axes import Domain

NOT_HOT = -1

# Beyond this, standard scores leave most people too close together for a network to tell apart.
_HEAVY_TAIL = 5


class Encoding(NamedTuple):
    """For each input column of the model, in arrays of shape (columns,).

    With v the row's value of feature ``source``, a column is 1 where v == ``hot`` and else 0.
    Where ``hot`` is NOT_HOT, it is (v - ``mean``) / ``scale``, after a signed log1p if ``logged``.
    """

    source: Ints
    hot: Floats
    mean: Floats
    scale: Floats
    logged: Mask

    @classmethod
    def of(cls, features: Mapping[str, Feature], dtype: DTypeLike = np.float32) -> "Encoding":
        columns: list[tuple[int, int, float, float, bool]] = []
        for source, feature in enumerate(features.values()):
            if feature.input is False:
                continue
            if feature.encode == "onehot":
                columns += [
                    (source, index, 0, 1, False)
                    for index, value in enumerate(feature.values or ())
                    if feature.drop is None or spell(value) != spell(feature.drop)
                ]
            else:
                logged = feature.transform == "log1p"
                columns.append((source, NOT_HOT, feature.mean or 0, feature.scale or 1, logged))
        table = np.array(columns).reshape(-1, 5).T.astype(dtype, order="C")
        return cls(table[0].astype(np.int64), table[1], table[2], table[3], table[4] > 0)

    @property
    def width(self) -> int:
        return len(self.source)

    @property
    def is_identity(self) -> bool:
        """Whether the columns are a row's first values, as they are."""
        is_changed = (self.hot != NOT_HOT) | (self.mean != 0) | (self.scale != 1) | self.logged
        return np.array_equal(self.source, np.arange(self.width)) and not is_changed.any()

    def take(self, columns: Ints) -> "Encoding":
        return Encoding._make(array[columns] for array in self)

    def inverse(self, domain: Domain) -> tuple[Doubles, Doubles, Mask, Mask]:
        """From columns back to rows: a matrix, an offset, and what to expm1 and to round."""
        is_hot, indices = self.hot != NOT_HOT, np.arange(self.width)
        offset, logged = np.zeros(len(domain.axes)), np.zeros(len(domain.axes), np.bool_)
        for index in np.unique(self.source[is_hot]):  # All zeros stand for the dropped value.
            values = range(len(domain.axes[index].feature.values or ()))
            left = {*values} - {*self.hot[self.source == index].tolist()}
            offset[index] = min(left, default=0)
        matrix = np.zeros((self.width, len(domain.axes)))
        matrix[indices, self.source] = np.where(is_hot, self.hot - offset[self.source], self.scale)
        offset[self.source[~is_hot]], logged[self.source] = self.mean[~is_hot], self.logged
        return matrix, offset, logged, np.array([axis.whole for axis in domain.axes])

    def encode(self, rows: Floats) -> Floats:
        """(rows, features) to (rows, columns), in the wider type of the rows and of ``mean``."""
        values = rows[:, self.source]
        values[:, self.logged] = _log1p(values[:, self.logged])
        scaled = (values - self.mean) / self.scale
        return np.asarray(np.where(self.hot == NOT_HOT, scaled, values == self.hot))


def fit_encoding(features: Mapping[str, Feature], training: Floats) -> dict[str, Feature]:
    """The encoding for a new network: standard scores and one-hot, unless a feature says else."""
    fitted = {}
    for (name, feature), values in zip(features.items(), training.T, strict=True):
        if (
            feature.input is False
            or feature.encode
            or feature.mean is not None
            or feature.scale is not None
        ):
            fitted[name] = feature
        elif feature.type == "category":
            # A value that is not listed then sets no column, and a service need not know of it.
            drop = feature.other if len(feature.values or ()) > 1 else None
            fitted[name] = replace(feature, encode="onehot", drop=drop)
        else:
            if feature.transform or _skew(values) > max(_HEAVY_TAIL, 2 * _skew(_log1p(values))):
                feature, values = replace(feature, transform="log1p"), _log1p(values)
            mean, scale = values.mean(dtype=np.float64), values.std(dtype=np.float64)
            fitted[name] = replace(feature, mean=_short(mean, scale), scale=_short(scale) or 1.0)
    return fitted


def _log1p(values: Floats) -> Floats:
    return np.asarray(np.copysign(np.log1p(np.abs(values)), values))


def _skew(values: Floats) -> float:
    """The standard deviation, in interquartile ranges of the values that are not zero."""
    low, high = np.quantile(values[values != 0], [0.25, 0.75]) if values.any() else (0, 0)
    return float(values.std(dtype=np.float64) / (high - low)) if high > low else 0


def _short(number: float, beside: float = 0) -> float:
    """Seven digits, unless that would move the number by a visible part of another."""
    short = float(f"{number:.7g}")
    return float(number) if 0 < beside < 1e3 * abs(short - number) else short
