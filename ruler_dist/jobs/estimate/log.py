"""What is to be measured of a log: a table of decisions that were made, with no model."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.probabilities import estimated_features
from ruler_dist.config.schema import Config, Feature, Value
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.spelling import spell
from ruler_dist.data.cells import find_column
from ruler_dist.data.inference import kinds
from ruler_dist.data.inference.profile import Column, profile
from ruler_dist.data.reader import LogColumns, Reader
from ruler_dist.data.slices import Slicing
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.domain.axes import Axis, Domain
from ruler_dist.domain.bands import cut_bands, needs_bands
from ruler_dist.domain.task import task_of
from ruler_dist.domain.variants import Variants
from ruler_dist.measure.spec import EvaluationSpec, grouping_of, positive_class_of


def log_evaluation(config: Config, source: Source, by: str | None) -> EvaluationSpec:
    source = source.with_dictionaries()
    slicing = None if by is None else Slicing.of(source, by)
    reader = dataclasses.replace(log_reader(config, source), slicing=slicing)
    variants = Variants.of(reader.domain, config.data.sensitive, ())
    return EvaluationSpec(
        variants,
        task_of(config.model),
        reader.classes,
        positive_class_of(config.data.favourable, reader.classes),
        seed=0,
        samples=0,
        rows=Selection(source).tasks(reader),
        prove=lambda _: (),
        grouping=grouping_of(config, variants, slicing),
    )


def log_reader(config: Config, source: Source) -> Reader:
    """Only the attributes are features. Those that the config does not declare are inferred."""
    data = config.data
    if not source.rows:
        raise InputError("no_rows", f"{source.location} has no rows.")
    for name in filter(None, (data.decision, data.score)):
        find_column(source.schema, name, source.location)
    if data.decision is None and config.model.threshold is None:
        refuse(
            "data.score alone does not tell what was decided. Set data.decision, or "
            "model.threshold for the score above which the second class is chosen."
        )
    label = data.label if data.label is not None and source.has_column(data.label) else None
    classes = () if config.model.is_regression else _classes(config, source, label)
    if data.score is not None and len(classes) != 2:
        refuse(f"data.score is for two classes, and there are: {', '.join(map(spell, classes))}.")
    return Reader(
        Domain(_attributes(config, source)),
        label,
        classes,
        gaps=True,
        weight=data.sample_weight,
        exposure=data.exposure,
        sensitive=data.sensitive,
        log=LogColumns(data.decision, data.score, config.model.threshold or 0.5),
    )


def _classes(config: Config, source: Source, label: str | None) -> tuple[Value, ...]:
    data = config.data
    if data.classes is not None:
        return data.classes
    if label is not None and len(labels := source.labels(label)) > 1:
        return labels
    if data.decision is None:
        return 0, 1
    decisions = source.labels(data.decision)
    if fractions := [each for each in decisions if isinstance(each, float) and each % 1]:
        raise InputError(
            "bad_column",
            f"{source.location}: column {data.decision!r} holds {fractions[0]:g}, which is no "
            'class. For probabilities set data.score, and for amounts model.task = "regression".',
        )
    if len(decisions) > 1:
        return decisions
    for pair in (0, 1), (False, True):
        if {*map(spell, decisions)} <= {*map(spell, pair)}:
            return pair
    raise InputError(
        "single_class",
        f"{source.location}: column {data.decision!r} holds only {decisions[0]!r}, so no groups "
        "can differ. To measure it all the same, list the decisions in data.classes.",
    )


def _attributes(config: Config, source: Source) -> dict[str, Feature]:
    features = config.features | estimated_features(config.data)
    unsettled = {
        name: find_column(source.schema, name, source.location)
        for name in config.data.sensitive
        if name not in features or _lacks_bands(name, features[name])
    }
    columns: Mapping[str, Column] = {}
    if unsettled:
        columns = profile(source, list(unsettled.values()), None)
    categorical = config.data.categorical or ()
    for name, own in unsettled.items():
        feature = features.get(name) or _inferred(columns[own], name in categorical)
        if _lacks_bands(name, feature):
            bands = cut_bands(Axis.of(name, feature), np.array(columns[own].sampled_numbers))
            feature = replace(feature, bands=bands)
        features[name] = feature
    return {name: features[name] for name in config.data.sensitive}


def _inferred(column: Column, is_categorical: bool) -> Feature:
    if not column.counts:
        raise InputError("missing_value", f"Column {column.name!r} is empty, so it has no groups.")
    if is_categorical or not (kinds.is_number(column) or kinds.is_spoilt_number(column)):
        return kinds.category(column)
    if column.not_a_number is not None:
        raise column.not_a_number
    return kinds.number(column, sensitive=True, min_rows=1, may_be_index=False)


def _lacks_bands(name: str, feature: Feature) -> bool:
    return feature.bands is None and needs_bands(Axis.of(name, feature))
