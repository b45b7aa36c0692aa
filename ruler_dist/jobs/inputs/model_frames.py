"""For a model that takes a frame: which of the table's columns it gets, and in what types."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.probabilities import probability_columns
from ruler_dist.config.schema import Config, Feature
from ruler_dist.core.errors import InputError, refuse, suggest
from ruler_dist.core.spelling import fold
from ruler_dist.data.frames.building import Frames
from ruler_dist.data.frames.typed_columns import TypedColumn
from ruler_dist.data.layout import Layout, columns_taken, held_frame, match_columns
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.domain.variants import Variants
from ruler_dist.jobs.inputs.context import JobContext

_DONORS = 256


def fitted_feature_names(context: JobContext, source: Source | None) -> tuple[str, ...] | None:
    """The columns that the model names. A NumPy matrix has no names, and so goes by position."""
    if context.model is None or (source is not None and isinstance(source.original, np.ndarray)):
        return None
    return context.model.columns


def ignoring_untaken(config: Config, taken: tuple[str, ...] | None, source: Source) -> Config:
    """The config for inferring features, with the columns that the model does not take ignored."""
    taken = taken or config.model.columns
    if taken is None:
        return config
    names = source.schema.names
    held = set(match_columns(taken, names).values())
    if not held:
        raise InputError(
            "missing_column",
            f"{source.location} has none of the model's columns, such as {taken[0]!r}. "
            f"{suggest(taken[0], names)}",
        )
    data = config.data
    # The one-hot columns of an attribute start with its name.
    attributes = tuple(map(fold, data.sensitive))
    named = {*(data.categorical or ()), *(link.feature for link in config.linked or ())}
    kept = {fold(name) for name in (*named, data.label) if name}
    untaken = [
        name
        for name in names
        if name not in held and fold(name) not in kept and not fold(name).startswith(attributes)
    ]
    return replace(config, data=replace(data, ignore=(*(data.ignore or ()), *untaken)))


def without_untaken(features: Mapping[str, Feature], taken: tuple[str, ...]) -> dict[str, Feature]:
    """A feature is no input of a model that takes none of its columns."""
    columns = [name for key, feature in features.items() for name in feature.columns or [key]]
    held = set(match_columns(taken, columns).values())
    return {
        key: feature if held & {*(feature.columns or [key])} else replace(feature, input=False)
        for key, feature in features.items()
    }


def layout_of(
    config: Config,
    stated: tuple[str, ...] | None,
    typed: Mapping[Source, Mapping[str, TypedColumn]],
) -> Layout:
    """``typed`` has the features' columns in each source that the command reads."""
    columns = columns_taken(config, stated)
    estimated = [*(config.data.probabilities or ()), *probability_columns(config.data)]
    for name in match_columns(columns, estimated):
        refuse(
            f"The model takes {name!r}, and data.probabilities is for an attribute that it is not "
            "given. Remove that key, and list the column in data.sensitive."
        )
    withheld = {
        name
        for key, feature in config.features.items()
        if feature.input is False
        for name in feature.columns or [key]
    }
    # Such a column must not reach the model as one that is passed through.
    columns = tuple(name for name in columns if name not in match_columns(columns, withheld))
    dtypes, parsed = {}, set()
    for source, found in typed.items():
        own = {name: found[key] for name, key in match_columns(columns, found).items()}
        dtypes[source.location] = {n: each.dtype for n, each in own.items() if not each.is_decimal}
        parsed |= {name for name, each in own.items() if each.values is None}
    return Layout(columns, dtypes, frozenset(parsed))


def frames_for(context: JobContext, variants: Variants) -> Frames | None:
    """None for a model that takes no frame."""
    layout, source = context.layout, context.rows
    if layout is None:
        return None
    held = {}
    if source is not None:
        frame = held_frame(source.original)
        held = match_columns(
            layout.columns, source.schema.names if frame is None else frame.columns
        )
    table = None if source is None else source.original
    stated = fitted_feature_names(context, source)
    frames = Frames.of(variants, layout.columns, held, context.typed, table, stated=stated)
    frames = dataclasses.replace(frames, has_index=source is not None and source.has_index)
    if not frames.passed:
        return frames
    # Rows of any split, so that an audit and a repair of one table make the same draws.
    donors = None if source is None else context.probe_rows(Selection(source))[:_DONORS].cells
    if donors is None:
        labels = {name: label for name, label in frames.labels.items() if name in frames.features}
        return dataclasses.replace(frames, labels=labels)
    return dataclasses.replace(frames, donors=donors.frame[frames.passed])
