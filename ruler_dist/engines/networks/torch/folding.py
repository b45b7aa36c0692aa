"""Folding a module into an MLP, where it is affine between its activations.

Embeddings, concatenation, BatchNorm and Dropout in eval mode then all lie in the MLP's weights.
The graph shows that a module is of this kind. One forward pass on basis vectors gives its weights.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ruler_dist.core.arrays import Doubles, Floats, Mask
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.engines.networks.mlp import MLP, Activation, Layer, State
from ruler_dist.engines.networks.torch.dataflow import IGNORES, KEEPS, MOVES, NORMS
from ruler_dist.engines.networks.torch.modules import outputs_of
from ruler_dist.engines.networks.torch.programs import operation
from ruler_dist.engines.networks.torch.steps import stepped_columns

_ACTIVATIONS = {each.name.lower(): each for each in Activation}
_HEADS = ("softmax", "log_softmax", "sigmoid")
_SCALING = {"linear", "matmul", "mm", "addmm", "mul", "div", "neg", *NORMS}
_AFFINE = {"add", "sub", "embedding", "one_hot", "<built-in function getitem>", *MOVES, *KEEPS}
_MOST_INDEXES = 2048
_BASIS = 1024.0


@dataclass(frozen=True)
class Folding:
    """The ``mlp`` takes an ``encoding`` in which the ``indexed`` features are one-hot.

    Row 0 of ``probes`` is an input of the module. Row 1 + c is the same, with the MLP's column c
    moved by ``steps[c]`` from ``base[c]``. With a ``head``, the logits are what goes into it.
    """

    mlp: MLP
    activations: tuple[tuple[Activation, float], ...]
    head: bool
    encoding: Encoding
    indexed: tuple[int, ...]
    probes: Floats
    base: Doubles
    steps: Doubles

    def holds(self, domain: Domain, rows: Floats) -> Mask:
        """The rows that the MLP can take. An index outside its declared range has no column."""
        indices = [index for index in self.indexed if domain.is_number[index]]
        values, low, high = rows[:, indices], domain.low[indices], domain.high[indices]
        return np.asarray((values == np.clip(np.floor(values), low, high)).all(axis=1))

    def weights(self, adapter: nn.Module) -> State:
        """The MLP's, for the module as it is now."""
        rows = max(len(self.probes), 1 + max(self.mlp.widths))
        probes = np.resize(self.probes, (rows, self.probes.shape[1]))
        device = next((each.device for each in adapter.state_dict().values()), None)
        with _Tap(len(self.activations)) as tap, torch.no_grad():
            outputs = outputs_of(adapter, torch.tensor(probes, device=device))
        state, sums = State(), [*tap.sums, *[outputs] * (not self.head)]
        for depth, (layer, each) in enumerate(zip(self.mlp.layers, sums, strict=True)):
            values = each.reshape(rows, -1).cpu().numpy()[: 1 + layer.inputs].astype(np.float64)
            moves = values[1:] - values[0]
            # A row may round by its index in the batch, and an input that is cut off must stay so.
            moves[abs(moves).max(axis=1) < 1e-6 * abs(values[0]).max()] = 0
            weight = moves.T / (_BASIS if depth else self.steps)
            bias = values[0] - (0 if depth else weight @ self.base)
            state |= {
                layer.weight: weight.astype(np.float32),
                str(layer.bias): bias.astype(np.float32),
            }
        return state


