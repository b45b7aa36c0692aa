"""Uniform draws, made on a device."""

import torch
from torch import Tensor

from ruler_dist.core.randomness import Stream


def draw(
    grid: list[Tensor], listed: dict[int, Tensor], stream: Stream, start: int, stop: int
) -> Tensor:
    """``Domain.draw`` in torch, bit for bit. Signed integers wrap around as unsigned ones do."""
    low, step, sizes, high = grid
    counters = torch.arange(start * len(low), stop * len(low), device=low.device) + 1
    z = counters * _signed(0x9E3779B97F4A7C15) + _signed(stream.key)
    z = (z ^ _shifted(z, 30)) * _signed(0xBF58476D1CE4E5B9)
    z = (z ^ _shifted(z, 27)) * _signed(0x94D049BB133111EB)
    uniform = _shifted(z ^ _shifted(z, 31), 11).double().view(-1, len(low)) * 2.0**-53
    rows = torch.minimum(low + (uniform * sizes).floor() * step, high).float()
    for feature, points in listed.items():
        rows[:, feature] = points[rows[:, feature].long()]
    return rows


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _shifted(numbers: Tensor, bits: int) -> Tensor:
    return (numbers >> bits) & ((1 << (64 - bits)) - 1)
