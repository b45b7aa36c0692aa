"""The original of an ONNX wrapper, made fit to run inside another graph."""

from dataclasses import dataclass

import onnx
from onnx import TensorProto, helper, inliner, version_converter

from ruler_dist.core.errors import InputError
from ruler_dist.models.onnx.layout import makers_of, parts_of, zip_map_of

_LEAST_OPSET = 13


@dataclass(frozen=True)
class Original:
    """A ``model`` in which every name starts with ``prefix``, and which has no ZipMap.

    ``inputs`` and ``outputs`` are as the user's file declares them. ``tensors`` has the model's
    name for each output, which for one of the ``zip_maps`` is the matrix that went into it.
    """

    model: onnx.ModelProto
    prefix: str
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    tensors: dict[str, str]
    zip_maps: dict[str, onnx.NodeProto]

    @classmethod
    def of(cls, content: bytes) -> "Original":
        declared = onnx.load_from_string(content).graph
        constants = {each.name for each in declared.initializer}
        inputs = [each for each in declared.input if each.name not in constants]
        outputs = list(declared.output)
        prefix = "neutral."
        while any(port.name.startswith(prefix) for port in (*inputs, *outputs)):
            prefix = f"_{prefix}"
        found = {port.name: zip_map_of(declared, port.name) for port in outputs}
        zip_maps = {name: node for name, node in found.items() if node is not None}
        tensors = {port.name: port.name for port in outputs}
        tensors |= {name: node.input[0] for name, node in zip_maps.items()}

        model = onnx.load_from_string(content)
        _drop_zip_maps(model.graph, {name: tensors[name] for name in zip_maps})
        model = _upgraded(model)
        _rename(model.graph, f"{prefix}original.")
        tensors = {name: f"{prefix}original.{tensor}" for name, tensor in tensors.items()}
        return cls(model, prefix, inputs, outputs, tensors, zip_maps)

    def inner(self, name: str) -> str:
        """The model's name for one of the file's inputs."""
        return f"{self.prefix}original.{name}"

    def nodes_behind(self, tensor: str, given: set[str]) -> list[onnx.NodeProto] | None:
        """The nodes that make a tensor from those ``given``. None if it also needs an input."""
        makers, inputs = makers_of(self.model.graph), {self.inner(p.name) for p in self.inputs}
        needed, waiting = set(), [tensor]
        while waiting:
            name = waiting.pop()
            if name in inputs:
                return None
            if name in makers and name not in given and name not in needed:
                needed.add(name)
                for node in parts_of(makers[name], onnx.NodeProto):
                    waiting += node.input
        return [node for node in self.model.graph.node if needed.intersection(node.output)]


def _drop_zip_maps(graph: onnx.GraphProto, matrices: dict[str, str]) -> None:
    """A loop can return only tensors."""
    dropped = {node.output[0] for node in graph.node if node.op_type == "ZipMap"}
    for node in list(graph.node):
        if node.op_type == "Identity" and node.input[0] in dropped:
            dropped.add(node.output[0])
        if dropped.intersection(node.output):
            graph.node.remove(node)
    for port in graph.output:
        if port.name in matrices:
            matrix = helper.make_tensor_value_info(matrices[port.name], TensorProto.FLOAT, None)
            port.CopyFrom(matrix)


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With operators that are recent enough for the wrapper's own nodes."""
    versions = {"": _LEAST_OPSET, "ai.onnx.ml": 1}
    for each in model.opset_import:
        versions["" if each.domain == "ai.onnx" else each.domain] = each.version
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in versions.items())
    if versions[""] >= _LEAST_OPSET:
        return model
    try:
        return version_converter.convert_version(
            inliner.inline_local_functions(model), _LEAST_OPSET
        )
    except Exception as error:  # The converter has errors of several kinds.
        raise InputError(
            "bad_model",
            f"The ONNX file has opset {versions['']}, and cannot be converted to {_LEAST_OPSET}. "
            f"Write it with a later one. {error}",
        ) from error


def _rename(graph: onnx.GraphProto, prefix: str) -> None:
    """Subgraphs read their parents' values by name, so theirs change too."""
    for kind in (onnx.ValueInfoProto, onnx.TensorProto):
        for part in parts_of(graph, kind):
            part.name = prefix + part.name
    for node in parts_of(graph, onnx.NodeProto):
        node.input[:] = [name and prefix + name for name in node.input]
        node.output[:] = [name and prefix + name for name in node.output]
