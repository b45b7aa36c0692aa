"""What a model reads of a frame beside its features: other columns, the index, and codes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, RulerError
from ruler_dist.data.frames.building import Frames
from ruler_dist.data.frames.csv_readings import Reading
from ruler_dist.models.stated import unstated_categories

#: A model's results for some rows, when it is given them in these frames.
AskWith = Callable[[Frames, Floats], NDArray[Any]]

_MOST_VALUES = 16


def with_each_value(frames: Frames, name: str, rows: Floats) -> Floats:
    """The rows, once for each of the first few values of a column."""
    index = frames.features[name][0]
    values = frames.variants.domain.axes[index].grid()[:_MOST_VALUES]
    tried = np.tile(rows, (len(values), 1))
    tried[:, index] = np.repeat(values, len(rows))
    return tried


def used_columns(frames: Frames, rows: Floats, ask: AskWith) -> tuple[str, ...]:
    """The passed columns whose cells, if real rows swap them, change a result."""

    def swapped(column: Any) -> Any:
        return column.iloc[np.roll(np.arange(len(column)), len(column) // 2)].set_axis(column.index)

    own = ask(frames, rows) if frames.passed else None
    forms = {n: replace(frames, readings={**frames.readings, n: swapped}) for n in frames.passed}
    return tuple(name for name, form in forms.items() if _differ(own, _or_none(ask, form, rows)))


def check_order_unread(frames: Frames, rows: Floats, ask: AskWith) -> None:
    """Refuse a model that reads the codes of categories whose order a CSV file left to a guess."""
    for name, reading in frames.readings.items():
        if not (isinstance(reading, Reading) and isinstance(reading.values, pd.Categorical)):
            continue
        rotated = np.roll(reading.values.categories, 1)
        other = replace(reading, values=reading.values.reorder_categories(rotated))
        form = replace(frames, readings={**frames.readings, name: other})
        tried = with_each_value(frames, name, rows)
        if _differ(_or_none(ask, frames, tried), _or_none(ask, form, tried)):
            raise unstated_categories(name, "it reads their codes, and a CSV file has none")


def check_index_unread(frames: Frames, rows: Floats, ask: AskWith) -> None:
    """Refuse a model whose results for real rows depend on the index, which no variant has."""
    if not frames.has_index or frames.container != "pandas":
        return
    with_index = _or_none(ask, replace(frames, gives_index=True), rows)
    if with_index is None:
        return
    without = _or_none(ask, frames, rows)
    # The results may come back in any order.
    if without is None or _differ(np.sort(with_index, axis=0), np.sort(without, axis=0)):
        raise InputError(
            "bad_model",
            "The model reads the frame's index, and only columns can be varied or passed on. Give "
            "the frame after reset_index(), with a function that sets the index again.",
        )


def _or_none(ask: AskWith, frames: Frames, rows: Floats) -> Any:
    try:
        return ask(frames, rows)
    except RulerError:
        return None


def _differ(one: Any, other: Any) -> bool:
    """None stands for a failure."""
    if one is None or other is None:
        return one is not other
    if one.shape != other.shape:
        return True
    if one.dtype.kind == "f" and other.dtype.kind == "f":
        return not np.allclose(one, other, rtol=1e-6, atol=1e-9, equal_nan=True)
    return bool(((one != other) & (one == one)).any())
