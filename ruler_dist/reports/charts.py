"""Where a chart's marks go. The templates draw them, and escape every label."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ruler_dist.results.audit import Group
from ruler_dist.results.disparities import FOUR_FIFTHS
from ruler_dist.results.measurement import Comparison, Gap, GroupRate, Measurement

WIDTH = 400
HEIGHT = 220
LEFT = 58
RIGHT = 380
TOP = 12
BOTTOM = 184
_MOST_LINES = 6
# What fits under an axis.
_MOST_LABELS = 6
_LONGEST_LABEL = 10
# A tiny slice's chance ratio would flatten all the others.
_HIGHEST_RATIO = 2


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
    ticks = _decades(values) if log else _steps(min(values), max(values))

    def y(value: float) -> float:
        index = [_log(v, ticks[1] / 10) if log else v for v in (value, ticks[0], ticks[-1])]
        return round(BOTTOM + (TOP - BOTTOM) * (index[0] - index[1]) / (index[2] - index[1]), 1)

    def x(epoch: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * epoch / epochs[-1], 1)

    return Chart(
        {name: [(x(n), y(v)) for n, v in enumerate(each, 1)] for name, each in series.items()},
        [Tick(x(epoch), f"{epoch:g}") for epoch in epochs],
        [Tick(y(tick), f"{100 * tick:.6g}%" if shares else f"{tick:.6g}") for tick in ticks],
    )


def ratios_by_slice(
    measurement: Measurement, comparison: Comparison
) -> dict[str, list[GroupRate | None]]:
    """For the attribute's groups whose ratios fall lowest, the rate in each slice that has one."""
    series: dict[str, list[GroupRate | None]] = {}
    for index, part in enumerate(measurement.slices):
        for rate in part.groups:
            is_own = rate.attribute == comparison.attribute and rate.group != comparison.reference
            if is_own and rate.ratio is not None:
                series.setdefault(rate.group, [None] * len(measurement.slices))[index] = rate
    lowest = sorted(series, key=lambda n: min(e.ratio_bounds[1] for e in series[n] if e))
    return {name: rates for name, rates in series.items() if name in lowest[:_MOST_LINES]}


def over_slices(
    values: Sequence[str], series: Mapping[str, Sequence[GroupRate | None]]
) -> tuple[Chart, float]:
    """Lines of ratios, and the height of four fifths."""
    ratios = [rate.least_ratio for each in series.values() for rate in each if rate]
    ticks = _steps(0, min(_HIGHEST_RATIO, max(1, *ratios)))

    def x(index: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (index + 0.5) / len(values), 1)

    def y(ratio: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * min(1, ratio / ticks[-1]), 1)

    lines = {
        name: [(x(n), y(rate.least_ratio)) for n, rate in enumerate(rates) if rate]
        for name, rates in series.items()
    }
    labelled = range(0, len(values), math.ceil(len(values) / _MOST_LABELS))
    x_ticks = [Tick(x(n), values[n][:_LONGEST_LABEL]) for n in labelled]
    return Chart(lines, x_ticks, [Tick(y(tick), f"{tick:.6g}") for tick in ticks]), y(FOUR_FIFTHS)


def scatter(points: Sequence[tuple[float, float]]) -> tuple[Chart, list[tuple[float, float]]]:
    """Axes that span some points, and each point's place on them."""
    across, up = (_steps(min(each), max(each)) for each in zip(*points, strict=True))

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (value - across[0]) / (across[-1] - across[0]), 1)

    def y(value: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * (value - up[0]) / (up[-1] - up[0]), 1)

    x_ticks = [Tick(x(tick), f"{tick:.6g}") for tick in across]
    y_ticks = [Tick(y(tick), f"{tick:.6g}") for tick in up]
    return Chart({}, x_ticks, y_ticks), [(x(a), y(b)) for a, b in points]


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


def over_shares(series: Mapping[str, Sequence[tuple[float, float]]], top: float = 1) -> Chart:
    """Lines through points whose x is a share, and whose y is one of up to ``top``."""
    ticks = _steps(0, top)

    def x(share: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * share, 1)

    def y(share: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * share / ticks[-1], 1)

    return Chart(
        {name: [(x(a), y(b)) for a, b in points] for name, points in series.items()},
        [Tick(x(n / 4), f"{n / 4:.0%}") for n in range(5)],
        [Tick(y(tick), f"{100 * tick:.6g}%") for tick in ticks],
    )


def calibration(models: Mapping[str, Measurement]) -> Chart:
    return over_shares(
        {
            name: [(b.predicted, b.observed) for b in each.calibration]
            for name, each in models.items()
        }
    )


def scores_by_group(groups: Sequence[Group]) -> list[Chart]:
    """For each model, on one scale: the share of each of the largest groups in each score's bin."""
    groups = [each for each in groups if each.outcomes]
    if not groups:
        return []
    largest = sorted(sorted(groups, key=lambda each: -each.rows)[:_MOST_LINES], key=groups.index)
    models = [
        {
            group.name: [
                ((n + 0.5) / len(bins), count / group.rows) for n, count in enumerate(bins)
            ]
            for group in largest
            for bins in [group.outcomes[model].scores]
        }
        for model in range(len(groups[0].outcomes))
    ]
    top = max((y for each in models for points in each.values() for _, y in points), default=0)
    return [over_shares(each, top) for each in models] if top else []


def stacked(parts: Sequence[float | None], limit: float) -> list[tuple[float, float]]:
    """The left edge and the width of each part of a bar, in percent. Zero is in the middle."""
    edges, placed = [50.0, 50.0], []
    for width in (50 * (part or 0) / (limit or 1) for part in parts):
        placed.append((round(edges[width > 0] + min(width, 0), 2), round(abs(width), 2)))
        edges[width > 0] += width
    return placed


def reach_of(gaps: Iterable[Gap]) -> float:
    """How far from zero the longest of some bars goes."""
    return max(
        (sum(max(0, sign * part) for part in parts_of(gap)) for gap in gaps for sign in (1, -1)),
        default=0,
    )


def parts_of(gap: Gap) -> tuple[float, float, float]:
    direct, proxy = gap.direct or 0, gap.proxy or 0
    return direct, proxy, gap.total - direct - proxy
