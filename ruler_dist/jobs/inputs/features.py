"""Resolving a command's features: inferred, widened to the user's own values, and given fills."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.checks import check_config
from ruler_dist.config.images import image_of
from ruler_dist.config.schema import Feature
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.data.frames.typed_columns import adopt
from ruler_dist.data.inference.features import infer_features
from ruler_dist.data.inference.findings import Findings, find
from ruler_dist.data.layout import Head, columns_taken
from ruler_dist.data.pooling import Pooling
from ruler_dist.data.reader import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.data.stats import sample_rows
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.fills import OTHER, fit_fills
from ruler_dist.domain.real_rows import numbered
from ruler_dist.jobs.inputs.category_values import (
    model_categories,
    with_declared_values,
    with_pooled_values,
)
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.model_frames import (
    fitted_feature_names,
    ignoring_untaken,
    layout_of,
    without_untaken,
)


def resolve_features(
    context: JobContext, rows: Source | None = None, *more: Source, is_saved: bool = False
) -> JobContext:
    """The context with its final features, for a command that reads these ``rows``, if any.

    A model that only answers may be given ``more`` of them. Features that are
    to be saved pool their rare values. Any others list them, so that draws cover them too.
    """
    if context.config.data.is_log:
        refuse(
            "data.decision and data.score describe a log, which only estimate can measure. To "
            "work on a model, remove them, and list those columns in data.ignore."
        )
    declared = context.config.features
    min_rows = context.config.report.min_group_rows if is_saved else 1
    head = None
    if (context.takes == "frame" or not declared) and (source := rows or context.any_source()):
        head = Head(source)
    if head is not None and context.model is not None:
        context = context.with_categories(context.model.categories_in(head))
    if declared:
        context = with_pooled_values(context, rows, is_saved=is_saved)
    else:
        context = _inferred(context, rows, min_rows)
    context = with_declared_values(context, head, is_inferred=not declared)
    declared = declared and context.config.features
    if image_of(context.config.features):
        if context.model is None or not context.model.takes_images:
            refuse("Images need your own torch module. Give it as model=, or --model.", "no_model")
        return context
    if context.takes == "matrix":
        context = _for_a_matrix(context)
    else:
        sources = [] if rows is None else [*more, rows]
        for split in ("test", "train"):
            if not sources or (split == "train" and not declared):
                with suppress(InputError):
                    sources.insert(0, context.catalog.source(split))
        context = _adopting(context, sources, declared, min_rows)
    config = context.config
    reader = Reader(Domain(config.features, double=context.double), gaps=True)
    # A model that takes a frame gets a missing value as it is.
    can_fill = context.takes != "frame" and context.catalog.has("train")
    if can_fill and rows is not None and _may_need_fills(reader, rows):
        with suppress(InputError):  # Without training rows, the cell that needs one is refused.
            training = context.catalog.select("train", config.repair.seed)
            features = fit_fills(config.features, sample_rows(training, reader).features)
            config = replace(config, features=features)
    return dataclasses.replace(context, config=config)


def _for_a_matrix(context: JobContext) -> JobContext:
    """A network takes no missing number, and only the features that its arguments list."""
    config = context.config
    features = {name: replace(each, missing=None) for name, each in config.features.items()}
    if config.model.inputs is not None:
        given = {name for group in config.model.inputs.values() for name in group}
        features |= {k: replace(f, input=False) for k, f in features.items() if k not in given}
    return dataclasses.replace(context, config=replace(config, features=features))


def _adopting(
    context: JobContext, sources: list[Source], declared: Mapping[str, Feature], min_rows: int
) -> JobContext:
    """With the values that the sources hold, for a model that is given those as they are."""
    config, takes_frames = context.config, context.takes == "frame"
    last = sources[-1] if sources else None
    features, stated = config.features, fitted_feature_names(context, last)
    if takes_frames:
        features = without_untaken(features, columns_taken(config, stated))
    respell = context.model is not None and not context.model.is_wrapper
    exempt = {*config.data.sensitive, *(link.feature for link in config.linked or ())}
    pooling = Pooling(min_rows, exempt, model_categories(context, features))
    typed = {}
    # The last source's types serve every variant, so it must have met all the others' values.
    for source in reversed(dict.fromkeys(reversed(sources))):
        features, typed[source] = adopt(
            features, source, pooling, categories=takes_frames, respell=respell
        )
    if takes_frames:
        features = {name: _never_drawing_other(each) for name, each in features.items()}
    config = replace(config, features=features)
    check_config(config)
    notices = (*context.notices, *_widened(declared, features))
    context = dataclasses.replace(context, config=config, rows=last, notices=notices)
    if not takes_frames:
        return context
    return dataclasses.replace(
        context,
        config=numbered(config),
        layout=layout_of(config, stated, typed),
        typed={} if last is None else typed[last],
    )


def _never_drawing_other(feature: Feature) -> Feature:
    """A model that takes a frame knows the values that were pooled, and not the pool."""
    if feature.other != OTHER:
        return feature
    return replace(feature, reserved=tuple(dict.fromkeys([*(feature.reserved or ()), OTHER])))


def with_findings(context: JobContext, rows: Selection | None = None) -> JobContext:
    """The context with the links, bands and warnings that a sample of rows gives.

    The sample is of the training rows, or else of the ``rows`` that the command measures. Those
    come first where no link is looked for, which spares opening the training data.
    """
    config, catalog = context.config, context.catalog
    has_category = any(
        feature.type == "category" and name not in config.data.sensitive
        for name, feature in config.features.items()
    )
    wants_links = config.linked is None and has_category
    candidates = [] if rows is None else [rows]
    if rows is None or rows.share is not None or wants_links:
        with suppress(InputError):
            candidates.insert(0, catalog.select("train", config.repair.seed))
    findings = Findings(config.linked or ())
    for selection in candidates:
        with suppress(InputError):  # The command itself refuses a flaw in the rows that it reads.
            findings = find(config, selection)
            break
    features = {
        name: replace(feature, bands=findings.bands[name]) if name in findings.bands else feature
        for name, feature in config.features.items()
    }
    config = replace(config, features=features, linked=findings.links)
    return dataclasses.replace(
        context, config=config, notices=(*context.notices, *findings.notices)
    )


def _may_need_fills(reader: Reader, rows: Source) -> bool:
    """Small rows are looked at first, so that no training data is read in vain."""
    axes = reader.domain.axes
    if all(axis.fill is not None or axis.may_be_absent for axis in axes):
        return False
    with suppress(InputError):  # A flawed row may be none that the command reads.
        batches = (each for part in Selection(rows).parts(reader) for each in part)
        return not rows.is_small(len(axes)) or any(np.isnan(b.features).any() for b in batches)
    return True


def _inferred(context: JobContext, rows: Source | None, min_rows: int) -> JobContext:
    """With features from the training data, else from ``rows``."""
    catalog = context.catalog
    if catalog.has("train") or (rows is None and catalog.has("test")):
        rows = catalog.source("train" if catalog.has("train") else "test")
    if rows is None:
        refuse(
            "[features] is missing, and there is no data to infer it from. Declare each column "
            'in order, such as: age = { type = "integer", min = 18, max = 90 }'
        )
    config, model = context.config, context.model
    if model is None or model.takes != "frame":
        inferred = infer_features(config, rows, min_rows, supplied=model is not None)
    else:
        config = ignoring_untaken(config, fitted_feature_names(context, rows), rows)
        encoded = model_categories(context, rows.schema.names)
        inferred = infer_features(
            config, rows, min_rows, supplied=True, by_name=True, encoded=encoded
        )
        inferred.left_out = {}  # The model gets each column that it takes, feature or not.
    notices = (*context.notices, *inferred.notices)
    return dataclasses.replace(context, config=inferred.config, notices=notices)


def _widened(declared: Mapping[str, Feature], adopted: Mapping[str, Feature]) -> list[Notice]:
    names = [
        repr(name)
        for name, was in declared.items()
        if adopted[name].missing != was.missing
        or (was.other is None and len(adopted[name].values or ()) > len(was.values or ()))
    ]
    message = (
        f"The rows hold missing or undeclared values in {', '.join(names)}. The model was given "
        "them as they are, and the domain includes the common ones. To replace them, set a fill."
    )
    return [Notice("domain_widened", message)] if names else []
