"""Finding the form of frame that a model takes, where the user's data leaves that open."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ruler_dist.config.schema import Csv
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, RulerError
from ruler_dist.data.csv_readings import Reading, readings
from ruler_dist.data.frames import Frames
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.variants import trial_rows
from ruler_dist.models.base import Binding, Model

#: A model's results for some rows, when it is given them in these frames.
AskWith = Callable[[Frames, Floats], NDArray[Any]]

_FEW_ROWS, _MOST_VALUES = 64, 16


def choose_frames(
    model: Model, binding: Binding, ask: AskWith, detail: AskWith | None = None
) -> Frames:
    """The first form that the model takes, with each column of a CSV file as it heeds it best.

    ``detail`` gives the scores behind its answers, if it has any.
    """
    frames = binding.frames
    assert frames is not None
    rows = binding.rows if len(binding.rows) else trial_rows(binding.variants)
    rows = without_gaps(rows[:_FEW_ROWS], binding.variants.domain)
    options = _csv_options(model, frames, binding.config.data.csv or Csv())
    errors = []
    for form in _forms(model, frames, options):
        try:
            ask(form, rows)
        except RulerError as error:
            errors.append(error)
            continue
        finest = ask
        if detail is not None:
            with suppress(RulerError):
                detail(form, rows)
                finest = detail
        for name, others in options.items():
            if len(others) > 1:
                form = _best_reading(form, name, others, rows, finest)
        if form.passed and binding.probes and len(binding.rows):
            form = replace(form, heeds_passed=_heeds_passed(form, binding.rows, finest))
        return form
    raise _failure(model, frames, errors[0]) from errors[0]


def _csv_options(model: Model, frames: Frames, csv: Csv) -> dict[str, list[Reading]]:
    """For each category of a CSV file, the readings that the model does not rule out."""
    options = {}
    for name, (_, own) in frames.places.items():
        typed = frames.typed.get(own)
        stated = model.categories.get(name)
        if typed is not None and typed.texts:
            found = readings(typed.texts, csv, has_gaps=typed.has_gaps)
            if stated is not None:
                is_text = any(isinstance(each, str) for each in stated)
                ranks = [(r.known_by(stated), r.is_text == is_text) for r in found]
                found = [found[ranks.index(max(ranks))]]
            options[name] = found
        elif typed is not None and typed.values is None and stated and isinstance(stated[0], str):
            raise InputError(
                "bad_column",
                f"The model takes {name!r} as text, and it is declared a number, which loses its "
                f'spelling. Declare it with type = "category" (init --categorical {own}).',
            )
    return options


def _forms(model: Model, frames: Frames, options: dict[str, list[Reading]]) -> Iterator[Frames]:
    if model.takes_categories and model.categories and frames.container != "numpy":
        chosen: dict[str, Any] = {name: each[0] for name, each in options.items()}
        for name in model.categories.keys() & frames.labels.keys():
            chosen[name] = _AsCategory(model.categories[name], chosen.get(name))
        yield replace(frames, readings=chosen, container="pandas")
    if frames.container == "polars":
        yield replace(frames, container="pandas")
    depth = max(map(len, options.values()), default=1)
    for turn in range(depth):
        chosen = {name: each[min(turn, len(each) - 1)] for name, each in options.items()}
        yield replace(frames, readings=chosen)
    # Boosted trees take categories in pandas' dtype for them, which no CSV file can hold.
    if options:
        firsts = {name: each[0] for name, each in options.items()}
        texts = {name: each.as_category() for name, each in firsts.items() if each.is_text}
        yield replace(frames, readings=firsts | texts)
        yield replace(frames, readings={name: each.as_category() for name, each in firsts.items()})
    # Nor does a frame show the dtype of an attribute that was left out of it.
    axes = frames.variants.domain.axes
    untyped = {
        name: _AsCategory(axes[place].feature.values or tuple(axes[place].grid().astype(int)))
        for name, (place, own) in frames.places.items()
        if own not in frames.typed and place in frames.variants.varying
    }
    if untyped:
        yield replace(frames, readings=untyped)


@dataclass(frozen=True)
class _AsCategory:
    """After any other ``reading``. A value that is none of the ``categories`` is missing."""

    categories: tuple[Any, ...]
    reading: Reading | None = None

    def __call__(self, column: Any) -> Any:
        column = column if self.reading is None else self.reading(column)
        if hasattr(column, "cat"):
            return column
        places = pd.Index(self.categories).get_indexer(column)
        return pd.Categorical.from_codes(places, self.categories)


def _best_reading(
    frames: Frames, name: str, options: list[Reading], rows: Floats, ask: AskWith
) -> Frames:
    """The first under which the model tells most values apart. An encoder ignores the unknown."""
    place = frames.places[name][0]
    values = frames.variants.domain.axes[place].grid()[:_MOST_VALUES]
    tried = np.tile(rows, (len(values), 1))
    tried[:, place] = np.repeat(values, len(rows))
    is_category = isinstance(getattr(frames.readings[name], "values", None), pd.Categorical)
    best, most = frames, 0
    for reading in options:
        reading = reading.as_category() if is_category else reading
        form = replace(frames, readings={**frames.readings, name: reading})
        with suppress(RulerError):
            results = ask(form, tried).reshape(len(values), -1)
            if (distinct := len({repr(each.tolist()) for each in results})) > most:
                best, most = form, distinct
    return best


def _heeds_passed(frames: Frames, rows: Floats, ask: AskWith) -> bool:
    """Whether real rows get other results with the passed columns of other people."""
    borrowing = rows.copy()
    borrowing[:, -1] = 0
    one, other = ask(frames, rows), ask(frames, borrowing)
    return bool(((one != other) & (one == one)).any())


def _failure(model: Model, frames: Frames, error: RulerError) -> InputError:
    lacking = [name for name in model.columns or () if name not in frames.labels]
    if lacking:
        return InputError(
            "missing_column",
            f"The model takes the column{'s' * (len(lacking) > 1)} "
            f"{', '.join(map(repr, lacking[:10]))}, which the rows lack. {error}",
        )
    given = ", ".join(map(str, list(frames.labels.values())[:30]))
    return InputError(
        "bad_model",
        f"The model fails on a frame of {given}. Check their dtypes, or list the columns that it "
        f"takes in model.columns. {error}",
    )
