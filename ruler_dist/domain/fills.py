"""What stands in for a value that is missing, or that is not listed."""

from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.schema import Feature
from ruler_dist.core.arrays import Floats
from ruler_dist.domain.axes import ABSENT, Axis, Domain

MISSING = "(missing)"
#: The value of a category that stands for those which too few rows hold to be listed.
OTHER = "(other)"


def with_missing_value(feature: Feature) -> Feature:
    """A category in which being missing is a value of its own."""
    values = tuple(dict.fromkeys([*(feature.values or ()), MISSING]))
    return replace(feature, values=values, fill=MISSING)


def with_other_value(feature: Feature) -> Feature:
    """A category with a value for all that it does not list."""
    if feature.other is not None:
        return feature
    values = tuple(dict.fromkeys([*(feature.values or ()), OTHER]))
    return replace(feature, values=values, other=OTHER)


def fit_fills(
    features: Mapping[str, Feature], training: Floats, *, own_value: Collection[str] = ()
) -> dict[str, Feature]:
    """Give each feature a fill: a number its median, and a category its commonest value.

    ``training`` has NaN for what is missing. A category in ``own_value`` gets a value for being
    missing instead, which changes the model's inputs.
    """
    fitted = {}
    for (name, feature), column in zip(features.items(), training.T, strict=True):
        known = column[~np.isnan(column)]
        if feature.fill is not None or feature.missing or feature.shape:
            fitted[name] = feature
        elif feature.values is None:
            median = np.median(known) if len(known) else feature.min or 0
            fill = round(float(median)) if feature.type == "integer" else float(f"{median:.7g}")
            fitted[name] = replace(feature, fill=fill)
        elif name in own_value and feature.columns is None:
            fitted[name] = with_missing_value(feature)
        else:
            counts = np.bincount(known.astype(np.int64), minlength=1)
            fitted[name] = replace(feature, fill=feature.values[int(counts.argmax())])
    return fitted


def fill_gaps(rows: Floats, domain: Domain) -> None:
    """Replace each NaN in ``rows`` by its feature's fill."""
    np.copyto(rows, np.array([axis.fill for axis in domain.axes], rows.dtype), where=np.isnan(rows))


def without_gaps(rows: Floats, domain: Domain) -> Floats:
    return np.where(rows == np.array([*map(gap_of, domain.axes)]), domain.low, rows)


def gap_of(axis: Axis) -> float:
    """What stands in a row for a missing value that reaches the model, or NaN if none does."""
    if axis.feature.fill == MISSING:
        return axis.fill or 0
    return ABSENT if axis.may_be_absent else np.nan
