"""What the small networks read of a row: every feature but the attributes and the identifiers.

A number is a standard score, and a short category is one-hot. A feature with many values, such as
a postcode, enters by a table of what is usual among the people who hold each value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.config.schema import ROW
from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.correction import input_arrays, inputs_of
from ruler_dist.domain.encoding import NOT_HOT
from ruler_dist.domain.variants import Variants
from ruler_dist.proxies.target_encoding import Targets, ValueMeans, is_code

# A category with more values is target-encoded, since its one-hot columns would be mostly noise.
_MOST_HOT = 32
# A number is clipped so many standard deviations from its mean, so that no outlier rules a fit.
_CLIP_DEVIATIONS = 5
# Beyond this skewness, as incomes have it, a number's logarithm is an input too.
_LOGGED_SKEWNESS = 1.5
# An upper bound that only a missing number, which is infinite, reaches.
_MISSING = 1e29
_CELLS_AT_ONCE = 1 << 16


class _Column(NamedTuple):
    """One column of an ``Encoding``, with bounds on the value that goes in."""

    feature: str
    low: float
    high: float
    hot: float = NOT_HOT
    mean: float = 0
    scale: float = 1
    logged: float = 0


class FeatureFilter(NamedTuple):
    """What inputs may read. With ``as_the_model``, that is only what the model is given.

    Inputs that are saved must give no one away, so they pool the values that fewer than
    ``least_holders`` rows hold. The features that are named in ``without`` are not read.
    """

    as_the_model: bool = False
    least_holders: int | None = None
    without: tuple[str, ...] = ()

    @classmethod
    def saved(cls, least_holders: int, without: tuple[str, ...] = ()) -> "FeatureFilter":
        return cls(True, least_holders, without)

    def hides(self, axis: Axis) -> bool:
        if axis.name == ROW or axis.name in self.without:
            return True
        return self.as_the_model and axis.feature.input is False


@dataclass(frozen=True)
class DesignMatrix:
    """``features`` and ``columns`` are as in a ``Correction``. A row has features of ``names``."""

    features: list[str]
    columns: dict[str, list[float]]
    means: list[ValueMeans]
    names: tuple[str, ...]

    @classmethod
    def fit(
        cls, variants: Variants, rows: Floats, targets: Targets, feature_filter: FeatureFilter
    ) -> tuple["DesignMatrix", Floats]:
        """The inputs, and those of the ``rows``, whose tables leave out each row's own fold."""
        columns: list[_Column] = []
        means, held_out = [], []
        for index, axis in enumerate(variants.domain.axes):
            if index in variants.sensitive or feature_filter.hides(axis):
                continue
            values = rows[:, index].astype(np.float64)
            keys, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
            if len(keys) < 2 or _is_identifier(axis, keys, len(rows)):
                continue
            is_kept = np.isfinite(keys) & (counts >= (feature_filter.least_holders or 1))
            if feature_filter.least_holders and axis.other is not None:
                is_kept &= keys != axis.other  # An exported file could not tell who holds it.
            linked = [v for link in variants.links if link.feature == index for v in link.effects]
            if linked or (axis.categories is not None and len(keys) <= _MOST_HOT):
                # A link's values restate the attribute, so they all look alike here.
                hot = keys[is_kept & ~np.isin(keys, [NOT_HOT, *linked])].tolist()
                columns += [_Column(axis.name, each - 1, each + 1, each) for each in hot]
                continue
            if axis.categories is None:
                columns += _number_columns(axis.name, values)
                # An export cannot be trusted to give a real number back to its last digit.
                can_be_found = axis.whole or feature_filter.least_holders is None
                if not (can_be_found and is_code(indices, counts, targets)):
                    continue
            if fitted := ValueMeans.fit(axis.name, keys, indices, is_kept, targets):
                means.append(fitted[0])
                held_out.append(fitted[1])
        if not columns:  # A network needs an input, so it gets one that is always 0.
            columns = [_Column(_any_feature(variants, feature_filter), 0, 0)]
        fields = {name: [float(getattr(c, name)) for c in columns] for name in _Column._fields[1:]}
        features, names = [column.feature for column in columns], variants.domain.names
        plain = cls(features, fields, [], names).of(rows)
        return cls(features, fields, means, names), np.hstack([plain, *held_out])

    def of(self, rows: Floats) -> Floats:
        """The inputs of other rows than those that they were fitted to: (rows, inputs)."""
        tables = [each.table for each in self.means]
        arrays = input_arrays(self.features, self.columns, tables, self.names)
        size = max(1, _CELLS_AT_ONCE // len(self.features))
        parts = (rows[at : at + size] for at in range(0, max(1, len(rows)), size))
        return np.concatenate([inputs_of(part, arrays).astype(np.float32) for part in parts])

    @property
    def sources(self) -> list[str]:
        """The feature behind each input."""
        return [*self.features, *(each.feature for each in self.means for _ in each.target_indices)]


def _any_feature(variants: Variants, feature_filter: FeatureFilter) -> str:
    """One that may be read, if there is one."""
    axes = variants.domain.axes
    index = min(
        range(len(axes)), key=lambda n: (feature_filter.hides(axes[n]), n in variants.varying)
    )
    return axes[index].name


def _is_identifier(axis: Axis, keys: Doubles, rows: int) -> bool:
    """Whole numbers that never repeat, although by chance dozens of pairs would.

    Inference makes no feature of an identifier, so only a declared one gets here. As a category it
    has no values that people share, and so gets no input either.
    """
    return bool(axis.whole and len(keys) == rows and rows**2 / 2 > 30 * (keys[-1] - keys[0]))


def _number_columns(name: str, values: Doubles) -> Iterator[_Column]:
    """A missing number stands at the upper bound, and has a column that says so."""
    known = values[np.isfinite(values)]
    mean, scale = known.mean(), known.std() or 1
    low, high = mean - _CLIP_DEVIATIONS * scale, mean + _CLIP_DEVIATIONS * scale
    yield _Column(name, low, high, NOT_HOT, mean, scale)
    if (
        abs(np.mean(((known - mean) / scale) ** 3)) > _LOGGED_SKEWNESS
        and np.abs(known).max() > _CLIP_DEVIATIONS
    ):
        logs = np.sign(known) * np.log1p(np.abs(known))
        bounds = logs.mean() + logs.std() * np.array([-_CLIP_DEVIATIONS, _CLIP_DEVIATIONS])
        low, high = np.sign(bounds) * np.expm1(np.minimum(np.abs(bounds), 60))
        yield _Column(name, low, high, NOT_HOT, logs.mean(), logs.std() or 1, logged=1)
    if len(known) < len(values):
        yield _Column(name, 0, _MISSING, _MISSING)
