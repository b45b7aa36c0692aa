"""Matrix products on tiles.

A *tile* holds some units' values for TILE rows, unit after unit: unit u of row r is at
``u * TILE + r``. A vector is then one unit of many rows, and each row's sum runs over its inputs in
order, so a row's result does not depend on its neighbours or on its place.
"""

import numpy as np

from ruler_dist.core.arrays import Floats
from ruler_dist.core.compiling import inlined, subroutine
from ruler_dist.engines.fused.vector import (
    LANES,
    SUMMED,
    Vector,
    broadcast,
    dot_adder,
    fma,
    load,
    relu,
    store,
    total,
    where_positive,
    zeros,
)

TILE = 4 * SUMMED

# What a sum starts from: nothing, one bias per unit, or a tile of earlier sums.
FROM_ZERO, FROM_BIAS, FROM_TILE = range(3)
# What is stored: the sum, its ReLU, or the sum where the value that it replaces is positive.
PLAIN, RELU, GATED = range(3)

_add_dot = dot_adder(1)
_add_four_dots = dot_adder(4)


def aligned(size: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + LANES, np.float32)
    skip = -spare.ctypes.data // spare.itemsize % LANES
    return spare[skip : skip + size]


@inlined
def _begin(begin: int, seed: Floats, unit: int, row: int) -> Vector:
    if begin == FROM_BIAS:
        return broadcast(seed, unit)
    if begin == FROM_TILE:
        return load(seed, unit * TILE + row)
    return zeros()


@inlined
def _finish(finish: int, y: Floats, unit: int, row: int, sums: Vector) -> None:
    index = unit * TILE + row
    if finish == RELU:
        sums = relu(sums)
    elif finish == GATED:
        sums = where_positive(load(y, index), sums, zeros())
    store(y, index, sums)


@subroutine
def product(
    w: Floats,
    strides: tuple[int, int],
    shape: tuple[int, int],
    x: Floats,
    y: Floats,
    begin: int,
    seed: Floats,
    finish: int,
) -> None:
    """Tile y = w times tile x. ``shape`` and ``strides`` of w are by (unit of y, unit of x)."""
    outputs, inputs = shape
    down, across = strides
    blocked = outputs - outputs % 5
    # Five vectors of sums stay in registers, and hide the latency of an FMA.
    for unit in range(0, blocked, 5):
        for row in range(0, TILE, LANES):
            s0 = _begin(begin, seed, unit, row)
            s1 = _begin(begin, seed, unit + 1, row)
            s2 = _begin(begin, seed, unit + 2, row)
            s3 = _begin(begin, seed, unit + 3, row)
            s4 = _begin(begin, seed, unit + 4, row)
            for i in range(inputs):
                values, at = load(x, i * TILE + row), unit * down + i * across
                s0 = fma(broadcast(w, at), values, s0)
                s1 = fma(broadcast(w, at + down), values, s1)
                s2 = fma(broadcast(w, at + 2 * down), values, s2)
                s3 = fma(broadcast(w, at + 3 * down), values, s3)
                s4 = fma(broadcast(w, at + 4 * down), values, s4)
            _finish(finish, y, unit, row, s0)
            _finish(finish, y, unit + 1, row, s1)
            _finish(finish, y, unit + 2, row, s2)
            _finish(finish, y, unit + 3, row, s3)
            _finish(finish, y, unit + 4, row, s4)
    for unit in range(blocked, outputs):
        if LANES == TILE:
            sums = _begin(begin, seed, unit, 0)
            for i in range(inputs):
                sums = fma(broadcast(w, unit * down + i * across), load(x, i * TILE), sums)
            _finish(finish, y, unit, 0, sums)
            continue
        # A unit that is left over hides the latency with the tile's four vectors instead.
        s0 = _begin(begin, seed, unit, 0)
        s1 = _begin(begin, seed, unit, LANES)
        s2 = _begin(begin, seed, unit, 2 * LANES)
        s3 = _begin(begin, seed, unit, 3 * LANES)
        for i in range(inputs):
            weight = broadcast(w, unit * down + i * across)
            s0 = fma(weight, load(x, i * TILE), s0)
            s1 = fma(weight, load(x, i * TILE + LANES), s1)
            s2 = fma(weight, load(x, i * TILE + 2 * LANES), s2)
            s3 = fma(weight, load(x, i * TILE + 3 * LANES), s3)
        _finish(finish, y, unit, 0, s0)
        _finish(finish, y, unit, LANES, s1)
        _finish(finish, y, unit, 2 * LANES, s2)
        _finish(finish, y, unit, 3 * LANES, s3)


@subroutine
def add_outer(dw: Floats, shape: tuple[int, int], dy: Floats, x: Floats) -> None:
    """dw[o, i] += the sum over the tile's rows of dy[o] * x[i]."""
    outputs, inputs = shape
    for unit in range(outputs):
        for i in range(0, inputs - 3, 4):
            _add_four_dots(dw, unit * inputs + i, dy, unit * TILE, x, i * TILE)
        for i in range(inputs - inputs % 4, inputs):
            _add_dot(dw, unit * inputs + i, dy, unit * TILE, x, i * TILE)


@subroutine
def add_sums(db: Floats, outputs: int, dy: Floats) -> None:
    """db[o] += the sum over the tile's rows of dy[o]."""
    for unit in range(outputs):
        for row in range(0, TILE, SUMMED):
            db[unit] += total(dy, unit * TILE + row)
