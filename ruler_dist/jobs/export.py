"""``export``: a model for plain torch or onnxruntime, and a description of how to call it."""

from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

import ruler_dist
from ruler_dist.backends.placement import BackendOptions
from ruler_dist.config.files import to_tables
from ruler_dist.config.schema import FORMAT, Config, Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.storage import Location, replacing
from ruler_dist.domain.variants import trial_rows
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.features import resolve_features
from ruler_dist.jobs.loaded_model import LoadedModel
from ruler_dist.models.scorer import Scorer
from ruler_dist.networks.encoding import NOT_HOT, Encoding
from ruler_dist.networks.programs import export_program, quietly
from ruler_dist.networks.signature import Adapter
from ruler_dist.networks.spec import BlackBoxSpec, no_gradient
from ruler_dist.networks.standalone import Standalone
from ruler_dist.networks.user_code import blamed
from ruler_dist.networks.weights import fingerprint
from ruler_dist.neutral.score import NeutralScore
from ruler_dist.neutral.torch_module import Wrapper
from ruler_dist.runs.folder import RunFolder, to_json
from ruler_dist.runs.ownership import claim_companion


def export(
    context: JobContext, output: Path, kind: str | None, standalone: bool, progress: Progress
) -> Path:
    """Write ``output``, and return the path of its description."""
    kind = kind or output.suffix.lower().lstrip(".")
    if kind not in ("pt2", "onnx") or output.suffix.lower() == ".json":
        raise InputError("usage", f"Cannot write {output}: name a .pt2 or an .onnx file.")
    output = context.claim(output)
    described = context.claim(output.with_suffix(".json"))
    claim_companion(Location(described), ("format", "fingerprint", "standalone"))
    _check_traced(context.config)
    context = resolve_features(context)
    loaded = LoadedModel.load(context, BackendOptions("torch", "cpu"), progress)
    if (cause := loaded.network.untraceable) is not None:
        raise InputError("bad_model", f"The model cannot be exported. {cause}")
    spec, probabilities = loaded.spec, loaded.network.probabilities
    outputs = (
        ["prediction", "probabilities"]
        if standalone
        else ["probabilities" if probabilities else "logits"]
    )
    if spec.task.is_regression:
        outputs = ["prediction"]
    classes = loaded.find_classes(context, None, progress)
    description = {
        "format": FORMAT,
        "version": ruler_dist.__version__,
        "fingerprint": fingerprint(loaded.state),
        "standalone": standalone,
        "inputs": _inputs(
            context.config, None if standalone or loaded.network.is_prepared else spec.encoding
        ),
        "arguments": None if standalone else context.config.model.inputs,
        "take": None if standalone or loaded.averaging else context.config.model.take,
        "outputs": outputs,
        "classes": classes,
        "threshold": spec.task.threshold if len(classes) == 2 else None,
        "features": {name: to_tables(each) for name, each in context.config.features.items()},
    }
    with replacing(output) as model_file, replacing(described) as description_file:
        if isinstance(spec.architecture, BlackBoxSpec):
            model_file.write_bytes(
                _wrapped_onnx(
                    loaded,
                    spec.architecture.scorer,
                    classes,
                    is_plain=kind == "onnx" and not standalone,
                )
            )
            named = ["label", "probabilities"] if classes else outputs
            description |= {"outputs": named, "threshold": None}
        else:
            _write(_program(loaded, progress, standalone=standalone), model_file, kind, outputs)
        description_file.write_bytes(to_json(description))
    return described


def _check_traced(config: Config) -> None:
    """A run whose module could not be traced says why in its report."""
    program = Location(config.model.model or "")
    if (
        program.suffix == ".pt2"
        and not program.is_file()
        and (run := RunFolder(program.parent)).report.is_file()
    ):
        for notice in run.read_report().warnings:
            if notice.code == "no_program":
                raise InputError("missing_file", f"It cannot be exported. {notice.message}")


def _program(loaded: LoadedModel, progress: Progress, *, standalone: bool) -> ExportedProgram:
    spec, module = loaded.spec, loaded.module()
    if not standalone:
        named = module.with_names() if isinstance(module, Wrapper) else module
        return export_program(named, loaded.example_arguments())
    if loaded.network.is_prepared:
        raise InputError("usage", "--standalone cannot build model.prepare into a file.")
    for axis in spec.variants.domain.axes:
        if axis.needs_double:
            progress.note(f"The file takes float32, which rounds the values of {axis.name!r}.")
    adapter, probabilities = Adapter(module, loaded.signature()), loaded.network.probabilities
    module = Standalone(adapter, spec.encoding, spec.task, probabilities=probabilities)
    rows = torch.tensor(trial_rows(spec.variants)[:8], dtype=torch.float32)
    return export_program(module, ((rows,), {}))


def _wrapped_onnx(
    loaded: LoadedModel, scorer: Scorer, classes: tuple[Value, ...], *, is_plain: bool
) -> bytes:
    from ruler_dist.neutral.onnx_graph import wrap_onnx

    if loaded.averaging is None or scorer.box.file is None:
        raise no_gradient()
    if not is_plain:
        raise InputError("usage", "A wrapped ONNX file exports as ONNX, without --standalone.")
    score = NeutralScore(loaded.averaging, loaded.spec.variants.domain, loaded.spec.task)
    return wrap_onnx(scorer, score, loaded.spec.encoding, classes)


def _write(program: ExportedProgram, path: Path, kind: str, outputs: list[str]) -> None:
    if kind == "pt2":
        with path.open("wb") as file:
            torch.export.save(program, file)
        return
    given, named = program.example_inputs
    names = [each for each in program.graph_signature.user_inputs if isinstance(each, str)]
    several = len(program.graph_signature.user_outputs) > len(outputs)
    rows = tuple(None if each is None else {0: "rows"} for each in (*given, *named.values()))
    with blamed("ONNX cannot express the model. Use --format pt2"), quietly():
        torch.onnx.export(
            program,
            f=path,
            input_names=names if len(rows) > 1 else ["inputs"],
            output_names=None if several else outputs,
            dynamic_shapes=rows,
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
