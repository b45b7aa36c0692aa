"""Following some of a model's input columns through its graph, element by element.

Each element of each tensor has a *label*: CLEAN if it is the same for all of a row's variants, the
number of an input column (from 1) if it is a function of that column alone, and else MIXED. An
operation without a rule here lets the columns through, so nothing unknown can pass for clean.
"""

import operator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from ruler_dist.core.arrays import Floats, Mask
from ruler_dist.engines.networks.entries import Columns, Entry
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.torch.programs import operation, own_keys
from ruler_dist.engines.networks.torch.signature import ADAPTED

CLEAN = 0
MIXED = -1

KEEPS = {"to", "_to_copy", "type_as", "clone", "contiguous", "detach", "alias", "dropout"}
IGNORES = {
    "sym_size",
    "sym_numel",
    "_assert_tensor_metadata",
    "zeros_like",
    "ones_like",
    "full_like",
    "new_zeros",
    "new_ones",
    "new_full",
}
# Variants that are scored apart would draw different numbers.
_BY_LOT = ("rand", "bernoulli", "normal", "uniform", "multinomial", "exponential", "poisson")
NORMS = {"batch_norm", "_native_batch_norm_legit_no_training"}
#: Operations that only move elements, and the indices of the arguments that hold them.
MOVES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"), (0,)),
    **dict.fromkeys(
        ("slice", "select", "narrow", "index", "index_select", "expand", "repeat"), (0,)
    ),
    **dict.fromkeys(("cat", "concat", "concatenate", "stack", "hstack", "column_stack"), (0,)),
    **dict.fromkeys(("split", "split_with_sizes", "chunk", "unbind"), (0,)),
    **dict.fromkeys(("permute", "transpose", "t", "_unsafe_view"), (0,)),
    **dict.fromkeys(("copy", "fill", "slice_scatter", "select_scatter"), (0, 1)),
    "index_put": (0, 2),
    "where": (1, 2),
}


class _LeakError(Exception):
    """The columns may reach the output."""


def follow(
    program: ExportedProgram, state: State, columns: Columns, *, cutting: bool
) -> list[Entry] | None:
    """None if the columns may reach the output. Else, if ``cutting``, the entries that stop them.

    Without ``cutting``, only weights that are already zero, or rows that are equal, stop them.
    """
    cuttable = own_keys(program.graph_signature.inputs_to_parameters) if cutting else {}
    flow = _Flow(program, columns, cuttable)
    try:
        flow.start(state, columns.inputs, columns.marked)
    except _LeakError:
        return None
    return flow.entries


class Labelling(Interpreter):
    """Runs a program, while a subclass gives each node's elements their labels.

    ``labels`` has the nodes that are not wholly clean, and ``variable`` all that vary by row.
    """

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(program.graph_module, garbage_collect_values=False)
        self.extra_traceback = False
        self._program = program
        self.labels: dict[Node, Any] = {}
        self.variable: set[Node] = set()

    def start(self, state: State, inputs: Floats, marked: Mask) -> None:
        """Run on ``inputs``, of which the ``marked`` columns have their numbers as labels.

        ``state`` has any weights that take the place of the program's own.
        """
        program, signature = self._program, self._program.graph_signature
        names = {
            **signature.inputs_to_parameters,
            **signature.inputs_to_buffers,
            **signature.inputs_to_lifted_tensor_constants,
        }
        known = {**program.constants, **program.state_dict}
        known |= {ADAPTED + key: torch.tensor(value) for key, value in state.items()}
        given = torch.tensor(inputs, dtype=torch.float32)
        holders = [node for node in program.graph.nodes if node.op == "placeholder"]
        labels = torch.tensor(marked * np.arange(1, len(marked) + 1)).expand(given.shape)
        self.labels = {node: labels.contiguous() for node in holders if node.name not in names}
        self.variable = set(self.labels)
        with torch.no_grad():
            self.run(*(known[names[n.name]] if n.name in names else given for n in holders))

    def _label(self, node: Node) -> Tensor:
        clean = torch.zeros_like(cast(Tensor, self.env[node]), dtype=torch.int64)
        return cast(Tensor, self.labels.get(node, clean))

    def _moved(self, node: Node, indices: tuple[int, ...]) -> Any:
        """The same move of the labels, unless where things go depends on the row."""
        steering: list[Node] = []
        others = [each for index, each in enumerate(node.args) if index not in indices]
        torch.fx.map_arg((others, node.kwargs), steering.append)
        held = tree_leaves([node.args[index] for index in indices])
        is_plain = all(isinstance(each, Node) for each in held) and "dtype" not in str(node.target)
        if (
            self.variable.intersection(steering)
            or not is_plain
            or (operation(node) == "index_put" and any(node.args[3:]))
        ):
            return None
        arguments, named = self.fetch_args_kwargs_from_env(node)
        labelled = [
            torch.fx.map_arg(node.args[index], self._label) if index in indices else each
            for index, each in enumerate(arguments)
        ]
        return cast(Any, node.target)(*labelled, **named)


