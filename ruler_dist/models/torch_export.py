"""A network, or a wrapper around one, as a file for plain torch or onnxruntime."""

import functools
import io
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from ruler_dist.core.errors import InputError
from ruler_dist.domain.variants import trial_rows
from ruler_dist.models.base import Export, Exported, Served
from ruler_dist.models.network import Network
from ruler_dist.networks.programs import export_program, quietly
from ruler_dist.networks.signature import Adapter, Arguments, Signature, as_tensors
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

        content = program_as_onnx(program, signature, outputs)
        return Exported(
            content, description, functools.partial(_serve_onnx, content, network, signature)
        )
    file = io.BytesIO()
    torch.export.save(program, file)
    content = file.getvalue()
    return Exported(
        content, description, functools.partial(_serve_program, content, network, signature)
    )


def _fed(network: Network, signature: Signature, inputs: Any) -> Arguments:
    """``inputs`` is a matrix or, behind ``prepare``, the frame that the step takes."""
    if network.prepare is not None:
        inputs = network.prepare(inputs)
    return signature.arguments(as_tensors(inputs))


@torch.no_grad()
def _serve_program(
    content: bytes,
    network: Network,
    signature: Signature,
    inputs: Any,
    description: Mapping[str, Any],
) -> Served:
    arguments, named = _fed(network, signature, inputs)
    with quietly():
        returned = torch.export.load(io.BytesIO(content)).module()(*arguments, **named)
    names = description["outputs"]
    results = returned if len(names) > 1 else [signature.scores(returned)]
    return {name: each.numpy() for name, each in zip(names, results, strict=True)}


def _serve_onnx(
    content: bytes,
    network: Network,
    signature: Signature,
    inputs: Any,
    description: Mapping[str, Any],
) -> Served:
    import onnx

    from ruler_dist.models.onnx_files import open_session
    from ruler_dist.models.onnx_layout import Notes

    session, (arguments, named) = open_session(content), _fed(network, signature, inputs)
    tensors = [each.numpy() for each in (*arguments, *named.values()) if each is not None]
    feeds = dict(zip((port.name for port in session.get_inputs()), tensors, strict=True))
    scores, names = Notes.of(onnx.load_from_string(content)).scores, description["outputs"]
    return dict(zip(names, session.run([scores] if scores else names, feeds), strict=True))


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
