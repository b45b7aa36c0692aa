"""What a model sees: the columns that an engine makes from a row."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ruler_dist.arrays import Floats, Ints
from ruler_dist.config.schema import Feature, spell

NOT_HOT = -1


class Encoding(NamedTuple):
    """For each input column of the model, in arrays of shape (columns,).

    With v the row's value of feature ``source``, a column is 1 where v == ``hot`` and else 0.
    Where ``hot`` is NOT_HOT, it is (v - ``mean``) / ``scale``.
    """

    source: Ints
    hot: Floats
    mean: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Mapping[str, Feature]) -> "Encoding":
        columns: list[tuple[int, int, float, float]] = []
        for source, feature in enumerate(features.values()):
            if feature.encode == "onehot":
                columns += [
                    (source, place, 0, 1)
                    for place, value in enumerate(feature.values or ())
                    if feature.drop is None or spell(value) != spell(feature.drop)
                ]
            else:
                columns.append((source, NOT_HOT, feature.mean or 0, feature.scale or 1))
        sources, hot, mean, scale = np.array(columns).reshape(-1, 4).T.astype(np.float32, order="C")
        return cls(sources.astype(np.int64), hot, mean, scale)

    @property
    def width(self) -> int:
        return len(self.source)

    def take(self, columns: Ints) -> "Encoding":
        return Encoding(
            self.source[columns], self.hot[columns], self.mean[columns], self.scale[columns]
        )

    def encode(self, rows: Floats) -> Floats:
        """(rows, features) to (rows, columns)."""
        values = rows[:, self.source]
        return np.where(self.hot == NOT_HOT, (values - self.mean) / self.scale, values == self.hot)


def fit_encoding(features: Mapping[str, Feature], training: Floats) -> dict[str, Feature]:
    """The encoding for a new network: standard scores and one-hot, unless a feature says else."""
    fitted = {}
    for (name, feature), values in zip(features.items(), training.T, strict=True):
        if feature.encode or feature.mean is not None or feature.scale is not None:
            fitted[name] = feature
        elif feature.type == "category":
            fitted[name] = replace(feature, encode="onehot")
        else:
            mean, scale = values.mean(dtype=np.float64), values.std(dtype=np.float64)
            fitted[name] = replace(feature, mean=_short(mean), scale=_short(scale) or 1.0)
    return fitted


def _short(number: float) -> float:
    return float(f"{number:.7g}")
