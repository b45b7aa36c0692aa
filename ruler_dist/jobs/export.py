"""``export``: a model for plain torch or onnxruntime, and a description of how to call it."""

from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

import ruler_dist
from ruler_dist.config.files import to_tables
from ruler_dist.config.schema import FORMAT, Config, Value
from ruler_dist.errors import InputError
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.subject import Subject, trial_rows
from ruler_dist.models.custom import blamed
from ruler_dist.models.encoding import NOT_HOT, Encoding
from ruler_dist.models.programs import export_program, quietly
from ruler_dist.models.replica import Choice
from ruler_dist.models.standalone import Standalone
from ruler_dist.models.weights import fingerprint
from ruler_dist.progress import Progress
from ruler_dist.runs.folder import to_json
from ruler_dist.runs.ownership import claim_companion
from ruler_dist.storage import Location, replacing


def export(
    brief: Brief, output: Path, kind: str | None, standalone: bool, progress: Progress
) -> Path:
    """Write ``output``, and return the path of its description."""
    kind = kind or output.suffix.lower().lstrip(".")
    if kind not in ("pt2", "onnx") or output.suffix.lower() == ".json":
        raise InputError("usage", f"Cannot write {output}: name a .pt2 or an .onnx file.")
    output = brief.claim(output)
    described = brief.claim(output.with_suffix(".json"))
    claim_companion(Location(described), ("format", "fingerprint", "standalone"))
    brief.need_features()
    subject = Subject.load(brief, Choice("torch", "cpu"), progress)
    if (cause := subject.network.untraceable) is not None:
        raise InputError("bad_model", f"The model cannot be exported. {cause}")
    blueprint, probabilities = subject.blueprint, subject.network.probabilities
    module, inputs = subject.network.module(subject.state), trial_rows(blueprint.variants)[:8]
    if standalone:
        for axis in blueprint.variants.domain.axes:
            if axis.needs_double:
                progress.note(f"The file takes float32, which rounds the values of {axis.name!r}.")
        threshold = blueprint.threshold
        module = Standalone(module, blueprint.encoding, threshold, probabilities=probabilities)
        outputs = ["prediction", "probabilities"]
    else:
        inputs = blueprint.encoding.encode(inputs)
        outputs = ["probabilities" if probabilities else "logits"]
    classes = subject.find_classes(brief, None, progress)
    description = {
        "format": FORMAT,
        "version": ruler_dist.__version__,
        "fingerprint": fingerprint(subject.state),
        "standalone": standalone,
        "inputs": _inputs(brief.config, None if standalone else blueprint.encoding),
        "outputs": outputs,
        "classes": classes,
        "threshold": blueprint.threshold if len(classes) == 2 else None,
        "features": {name: to_tables(each) for name, each in brief.config.features.items()},
    }
    program = export_program(module, torch.tensor(inputs, dtype=torch.float32))
    with replacing(output) as model_file, replacing(described) as description_file:
        _write(program, model_file, kind, outputs)
        description_file.write_bytes(to_json(description))
    return described


def _write(program: ExportedProgram, path: Path, kind: str, outputs: list[str]) -> None:
    if kind == "pt2":
        with path.open("wb") as file:
            torch.export.save(program, file)
        return
    with blamed("ONNX cannot express the model. Use --format pt2"), quietly():
        torch.onnx.export(
            program,
            f=path,
            input_names=["inputs"],
            output_names=outputs,
            dynamic_shapes=({0: "rows"},),
            external_data=False,
            verbose=False,
        )


def _inputs(config: Config, encoding: Encoding | None) -> list[dict[str, Any]]:
    """What each column of the input holds. Without an encoding, it is a feature as it is."""
    features = list(config.features.items())

    def column(source: int, hot: int) -> dict[str, Any]:
        name, feature = features[source]
        values: tuple[Value, ...] | None = feature.values
        if values is not None and hot != NOT_HOT:
            return {"feature": name, "equals": values[hot]}
        entry: dict[str, Any] = {"feature": name} | ({"index_in": values} if values else {})
        if encoding is not None:
            entry |= {"transform": feature.transform} if feature.transform else {}
            entry |= {"mean": feature.mean or 0, "scale": feature.scale or 1}
        return entry

    if encoding is None:
        return [column(source, NOT_HOT) for source in range(len(features))]
    return [column(*map(int, pair)) for pair in zip(encoding.source, encoding.hot, strict=True)]