class _Flow(Labelling):
    def __init__(
        self, program: ExportedProgram, columns: Columns, cuttable: dict[str, str]
    ) -> None:
        super().__init__(program)
        self._columns, self._cuttable = columns, cuttable
        self.entries: list[Entry] = []

    def run_node(self, node: Node) -> Any:
        name, sources = operation(node), node.all_input_nodes
        if name.startswith(_BY_LOT):
            raise _LeakError
        if name in IGNORES or not self.variable.intersection(sources):
            return super().run_node(node)
        self.variable.add(node)
        is_reached = any(each in self.labels for each in sources)
        if is_reached and node.op == "output":
            raise _LeakError
        value = super().run_node(node)
        if is_reached:
            labels = self._rule(node, name, value)
            if any(each.any() for each in tree_leaves(labels)):
                self.labels[node] = tree_map_only(Tensor, Tensor.contiguous, labels)
        return value

    def _rule(self, node: Node, name: str, value: Any) -> Any:
        first: Any = node.args[0]
        alone = [each for each in node.all_input_nodes if each in self.variable] == [first]
        arguments, _ = self.fetch_args_kwargs_from_env(node)
        if node.target is operator.getitem:
            return self.labels[first][node.args[1]]
        if name in KEEPS and alone and not (name == "dropout" and arguments[2]):
            return self.labels[first]
        if name in NORMS and alone and not (name == "batch_norm" and arguments[5]):
            return self.labels[first] if name == "batch_norm" else [self.labels[first]]
        if name == "one_hot":
            return self.labels[first][..., None].expand(value.shape)
        if name == "linear" and alone:
            return self._linear(node, self.labels[first], arguments[1])
        if name in ("matmul", "mm") and alone and arguments[1].ndim == 2:
            return _through(self.labels[first], arguments[1].T)
        if name == "embedding" and node.args[0] not in self.variable and len(arguments) > 1:
            return self._embedding(node, *arguments[:2])[..., None].expand(value.shape)
        if name in MOVES and (labels := self._moved(node, MOVES[name])) is not None:
            return labels
        if torch.Tag.pointwise in getattr(node.target, "tags", ()) and isinstance(value, Tensor):
            return self._pointwise(node, name, value)
        raise _LeakError

    def _pointwise(self, node: Node, name: str, value: Tensor) -> Tensor:
        variable = [each for each in node.all_input_nodes if each in self.variable]
        labels = [self._label(each).expand(value.shape) for each in variable]
        if len(labels) > 1:
            return torch.stack(labels).any(0) * MIXED
        factors = [each for each in node.all_input_nodes if each not in variable]
        if name != "mul" or not factors or str(node.target).startswith("aten.mul_"):
            return labels[0]
        factor = torch.as_tensor(self.env[factors[0]])
        stops = factor == 0
        if (key := self._cuttable.get(factors[0].name)) is not None:
            stops = (~self._may_zero(labels[0])).sum_to_size(factor.shape) == 0
            self.entries += [Entry("factor", key, stops.numpy())] * bool(stops.any())
        return labels[0] * ~stops

    def _linear(self, node: Node, labels: Tensor, weight: Tensor) -> Tensor:
        keys = [self._cuttable.get(str(each)) for each in node.args[1:]]
        if (
            keys[0] is not None
            and labels.ndim == 2
            and (stops := self._may_zero(labels).all(0)).any()
        ):
            given = cast(Tensor, self.env[cast(Node, node.args[0])]).numpy().copy()
            mask = stops.expand(weight.shape).numpy()
            self.entries.append(Entry("linear", keys[0], mask, (*keys, None)[1], given))
            labels = labels * ~stops
        return _through(labels, weight)

    def _embedding(self, node: Node, table: Tensor, indexes: Tensor) -> Tensor:
        """The labels of the indexes, but for those whose possible rows are all equal."""
        columns, labels = self._columns, self._label(cast(Node, node.args[1])).clone()
        key = self._cuttable.get(str(node.args[0]))
        if (table == table[:1]).all() and key is None:
            return torch.zeros_like(labels)
        for label in (each for each in np.unique(labels.numpy()).tolist() if each > 0):
            own, size, mask = (
                labels == label,
                columns.sizes[label - 1],
                np.zeros(table.shape, np.bool_),
            )
            used = indexes[1 : columns.cycle][own[1 : columns.cycle]]
            used = torch.tensor(np.unique(used.numpy()))
            if key is not None and own.all() and not columns.linked[label - 1]:
                used = torch.arange(len(table))
            elif (
                len(used) != size
                or own.sum() != len(columns.inputs)
                or len(own) != len(columns.inputs)
            ):
                continue
            if key is not None:
                mask[used.numpy()] = True
                self.entries.append(Entry("embedding", key, mask))
            if key is not None or (table[used] == table[used[0]]).all():
                labels[own] = CLEAN
        return labels

    def _may_zero(self, labels: Tensor) -> Tensor:
        return (labels > 0) & ~torch.tensor(self._columns.linked)[(labels - 1).clamp(min=0)]


def _through(labels: Tensor, weight: Tensor) -> Tensor:
    return ((labels != CLEAN).float() @ (weight != 0).float().T > 0) * MIXED
