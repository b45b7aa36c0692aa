"""Groups: the rows that share a value, or a band of values, of a sensitive attribute."""

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.bands import band_names, band_starts, needs_bands
from ruler_dist.domain.fills import gap_of
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants

#: In place of a group, for a row that does not say which is its own.
NOT_KNOWN = -1
#: There may be thousands of intersections, so only those with this share of the rows are learnt of.
LEAST_INTERSECTION_SHARE = 0.02


def group_of(axis: Axis, values: Floats) -> Ints:
    """Places among the ``band_names``. A value outside the range joins the nearest group."""
    return np.maximum(
        np.searchsorted(band_starts(axis).astype(values.dtype), values, side="right") - 1, 0
    )


def groups_of(variants: Variants, index: int, rows: Rows) -> Ints:
    """Each row's group of the sensitive feature at ``index``, or NOT_KNOWN.

    That is for a value that is missing, unseen or reserved, whatever the model gets instead, and
    for every row where the attribute is known only as probabilities.
    """
    axis, values = variants.domain.axes[index], rows.features[:, index]
    if axis.is_estimated:
        return np.full(len(rows), NOT_KNOWN)
    if axis.categories is None:
        groups = _known_groups(axis, values)
    else:
        # A category has few values, so each is worked out once. NaN takes the last.
        of_value = _known_groups(axis, np.append(np.arange(axis.high + 1), np.nan))
        groups = of_value[np.fmin(values, axis.high + 1).astype(np.int64)]
    if rows.unknown is not None:
        groups[rows.unknown[:, variants.sensitive.index(index)]] = NOT_KNOWN
    return groups


def _known_groups(axis: Axis, values: Floats) -> Ints:
    groups = group_of(axis, values)
    unknown = np.isnan(values) | (values == gap_of(axis))
    if axis.feature.bands is None and not needs_bands(axis):
        unknown |= band_starts(axis).astype(values.dtype)[groups] != values
    return np.where(unknown, NOT_KNOWN, groups)


def recorded(variants: Variants) -> list[int]:
    """The indices of the attributes that the rows hold themselves, and not as probabilities."""
    return [index for index in variants.sensitive if not variants.domain.axes[index].is_estimated]


def recorded_groups(variants: Variants, rows: Rows) -> Ints:
    """Shape (rows, attributes). In an attribute that is not recorded, all rows are of one group.

    Where several are recorded, a last column numbers their intersections.
    """
    groups = np.zeros((len(rows), len(variants.sensitive)), np.int64)
    cells = np.zeros(len(rows), np.int64)
    for index in recorded(variants):
        own = groups[:, variants.sensitive.index(index)] = groups_of(variants, index, rows)
        cells = cells * len(band_starts(variants.domain.axes[index])) + own
    if len(recorded(variants)) < 2:
        return groups
    return np.column_stack([groups, np.where((groups >= 0).all(axis=1), cells, NOT_KNOWN)])


def attribute_name(variants: Variants, column: int) -> str:
    """That of a column of ``recorded_groups``."""
    if column < len(variants.sensitive):
        return variants.names[column]
    return " + ".join(variants.domain.names[index] for index in recorded(variants))


def group_names(variants: Variants, column: int, groups: Ints) -> list[str]:
    """Those of some known groups in a column of ``recorded_groups``."""
    indices = variants.sensitive[column : column + 1] or recorded(variants)
    names = [band_names(variants.domain.axes[index]) for index in indices]
    places = zip(*np.unravel_index(groups, [*map(len, names)]), strict=True)
    return [" + ".join(own[n] for own, n in zip(names, each, strict=True)) for each in places]


def probabilities_of(variants: Variants, index: int, rows: Rows) -> Doubles:
    """For the estimated attribute at ``index``, each row's chance of each group: (rows, groups)."""
    assert rows.probabilities is not None, "the reader was not told that the attribute is sensitive"
    widths = [len(axis.feature.chances or ()) for axis in variants.domain.axes]
    start = sum(widths[:index])
    return rows.probabilities[:, start : start + widths[index]]


def membership(variants: Variants, index: int, rows: Rows, group: int) -> Doubles:
    """How far each row belongs to a group: 0 or 1, or else its chance."""
    if variants.domain.axes[index].is_estimated:
        return probabilities_of(variants, index, rows)[:, group]
    return np.asarray(groups_of(variants, index, rows) == group, np.float64)
