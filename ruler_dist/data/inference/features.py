"""Which columns of a table become features, and of what kind."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from ruler_dist.config.checks import check_config, check_feature_count
from ruler_dist.config.images import with_pixels
from ruler_dist.config.probabilities import with_estimated
from ruler_dist.config.schema import Config, Data, Feature, Link
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.core.spelling import fold
from ruler_dist.data.cells import find_column, matching_columns
from ruler_dist.data.files.csv_files import spare_columns
from ruler_dist.data.inference import kinds
from ruler_dist.data.inference.images import image_feature
from ruler_dist.data.inference.onehot import find_group
from ruler_dist.data.inference.profile import Column, profile
from ruler_dist.data.pooling import Pooling
from ruler_dist.data.sources import Source
from ruler_dist.domain.fills import MISSING, OTHER


@dataclass
class InferredConfig:
    """A config with its features. ``left_out`` gives a reason for each column that is none."""

    config: Config
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    #: Links that are not in force, for the user to choose.
    offered: list[Link] = field(default_factory=list)
    label_is_number: bool = False
    #: Those of ``left_out`` that a model which takes a frame is given all the same.
    passed: list[str] = field(default_factory=list)

    @property
    def notices(self) -> list[Notice]:
        listed = "; ".join(f"{name!r}, as {reason}" for name, reason in self.left_out.items())
        left = [Notice("left_out", f"Not used as features: {listed}.")] if listed else []
        return [*left, *self.warnings]


def infer_features(
    config: Config,
    source: Source,
    min_rows: int = 1,
    *,
    supplied: bool,
    by_name: bool = False,
    encoded: Mapping[str, Collection[Any]] = MappingProxyType({}),
) -> InferredConfig:
    """For a ``supplied`` model, every column but the label is a number, in the table's order.

    One that takes its columns ``by_name`` encodes them itself, so it may have categories too,
    such as the ``encoded`` ones, whose values it has declared. It is also passed the columns
    that make no feature. Values that under ``min_rows`` rows hold are pooled.
    """
    numbers_only = supplied and not by_name
    data, inferred = config.data, InferredConfig(config)
    if not source.rows:
        raise InputError("no_rows", f"{source.location} has no rows.")

    if (name := source.image_column) is not None:
        features = with_pixels({name: image_feature(source, name)})
        inferred.config = replace(config, features=features, linked=())
        check_config(inferred.config)
        return inferred

    def own(name: str) -> str:
        return find_column(source.schema, name, source.location)

    label = None
    if data.label is not None and (not supplied or source.has_column(data.label)):
        label = own(data.label)
    check_feature_count(len(source.schema) - spare_columns(data) - len(source.index_columns))
    for name in data.ignore or ():
        ignored = matching_columns(source.schema, name) or [own(name)]
        inferred.left_out |= dict.fromkeys(ignored, "it is ignored")
    if data.sample_weight is not None and source.has_column(data.sample_weight):
        inferred.left_out[own(data.sample_weight)] = "it is the sample weight"
    if data.exposure is not None and source.has_column(data.exposure):
        inferred.left_out[own(data.exposure)] = "it is the exposure"
    for attribute, probabilities in (data.probabilities or {}).items():
        message = f"it holds the chances of a group of {attribute}"
        inferred.left_out |= dict.fromkeys(map(own, probabilities.values()), message)
        if source.has_column(attribute):
            inferred.left_out[own(attribute)] = "data.probabilities stands in for it"
    index = _unused_index(source, data)
    for column in source.schema:
        if column.name in index:
            inferred.left_out[column.name] = "it is the frame's index"
        elif pa.types.is_nested(column.type) and not numbers_only:
            inferred.passed += [column.name] * (by_name and column.name not in inferred.left_out)
            inferred.left_out[column.name] = f"it holds {column.type}"
    names = [own(name) for name in source.schema.names if name not in inferred.left_out]
    check_feature_count(len(names) - (label is not None))
    columns = profile(source, names, None if supplied else label)
    answers = columns.pop(label, None) if label else None

    # Each feature is filed under its first column, which keeps the table's order.
    chosen: dict[str, tuple[str, Feature]] = {}
    categorical = {*map(own, data.categorical or ())}
    declared = set(categorical)
    if by_name:
        is_typed = not source.notation.is_csv
        categorical |= set(encoded)
        categorical |= {n for n, c in columns.items() if kinds.is_code(c, is_typed=is_typed)}
    rules = _Rules(supplied, numbers_only, _pooling(config, columns, encoded, min_rows))
    for name in (name for name in data.sensitive if name not in (data.probabilities or ())):
        if group := find_group(name, data.sensitive, columns):
            chosen[min(group[1].columns or (), key=list(columns).index)] = group
        elif own(name) not in columns:
            refuse(f"{name!r} cannot be sensitive, and the label or ignored.")
        else:
            column = columns[own(name)]
            feature = _feature(column, column.name in categorical, rules, sensitive=True)
            if supplied and column.name in source.from_index:
                feature = replace(feature, input=False)
            chosen[column.name] = name, feature
    sensitive = tuple(name for name, _ in chosen.values())
    grouped = {name for _, feature in chosen.values() for name in feature.columns or ()}
    for name, column in columns.items():
        if name in chosen or name in grouped:
            continue
        reason = _copy_of(column, columns) or kinds.reason_to_leave_out(column)
        # A model may have learnt from a number that happens to be the same in all these rows.
        is_constant = by_name and kinds.is_number(column) and len(column.counts) <= 1
        if not reason or numbers_only or is_constant or name in declared:
            feature = _feature(column, name in categorical, rules, sensitive=False)
            if feature.other is None or {*(feature.values or ())} - {OTHER, MISSING}:
                chosen[name] = name, feature
                if name not in categorical:
                    inferred.warnings += _mixed(column)
                continue
            reason = f"none of its values is held by {min_rows} rows"
        inferred.left_out[name] = reason
        inferred.passed += [name] * by_name

    order = [name for name in columns if name in chosen]
    features = dict(chosen[name] for name in order)
    for key, feature in features.items() if by_name else ():
        # Such a model gets a blank text as it is, so only its own columns show what is missing.
        if feature.fill == MISSING and len(values := feature.values or ()) > 1:
            features[key] = replace(feature, values=values[:-1], fill=None)
    if numbers_only:
        _check_order(order, chosen, list(columns))
    data = replace(data, sensitive=sensitive, ignore=None, categorical=None)
    inferred.config = with_estimated(replace(config, data=data, features=features))
    if by_name and config.model.columns is None:
        given = {*order, *grouped, *inferred.passed}
        taken = tuple(name for name in source.schema.names if name in given)
        inferred.config = replace(inferred.config, model=replace(config.model, columns=taken))
    check_config(inferred.config)
    inferred.label_is_number = answers is not None and kinds.is_quantity(answers)
    return inferred


class _Rules(NamedTuple):
    """What holds for every column: of the model, as in ``infer_features``, and of rare values."""

    supplied: bool
    numbers_only: bool
    pooling: Pooling


def _pooling(
    config: Config,
    columns: dict[str, Column],
    declared: Mapping[str, Collection[Any]],
    min_rows: int,
) -> Pooling:
    """A column that is worked out from an attribute changes with it, and so keeps every value."""
    sensitive = {*map(fold, config.data.sensitive)}
    attributes = [column for name, column in columns.items() if fold(name) in sensitive]
    linked = {fold(link.feature) for link in config.linked or ()}
    exempt = {
        name
        for name, column in columns.items()
        if fold(name) in sensitive | linked or any(_follows(column, each) for each in attributes)
    }
    return Pooling(min_rows, exempt, declared)


def _follows(column: Column, attribute: Column) -> bool:
    """Whether the attribute all but settles a column's value, as an age does its band."""
    if not 1 < len(column.counts) <= len(attribute.counts) <= len(attribute.sample) / 3:
        return False
    usual: dict[Any, int] = {}
    for (cause, _), rows in Counter(zip(attribute.sample, column.sample, strict=True)).items():
        usual[cause] = max(usual.get(cause, 0), rows)
    errors = len(column.sample) - sum(usual.values())
    return errors < 0.02 * (len(column.sample) - max(Counter(column.sample).values()))


