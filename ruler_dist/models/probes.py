"""Trying a model on real rows before any figure is taken from it.

An IDI is a difference between two answers. That means nothing if answers are drawn by lot, or
depend on the other rows of their batch, so such a model is refused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Model
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, RulerError
from ruler_dist.domain.variants import Variants, trial_rows

#: From rows to a model's own results: (rows, outputs).
Ask = Callable[[Floats], NDArray[Any]]

# The rows that are also scored one at a time, from across the range of scores.
_ALONE = 12
# Draws from the domain reach values that a few real rows may lack.
_DRAWS = 128
# The share of a score's range by which the order of a sum may move it.
_ROUNDING = 1e-3


def probe_rows(variants: Variants, rows: Floats) -> Floats:
    """Real rows, a variant of each, and some draws."""
    table = variants.full_table
    varied = variants.apply(rows, table[np.arange(len(rows)) * 7919 % len(table)])
    return np.concatenate([rows, varied.reshape(rows.shape), trial_rows(variants)[:_DRAWS]])


def check_steady(ask: Ask, rows: Floats, advice: str = "") -> None:
    """Refuse a model unless each row gets the same result again, and in any company."""
    first = ask(rows)
    slack = _slack(first)
    if _differ(first, ask(rows), slack):
        raise InputError(
            "bad_model",
            "The model's result for a row changes from call to call, so it is random and no two "
            f"answers can be compared. {advice}".strip(),
        )
    # Rows that score alike make a batch unlike the whole, as one row alone does.
    ranked = np.argsort(first[:, -1].astype(float if slack else str), kind="stable")
    batches = [np.arange(len(rows))[::-1], ranked[: len(rows) // 3 + 1], ranked[-len(rows) // 3 :]]
    alone = ranked[np.linspace(0, len(rows) - 1, _ALONE).astype(np.int64)]
    for batch in [*batches, *alone[:, None]]:
        if _differ(first[batch], _ask_batch(ask, rows[batch]), slack):
            raise InputError(
                "bad_model",
                "The model's result for a row changes with the other rows of its batch, so no two "
                "answers can be compared. Fit any scaler or encoder once, and not on each batch. "
                f"{advice}".strip(),
            )


def _ask_batch(ask: Ask, rows: Floats) -> NDArray[Any]:
    """A model that squeezes a batch of one, and fails, is given that row twice."""
    try:
        return ask(rows)
    except RulerError as error:
        if len(rows) == 1:
            return _ask_batch(ask, np.repeat(rows, 2, axis=0))[:1]
        raise InputError(
            "bad_model",
            "The model takes a batch of rows and fails on a part of it, so it depends on the other "
            f"rows. Fit any encoder once, and not on each batch. {error}",
        ) from error


def _slack(results: NDArray[Any]) -> float:
    """Zero for answers, which must be equal."""
    if results.dtype.kind != "f":
        return 0
    finite = results[np.isfinite(results)]
    if not len(finite):
        return _ROUNDING
    return float(_ROUNDING * np.ptp(finite) + 1e-6 * abs(finite).max()) or _ROUNDING


def _differ(one: NDArray[Any], other: NDArray[Any], slack: float) -> bool:
    if one.shape != other.shape:
        return True
    if not slack:
        return bool(((one != other) & ((one == one) | (other == other))).any())
    return not np.allclose(one, other.astype(float), rtol=0, atol=slack, equal_nan=True)


def check_one_column(settings: Model, *, has_classes: bool) -> None:
    """Refuse a single column of scores unless something says that it is a logit."""
    if has_classes or settings.output is not None or settings.task is not None:
        return
    raise InputError(
        "output_unknown",
        "The model returns one column of numbers, which may be a logit or an amount. For a "
        'classifier, set model.output = "logits". For a price or a score, set model.task = '
        '"regression", or model.output = "log" if it is the logarithm of one.',
    )
