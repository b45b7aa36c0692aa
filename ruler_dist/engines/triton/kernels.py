"""The Triton kernels. A program takes ``ROWS`` rows through all of their variants on the chip.

The first layer's sums over the columns that do not vary are made once. Each variant then costs a
product for the varying columns, and one for each upper layer. ``packing`` lays out the arrays.

Loops over a number that is known only at run time use ``while``, which the interpreter can run.
"""

import triton
import triton.language as tl

from ruler_dist.domain import encoding
from ruler_dist.engines.networks.mlp import Activation
from ruler_dist.engines.triton import packing

CHUNK = tl.constexpr(packing.CHUNK)
ROWS = tl.constexpr(64)
SETTINGS_PER_PROGRAM = tl.constexpr(32)
#: Draws must round as NumPy's do, so a product and a sum are never merged.
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}

_TF32_BITS = tl.constexpr(packing.TF32_BITS)
_NOT_HOT = tl.constexpr(encoding.NOT_HOT)
_RELU, _LEAKY_RELU, _ELU, _GELU, _SILU, _TANH, _ = (tl.constexpr(int(each)) for each in Activation)


@triton.jit
def _drawn(grid, points, key, numbers, features, FEATURES: tl.constexpr):
    """Some ``features`` of the draws with these ``numbers``: ``Domain.draw``, bit for bit."""
    counters = (numbers[:, None] * FEATURES + features[None, :] + 1).to(tl.uint64)
    z = counters * 0x9E3779B97F4A7C15 + key.to(tl.uint64)
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    uniform = ((z ^ (z >> 31)) >> 11).to(tl.float64) * 2.0**-53
    axes = grid + 5 * features[None, :]
    place = tl.floor(uniform * tl.load(axes + 2))
    even = tl.minimum(tl.load(axes) + place * tl.load(axes + 1), tl.load(axes + 3))
    first = tl.load(axes + 4).to(tl.int32)
    listed = tl.load(points + first + place.to(tl.int32), mask=first >= 0)
    return tl.where(first >= 0, listed, even.to(tl.float32))


@triton.jit
def _values(rows, numbers, features, FEATURES: tl.constexpr, DRAWN: tl.constexpr):
    """Shape (rows, features). If they are ``DRAWN``, ``rows`` has the grid, points and key."""
    if DRAWN:
        values = _drawn(rows[0], rows[1], tl.load(rows[2]), numbers, features, FEATURES)
    else:
        values = tl.load(rows + numbers[:, None] * FEATURES + features[None, :])
    return values


@triton.jit
def _encoded(values, columns):
    """``Encoding.encode``, where ``columns`` points at each column's five numbers."""
    size = tl.log(1 + tl.abs(values))
    given = tl.where(tl.load(columns + 4) > 0, tl.where(values < 0, -size, size), values)
    scaled = tl.div_rn(given - tl.load(columns + 2), tl.load(columns + 3))
    hot = tl.load(columns + 1)
    return tl.where(hot == _NOT_HOT, scaled, (values == hot).to(tl.float32))


@triton.jit
def _add_product(sums, x, weights):
    """Tensor cores keep only TF32's bits of a number. So each side is split into those bits and
    the rest, and three products come close to float32. The weights' two parts lie end to end.
    """
    INPUTS: tl.constexpr = x.shape[1]
    OUTPUTS: tl.constexpr = sums.shape[1]
    weights += tl.arange(0, INPUTS)[:, None] * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    high = (x.to(tl.int32, bitcast=True) & _TF32_BITS).to(tl.float32, bitcast=True)
    sums = tl.dot(high, tl.load(weights + INPUTS * OUTPUTS), sums, input_precision="tf32")
    weight = tl.load(weights)
    sums = tl.dot(x - high, weight, sums, input_precision="tf32")
    return tl.dot(high, weight, sums, input_precision="tf32")


@triton.jit
def _bias(weights, OUTPUTS: tl.constexpr):
    return tl.broadcast_to(tl.load(weights + tl.arange(0, OUTPUTS))[None, :], (ROWS, OUTPUTS))


@triton.jit
def _activated(x, KIND: tl.constexpr, SLOPE: tl.constexpr):
    """NaN stays NaN, so a broken model cannot pass as a fair one."""
    if KIND == _RELU:
        y = tl.where(x < 0, 0.0, x)
    elif KIND == _LEAKY_RELU:
        y = tl.where(x < 0, SLOPE * x, x)
    elif KIND == _ELU:
        y = tl.where(x < 0, SLOPE * (tl.exp(x) - 1), x)
    elif KIND == _GELU:
        y = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    elif KIND == _SILU:
        y = x / (1 + tl.exp(-x))
    elif KIND == _TANH:
        y = 2 / (1 + tl.exp(-2 * x)) - 1
    else:
        y = 1 / (1 + tl.exp(-x))
    return y


@triton.jit
def _opened(net, rows, numbers, SHAPE: tl.constexpr, DRAWN: tl.constexpr):
    """What all variants share: the first layer's sums over the fixed columns, the rows' own
    varying columns, and which of those a setting may move.
    """
    weights, columns, effects = net
    UNITS: tl.constexpr = SHAPE.widths[0]
    sums = _bias(weights + 2 * SHAPE.fixed * UNITS, UNITS)
    start = 0
    while start < SHAPE.fixed:
        chunk = columns + 5 * (start + tl.arange(0, CHUNK))
        values = _values(rows, numbers, tl.load(chunk).to(tl.int32), SHAPE.features, DRAWN)
        sums = _add_product(sums, _encoded(values, chunk[None, :]), weights + 2 * start * UNITS)
        start += CHUNK
    varying = tl.arange(0, SHAPE.varying)
    chunk = columns + 5 * (SHAPE.fixed + varying)
    values = _values(rows, numbers, tl.load(chunk).to(tl.int32), SHAPE.features, DRAWN)
    # A sensitive column has no effects, and always moves. A linked one moves from one of its own.
    first = tl.load(effects + varying)[None, :]
    movable = (first != first) | (values == first)
    for index in tl.static_range(1, tl.constexpr(SHAPE.effects)):
        movable |= values == tl.load(effects + index * SHAPE.varying + varying)[None, :]
    return sums, _encoded(values, chunk[None, :]), movable