def find_folding(
    program: ExportedProgram,
    adapter: nn.Module,
    encoding: Encoding,
    domain: Domain,
    *,
    probabilities: bool,
) -> Folding | None:
    """None unless the module is a chain of affine maps and known activations."""
    if (chain := _chain(program)) is None or encoding.width > _MOST_INDEXES:
        return None
    *layers, (last, outputs) = chain
    head = bool(layers) and operation(layers[-1][0]) in _HEADS and _ends(layers[-1][0], last)
    if head and probabilities == (operation(layers[-1][0]) != "log_softmax"):
        layers.pop()
    elif head or probabilities:
        return None
    if any(operation(node) not in _ACTIVATIONS or node.kwargs for node, _ in layers):
        return None
    low, high = encoding.encode(np.stack([domain.low, domain.high]).astype(domain.dtype))
    if (is_stepped := stepped_columns(program, low)) is None:
        return None
    # Any function of a column of 0 and 1 is affine in it already.
    is_hot = encoding.hot != NOT_HOT
    is_indexed = is_stepped & ~is_hot
    columns, moves = [], []
    for column, (source, *rest) in enumerate(zip(*encoding, strict=True)):
        axis, own = domain.axes[source].filled_in, encoding.take(np.array([column]))
        if not is_indexed[column]:
            step = 1 - 2 * low[column] if is_hot[column] else max(1, high[column] - low[column])
            columns.append((source, *rest))
            moves.append((column, low[column] + step, low[column], step))
            continue
        if not axis.whole or axis.low < 0 or axis.high - axis.low >= _MOST_INDEXES:
            return None
        for value in np.arange(axis.low + 1, axis.high + 1):
            columns.append((source, value, 0, 1, False))
            moves.append((column, own.encode(np.full((1, source + 1), value))[0, 0], 0, 1))
    indices, values, base, steps = np.array(moves, np.float64).reshape(-1, 4).T
    probes = np.tile(low, (1 + len(moves), 1)).astype(np.float32)
    probes[1 + np.arange(len(moves)), indices.astype(int)] = values
    kinds = (each.dtype for each in encoding)
    widths = itertools.pairwise((len(columns), *(width for _, width in layers), outputs))
    return Folding(
        MLP(tuple(Layer(f"{n}.weight", f"{n}.bias", *each) for n, each in enumerate(widths))),
        tuple((_ACTIVATIONS[operation(node)], _slope(node)) for node, _ in layers),
        head,
        Encoding._make(map(np.array, zip(*columns, strict=True), kinds)),
        tuple(encoding.source[is_indexed].tolist()),
        probes,
        base,
        steps,
    )


def _chain(program: ExportedProgram) -> list[tuple[Node, int]] | None:
    """Each node that is not affine, then the output, with its width. None if a path skips one."""
    stages = {n: 0 for n in program.graph.nodes if n.name in program.graph_signature.user_inputs}
    chain = list[tuple[Node, int]]()
    for node in program.graph.nodes:
        given, name = (
            [stages[each] for each in node.all_input_nodes if each in stages],
            operation(node),
        )
        if not given or name in IGNORES:
            continue
        # In x * x, one node is two of the arguments.
        factors = [each for each in tree_leaves((node.args, node.kwargs)) if isinstance(each, Node)]
        is_product = name in _SCALING and sum(each in stages for each in factors) > 1
        if {*given} != {len(chain)} or name == "where" or is_product:
            return None
        if name == "div" and node.args[0] not in stages:
            return None
        if name not in _SCALING | _AFFINE:
            if name not in (*_ACTIVATIONS, *_HEADS, "output"):
                return None
            shape = node.all_input_nodes[0].meta["val"].shape
            chain.append((node, int(math.prod(shape[1:]))))
        stages[node] = len(chain)
    return chain


def _ends(node: Node, output: Node) -> bool:
    """Whether nothing but a change of shape lies between a node and the output."""
    while node is not output and len(node.users) == 1:
        (node,) = node.users
        if operation(node) not in ("squeeze", "view", "reshape", "flatten", "output"):
            return False
    return node is output


def _slope(node: Node) -> float:
    usual = {"leaky_relu": 0.01, "elu": 1.0}.get(operation(node), 0.0)
    return float(cast(float, node.args[1])) if len(node.args) > 1 else usual


class _Tap(TorchFunctionMode):
    """Keeps what goes into each activation, and has the first ``hidden`` give basis vectors."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self._hidden, self.sums = hidden, list[Tensor]()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        called = getattr(function, "__name__", "").partition(".")[0]
        name, kwargs = called.rstrip("_"), kwargs or {}
        if name not in (*_ACTIVATIONS, *_HEADS):
            return function(*args, **kwargs)
        self.sums.append(args[0].clone())
        result = function(*args, **kwargs)
        if len(self.sums) <= self._hidden:
            basis = torch.eye(len(result), result[0].numel(), device=result.device)
            result.copy_((basis.roll(1, 0) * _BASIS).reshape(result.shape))
        return result
