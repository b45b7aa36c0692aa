"""Finding the form of frame that a model takes, where the user's data leaves that open."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ruler_dist.config.schema import Csv
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, RulerError
from ruler_dist.data.frames.building import Frames
from ruler_dist.data.frames.csv_readings import Reading, readings
from ruler_dist.data.layout import match_columns
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.variants import trial_rows
from ruler_dist.models.base import Binding, Model
from ruler_dist.models.functions.frame_probes import (
    AskWith,
    check_index_unread,
    check_order_unread,
    used_columns,
    with_each_value,
)

_FEW_ROWS = 64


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
    settings = binding.config.model
    stated = {
        own: (settings.categories or {})[name]
        for name, own in match_columns(settings.categories or (), frames.labels).items()
    }
    options = _csv_options({**model.categories, **stated}, frames, binding.config.data.csv or Csv())
    coded = {name: _AsCategory(each, recodes=True) for name, each in stated.items()}
    if model.takes_categories:
        own = model.categories.keys() & frames.labels.keys()
        coded = {name: _AsCategory(model.categories[name]) for name in own} | coded
    real, errors = binding.rows if binding.probes else binding.rows[:0], []
    for form in _forms(frames, options, coded):
        try:
            ask(form, rows)
        except RulerError as error:
            errors.append((form, error))
            continue
        finest = ask
        if detail is not None:
            with suppress(RulerError):
                detail(form, rows)
                finest = detail
        for name, others in options.items():
            if len(others) > 1 and not isinstance(form.readings.get(name), _AsCategory):
                form = _best_reading(form, name, others, rows, finest)
        if binding.probes and not settings.is_from_run:
            check_order_unread(form, rows, finest)
        if len(real):
            check_index_unread(form, real, finest)
            form = replace(form, used_cells=used_columns(form, real, finest))
        return form
    form, first = errors[0]
    if len(real):
        check_index_unread(form, real, ask)
    raise _failure(model, frames, first) from first


def _csv_options(
    categories: Mapping[str, tuple[Any, ...]], frames: Frames, csv: Csv
) -> dict[str, list[Reading]]:
    """For each category of a CSV file, the readings that the model does not rule out."""
    options = {}
    for name, (_, own) in frames.features.items():
        typed = frames.typed.get(own)
        stated = categories.get(name)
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


def _forms(
    frames: Frames, options: dict[str, list[Reading]], coded: dict[str, "_AsCategory"]
) -> Iterator[Frames]:
    """``coded`` has the columns whose categories the model or the config states."""
    firsts = {name: each[0] for name, each in options.items()}
    coded = {name: replace(each, reading=firsts.get(name)) for name, each in coded.items()}
    if coded and frames.container != "numpy":
        yield replace(frames, readings=firsts | coded, container="pandas")
    if frames.container == "polars":
        yield replace(frames, container="pandas")
    depth = max(map(len, options.values()), default=1)
    for turn in range(depth):
        chosen = {name: each[min(turn, len(each) - 1)] for name, each in options.items()}
        yield replace(frames, readings=chosen)
    # Boosted trees take categories in pandas' dtype for them, which no CSV file can hold.
    if options:
        texts = {name: each.as_category() for name, each in firsts.items() if each.is_text}
        yield replace(frames, readings=firsts | texts | coded)
        every = {name: each.as_category() for name, each in firsts.items()}
        yield replace(frames, readings=every | coded)
    # Nor does a frame show the dtype of an attribute that was left out of it.
    axes = frames.variants.domain.axes
    untyped = {
        name: _AsCategory(axes[index].feature.values or tuple(axes[index].grid().astype(int)))
        for name, (index, own) in frames.features.items()
        if own not in frames.typed and index in frames.variants.varying
    }
    if untyped:
        yield replace(frames, readings=untyped)


@dataclass(frozen=True)
class _AsCategory:
    """After any other ``reading``. A value that is none of the ``categories`` is missing.

    A column that is categorical already keeps its own, unless this ``recodes`` it.
    """

    categories: tuple[Any, ...]
    reading: Reading | None = None
    recodes: bool = False

    def __call__(self, column: Any) -> Any:
        column = column if self.reading is None else self.reading(column)
        if hasattr(column, "cat"):
            return column.cat.set_categories(self.categories) if self.recodes else column
        indices = pd.Index(self.categories).get_indexer(column)
        return pd.Categorical.from_codes(indices, self.categories)


def _best_reading(
    frames: Frames, name: str, options: list[Reading], rows: Floats, ask: AskWith
) -> Frames:
    """The first under which the model tells most values apart. An encoder ignores the unknown."""
    tried = with_each_value(frames, name, rows)
    is_category = isinstance(getattr(frames.readings[name], "values", None), pd.Categorical)
    best, most = frames, 0
    for reading in options:
        reading = reading.as_category() if is_category else reading
        form = replace(frames, readings={**frames.readings, name: reading})
        with suppress(RulerError):
            results = ask(form, tried).reshape(len(tried) // len(rows), -1)
            if (distinct := len({repr(each.tolist()) for each in results})) > most:
                best, most = form, distinct
    return best


def _failure(model: Model, frames: Frames, error: RulerError) -> InputError:
    lacking = [name for name in model.columns or () if name not in frames.labels]
    if lacking:
        return InputError(
            "missing_column",
            f"The model takes the column{'s' if len(lacking) > 1 else ''} "
            f"{', '.join(map(repr, lacking[:10]))}, which the rows lack. {error}",
        )
    given = ", ".join(map(str, list(frames.labels.values())[:30]))
    return InputError(
        "bad_model",
        f"The model fails on a frame of {given}. Check their dtypes, or list the columns that it "
        f"takes in model.columns. {error}",
    )