@triton.jit
def _logits(weights, opened, setting, SHAPE: tl.constexpr):
    """Shape (rows, padded outputs), under the setting that is pointed at. That is given as the
    varying columns, with NaN for a row's own.
    """
    sums, own, movable = opened
    values = tl.load(setting + tl.arange(0, SHAPE.varying))[None, :]
    inputs = tl.where(movable & (values == values), values, own)
    weights += (2 * SHAPE.fixed + 1) * SHAPE.widths[0]
    x = _add_product(sums, inputs, weights)
    weights += 2 * SHAPE.varying * SHAPE.widths[0]
    for layer in tl.static_range(1, tl.constexpr(len(SHAPE.widths))):
        x = _activated(x, SHAPE.activations[layer - 1], SHAPE.slopes[layer - 1])
        x = _add_product(_bias(weights, SHAPE.widths[layer]), x, weights + SHAPE.widths[layer])
        weights += (1 + 2 * SHAPE.widths[layer - 1]) * SHAPE.widths[layer]
    return x


@triton.jit
def _decided(logits, cut, OUTPUTS: tl.constexpr):
    """``Task.decide``, with -1 for a row whose logits are not all finite."""
    outputs = tl.arange(0, logits.shape[1])[None, :]
    if OUTPUTS > 2:
        size = tl.sum(tl.abs(logits), 1)
        chosen = tl.argmax(tl.where(outputs < OUTPUTS, logits, -float("inf")), 1)
    else:
        # The padded outputs are zeros.
        margin = tl.sum(tl.where(outputs == OUTPUTS - 1, logits, -logits), 1)
        size, chosen = tl.abs(margin), (margin > cut).to(tl.int32)
    return tl.where(size < float("inf"), chosen, -1)


@triton.jit(do_not_specialize=["start", "stop"])
def find_idis(
    net,
    rows,
    start: tl.int64,
    stop: tl.int64,
    table,
    ends,
    cut,
    out,
    SHAPE: tl.constexpr,
    DRAWN: tl.constexpr,
):
    """Judge rows ``start`` to ``stop``. Setting 0 changes nothing, and each attribute set's
    settings run up to its index in ``ends``.

    For rows that are given, ``out`` is (sets + 1, rows): the IDIs, then the predictions. For
    draws, the counts of IDIs, of bad rows and of each class are added to it. A row is bad, and
    its prediction is -1, if a variant's logits are not finite.
    """
    numbers = start.to(tl.int64) + tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = numbers < stop
    opened = _opened(net, rows, tl.minimum(numbers, stop - 1), SHAPE, DRAWN)
    own = _decided(_logits(net[0], opened, table, SHAPE), cut, SHAPE.outputs)
    is_bad, is_any = own < 0, own != own
    setting, attributes = 1, 0
    while attributes < SHAPE.sets:
        # All attributes together may also change one at a time.
        is_idi, end = is_any & (attributes == SHAPE.sets - 1), tl.load(ends + attributes)
        while setting < end:
            logits = _logits(net[0], opened, table + setting * SHAPE.varying, SHAPE)
            answer = _decided(logits, cut, SHAPE.outputs)
            is_idi |= answer != own
            is_bad |= answer < 0
            setting += 1
        if DRAWN:
            tl.atomic_add(out + attributes, tl.sum((is_idi & is_row).to(tl.int64)))
        else:
            tl.store(out + attributes * stop.to(tl.int64) + numbers, is_idi, mask=is_row)
        is_any |= is_idi
        attributes += 1
    own = tl.where(is_bad, -1, own)
    if DRAWN:
        kinds = tl.arange(0, 2 * SHAPE.widths[len(SHAPE.widths) - 1]) - 1
        counts = tl.sum(((own[:, None] == kinds[None, :]) & is_row[:, None]).to(tl.int32), 0)
        tl.atomic_add(out + SHAPE.sets + 1 + kinds, counts.to(tl.int64), mask=counts > 0)
    else:
        tl.store(out + SHAPE.sets * stop.to(tl.int64) + numbers, own, mask=is_row)


@triton.jit(do_not_specialize=["count", "settings"], do_not_specialize_on_alignment=["rows"])
def variant_logits(net, rows, count, table, settings, out, SHAPE: tl.constexpr):
    """Fill ``out``: (settings, rows, outputs). The grid's second axis shares out the settings."""
    numbers = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    opened = _opened(net, rows, tl.minimum(numbers, count - 1), SHAPE, False)
    setting = tl.program_id(1) * SETTINGS_PER_PROGRAM
    end = tl.minimum(setting + SETTINGS_PER_PROGRAM, settings)
    while setting < end:
        logits = _logits(net[0], opened, table + setting * SHAPE.varying, SHAPE)
        outputs = tl.arange(0, logits.shape[1])[None, :]
        indices = (setting.to(tl.int64) * count + numbers[:, None]) * SHAPE.outputs + outputs
        tl.store(out + indices, logits, mask=(numbers[:, None] < count) & (outputs < SHAPE.outputs))
        setting += 1
