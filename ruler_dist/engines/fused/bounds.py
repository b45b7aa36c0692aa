"""Proving that all the variants of a row get one answer, without trying them.

Each varying input is a centre plus a radius times a *symbol* in [-1, 1]. Each unit then has a
*form*: a centre, a slope for each symbol, and an error. For every variant, the value that the
backend computes in float32 lies within the error of centre + slopes . symbols.

Rounding is covered by a ``slack`` of 8 (n + k + 8) / 2^24 of each unit's size, for layers of up to
n inputs and k symbols. A sum of n terms is off by under 1.01 (n + 1) / 2^24 of its terms' sizes.
That happens in the backend's sum, in the form's and in the error's, to sizes that a ReLU's form
has grown by at most half, and the ReLU's own arithmetic adds under k + 8 roundings.
"""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import inlined, kernel, subroutine
from ruler_dist.domain.encoding import Encoding
from ruler_dist.engines.fused.network import PackedMLP, encode, shape_of, weight_and_bias
from ruler_dist.engines.fused.tiles import FROM_BIAS, FROM_ZERO, PLAIN, TILE, aligned, product
from ruler_dist.engines.fused.vector import (
    LANES,
    Vector,
    broadcast,
    fma,
    load,
    magnitude,
    none_positive,
    relu,
    store,
    where_positive,
    zeros,
)

# A slope below this is moved into the error, since subnormal numbers are slow. It also covers
# whatever underflows.
_NEGLIGIBLE = 1e-15
_TRIAL_ROWS = 2 * TILE


class Prover(NamedTuple):
    """``low`` and ``high`` span the settings of the varying inputs, which are the last ones.

    ``cut`` is the margin above which the second of two classes is chosen. Proving is given up
    where it succeeds for less than the share ``worthwhile``. ``constants`` has the slack, a half,
    the least slope and the least error. The rest is scratch space: ``forms`` has the parts of two
    levels' forms, which lie ``stride`` apart.
    """

    low: Floats
    high: Floats
    cut: float
    worthwhile: float
    live: Ints
    weights: Floats
    forms: Floats
    stride: int
    constants: Floats
    rounding: Floats

    @classmethod
    def of(
        cls, net: PackedMLP, low: Floats, high: Floats, cut: float, worthwhile: float
    ) -> "Prover":
        symbols, widest = len(low), int(net.widths.max())
        stride, slack = (widest + 1) * TILE, 8 * (widest + symbols + 8) * 2.0**-24
        return cls(
            low,
            high,
            cut,
            worthwhile,
            live=np.zeros(widest + 1, np.int64),
            weights=aligned(2 * len(net.parameters)),
            forms=aligned(2 * (symbols + 2) * stride),
            stride=stride,
            constants=np.array([slack, 0.5, _NEGLIGIBLE, (symbols + 1) * _NEGLIGIBLE], np.float32),
            rounding=aligned(widest),
        )


@inlined
def _larger(left: Vector, right: Vector) -> Vector:
    return where_positive(left - right, left, right)


@subroutine
def _relax(forms: Floats, units: int, prover: Prover, constants: Floats) -> int:
    """Put a ReLU on the forms: a line through it, with an error that covers the kink.

    Units that are off for the whole tile are dropped. The rest are counted, and listed in ``live``.
    """
    slack = broadcast(constants, 0)
    half = broadcast(constants, 1)
    negligible = broadcast(constants, 2)
    one, floor, stride = half + half, broadcast(constants, 3), prover.stride
    errors, count = (len(prover.low) + 1) * stride, 0
    for unit in range(units):
        is_live, shift = False, (count - unit) * TILE
        for at in range(unit * TILE, (unit + 1) * TILE, LANES):
            centre, error = load(forms, at), load(forms, errors + at)
            radius = error
            for slope in range(stride + at, errors, stride):
                radius = radius + magnitude(load(forms, slope))
            below, above = radius - centre, centre + radius
            rounding = slack * (magnitude(centre) + radius)
            is_live |= not none_positive(above + rounding)
            if not is_live and LANES == TILE:
                break
            # Any steepness from 0 to 1 is sound. This one makes the gap to the ReLU least.
            steepness = where_positive(below, relu(above) / (radius + radius + floor), one)
            gap = half * relu(_larger(steepness * below, (one - steepness) * above))
            for slope in range(stride + at, errors, stride):
                scaled = steepness * load(forms, slope)
                kept = where_positive(magnitude(scaled) - negligible, scaled, zeros())
                store(forms, slope + shift, kept)
            store(forms, at + shift, fma(steepness, centre, gap))
            store(forms, errors + at + shift, fma(steepness, error, gap + rounding + floor))
        prover.live[count] = unit
        count += is_live
    return count


@subroutine
def _gather(weight: Floats, shape: tuple[int, int], prover: Prover, count: int) -> None:
    """A layer's weights on its live inputs, then their sizes, as (inputs, outputs) each."""
    (outputs, inputs), live, gathered = shape, prover.live, prover.weights
    for index in range(count):
        for unit in range(outputs):
            value = weight[np.uint64(unit * inputs + live[index])]
            gathered[np.uint64(index * outputs + unit)] = value
            gathered[np.uint64((count + index) * outputs + unit)] = abs(value)