def _feature(column: Column, categorical: bool, rules: _Rules, *, sensitive: bool) -> Feature:
    numbers_only, pooling = rules.numbers_only, rules.pooling
    if column.not_a_number and kinds.is_spoilt_number(column) and not categorical:
        raise column.not_a_number
    if numbers_only and column.not_a_number is not None:
        refuse(
            f"Column {column.name!r} holds {column.kind}, and only you know how your model expects "
            "it. Declare [features] in the model's order, with each category's values and encoding "
            "(`ruler-dist init` writes a start), or list the column in data.ignore."
        )
    if numbers_only and (categorical or column.categorical) and kinds.is_index(column):
        # As a category it is still its own number, and an argument of such is int64.
        return Feature(type="category", values=tuple(range(int(column.high) + 1)))
    if numbers_only or (kinds.is_number(column) and not categorical):
        min_rows = 1 if column.name in pooling.exempt else pooling.min_rows
        return kinds.number(
            column, sensitive=sensitive, min_rows=min_rows, may_be_index=rules.supplied
        )
    return kinds.category(column, pooling.rare(column.name, column.counts))


def _unused_index(source: Source, data: Data) -> list[str]:
    """The columns of a frame's index, but for those that the config names."""
    named = {*map(fold, (*data.sensitive, *(data.categorical or ()), data.label or ""))}
    return [name for name in source.index_columns if fold(name) not in named]


def _copy_of(column: Column, columns: dict[str, Column]) -> str | None:
    """A header that a CSV file repeats was read as ``name.1``."""
    first = columns.get(re.sub(r"\.\d+$", "", column.name), column)
    is_copy = first is not column and first.sample == column.sample
    return f"it repeats {first.name!r}" if is_copy else None


def _mixed(column: Column) -> Iterator[Notice]:
    if column.not_a_number is None or column.categorical:
        return
    texts = [value for value in column.counts if not kinds.looks_numeric(value)]
    if 2 * len(texts) < len(column.counts):
        yield Notice(
            "mixed_column",
            f"{column.name!r} holds numbers and also {texts[0]!r}, so it is a category. If that "
            "stands for no value, list it in data.csv.missing (--missing).",
        )


def _check_order(
    order: list[str], chosen: dict[str, tuple[str, Feature]], table: list[str]
) -> None:
    given = [column for name in order for column in chosen[name][1].columns or [name]]
    if list(map(fold, given)) != list(map(fold, table)):
        refuse(
            "The one-hot columns of a sensitive attribute lie apart in the table, and a model's "
            "columns are never reordered. Put them side by side, for the model too."
        )
