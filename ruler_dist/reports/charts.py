"""Where a chart's marks go. The templates draw them, and escape every label."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 400, 220
LEFT, RIGHT, TOP, BOTTOM = 58, 388, 12, 184


class Tick(NamedTuple):
    at: float
    label: str


class Chart(NamedTuple):
    """``series`` has the points of each line, in pixels."""

    series: dict[str, list[tuple[float, float]]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def over_epochs(series: Mapping[str, Sequence[float]], *, shares: bool, log: bool = False) -> Chart:
    """Each series has a value for each epoch from 1. A ``log`` scale has a line for zero."""
    values = [value for each in series.values() for value in each]
    epochs = _steps(0, max(map(len, series.values())), least=1)
    marks = _decades(values) if log else _steps(min(values), max(values))

    def y(value: float) -> float:
        place = [_log(v, marks[1] / 10) if log else v for v in (value, marks[0], marks[-1])]
        return round(BOTTOM + (TOP - BOTTOM) * (place[0] - place[1]) / (place[2] - place[1]), 1)

    def x(epoch: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * epoch / epochs[-1], 1)

    return Chart(
        {name: [(x(n), y(v)) for n, v in enumerate(each, 1)] for name, each in series.items()},
        [Tick(x(epoch), f"{epoch:g}") for epoch in epochs],
        [Tick(y(mark), f"{100 * mark:.6g}%" if shares else f"{mark:.6g}") for mark in marks],
    )


def _steps(low: float, high: float, least: float = 1e-3) -> list[float]:
    """Up to six round numbers that span the range."""
    rough = max((high - low) / 4, least)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _decades(values: list[float]) -> list[float]:
    powers = [math.log10(value) for value in values if value] or [-3]
    return [0, *(10.0**n for n in range(math.floor(min(powers)), math.ceil(max(powers)) + 1))]


def _log(value: float, floor: float) -> float:
    return math.log10(max(value, floor))
