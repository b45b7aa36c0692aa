"""Finding the input columns in which a module is not affine, although it has no activation there.

An embedding, a cast to whole numbers and a division that rounds all move in *steps*. A function of
one column is affine in that column's one-hot form, whatever it is, so such a module still folds. A
step in a mix of columns, such as an embedding of zone and sex together, does not.

Elements are labelled as in ``dataflow``. A stepped function of column c has the label c + width.
"""

import operator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from ruler_dist.core.arrays import Floats, Mask
from ruler_dist.engines.networks.torch.dataflow import (
    CLEAN,
    IGNORES,
    KEEPS,
    MIXED,
    MOVES,
    NORMS,
    Labelling,
)
from ruler_dist.engines.networks.torch.programs import operation

_ARITHMETIC = {"add", "sub", "mul", "div", "neg"}


class _NotAffineError(Exception):
    """No encoding of the columns makes the module affine between its activations."""


def stepped_columns(program: ExportedProgram, row: Floats) -> Mask | None:
    """The columns that must be one-hot for the program to fold, or None if that would not do.

    ``row`` is any input that the program takes: (columns,).
    """
    steps = _Steps(program, len(row))
    try:
        steps.start({}, np.tile(row, (2, 1)), np.ones(len(row), np.bool_))
    except _NotAffineError:
        return None
    return steps.stepped


class _Steps(Labelling):
    """A column counts as ``stepped`` once a step in it is used, and not if it is sliced away."""

    def __init__(self, program: ExportedProgram, width: int) -> None:
        super().__init__(program)
        self._width = width
        self.stepped = np.zeros(width, np.bool_)

    def run_node(self, node: Node) -> Any:
        value, name = super().run_node(node), operation(node)
        sources = [each for each in node.all_input_nodes if each in self.variable]
        if name in IGNORES or not sources:
            return value
        labels = self._rule(node, name, sources, value)
        if name in ("embedding", "one_hot") or node.kwargs.get("rounding_mode") or _rounds(value):
            labels = tree_map_only(Tensor, self._in_steps, labels)
        self.variable.add(node)
        self.labels[node] = tree_map_only(Tensor, Tensor.contiguous, labels)
        return value

    def _rule(self, node: Node, name: str, sources: list[Node], value: Any) -> Any:
        first, (arguments, _) = self.labels[sources[0]], self.fetch_args_kwargs_from_env(node)
        if node.target is operator.getitem:
            return first[node.args[1]]
        if name in MOVES:
            # None stands for a move whose indices depend on the row.
            if (moved := self._moved(node, MOVES[name])) is None:
                raise _NotAffineError
            return moved
        if (name == "dropout" and arguments[2]) or (name == "batch_norm" and arguments[5]):
            raise _NotAffineError
        if name in ("embedding", "one_hot"):
            if sources != [node.args[1 if name == "embedding" else 0]]:
                raise _NotAffineError
            return first[..., None].expand(value.shape)
        if name in NORMS:
            if sources != [node.args[0]]:
                raise _NotAffineError
            return first if name == "batch_norm" else [first]
        if name in KEEPS:
            return self._label(cast(Node, node.args[0]))
        if name in _ARITHMETIC and len(sources) == 1:
            return first.expand(value.shape)
        for labels in tree_leaves([self.labels[each] for each in sources]):
            self.stepped[labels[labels > self._width].numpy() - self._width - 1] = True
        return tree_map_only(Tensor, lambda each: torch.full(each.shape, MIXED), value)

    def _in_steps(self, labels: Tensor) -> Tensor:
        if (labels == MIXED).any():
            raise _NotAffineError
        return torch.where((labels > CLEAN) & (labels <= self._width), labels + self._width, labels)


def _rounds(value: Any) -> bool:
    """Whether a result is held in whole numbers, or in fewer digits than the fused kernels use."""
    tensors = (each for each in tree_leaves(value) if isinstance(each, Tensor))
    return any(each.dtype not in (torch.float32, torch.float64) for each in tensors)
