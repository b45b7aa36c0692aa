"""Writing an ONNX graph one node at a time, as one would write NumPy."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DOUBLE = TensorProto.DOUBLE
INT64 = TensorProto.INT64
STRING = TensorProto.STRING


class Graph:
    """Nodes, as they are added. An argument that is no name becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = prefix

    def __call__(self, kind: str, *arguments: Any, name: str = "", **attributes: Any) -> str:
        inputs = [
            each
            if isinstance(each, str)
            else self("Constant", value=numpy_helper.from_array(np.asarray(each)))
            for each in arguments
        ]
        name = name or f"{self._prefix}{len(self.nodes)}"
        domain = "ai.onnx.ml" if kind in ("CategoryMapper", "ZipMap") else None
        self.nodes.append(helper.make_node(kind, inputs, [name], domain=domain, **attributes))
        return name

    def column(self, values: str) -> str:
        return self("Reshape", values, [-1, 1])

    def index_of(self, values: str, kind: int, indices: Mapping[Any, int]) -> str:
        """The index that each text or number has, as a column of float64. Any other has -1."""
        if kind == STRING:
            found = self(
                "CategoryMapper",
                self.column(values),
                cats_strings=list(indices),
                cats_int64s=list(indices.values()),
            )
            return self("Cast", found, to=DOUBLE)
        numbers = np.array(list(indices), np.float64)
        if kind == TensorProto.FLOAT:
            numbers = numbers.astype(np.float32).astype(np.float64)
        equal = self("Equal", self("Cast", self.column(values), to=DOUBLE), numbers)
        from_one = np.array(list(indices.values()), np.float64)[:, None] + 1
        return self("Sub", self("MatMul", self("Cast", equal, to=DOUBLE), from_one), 1.0)

    def where(self, condition: Any, chosen: Any, otherwise: str, kind: int) -> str:
        """``Where`` for any ``kind`` of values. onnxruntime has it for only a few."""
        if kind in (STRING, INT64, DOUBLE, TensorProto.FLOAT):
            return self("Where", condition, chosen, otherwise)
        wide = [self("Cast", each, to=DOUBLE) for each in (chosen, otherwise)]
        return self("Cast", self("Where", condition, *wide), to=kind)

    def is_nan(self, values: str) -> str:
        return self("IsNaN", self("Cast", values, to=TensorProto.FLOAT))

    def signed(self, function: Callable[[str], str], values: str) -> str:
        return self("Mul", self("Sign", values), function(self("Abs", values)))


def kind_of(port: onnx.ValueInfoProto) -> int:
    """The type of the values of an input or an output."""
    return int(port.type.tensor_type.elem_type)


def array_of(values: Any, kind: int) -> Any:
    """Values as a constant of an ONNX type."""
    if kind == STRING:
        return np.array([str(each) for each in values], object)
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(kind))
