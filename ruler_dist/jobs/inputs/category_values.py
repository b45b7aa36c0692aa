"""The values of a category beyond those that a config lists: declared elsewhere, or pooled."""

import dataclasses
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ruler_dist.config.schema import Feature
from ruler_dist.core.errors import InputError
from ruler_dist.core.spelling import spell
from ruler_dist.data.cells import as_value, find_column
from ruler_dist.data.inference import kinds
from ruler_dist.data.inference.profile import profile
from ruler_dist.data.layout import Head, columns_taken, match_columns
from ruler_dist.data.sources import Source
from ruler_dist.domain.axes import Axis, Lookup
from ruler_dist.domain.fills import MISSING, OTHER
from ruler_dist.jobs.inputs.context import JobContext

_TRIED_ROWS = 8


def model_categories(context: JobContext, names: Iterable[str]) -> dict[str, tuple[Any, ...]]:
    """For those of these columns that have any, the categories that the model was fitted with."""
    if context.model is None:
        return {}
    names = list(names)
    found: dict[str, tuple[Any, ...]] = {}
    for stated in (context.model.categories, context.config.model.categories or {}):
        found |= {own: stated[name] for name, own in match_columns(stated, names).items()}
    return found


def with_declared_values(
    context: JobContext, head: Head | None, *, is_inferred: bool
) -> JobContext:
    """With the values of each attribute that the model declares or, failing that, its dtype.

    A group that these rows lack may still be treated otherwise.
    """
    config = context.config
    if config.model.is_from_run:
        return context
    features = dict(config.features)
    of_model = model_categories(context, config.data.sensitive)
    for name in config.data.sensitive:
        feature = features[name]
        if feature.columns or feature.chances:
            continue
        # A model may have a category for a missing value. That is no group.
        values = [v for v in of_model.get(name, ()) if v is not None and v == v and v != ""]
        # A network's inputs are fixed by features that were declared for it.
        if not values and head is not None and (is_inferred or context.takes == "frame"):
            values = _of_dtype(context, head, name)
        features[name] = _with_values(name, feature, values)
    return dataclasses.replace(context, config=replace(config, features=features))


def _of_dtype(context: JobContext, head: Head, name: str) -> list[Any]:
    """The categories of an attribute's dtype that no row holds, if the model takes them."""
    model = context.model
    if not head.may_have_categories:
        return []
    own = match_columns([name], head.frame.columns).get(name)
    if own is None or not hasattr(head.frame[own], "cat"):
        return []
    listed = Lookup(context.config.features[name].values or ())
    values = [v for v in head.frame[own].cat.categories.tolist() if listed.find(v) is None]
    if model is None:
        return values
    if model.takes != "frame":  # It gets each value's place, which must be the value itself.
        first = len(listed.places)
        return values if first and values == list(range(first, first + len(values))) else []
    taken = match_columns(columns_taken(context.config, model.columns), head.frame.columns)
    rows = head.frame[list(taken.values())].iloc[:_TRIED_ROWS].reset_index(drop=True)
    if own not in rows:
        return []

    def is_taken(value: Any) -> bool:
        varied = rows.copy()
        varied.loc[:, own] = value
        return model.accepts(varied)

    return list(filter(is_taken, values))


def _with_values(name: str, feature: Feature, values: list[Any]) -> Feature:
    axis = Axis.of(name, feature)
    if axis.categories is not None:
        new = [each for each in values if axis.categories.find(each) is None]
        return replace(feature, values=(*(feature.values or ()), *map(as_value, new)))
    numbers = {each for each in values if isinstance(each, int | float)}
    if not numbers or not axis.tries_every_value:
        return feature
    points = {each for each in axis.grid().tolist() if each <= axis.high}
    if numbers <= points:
        return feature
    only = tuple(int(each) if axis.whole else each for each in sorted(points | numbers))
    return replace(feature, min=only[0], max=only[-1], step=None, only=only)


def with_pooled_values(context: JobContext, rows: Source | None, *, is_saved: bool) -> JobContext:
    """With the values that ``init`` pooled, in the features that must list them all.

    Those are the attributes, and every category of a model that takes a value by its index. For a
    model that takes a frame they are all or, if the features are to be saved, those whose values
    it has declared.
    """
    config = context.config
    if config.model.kind is not None:  # A run's model was made with its features as they are.
        return context
    features = dict(config.features)
    declared = model_categories(context, features)
    takes_indices = context.has_model and context.takes != "frame"
    for name, feature in config.features.items():
        needs_all = name in config.data.sensitive or (takes_indices and feature.input is not False)
        if feature.other != OTHER:
            continue
        if needs_all:
            features[name] = _unpooled(name, feature, context.any_source() or rows)
        elif context.takes == "frame" and (not is_saved or name in declared):
            with suppress(InputError):  # The list is in an order of the user's, or has no rows.
                whole = _unpooled(name, feature, rows or context.any_source())
                known = Lookup((*(feature.values or ()), *declared.get(name, ())))
                if not is_saved or None not in map(known.find, whole.values or ()):
                    features[name] = whole
    return dataclasses.replace(context, config=replace(config, features=features))


def _unpooled(name: str, feature: Feature, source: Source | None) -> Feature:
    listed = [spell(each) for each in feature.values or () if each not in (OTHER, MISSING)]
    if source is not None and feature.drop != OTHER:
        own = find_column(source.schema, name, source.location)
        values = kinds.category(profile(source, [own], None)[own]).values or ()
        # In any other order than its own, the list no longer says where the rare values belong.
        if [text for text in map(spell, values) if text in listed] == listed:
            if feature.fill == MISSING and MISSING not in values:
                values = (*values, MISSING)
            return replace(feature, values=values, other=None)
    raise InputError(
        "bad_config",
        f"features.{name} pools its rare values as {OTHER!r}, and here each needs a place of its "
        "own. List them all in its values, in the model's order, and remove its key `other`.",
    )
