"""The activations besides ReLU, each within 1e-6 of its exact value."""

from ruler_dist.core.arrays import Floats
from ruler_dist.core.compiling import inlined, subroutine
from ruler_dist.engines.fused.vector import (
    LANES,
    Vector,
    constant,
    fma,
    load,
    magnitude,
    power_of_two,
    store,
    where_positive,
)
from ruler_dist.engines.networks.mlp import Activation


@inlined
def _exp(x: Vector) -> Vector:
    """e^x = 2^n e^r, with r within half of log 2. NaN stays NaN."""
    most = constant(87)
    x = where_positive(x - most, most, where_positive(constant(-87) - x, constant(-87), x))
    # Adding this rounds to a whole number, which it leaves in the lowest bits.
    rounder = constant(12582912.0)
    rounded = fma(x, constant(1.44269504089), rounder)
    n = rounded - rounder
    r = fma(n, constant(2.12194440e-4), fma(n, constant(-0.693359375), x))
    series = fma(fma(constant(1 / 720), r, constant(1 / 120)), r, constant(1 / 24))
    series = fma(fma(fma(series, r, constant(1 / 6)), r, constant(0.5)), r, constant(1))
    return fma(series, r, constant(1)) * power_of_two(rounded)


@inlined
def _sigmoid(x: Vector) -> Vector:
    return constant(1) / (constant(1) + _exp(constant(0) - x))


@inlined
def _normal_below(x: Vector) -> Vector:
    """By Abramowitz and Stegun's formula 7.1.26 for erf."""
    t = constant(1) / fma(magnitude(x), constant(0.3275911 * 0.70710678), constant(1))
    series = fma(fma(constant(1.061405429), t, constant(-1.453152027)), t, constant(1.421413741))
    series = fma(fma(series, t, constant(-0.284496736)), t, constant(0.254829592)) * t
    tail = constant(0.5) * series * _exp(constant(-0.5) * x * x)
    return where_positive(x, constant(1) - tail, tail)


@subroutine
def activate(values: Floats, count: int, kind: int, slope: float) -> None:
    """In place. ``slope`` is that of a leaky ReLU below zero, or an ELU's alpha."""
    for at in range(0, count, LANES):
        x = load(values, at)
        if kind == Activation.LEAKY_RELU:
            x = where_positive(x, x, x * constant(slope))
        elif kind == Activation.ELU:
            x = where_positive(x, x, (_exp(x) - constant(1)) * constant(slope))
        elif kind == Activation.GELU:
            x = x * _normal_below(x)
        elif kind == Activation.TANH:
            x = fma(_sigmoid(x + x), constant(2), constant(-1))
        else:
            x = _sigmoid(x) * (x if kind == Activation.SILU else constant(1))
        store(values, at, x)
