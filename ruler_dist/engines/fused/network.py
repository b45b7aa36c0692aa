"""One tile's way through an MLP, forwards and backwards."""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import inlined, subroutine, view
from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.engines.fused.activations import activate
from ruler_dist.engines.fused.tiles import (
    FROM_BIAS,
    FROM_ZERO,
    GATED,
    PLAIN,
    RELU,
    TILE,
    add_outer,
    add_sums,
    product,
)
from ruler_dist.engines.networks.mlp import Activation


class PackedMLP(NamedTuple):
    """An MLP as the kernels see it.

    Layer l maps level l to level l + 1; level 0 is the encoded input. ``parameters`` holds each
    layer's weight, then its bias, from ``offsets[l]``. ``values`` holds each level's tile, from
    ``levels[l]``. Going backwards, a level's gradient takes the place of its values. Each
    hidden layer has one of the ``activations``. Only a network of ReLUs can go backwards.
    """

    parameters: Floats
    values: Floats
    widths: Ints
    offsets: Ints
    levels: Ints
    activations: Ints
    slopes: Floats


@view
def level(net: PackedMLP, index: int) -> Floats:
    return net.values[net.levels[index] :]


@inlined
def shape_of(net: PackedMLP, layer: int) -> tuple[int, int]:
    return net.widths[layer + 1], net.widths[layer]


@view
def weight_and_bias(net: PackedMLP, flat: Floats, layer: int) -> tuple[Floats, Floats]:
    """A layer's part of the parameters, or of anything laid out like them."""
    outputs, inputs = shape_of(net, layer)
    return flat[net.offsets[layer] :], flat[net.offsets[layer] + outputs * inputs :]


@inlined
def activation(net: PackedMLP, layer: int) -> int:
    """What a layer's product does itself. ``finish`` does any other."""
    is_hidden = layer < len(net.activations)
    return RELU if is_hidden and net.activations[layer] == Activation.RELU else PLAIN


@inlined
def finish(net: PackedMLP, layer: int) -> None:
    if layer < len(net.activations) and net.activations[layer] != Activation.RELU:
        count = net.widths[layer + 1] * TILE
        activate(level(net, layer + 1), count, net.activations[layer], net.slopes[layer])


@inlined
def encoded(value: float, hot: float, mean: float, scale: float) -> np.float32:
    return np.float32((value - mean) / scale) if hot == NOT_HOT else np.float32(value == hot)


@inlined
def signed_log1p(value: float) -> np.float32:
    return np.float32(np.copysign(np.log1p(abs(value)), value))


@subroutine
def encode(net: PackedMLP, encoding: Encoding, rows: Floats) -> None:
    """Fill level 0 from up to TILE rows. The last row also fills any places left."""
    last = len(rows) - 1
    for column in range(net.widths[0]):
        line, source = net.values[column * TILE :], encoding.source[column]
        for row in range(TILE):
            line[row] = rows[min(row, last), source]
        if encoding.logged[column]:
            for row in range(TILE):
                line[row] = signed_log1p(line[row])
        hot, mean, scale = encoding.hot[column], encoding.mean[column], encoding.scale[column]
        for row in range(TILE):
            line[row] = encoded(line[row], hot, mean, scale)


@subroutine
def forward(net: PackedMLP, first_layer: np.int64) -> None:
    """Fill every level above ``first_layer``. Numba would compile again for each plain int."""
    for layer in range(first_layer, len(net.widths) - 1):
        weight, bias = weight_and_bias(net, net.parameters, layer)
        shape, x, y = shape_of(net, layer), level(net, layer), level(net, layer + 1)
        product(weight, (shape[1], 1), shape, x, y, FROM_BIAS, bias, activation(net, layer))
        finish(net, layer)


@subroutine
def pass_back(net: PackedMLP, layer: int) -> None:
    """Replace the values below a layer by their gradient, from the gradient above it."""
    weight, bias = weight_and_bias(net, net.parameters, layer)
    outputs, inputs = shape_of(net, layer)
    dy, dx, gate = level(net, layer + 1), level(net, layer), GATED if layer else PLAIN
    product(weight, (1, inputs), (inputs, outputs), dy, dx, FROM_ZERO, bias, gate)


@subroutine
def add_gradient(net: PackedMLP, gradient: Floats) -> None:
    """Add the tile's gradient for the parameters, from the gradient at the top level."""
    for layer in range(len(net.widths) - 2, -1, -1):
        dw, db = weight_and_bias(net, gradient, layer)
        add_outer(dw, shape_of(net, layer), level(net, layer + 1), level(net, layer))
        add_sums(db, net.widths[layer + 1], level(net, layer + 1))
        if layer:
            pass_back(net, layer)
