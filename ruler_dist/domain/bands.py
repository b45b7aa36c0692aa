"""Bands: the stretches of a sensitive attribute's values that are compared as groups."""

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.core.spelling import spell
from ruler_dist.domain.axes import ABSENT, Axis
from ruler_dist.domain.fills import MISSING

# A number is compared in so many groups: few enough for each to have rows, and to fit a page.
_BANDS = 6
# Up to so many values, each is a group of its own.
_MOST_VALUES = 12


def needs_bands(axis: Axis) -> bool:
    """Whether an attribute has too many values for each to be a group."""
    is_short = axis.tries_every_value and axis.size <= _MOST_VALUES
    return axis.categories is None and not is_short


def band_starts(axis: Axis) -> Doubles:
    """The least value of each group, in order. A reserved value starts none.

    Without ``bands``, which are cut from rows, each band has as many points of the grid.
    """
    absent = [ABSENT] if axis.may_be_absent else []
    if axis.feature.bands is not None:
        return np.array([*sorted({axis.low, *axis.feature.bands}), *absent], np.float64)
    if not needs_bands(axis):
        return axis.grid()
    numbers = axis.size - len(absent)
    return np.append(axis.at(np.arange(0, numbers, -(-numbers // _BANDS))), absent)


def band_names(axis: Axis) -> list[str]:
    """What each of the ``band_starts`` is called."""
    starts = [start for start in band_starts(axis).tolist() if start != ABSENT]
    if axis.feature.values is not None:
        return [spell(axis.feature.values[int(start)]) for start in starts]
    digits = ".15g" if axis.needs_double else ".7g"
    names = []
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        if stop is None:
            end, joint = axis.high, "to"
        elif axis.feature.only:
            end, joint = max([start, *(each for each in axis.feature.only if each < stop)]), "to"
        elif axis.whole:
            end, joint = stop - 1, "to"
        else:
            end, joint = stop, "to under"
        first = f"{start:{digits}}"
        names.append(f"{first} {joint} {end:{digits}}" if start < end else first)
    return [*names, MISSING] if axis.may_be_absent else names


def cut_bands(axis: Axis, values: Doubles) -> tuple[float, ...]:
    """Where bands start that hold about as many of the ``values`` each. The first is left out.

    A value that very many people have fills one band, and the others share the remaining bands.
    """
    inside = values[(axis.low <= values) & (values <= axis.high)]
    distinct, counts = np.unique(inside, return_counts=True)
    starts, first = [], 0
    for bands_left in range(_BANDS, 1, -1):
        held = np.cumsum(counts[first:])
        if len(held) < 2:
            break
        first += 1 + int(np.abs(held[:-1] - held[-1] / bands_left).argmin())
        starts.append(float(distinct[first]))
    return tuple(int(start) if start.is_integer() else start for start in starts)
