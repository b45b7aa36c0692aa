"""A network, or a wrapper around one, as a file for plain torch or onnxruntime."""

import functools
import io
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.export import ExportedProgram

from ruler_dist.core.errors import InputError
from ruler_dist.domain.variants import trial_rows
from ruler_dist.engines.networks.torch.programs import export_program, quietly
from ruler_dist.engines.networks.torch.signature import Adapter, Arguments, Signature, as_tensors
from ruler_dist.engines.networks.torch.standalone import Standalone
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import Export, Exported, Served


class Calling(NamedTuple):
    """How a module is called: its ``signature``, ``example`` arguments and any step before it."""

    signature: Signature
    example: Arguments
    prepare: Callable[[Any], Any] | None
    #: Whether its outputs are probabilities, and not logits.
    probabilities: bool


def export_module(
    module: nn.Module, calling: Calling, spec: ModelSpec, request: Export
) -> Exported:
    if request.standalone:
        program, signature = _standalone(calling, module, spec, request), Signature()
        outputs = ["prediction", "probabilities"]
    else:
        program = export_program(module, calling.example)
        signature = calling.signature
        outputs = ["probabilities" if calling.probabilities else "logits"]
    if spec.task.is_regression:
        outputs = ["prediction"]
    description: dict[str, Any] = {"outputs": outputs}
    if request.format == "onnx":
        from ruler_dist.models.torch.onnx_export import program_as_onnx

        content = program_as_onnx(program, signature, outputs)
        return Exported(
            content, description, functools.partial(_serve_onnx, content, calling, signature)
        )
    file = io.BytesIO()
    torch.export.save(program, file)
    content = file.getvalue()
    return Exported(
        content, description, functools.partial(_serve_program, content, calling, signature)
    )


def _fed(calling: Calling, signature: Signature, inputs: Any) -> Arguments:
    """``inputs`` is a matrix or, behind ``prepare``, the frame that the step takes."""
    if calling.prepare is not None:
        inputs = calling.prepare(inputs)
    return signature.arguments(as_tensors(inputs))


@torch.no_grad()
def _serve_program(
    content: bytes,
    calling: Calling,
    signature: Signature,
    inputs: Any,
    description: Mapping[str, Any],
) -> Served:
    arguments, named = _fed(calling, signature, inputs)
    with quietly():
        returned = torch.export.load(io.BytesIO(content)).module()(*arguments, **named)
    names = description["outputs"]
    results = returned if len(names) > 1 else [signature.scores(returned)]
    return {name: each.numpy() for name, each in zip(names, results, strict=True)}


def _serve_onnx(
    content: bytes,
    calling: Calling,
    signature: Signature,
    inputs: Any,
    description: Mapping[str, Any],
) -> Served:
    import onnx

    from ruler_dist.models.onnx.files import open_session
    from ruler_dist.models.onnx.layout import Notes

    session, (arguments, named) = open_session(content), _fed(calling, signature, inputs)
    tensors = [each.numpy() for each in (*arguments, *named.values()) if each is not None]
    feeds = dict(zip((port.name for port in session.get_inputs()), tensors, strict=True))
    scores, names = Notes.of(onnx.load_from_string(content)).scores, description["outputs"]
    return dict(zip(names, session.run([scores] if scores else names, feeds), strict=True))


def _standalone(
    calling: Calling, module: nn.Module, spec: ModelSpec, request: Export
) -> ExportedProgram:
    if calling.prepare is not None:
        raise InputError("usage", "--standalone cannot build model.prepare into a file.")
    for axis in spec.variants.domain.axes:
        if axis.needs_double:
            request.note(f"The file takes float32, which rounds the values of {axis.name!r}.")
    adapter = Adapter(module, calling.signature)
    whole = Standalone(adapter, spec.encoding, spec.task, probabilities=calling.probabilities)
    rows = torch.tensor(trial_rows(spec.variants)[:8], dtype=torch.float32)
    return export_program(whole, ((rows,), {}))
