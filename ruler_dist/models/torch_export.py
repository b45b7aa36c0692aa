"""A network, or a wrapper around one, as a file for plain torch or onnxruntime."""

import io
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from ruler_dist.core.errors import InputError
from ruler_dist.domain.variants import trial_rows
from ruler_dist.models.base import Export, Exported
from ruler_dist.models.network import Network
from ruler_dist.networks.programs import export_program
from ruler_dist.networks.signature import Adapter, Signature
from ruler_dist.networks.spec import ModelSpec
from ruler_dist.networks.standalone import Standalone


def export_module(
    network: Network, module: nn.Module, spec: ModelSpec, request: Export
) -> Exported:
    """``module`` takes and returns what the ``network`` does."""
    if request.format not in ("pt2", "onnx"):
        raise InputError("usage", "A network exports as a .pt2 or an .onnx file. Name one.")
    if network.untraceable is not None:
        raise InputError("bad_model", f"The model cannot be exported. {network.untraceable}")
    if request.standalone:
        program, signature = _standalone(network, module, spec, request), Signature()
        outputs = ["prediction", "probabilities"]
    else:
        program = export_program(module, network.example_arguments(spec))
        signature = network.signature
        outputs = ["probabilities" if network.probabilities else "logits"]
    if spec.task.is_regression:
        outputs = ["prediction"]
    description: dict[str, Any] = {"outputs": outputs}
    if request.format == "onnx":
        from ruler_dist.models.onnx_programs import program_as_onnx

        return Exported(program_as_onnx(program, signature, outputs), description)
    file = io.BytesIO()
    torch.export.save(program, file)
    return Exported(file.getvalue(), description)


def _standalone(
    network: Network, module: nn.Module, spec: ModelSpec, request: Export
) -> ExportedProgram:
    if network.is_prepared:
        raise InputError("usage", "--standalone cannot build model.prepare into a file.")
    for axis in spec.variants.domain.axes:
        if axis.needs_double:
            request.note(f"The file takes float32, which rounds the values of {axis.name!r}.")
    adapter = Adapter(module, network.signature)
    whole = Standalone(adapter, spec.encoding, spec.task, probabilities=network.probabilities)
    rows = torch.tensor(trial_rows(spec.variants)[:8], dtype=torch.float32)
    return export_program(whole, ((rows,), {}))
