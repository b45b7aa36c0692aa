"""Groups: the rows that share a value, or a band of values, of a sensitive attribute."""

import math

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.bands import band_names, band_starts
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.intervals import interval, ratio_interval
from ruler_dist.evaluation.measurement import GroupRate

_MOST_INTERSECTIONS = 200
#: A group with fewer rows is marked as small.
SMALL_GROUP = 100


def group_of(axis: Axis, values: Floats) -> Ints:
    """A value outside the range joins the nearest group."""
    return np.maximum(
        np.searchsorted(band_starts(axis).astype(values.dtype), values, side="right") - 1, 0
    )


def group_names(axis: Axis) -> list[str]:
    return band_names(axis)


def joint_groups(variants: Variants, rows: Floats) -> tuple[Ints, int]:
    """Each row's intersection of groups, as one number, and how many there can be."""
    axes, shape = [variants.domain.axes[place] for place in variants.sensitive], _shape(variants)
    if not axes:
        return np.zeros(len(rows), np.int64), 1
    places = tuple(map(group_of, axes, rows.T[list(variants.sensitive)]))
    return np.asarray(np.ravel_multi_index(places, shape)), math.prod(shape)


def group_rates(
    variants: Variants, sums: Doubles, *, are_shares: bool
) -> tuple[list[GroupRate], list[GroupRate]]:
    """The groups of each attribute, and the largest intersections of all of them.

    ``sums`` has, for each intersection, the rows, their outcomes and the squares of those.
    """
    table, groups = sums.reshape(3, *_shape(variants)), []
    names = [group_names(variants.domain.axes[place]) for place in variants.sensitive]
    for slot, attribute in enumerate(variants.names):
        own = np.moveaxis(table, slot + 1, 1).reshape(3, len(names[slot]), -1).sum(axis=2)
        groups += _rates(attribute, dict(zip(names[slot], own.T, strict=True)), are_shares)
    if len(names) == 1:
        return groups, []
    flat = table.reshape(3, -1)
    largest = np.sort(np.argsort(-flat[0], kind="stable")[:_MOST_INTERSECTIONS])
    places = np.transpose(np.unravel_index(largest, table.shape[1:]))
    joined = (" + ".join(each[n] for each, n in zip(names, own, strict=True)) for own in places)
    cells = dict(zip(joined, flat.T[largest], strict=True))
    return groups, _rates(" + ".join(variants.names), cells, are_shares)


def _rates(attribute: str, sums: dict[str, Doubles], are_shares: bool) -> list[GroupRate]:
    means = {name: _mean(each, are_shares) for name, each in sums.items() if each[0]}
    top = max(means, key=lambda name: (means[name][0], sums[name][0]))
    ratios = {name: ratio_interval(each, means[top]) for name, each in means.items()}
    ratios[top] = (1.0, 1.0, 1.0) if means[top][0] > 0 else ratios[top]
    return [
        GroupRate(
            attribute,
            name,
            int(sums[name][0]),
            *means[name],
            *ratios[name],
            bool(sums[name][0] < SMALL_GROUP),
        )
        for name in means
    ]


def _mean(sums: Doubles, is_share: bool) -> tuple[float, float, float]:
    rows, total, squares = sums.tolist()
    if is_share:
        return total / rows, *interval(total, int(rows))
    reach = 1.96 * math.sqrt(max(0, squares - total**2 / rows) / max(1, rows - 1) / rows)
    return total / rows, total / rows - reach, total / rows + reach


def _shape(variants: Variants) -> tuple[int, ...]:
    return tuple(len(band_starts(variants.domain.axes[place])) for place in variants.sensitive)
