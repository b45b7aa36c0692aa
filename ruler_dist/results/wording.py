"""Rates as people read them, in the terminal and in the report."""

from collections.abc import Sequence

from ruler_dist.core.spelling import spell
from ruler_dist.results.measurement import (
    POPULATIONS,
    Comparison,
    GroupRate,
    Measurement,
    Unfairness,
    improvement,
)

_NUMBERS = ("RMSE", "Mean absolute error", "Poisson deviance", "Mean prediction", "Total predicted")


def name(entry: Unfairness) -> str:
    who = entry.attributes[0] if len(entry.attributes) == 1 else "all together"
    return f"{POPULATIONS[entry.population].capitalize()}: {who}"


def percent(value: float, scale: float | None = None) -> str:
    """With enough decimals that ``scale``, by default the share itself, does not read as zero."""
    scale = value if scale is None else scale
    decimals = next((n for n in range(2, 9) if not scale or 100 * scale >= 10 ** (1 - n)), 9)
    return f"{100 * value:.{decimals}f}%"


def rate(entry: Unfairness) -> str:
    if entry.rate is None or entry.low is None or entry.high is None:
        return "not an input"
    if entry.proven:
        return "0 (proven)"
    own, low, high = (percent(each, entry.high) for each in (entry.rate, entry.low, entry.high))
    if entry.exact:
        return f"{own} (exact)"
    shown = f"{own} ({low[:-1]}-{high[:-1]})" if entry.count else f"0 found (up to {high})"
    return f">= {shown}" if entry.lower_bound and entry.count else shown


def change(old: Unfairness, new: Unfairness) -> str:
    if not old.count:
        return ""
    moved = 0 - improvement(old, new)  # Negating would print no change as -0.0%.
    # While any IDI is left, rounding must not claim that all are gone.
    return f"{max(moved, -0.999) if new.count else moved:+.1%}"


def scores(measurement: Measurement, *, by_class: bool = False) -> dict[str, float]:
    """Those that were measured. After an attack, each class is shown in any case."""
    named = {
        "Accuracy": measurement.accuracy,
        "Balanced accuracy": measurement.balanced_accuracy,
        "AUC": measurement.auc,
        "Brier score": measurement.brier,
        "Calibration error": measurement.calibration_error,
        "RMSE": measurement.rmse,
        "Mean absolute error": measurement.mae,
        "Poisson deviance": measurement.deviance,
        "Mean prediction": measurement.mean_prediction,
        "Total predicted": measurement.total_prediction,
        "Selected": None if measurement.is_regression else measurement.selected,
        "Robust error": measurement.robust_error,
    }
    for each in measurement.classes if by_class or measurement.robust_error is not None else ():
        named[f"Class {spell(each.label)}: natural error"] = each.natural_error
        named[f"Class {spell(each.label)}: robust error"] = each.robust_error
    return {name: score for name, score in named.items() if score is not None}


def score(name: str, value: float, was: float | None = None) -> str:
    """One of the ``scores`` or, given what it ``was``, its change."""
    if name in ("AUC", "Brier score"):
        return f"{value:.4f}" if was is None else f"{value - was:+.4f}"
    if name in _NUMBERS:
        return amount(value) if was is None else amount(value - was, "+")
    return f"{value:.2%}" if was is None else f"{100 * (value - was):+.2f} pt"


def amount(number: float, sign: str = "") -> str:
    return (
        f"{number:{sign},.0f}"
        if abs(number) >= 1000
        else f"{number:{sign}.{4 if abs(number) >= 1 else 3}g}"
    )


def relative(was: float | None, now: float | None) -> str:
    """The change of an amount, as a share of what it was."""
    if not was or now is None:
        return "n/a"
    return f"{round((now - was) / abs(was), 3) + 0:+.1%}"


def outcome(measurement: Measurement, value: float | None) -> str:
    """A selection rate, or a regression's mean."""
    if value is None:
        return "n/a"
    return amount(value) if measurement.is_regression else share(value)


def share(value: float) -> str:
    """Nothing but none reads as 0.0%."""
    return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"


def gap(measurement: Measurement, value: float | None) -> str:
    if value is None:
        return "not measured"
    return (
        amount(value, "+")
        if measurement.is_regression
        else f"{round(100 * value, 1) + 0:+.1f} points"
    )


def ratio(rate: GroupRate) -> str:
    if rate.ratio is None:
        return "n/a"
    if rate.ratio_low == rate.ratio_high == 1:
        return "1"
    return f"{estimates(rate.ratio, rate.ratio_linear)} {bounds(rate.ratio_low, rate.ratio_high)}"


def estimates(*ratios: float | None) -> str:
    """One ratio or, for an attribute that is known only as probabilities, two."""
    given = sorted(each for each in ratios if each is not None)
    return " to ".join(dict.fromkeys(f"{each:.2f}" for each in given))


def bounds(low: float | None, high: float | None) -> str:
    """Those of a ratio."""
    return f"({low or 0:.2f} or more)" if high is None else f"({low or 0:.2f}-{high:.2f})"


def p_value(value: float | None) -> str:
    if value is None:
        return "n/a"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def not_known(measurement: Measurement, comparison: Comparison) -> str:
    total = measurement.real_rows
    return f"{comparison.attribute} is not known for {comparison.not_known:,} of {total:,} rows"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def proof(measurement: Measurement) -> list[str]:
    """A sentence on the attributes that are proven, if any are."""
    names = dict.fromkeys(
        name
        for each in measurement.unfairness
        if each.proven and len(each.attributes) == 1
        for name in each.attributes
    )
    if not names:
        return []
    return [f"Proven from the model itself: no decision can change with {listed([*names])} alone."]


def links(measurement: Measurement) -> list[str]:
    """What changes with an attribute, where a sentence says that the attribute alone does."""
    return [
        f"A change of {attribute} includes the change of {feature} that goes with it."
        for feature, attribute in measurement.linked.items()
    ]


def listed(names: Sequence[str], joint: str = "or") -> str:
    *others, last = names
    return f"{', '.join(others)} {joint} {last}" if others else last
