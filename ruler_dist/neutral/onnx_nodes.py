"""Writing an ONNX graph one node at a time, as one would write NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ruler_dist.domain.fills import MISSING

DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING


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
        domain = "ai.onnx.ml" if kind == "CategoryMapper" else None
        self.nodes.append(helper.make_node(kind, inputs, [name], domain=domain, **attributes))
        return name

    def column(self, values: str) -> str:
        return self("Reshape", values, [-1, 1])

    def place_in(self, values: str, kind: int, listed: Sequence[Any]) -> str:
        """Each value's place in a list, as a column of float64. One that is not there has -1."""
        if kind == STRING:
            places: dict[str, Any] = {
                "cats_strings": [*map(str, listed)],
                "cats_int64s": [*range(len(listed))],
            }
            return self("Cast", self("CategoryMapper", self.column(values), **places), to=DOUBLE)
        numbers = np.array([np.nan if each == MISSING else float(each) for each in listed])
        equal = self("Equal", self("Cast", self.column(values), to=DOUBLE), numbers)
        counts = np.arange(1.0, len(listed) + 1)[:, None]
        return self("Sub", self("MatMul", self("Cast", equal, to=DOUBLE), counts), 1.0)

    def signed(self, function: Callable[[str], str], values: str) -> str:
        return self("Mul", self("Sign", values), function(self("Abs", values)))
