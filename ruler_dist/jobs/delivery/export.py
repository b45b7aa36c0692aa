"""``export``: a run's model as a file of its own, and a description of how to call it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ruler_dist.config.files import to_tables
from ruler_dist.config.images import image_of
from ruler_dist.config.schema import FORMAT, ROW, Config, Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.storage import Location, replacing
from ruler_dist.core.version import VERSION
from ruler_dist.data.splits import Selection
from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import trial_rows
from ruler_dist.engines.networks.weights import fingerprint
from ruler_dist.engines.placement import BackendOptions
from ruler_dist.jobs.delivery.export_check import check_export
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.features import resolve_features
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.models.base import Export
from ruler_dist.models.descriptions import description_path
from ruler_dist.runs.folder import RunFolder, to_json
from ruler_dist.runs.ownership import claim_companion


def export(
    context: JobContext, output: Path, kind: str | None, standalone: bool, progress: Progress
) -> Path:
    """Write ``output``, and return the path of its description."""
    kind = (kind or output.suffix).lower().lstrip(".")
    if not kind:
        raise InputError("usage", f"Cannot write {output}: its extension must name a format.")
    if standalone and image_of(context.config.features):
        raise InputError("usage", "--standalone is for a table's features. Leave it out.")
    output = context.claim(output)
    described = context.claim(description_path(output))
    claim_companion(Location(described), ("format", "fingerprint", "standalone"))
    _check_traced(context.config)
    context = resolve_features(context)
    loaded = LoadedModel.load(context, BackendOptions("torch", "cpu"), progress)
    spec = loaded.spec
    classes = loaded.find_classes(context, None, progress)
    request = Export(kind, standalone, classes, context.config, progress.note)
    exported = loaded.model.export(spec, request)
    is_encoded = not standalone and context.takes != "frame" and not loaded.model.encodes_itself
    description = {
        "format": FORMAT,
        "version": VERSION,
        "file": output.name,
        "fingerprint": fingerprint(loaded.state),
        "standalone": standalone,
        "inputs": _inputs(context.config, spec.encoding if is_encoded else None),
        "arguments": None if standalone else context.config.model.inputs,
        "take": None if standalone else context.config.model.take,
        "classes": classes,
        "threshold": spec.task.threshold if len(classes) == 2 else None,
        "is_log": context.config.model.output == "log" and not standalone,
        "features": to_tables(context.config)["features"],
    }
    written = to_json(description | exported.description)
    real = _real_rows(context)
    draws = without_gaps(trial_rows(spec.variants), spec.variants.domain)
    rows = np.concatenate([real.features, draws])
    check_export(exported, json.loads(written), loaded, classes, rows)
    with replacing(output) as model_file, replacing(described) as description_file:
        model_file.write_bytes(exported.content)
        description_file.write_bytes(written)
    return described


def _real_rows(context: JobContext) -> Rows:
    """A few, if the run's data is at hand. Draws alone may all lie far from the threshold."""
    with suppress(InputError):
        return context.probe_rows(Selection(context.rows) if context.rows else context.any_rows())
    return context.probe_rows(None)


def _check_traced(config: Config) -> None:
    """A run whose module could not be traced says why in its report."""
    file = Location(config.model.model or "")
    run = RunFolder(file.parent)
    if file.name in run.kept and not file.is_file() and run.report.is_file():
        for notice in run.read_report().warnings:
            if notice.code == "no_program":
                raise InputError("missing_file", f"It cannot be exported. {notice.message}")


def _inputs(config: Config, encoding: Encoding | None) -> list[dict[str, Any]]:
    """What each column of the input holds. Without an encoding, it is a feature as it is."""
    if image := image_of(config.features):
        scaling = {"mean": image.feature.mean or 0, "scale": image.feature.scale or 1}
        return [{"feature": image.name, "shape": image.shape, **scaling}]
    features = [each for each in config.features.items() if each[0] != ROW]

    def column(source: int, hot: int) -> dict[str, Any]:
        name, feature = features[source]
        values: tuple[Value, ...] | None = feature.values
        if values is not None and hot != NOT_HOT:
            return {"feature": name, "equals": values[hot]}
        entry: dict[str, Any] = {"feature": name} | ({"index_in": values} if values else {})
        if feature.other is not None:
            entry["other"] = feature.other
        if encoding is not None:
            entry |= {"transform": feature.transform} if feature.transform else {}
            entry |= {"mean": feature.mean or 0, "scale": feature.scale or 1}
        return entry

    if encoding is None:
        return [column(source, NOT_HOT) for source in range(len(features))]
    return [column(*map(int, pair)) for pair in zip(encoding.source, encoding.hot, strict=True)]
