"""The kernels that read a model: logits, the logits of variants, and input gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import inlined, kernel, subroutine
from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.engines.fused.losses import cross_entropy
from ruler_dist.engines.fused.network import (
    PackedMLP,
    activation,
    encode,
    encoded,
    finish,
    forward,
    level,
    pass_back,
    shape_of,
    signed_log1p,
    weight_and_bias,
)
from ruler_dist.engines.fused.tiles import FROM_BIAS, FROM_TILE, PLAIN, TILE, product
from ruler_dist.engines.fused.vector import (
    LANES,
    broadcast,
    constant,
    load,
    magnitude,
    store,
    where_positive,
)


@subroutine
def _emit(net: PackedMLP, out: Floats, stride: int) -> None:
    """Copy the tile's logits to ``out``, where outputs lie ``stride`` apart."""
    top = level(net, len(net.widths) - 1)
    for output in range(net.widths[-1]):
        for row in range(0, TILE, LANES):
            store(out, output * stride + row, load(top, output * TILE + row))


@kernel
def logits(net: PackedMLP, encoding: Encoding, rows: Floats, out: Floats) -> None:
    """Fill ``out``, flat, of shape (outputs, rows padded to whole tiles)."""
    for start in range(0, len(rows), TILE):
        encode(net, encoding, rows[start : start + TILE])
        forward(net, np.int64(0))
        _emit(net, out[start:], len(out) // net.widths[-1])


@kernel
def loss_gradient(
    net: PackedMLP, encoding: Encoding, rows: Floats, labels: Ints, out: Floats, gradient: Floats
) -> None:
    """Fill ``out`` as ``logits`` does, and the zeroed ``gradient``: (rows, features)."""
    layers = len(net.widths) - 1
    top = level(net, layers)
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        encode(net, encoding, rows[start : start + TILE])
        forward(net, np.int64(0))
        _emit(net, out[start:], len(out) // net.widths[-1])
        for row in range(count):
            cross_entropy(top, net.widths[-1], row, labels[start + row], np.float32(1))
        for layer in range(layers - 1, -1, -1):
            pass_back(net, layer)
        for column in range(net.widths[0]):
            if encoding.hot[column] == NOT_HOT:
                source, scale = encoding.source[column], broadcast(encoding.scale, column)
                for at in range(column * TILE, (column + 1) * TILE, LANES):
                    store(net.values, at, load(net.values, at) / scale)
                line, target = net.values[column * TILE :], gradient[start : start + count, source]
                for row in range(count):
                    target[row] = line[row]
                for row in range(count if encoding.logged[column] else 0):
                    target[row] /= 1 + abs(rows[start + row, source])


@inlined
def _encoded(encoding: Encoding, column: int, value: float) -> np.float32:
    given: Any = signed_log1p(value) if encoding.logged[column] else value
    return encoded(given, encoding.hot[column], encoding.mean[column], encoding.scale[column])


@kernel
def encode_settings(encoding: Encoding, settings: Floats) -> Floats:
    """Settings of the input's last columns, as the model is given them."""
    inputs, fixed = np.empty_like(settings), len(encoding.source) - settings.shape[1]
    for variant in range(len(settings)):
        for i in range(settings.shape[1]):
            inputs[variant, i] = _encoded(encoding, fixed + i, settings[variant, i])
    return inputs


@kernel
def variant_logits(
    net: PackedMLP,
    encoding: Encoding,
    rows: Floats,
    settings: Floats,
    blocks: Ints,
    movable: Floats,
    out: Floats,
) -> None:
    """Fill ``out``, flat, of shape (outputs, variants, padded rows).

    The input's last columns are the ones that vary. Each row of ``blocks`` has one feature's first
    and end column, and 1 if it is one-hot and moves in every row. ``settings`` is (variants,
    blocks), and ``movable`` is (blocks, padded rows), 1 or 0. The first layer's sums over the other
    columns are made once for all variants, in the order that ``logits`` makes them.
    """
    units, columns = shape_of(net, 0)
    fixed, padded = blocks[0, 0] if len(blocks) else columns, movable.shape[1]
    weight, bias = weight_and_bias(net, net.parameters, 0)
    shared = np.empty(units * TILE, np.float32)
    varied = np.empty((columns - fixed) * TILE, np.float32)
    weights = np.empty((columns - fixed) * units, np.float32)
    for start in range(0, len(rows), TILE):
        encode(net, encoding, rows[start : start + TILE])
        product(weight, (columns, 1), (units, fixed), net.values, shared, FROM_BIAS, bias, PLAIN)
        for variant in range(len(settings)):
            count = 0
            for block in range(len(blocks)):
                first, stop, value = blocks[block, 0], blocks[block, 1], settings[variant, block]
                if blocks[block, 2] and not np.isnan(value):
                    # The other columns are 0 and add nothing. A dropped value has none.
                    first += np.searchsorted(encoding.hot[first:stop], value)
                    stop = min(stop, first + 1)
                for column in range(first, stop):
                    setting = constant(_encoded(encoding, column, value))
                    for row in range(0, TILE, LANES):
                        values = load(net.values, column * TILE + row)
                        if not np.isnan(value):
                            moves = load(movable, block * padded + start + row)
                            values = where_positive(moves, setting, values)
                        store(varied, count * TILE + row, values)
                    for unit in range(units):
                        weights[np.uint64(count * units + unit)] = weight[
                            np.uint64(unit * columns + column)
                        ]
                    count += 1
            first_level, ending = level(net, 1), activation(net, 0)
            product(
                weights, (1, units), (units, count), varied, first_level, FROM_TILE, shared, ending
            )
            finish(net, 0)
            forward(net, np.int64(1))
            _emit(net, out[variant * padded + start :], len(settings) * padded)


@kernel
def shifted_logits(
    net: PackedMLP, encoding: Encoding, rows: Floats, shifts: Floats, ranges: Floats, out: Floats
) -> None:
    """As ``variant_logits``, where each of the input's last columns moves by some steps.

    ``shifts`` is (variants, those columns). ``ranges`` has their features' ends, then their sizes.
    """
    (units, columns), count = shape_of(net, 0), shifts.shape[1]
    fixed, padded = columns - count, len(out) // net.widths[-1] // len(shifts)
    weight, bias = weight_and_bias(net, net.parameters, 0)
    shared = np.empty(units * TILE, np.float32)
    own, varied = np.empty(count * TILE, np.float32), np.empty(count * TILE, np.float32)
    for start in range(0, len(rows), TILE):
        encode(net, encoding, rows[start : start + TILE])
        product(weight, (columns, 1), (units, fixed), net.values, shared, FROM_BIAS, bias, PLAIN)
        for at in range(count * TILE):
            own[at] = rows[
                min(start + at % TILE, len(rows) - 1), encoding.source[fixed + at // TILE]
            ]
        for variant in range(len(shifts)):
            for i in range(count):
                hot, mean, scale = (
                    encoding.hot[fixed + i],
                    encoding.mean[fixed + i],
                    encoding.scale[fixed + i],
                )
                for at in range(i * TILE, (i + 1) * TILE, LANES):
                    x = load(own, at) + constant(shifts[variant, i])
                    x = where_positive(x - constant(ranges[0, i]), x - constant(ranges[1, i]), x)
                    if hot == NOT_HOT:
                        x = (x - constant(mean)) / constant(scale)
                    else:
                        x = where_positive(magnitude(x - constant(hot)), constant(0), constant(1))
                    store(varied, at, x)
            first, ending = level(net, 1), activation(net, 0)
            product(
                weight[fixed:],
                (columns, 1),
                (units, count),
                varied,
                first,
                FROM_TILE,
                shared,
                ending,
            )
            finish(net, 0)
            forward(net, np.int64(1))
            _emit(net, out[variant * padded + start :], len(shifts) * padded)


@kernel
def above(margins: Floats, least: np.float32, chosen: NDArray[np.int8]) -> bool:
    """Mark the margins that are above the least, and return whether all are finite."""
    finite = True
    for index in range(len(margins)):
        chosen[index] = margins[index] > least
        finite &= abs(margins[index]) < np.float32(np.inf)
    return finite
