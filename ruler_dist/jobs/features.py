"""Resolving a command's features: inferred, widened to the user's own values, and given fills."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.checks import check_config
from ruler_dist.config.schema import Feature
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.data.own_values import adopt
from ruler_dist.data.reader import Reader
from ruler_dist.data.schema_inference.features import InferredConfig, infer_features
from ruler_dist.data.schema_inference.findings import Findings, find
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.data.stats import sample_rows
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.fills import fit_fills
from ruler_dist.jobs.context import JobContext


def resolve_features(context: JobContext, rows: Source | None = None, *more: Source) -> JobContext:
    """The context with its final features, for a command that reads these ``rows``, if any.

    A model that only answers may be given ``more`` of them.
    """
    config, notices, own, last = context.config, context.notices, context.own, None
    declared, blackbox = config.features, context.blackbox
    if not declared:
        inferred = _infer(context, rows)
        config, notices = inferred.config, (*notices, *inferred.notices)
    features = config.features
    if not context.gets_own_values:
        features = {name: replace(each, missing=None) for name, each in features.items()}
        if config.model.inputs is not None:
            given = {name for group in config.model.inputs.values() for name in group}
            features |= {k: replace(f, input=False) for k, f in features.items() if k not in given}
    else:
        sources = [] if rows is None else [*more, rows]
        for split in ("test", "train"):
            if not sources or (split == "train" and not declared):
                with suppress(InputError):
                    sources.insert(0, context.catalog.source(split))
        for last in dict.fromkeys(sources):
            features, own = adopt(features, last, categories=context.gets_frames)
        features = _without_unseen(
            features, config.data.sensitive, (blackbox and blackbox.columns) or ()
        )
        check_config(replace(config, features=features))
        notices += tuple(_widened(declared, features))
    reader = Reader(Domain(features, double=context.double), gaps=True)
    if rows is not None and _may_need_fills(reader, rows):
        with suppress(InputError):  # Without training rows, the cell that needs one is refused.
            training = context.catalog.select("train", config.repair.seed)
            features = fit_fills(features, sample_rows(training, reader).features)
    config = replace(config, features=features)
    return dataclasses.replace(context, config=config, own=own, rows=last, notices=notices)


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


def _without_unseen(
    features: dict[str, Feature], sensitive: Sequence[str], taken: Sequence[str]
) -> dict[str, Feature]:
    """An attribute is no input of a model that names the columns it takes, and not that one."""

    def letters(names: Iterable[str]) -> set[str]:
        return {"".join(filter(str.isalnum, name.casefold())) for name in names}

    seen = {k for k, each in features.items() if letters(each.columns or [k]) & letters(taken)}
    unseen = {name: replace(features[name], input=False) for name in sensitive if name not in seen}
    return features | unseen if seen else features


def _infer(context: JobContext, rows: Source | None) -> InferredConfig:
    """From the training data, else from ``rows``."""
    catalog = context.catalog
    if catalog.has("train") or (rows is None and catalog.has("test")):
        rows = catalog.source("train" if catalog.has("train") else "test")
    if rows is None:
        refuse(
            "[features] is missing, and there is no data to infer it from. Declare each column "
            'in order, such as: age = { type = "integer", min = 18, max = 90 }'
        )
    return infer_features(
        context.config, rows, supplied=context.has_model, by_name=context.gets_frames
    )


def _widened(declared: Mapping[str, Feature], adopted: Mapping[str, Feature]) -> list[Notice]:
    names = [
        repr(name)
        for name, was in declared.items()
        if adopted[name].missing != was.missing
        or len(adopted[name].values or ()) > len(was.values or ())
    ]
    message = (
        f"The rows hold missing or undeclared values in {', '.join(names)}. The model was given "
        "them as they are, and the domain includes them. To replace them, set a fill."
    )
    return [Notice("domain_widened", message)] if names else []
