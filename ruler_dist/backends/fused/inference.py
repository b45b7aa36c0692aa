"""The kernels that read a model: logits, the logits of variants, and input gradients."""

import numpy as np
from numpy.typing import NDArray

from ruler_dist.backends.fused.losses import cross_entropy
from ruler_dist.backends.fused.network import (
    PackedMLP,
    activation,
    encode,
    encoded,
    forward,
    level,
    pass_back,
    shape_of,
    signed_log1p,
    weight_and_bias,
)
from ruler_dist.backends.fused.tiles import FROM_BIAS, FROM_TILE, PLAIN, TILE, product
from ruler_dist.backends.fused.vector import LANES, broadcast, load, store, where_positive
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import kernel, subroutine
from ruler_dist.models.encoding import NOT_HOT, Encoding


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


@kernel
def encode_settings(encoding: Encoding, settings: Floats) -> Floats:
    """Settings of the input's last columns, as the model is given them."""
    inputs, fixed = np.empty_like(settings), len(encoding.source) - settings.shape[1]
    for variant in range(len(settings)):
        for i in range(settings.shape[1]):
            value, c = settings[variant, i], fixed + i
            if encoding.logged[c]:
                value = signed_log1p(value)
            inputs[variant, i] = encoded(
                value, encoding.hot[c], encoding.mean[c], encoding.scale[c]
            )
    return inputs


@kernel
def variant_logits(
    net: PackedMLP, encoding: Encoding, rows: Floats, settings: Floats, movable: Floats, out: Floats
) -> None:
    """Fill ``out``, flat, of shape (outputs, variants, padded rows).

    The input's last columns are the ones that vary. ``settings`` is (variants, those columns) and
    ``movable`` is (those columns, padded rows), 1 or 0. The first layer's sums over the other
    columns are made once for all variants, in the order that ``logits`` makes them.
    """
    variants, varying = settings.shape
    units, columns = shape_of(net, 0)
    fixed, padded = columns - varying, movable.shape[1]
    weight, bias = weight_and_bias(net, net.parameters, 0)
    strides, own, first = (columns, 1), net.values[fixed * TILE :], level(net, 1)
    shared = np.empty(units * TILE, np.float32)
    varied = np.empty(varying * TILE, np.float32)
    inputs = encode_settings(encoding, settings)
    for start in range(0, len(rows), TILE):
        encode(net, encoding, rows[start : start + TILE])
        product(weight, strides, (units, fixed), net.values, shared, FROM_BIAS, bias, PLAIN)
        for variant in range(variants):
            for i in range(varying):
                is_set = not np.isnan(settings[variant, i])
                for row in range(0, TILE, LANES):
                    values = load(own, i * TILE + row)
                    if is_set:
                        moves = load(movable, i * padded + start + row)
                        values = where_positive(
                            moves, broadcast(inputs, variant * varying + i), values
                        )
                    store(varied, i * TILE + row, values)
            shape, finish = (units, varying), activation(net, 0)
            product(weight[fixed:], strides, shape, varied, first, FROM_TILE, shared, finish)
            forward(net, np.int64(1))
            _emit(net, out[variant * padded + start :], variants * padded)


@kernel
def above(margins: Floats, least: np.float32, chosen: NDArray[np.int8]) -> bool:
    """Mark the margins that are above the least, and return whether all are finite."""
    finite = True
    for place in range(len(margins)):
        chosen[place] = margins[place] > least
        finite &= abs(margins[place]) < np.float32(np.inf)
    return finite
