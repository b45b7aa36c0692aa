"""What an ONNX file's graph says of itself: its classes, and how its inputs are filled."""

from collections.abc import Iterator
from typing import Any

import msgspec
import onnx
from onnx import helper, numpy_helper

from ruler_dist.config.schema import Value

# These hand their first input on with the same values.
_PASSING = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_NOTES_KEY = "ruler_dist"


class Notes(msgspec.Struct, frozen=True):
    """What ``export`` records in a file's metadata, so that the file can be read back.

    ``columns`` has, for each input, the columns of the encoded matrix that it takes. ``scores``
    names the output that holds the scores, where there are several.
    """

    columns: dict[str, list[int]] = {}
    scores: str | None = None

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "Notes":
        for entry in model.metadata_props:
            if entry.key == _NOTES_KEY:
                return msgspec.json.decode(entry.value, type=cls)
        return cls()

    def add_to(self, model: onnx.ModelProto) -> None:
        model.metadata_props.add(key=_NOTES_KEY, value=msgspec.json.encode(self).decode())


def parts_of(message: Any, kind: type) -> Iterator[Any]:
    """Every part of one kind, such as a node or a tensor, however deep it lies."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if hasattr(content, "ListFields") else content:
                yield from parts_of(part, kind)


def makers_of(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The node that makes each value."""
    return {name: node for node in graph.node for name in node.output}


def zip_map_of(graph: onnx.GraphProto, output: str) -> onnx.NodeProto | None:
    """The node that turns an output's scores into a dictionary for each row, if one does."""
    makers = makers_of(graph)
    node = makers.get(output)
    while node is not None and node.op_type == "Identity":
        node = makers.get(node.input[0])
    return node if node is not None and node.op_type == "ZipMap" else None


def listed(node: onnx.NodeProto, prefix: str) -> tuple[Value, ...] | None:
    """The texts or numbers in a node's attribute whose name starts so."""
    for attribute in node.attribute:
        if attribute.name.startswith(prefix):
            values = helper.get_attribute_value(attribute)
            if isinstance(values, onnx.TensorProto):
                values = numpy_helper.to_array(values).tolist()
            if values:
                return tuple(each.decode() if isinstance(each, bytes) else each for each in values)
    return None


def classes_of(
    graph: onnx.GraphProto, answers: list[str], scores: list[str]
) -> tuple[Value, ...] | None:
    """The classes in the order of the scores' columns, where the graph shows them.

    The members of an ensemble have classes of their own, so these are traced from the outputs.
    """
    labels = _labels_behind(graph, answers[0]) if answers else None
    zip_map = zip_map_of(graph, scores[0]) if scores else None
    keys = None if zip_map is None else listed(zip_map, "classlabels")
    if keys and (labels is None or {*keys} == {*labels}):
        return keys
    if answers or not scores:
        return labels
    maker = _origin(graph, scores[0])
    return None if maker is None else listed(maker, "classlabels")


def categories_of(graph: onnx.GraphProto) -> dict[str, tuple[Value, ...]]:
    """By input, the values that a one-hot or an ordinal encoder knows, if it reads that alone."""
    # For each value in the graph, the input that each of its columns is.
    inputs = {each.name: [each.name] for each in graph.input}
    found = {}
    for node in graph.node:
        if node.op_type == "Concat" and all(name in inputs for name in node.input):
            inputs[node.output[0]] = [each for name in node.input for each in inputs[name]]
        if not node.input or (columns := inputs.get(node.input[0])) is None:
            continue
        if node.op_type in _PASSING:
            inputs[node.output[0]] = columns
        elif node.op_type in ("Gather", "ArrayFeatureExtractor"):
            indices = [int(each) for each in _constant(graph, node.input[1]) or ()]
            if indices and max(indices) < len(columns):
                inputs[node.output[0]] = [columns[index] for index in indices]
        elif node.op_type in ("OneHotEncoder", "LabelEncoder") and len(columns) == 1:
            found[columns[0]] = listed(node, "cats_") or listed(node, "keys_")
    return {name: values for name, values in found.items() if values}


def _origin(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    """The node that worked out a value, behind those that only reshape or rescale it."""
    makers = makers_of(graph)
    node = makers.get(name)
    while node is not None and node.op_type in (*_PASSING, "Normalizer", "Softmax"):
        node = makers.get(node.input[0])
    return node


def _labels_behind(graph: onnx.GraphProto, name: str) -> tuple[Value, ...] | None:
    node = _origin(graph, name)
    if node is None:
        return None
    if node.op_type in ("ArrayFeatureExtractor", "Gather"):
        table = _constant(graph, node.input[0])
        indexes = _labels_behind(graph, node.input[1])
        if table is None or indexes is None:
            return table
        return tuple(table[int(index)] for index in indexes)
    if node.op_type in ("LabelEncoder", "CategoryMapper"):
        keys = listed(node, "keys_") or listed(node, "cats_int64s") or ()
        values = listed(node, "values_") or listed(node, "cats_strings") or ()
        names = dict(zip(keys, values, strict=True))
        inner = _labels_behind(graph, node.input[0]) or range(len(names))
        if names and all(each in names for each in inner):
            return tuple(names[each] for each in inner)
    return listed(node, "classlabels")


def _constant(graph: onnx.GraphProto, name: str) -> tuple[Value, ...] | None:
    for tensor in graph.initializer:
        if tensor.name == name:
            return tuple(numpy_helper.to_array(tensor).ravel().tolist())
    node = makers_of(graph).get(name)
    return listed(node, "value") if node is not None and node.op_type == "Constant" else None
