"""Finding IDIs where one attribute is a number with many values, such as an age.

For each setting of the other attributes, one bound covers the number's whole range. Where it fails,
the range's ends and its middle are tried, since an IDI needs only one variant, and both halves are
bounded. What is tried has the bits of ``variant_logits``, and a bound allows for rounding, so the
result is that of trying every variant.

An *item* is a row, a setting, and the first and last of some of the number's ``levels``. Each lane
of a tile takes one item, so rows that need more work hold up no others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.core.compiling import inlined, kernel, subroutine
from ruler_dist.domain.encoding import Encoding
from ruler_dist.engines.fused.bounds import Prover, bound_upper_layers
from ruler_dist.engines.fused.network import (
    PackedMLP,
    activation,
    encode,
    forward,
    level,
    shape_of,
    weight_and_bias,
)
from ruler_dist.engines.fused.tiles import FROM_BIAS, FROM_TILE, FROM_ZERO, PLAIN, TILE, product
from ruler_dist.engines.fused.vector import LANES, broadcast, fma, load, magnitude, store

Items = NDArray[np.int32]
ROW, SETTING, FIRST, LAST = range(4)
#: In place of a level: the row keeps its own value.
OWN = -1
# A bound costs as much as trying so many levels.
_FEWEST_LEVELS = 3


class Ranges(NamedTuple):
    """The variants of a row, as the model's last input columns, which are those that vary.

    The number is ``column`` of those, and takes the ``levels``, which rise. ``settings`` is
    (settings, columns), with NaN for a row's own value. Setting 0 changes nothing. Each other one
    counts for the attribute set in ``sets``, and takes all the levels if it is ``ranged``. Those
    from ``joint`` on are of all attributes together, and only for rows that no earlier one decided.
    """

    column: int
    levels: Floats
    settings: Floats
    sets: Ints
    ranged: Mask
    joint: int


class Scratch(NamedTuple):
    """Room for a block of rows. ``shared`` has a tile for each TILE rows: the first layer's sums
    over the columns that do not vary, and then the row's own columns that do.

    ``seeds`` and ``varied`` are those two parts for a tile of items, which lie at ``indices``.
    ``varying_error`` is the most that the varying columns add to the error of each of the layer's
    units.
    """

    shared: Floats
    seeds: Floats
    varied: Floats
    radii: Floats
    varying_error: Floats
    indices: NDArray[np.uint64]
    answers: Ints
    points: Items
    pending: Items
    halves: Items


@subroutine
def _share(
    net: PackedMLP, encoding: Encoding, ranges: Ranges, scratch: Scratch, slack: float, rows: Floats
) -> None:
    """Fill ``shared`` and ``varying_error``."""
    (units, columns), varying = shape_of(net, 0), ranges.settings.shape[1]
    weight, bias = weight_and_bias(net, net.parameters, 0)
    fixed, largest = columns - varying, scratch.varied
    for column in range(varying):
        largest[column] = 0
        for value in ranges.settings[:, column]:
            if abs(value) > largest[column]:
                largest[column] = abs(value)
    largest[ranges.column] = max(abs(ranges.levels[0]), abs(ranges.levels[-1]))
    for start in range(0, len(rows), TILE):
        encode(net, encoding, rows[start : start + TILE])
        tile = scratch.shared[start * (units + varying) :]
        product(weight, (columns, 1), (units, fixed), net.values, tile, FROM_BIAS, bias, PLAIN)
        for at in range(varying * TILE):
            tile[units * TILE + at] = value = net.values[fixed * TILE + at]
            largest[at // TILE] = max(largest[at // TILE], abs(value))
    for unit in range(units):
        size = 0.0
        for column in range(varying):
            size += abs(weight[unit * columns + fixed + column]) * largest[column]
        scratch.varying_error[unit] = slack * size


@subroutine
def _fill(units: int, ranges: Ranges, scratch: Scratch, movable: Mask, items: Items) -> None:
    """Fill ``seeds``, ``varied`` and ``radii`` from up to TILE items. A range gives its centre."""
    varying, half = ranges.settings.shape[1], np.float32(0.5)
    shared, seeds, varied, indices = scratch.shared, scratch.seeds, scratch.varied, scratch.indices
    for lane in range(TILE):
        item = min(lane, len(items) - 1)
        row, setting = np.uint64(items[item, ROW]), np.uint64(items[item, SETTING])
        index = items[item, ROW] // TILE * TILE * (units + varying - 1) + items[item, ROW]
        indices[lane] = index
        for column in range(varying):
            value = ranges.settings[setting, column]
            if np.isnan(value) or not movable[row, column]:
                value = shared[np.uint64(index + (units + column) * TILE)]
            varied[np.uint64(column * TILE + lane)] = value
        if items[item, FIRST] != OWN:
            low, high = ranges.levels[items[item, FIRST]], ranges.levels[items[item, LAST]]
            varied[ranges.column * TILE + lane] = low + half * (high - low)
            scratch.radii[lane] = half * (high - low)
    for lane in range(0, TILE, 4):
        a, b, c, d = indices[lane], indices[lane + 1], indices[lane + 2], indices[lane + 3]
        for unit in range(units):
            at, to = np.uint64(unit * TILE), unit * TILE + lane
            seeds[np.uint64(to)] = shared[a + at]
            seeds[np.uint64(to + 1)] = shared[b + at]
            seeds[np.uint64(to + 2)] = shared[c + at]
            seeds[np.uint64(to + 3)] = shared[d + at]


@subroutine
def _try(net: PackedMLP, scratch: Scratch, varying: int, cut: float) -> bool:
    """Put the answers of a filled tile in ``answers``, and return whether its logits are finite."""
    units, columns = shape_of(net, 0)
    weight, ending = net.parameters[columns - varying :], activation(net, 0)
    shape, first = (units, varying), level(net, 1)
    product(weight, (columns, 1), shape, scratch.varied, first, FROM_TILE, scratch.seeds, ending)
    forward(net, np.int64(1))
    top, outputs, finite = level(net, len(net.widths) - 1), net.widths[-1], True
    for at in range(outputs * TILE):
        finite &= abs(top[np.uint64(at)]) < np.float32(np.inf)
    for lane in range(TILE):
        if outputs <= 2:
            margin = top[TILE + lane] - top[lane] if outputs == 2 else top[lane]
            scratch.answers[lane] = margin > np.float32(cut)
            continue
        best = lane
        for at in range(lane, outputs * TILE, TILE):
            best = at if top[at] > top[best] else best
        scratch.answers[lane] = best // TILE
    return bool(finite)


@subroutine
def _bound(net: PackedMLP, ranges: Ranges, scratch: Scratch, prover: Prover) -> None:
    """Put in ``answers`` the one that each range of a filled tile is proven to have, or -1."""
    (units, columns), varying = shape_of(net, 0), ranges.settings.shape[1]
    weight, strides = net.parameters[columns - varying :], (columns, 1)
    seeds, centres = scratch.seeds, prover.forms
    slopes, errors = centres[prover.stride :], centres[2 * prover.stride :]
    product(weight, strides, (units, varying), scratch.varied, centres, FROM_TILE, seeds, PLAIN)
    own_weight = weight[ranges.column :]
    product(own_weight, strides, (units, 1), scratch.radii, slopes, FROM_ZERO, seeds, PLAIN)
    slack, least = broadcast(prover.constants, 0), broadcast(prover.constants, 3)
    for at in range(0, units * TILE, LANES):
        varying_error = broadcast(scratch.varying_error, at // TILE) + least
        store(errors, at, fma(slack, magnitude(load(seeds, at)), varying_error))
    bound_upper_layers(net, prover, scratch.answers)


@inlined
def _add(items: Items, count: int, row: int, setting: int, first: int, last: int) -> int:
    items[count, ROW], items[count, SETTING] = row, setting
    items[count, FIRST], items[count, LAST] = first, last
    return count + 1


@subroutine
def _undecided(items: Items, sets: Ints, found: Mask) -> int:
    """Move the items whose rows are not yet known to be IDIs to the front, and count them."""
    count = 0
    for item in range(len(items)):
        row, setting = items[item, ROW], items[item, SETTING]
        if not found[row, sets[setting]]:
            count = _add(items, count, row, setting, items[item, FIRST], items[item, LAST])
    return count


@subroutine
def _note(items: Items, answers: Ints, sets: Ints, own: Ints, found: Mask) -> None:
    for item in range(len(items)):
        row, setting = items[item, ROW], items[item, SETTING]
        if setting == 0:
            own[row] = answers[item]
        elif answers[item] >= 0 and answers[item] != own[row]:
            found[row, sets[setting]] = found[row, -1] = True


@subroutine
def _split(
    items: Items, top: int, scratch: Scratch, halves: Items, counts: tuple[int, int]
) -> tuple[int, int]:
    """Cut up the ranges that were not proven. ``counts`` are those of the points and the halves."""
    points, (tried, halved) = scratch.points, counts
    for item in range(len(items)):
        if scratch.answers[item] >= 0:
            continue
        row, setting = items[item, ROW], items[item, SETTING]
        first, last = int(items[item, FIRST]), int(items[item, LAST])
        if first == 0 and last == top:
            tried = _add(points, tried, row, setting, first, first)
            tried = _add(points, tried, row, setting, last, last)
            first, last = first + 1, last - 1
        middle = (first + last) // 2
        tried = _add(points, tried, row, setting, middle, middle)
        for start, stop in ((first, middle), (middle + 1, last + 1)):
            if stop - start > _FEWEST_LEVELS:
                halved = _add(halves, halved, row, setting, start, stop - 1)
                continue
            for each in range(start, stop):
                tried = _add(points, tried, row, setting, each, each)
    return tried, halved


@kernel
def find_idis(
    net: PackedMLP,
    encoding: Encoding,
    ranges: Ranges,
    scratch: Scratch,
    prover: Prover,
    rows: Floats,
    movable: Mask,
    own: Ints,
    found: Mask,
) -> bool:
    """Fill ``own`` and the zeroed ``found``, (rows, sets). Returns whether all logits were finite.

    ``movable`` is (rows, varying columns). The ``prover`` has one symbol.
    """
    units, varying = net.widths[1], ranges.settings.shape[1]
    points, pending, halves = scratch.points, scratch.pending, scratch.halves
    sets, top, finite = ranges.sets, len(ranges.levels) - 1, True
    _share(net, encoding, ranges, scratch, float(prover.constants[0]), rows)
    for begin, end in ((0, ranges.joint), (ranges.joint, len(sets))):
        tried = bounded = 0
        for row in range(len(rows)):
            for setting in range(begin, end):
                if ranges.ranged[setting]:
                    bounded = _add(pending, bounded, row, setting, 0, top)
                else:
                    tried = _add(points, tried, row, setting, OWN, OWN)
        while tried or bounded:
            tried = _undecided(points[:tried], sets, found)
            for start in range(0, tried, TILE):
                items = points[start : min(start + TILE, tried)]
                _fill(units, ranges, scratch, movable, items)
                finite &= _try(net, scratch, varying, prover.cut)
                _note(items, scratch.answers, sets, own, found)
            bounded = _undecided(pending[:bounded], sets, found)
            counts = 0, 0
            for start in range(0, bounded, TILE):
                items = pending[start : min(start + TILE, bounded)]
                _fill(units, ranges, scratch, movable, items)
                _bound(net, ranges, scratch, prover)
                _note(items, scratch.answers, sets, own, found)
                counts = _split(items, top, scratch, halves, counts)
            tried, bounded = counts
            pending, halves = halves, pending
    return bool(finite)