@inlined
def _leads(
    forms: Floats, symbols: int, stride: int, ahead: int, behind: int, by: float, slack: float
) -> bool:
    """Whether the form at one place always exceeds that at another ``by`` so much."""
    errors = (symbols + 1) * stride
    error = forms[errors + ahead] + forms[errors + behind]
    size = abs(forms[ahead]) + abs(forms[behind])
    for at in range(stride, errors, stride):
        error += abs(forms[at + ahead] - forms[at + behind])
        size += abs(forms[at + ahead]) + abs(forms[at + behind])
    return bool(
        forms[ahead] - forms[behind] - by > error + slack * (size + error + abs(by)) + _NEGLIGIBLE
    )


@inlined
def _answer(forms: Floats, outputs: int, prover: Prover, row: int, slack: float) -> int:
    symbols, stride = len(prover.low), prover.stride
    if outputs <= 2:
        # A single output is held against the next unit, whose form is all zeros.
        first, second = (row, TILE + row) if outputs == 2 else (TILE + row, row)
        if forms[second] - forms[first] > prover.cut:
            return 1 if _leads(forms, symbols, stride, second, first, prover.cut, slack) else -1
        return 0 if _leads(forms, symbols, stride, first, second, -prover.cut, slack) else -1
    best = row
    for at in range(row, outputs * TILE, TILE):
        best = at if forms[at] > forms[best] else best
    for at in range(row, outputs * TILE, TILE):
        if at != best and not _leads(forms, symbols, stride, best, at, 0.0, slack):
            return -1
    return best // TILE


@subroutine
def _open(net: PackedMLP, prover: Prover, radii: Floats, errors: Floats, constants: Floats) -> None:
    """Turn the encoded tile into the inputs' centres, and give them ``radii`` and ``errors``."""
    slack, half = broadcast(constants, 0), broadcast(constants, 1)
    fixed = net.widths[0] - len(prover.low)
    for at in range(0, net.widths[0] * TILE, LANES):
        centre, radius, symbol = load(net.values, at), zeros(), at // TILE - fixed
        if symbol >= 0:
            # A real row's own value may lie outside the settings.
            high = _larger(centre, broadcast(prover.high, symbol))
            low = broadcast(prover.low, symbol)
            low = where_positive(low - centre, centre, low)
            centre, radius = half * (high + low), half * (high - low)
            store(net.values, at, centre)
            store(radii, at - fixed * TILE, radius)
        store(errors, at, fma(slack, magnitude(centre) + radius, broadcast(constants, 3)))


@subroutine
def bound_upper_layers(net: PackedMLP, prover: Prover, answers: Ints) -> None:
    """From the first layer's forms, which open ``forms``, to the answer of each of the tile's rows.

    That is -1 where no proof is found.
    """
    stride, constants, rounding = prover.stride, prover.constants, prover.rounding
    errors = (len(prover.low) + 1) * stride
    x, y = prover.forms[0:], prover.forms[errors + stride :]
    for layer in range(1, len(net.widths) - 1):
        live = _relax(x, net.widths[layer], prover, constants)
        weight, bias = weight_and_bias(net, net.parameters, layer)
        units = net.widths[layer + 1]
        for unit in range(units):
            rounding[unit] = constants[0] * abs(bias[unit])
        _gather(weight, shape_of(net, layer), prover, live)
        weight, sizes = prover.weights, prover.weights[live * units :]
        shape, strides = (units, live), (1, units)
        product(weight, strides, shape, x, y, FROM_BIAS, bias, PLAIN)
        product(sizes, strides, shape, x[errors:], y[errors:], FROM_BIAS, rounding, PLAIN)
        for at in range(stride, errors, stride):
            product(weight, strides, shape, x[at:], y[at:], FROM_ZERO, bias, PLAIN)
        x, y = y, x
    for at in range(net.widths[-1] * TILE, errors + stride, stride):
        for row in range(0, TILE, LANES):
            store(x, at + row, zeros())
    for row in range(len(answers)):
        answers[row] = _answer(x, net.widths[-1], prover, row, float(constants[0]))


@kernel
def prove(
    net: PackedMLP, encoding: Encoding, prover: Prover, rows: Floats, predictions: Ints
) -> None:
    """Write the answer of each row for which a proof is found."""
    symbols, stride, proven = len(prover.low), prover.stride, 0
    errors = (symbols + 1) * stride
    weight, bias = weight_and_bias(net, net.parameters, 0)
    units, inputs = shape = shape_of(net, 0)
    sizes, rounding = np.abs(weight[: units * inputs]), prover.constants[0] * np.abs(bias[:units])
    sums, opened, strides = prover.forms, prover.forms[errors + stride :], (inputs, 1)
    for start in range(0, len(rows), TILE):
        if start >= _TRIAL_ROWS and proven < prover.worthwhile * start:
            return
        encode(net, encoding, rows[start : start + TILE])
        _open(net, prover, opened, opened[errors:], prover.constants)
        product(weight, strides, shape, net.values, sums, FROM_BIAS, bias, PLAIN)
        product(sizes, strides, shape, opened[errors:], sums[errors:], FROM_BIAS, rounding, PLAIN)
        for symbol in range(symbols):
            column, radii = weight[inputs - symbols + symbol :], opened[symbol * TILE :]
            slopes = sums[(symbol + 1) * stride :]
            product(column, strides, (units, 1), radii, slopes, FROM_ZERO, bias, PLAIN)
        answers = predictions[start : start + TILE]
        bound_upper_layers(net, prover, answers)
        for answer in answers:
            proven += answer >= 0
