"""A module as a ``torch.export`` program, and what its graph shows of its architecture."""

import copy
import hashlib
import logging
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from io import StringIO
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Node

from ruler_dist.engines.networks.mlp import MLP, Layer
from ruler_dist.engines.networks.torch.signature import ADAPTED, Arguments
from ruler_dist.engines.networks.user_code import blamed

# In eval mode, and between matrices of one row a person, these change no value.
_IDLE = {"dropout", "flatten", "squeeze", "view", "reshape"}


def export_program(module: nn.Module, arguments: Arguments) -> ExportedProgram:
    """For any batch size. The ``arguments`` are a few rows that the module takes."""

    def traced(*, strict: bool) -> ExportedProgram:
        given, named = copy.deepcopy(arguments)
        shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for each in (*given, *named.values()):
            if each is not None:
                shapes[each] = {0: torch.export.Dim.DYNAMIC}
        return torch.export.export(
            module, given, named, dynamic_shapes=cast(Any, shapes), strict=strict
        )

    with blamed("torch.export cannot trace the model for any batch size"), quietly():
        try:
            return traced(strict=False)
        except Exception as error:
            # ``len(x)`` fixes the batch size, but for the slower tracer that reads the bytecode.
            with suppress(Exception):
                if "specialized" in str(error):
                    return traced(strict=True)
            raise


def own_keys(names: Mapping[str, str]) -> dict[str, str]:
    """By placeholder, the keys of the module inside an adapter."""
    return {name: key.removeprefix(ADAPTED) for name, key in names.items()}


@contextmanager
def quietly() -> Iterator[None]:
    """Torch's exporters print graphs and notes that mean nothing to a user."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)


def graph_digest(program: ExportedProgram) -> str:
    """A fingerprint of the program's operations and constants, but not of its weights."""
    digest = hashlib.sha256()
    for graph in (each.graph for each in program.graph_module.modules() if hasattr(each, "graph")):
        indices = {node: f"%{index}" for index, node in enumerate(graph.nodes)}
        for node in indices:
            arguments = torch.fx.map_arg((node.args, node.kwargs), indices.__getitem__)
            digest.update(f"{node.target}{arguments}".encode())
    for constant in program.constants.values():
        digest.update(repr(constant.tolist() if isinstance(constant, Tensor) else None).encode())
    return digest.hexdigest()


def entry_layer(program: ExportedProgram) -> Layer | None:
    """The Linear layer through which alone the input passes, if there is one."""
    first = next(_chain(program), None)
    return None if first is None else _layer(program, first)


def as_mlp(program: ExportedProgram, *, probabilities: bool) -> MLP | None:
    """The MLP whose logits the program gives, if it is no more than that."""
    chain = list(_chain(program))
    layers = [_layer(program, node) for node in chain if operation(node) == "linear"]
    if not layers or None in layers:
        return None
    mlp = MLP(tuple(filter(None, layers)))
    if probabilities:
        head = "sigmoid " if mlp.outputs == 1 else "softmax "
    else:
        head = "" if mlp.outputs == 1 else "(log_softmax )?"
    operations = " ".join(map(operation, chain))
    keys = [ADAPTED + key for layer in mlp.layers for key in (layer.weight, layer.bias) if key]
    is_plain = (
        re.fullmatch(f"linear (relu linear )*{head}output", operations)
        and sorted(keys) == sorted(program.state_dict)
        and all(program.state_dict[key].requires_grad for key in keys)
    )
    return mlp if is_plain else None


def _chain(program: ExportedProgram) -> Iterator[Node]:
    """The operations that the input goes through, for as long as it does not fork."""
    node = next(n for n in program.graph.nodes if n.name in program.graph_signature.user_inputs)
    while len(users := [each for each in node.users if operation(each) != "sym_size"]) == 1:
        before, node = node, users[0]
        if operation(node) not in _IDLE:
            yield node
        elif _width(node) != _width(before):
            return


def operation(node: Node) -> str:
    return str(node.target).removeprefix("aten.").partition(".")[0].rstrip("_")


def _width(node: Node) -> str:
    shape = node.meta["val"].shape
    return str(tuple(shape[1:]) or (1,))


def _layer(program: ExportedProgram, node: Node) -> Layer | None:
    if operation(node) != "linear":
        return None
    parameters = own_keys(program.graph_signature.inputs_to_parameters)
    keys = [parameters.get(str(each), "") for each in node.args[1:] if each is not None]
    if not all(keys):
        return None
    outputs, inputs = program.state_dict[ADAPTED + keys[0]].shape
    return Layer(keys[0], keys[1] if len(keys) > 1 else None, inputs, outputs)


def readable(program: ExportedProgram, module: nn.Module) -> ExportedProgram | None:
    """The program with no writes through views, or None if it may not show all of the module.

    A hook can change, and a graph that holds for some batch sizes says nothing of the others.
    """
    layers = [each for each in module.modules() if not isinstance(each, torch.fx.GraphModule)]
    is_hooked = any(each._forward_hooks or each._forward_pre_hooks for each in layers)
    sizes = program.range_constraints.values()
    if is_hooked or any(each.lower > 2 or each.upper < 2**31 for each in sizes):
        return None
    writes = (
        n
        for n in program.graph.nodes
        if getattr(getattr(n.target, "_schema", None), "is_mutable", False)
    )
    if all(operation(node) in ("relu", "leaky_relu", "elu", "silu", "dropout") for node in writes):
        return program
    with blamed("torch.export cannot trace the model"), quietly():
        return cast(ExportedProgram, program.run_decompositions({}))


def widest(program: ExportedProgram) -> int:
    values = (node.meta.get("val") for node in program.graph.nodes)
    shapes = [each.shape for each in values if isinstance(each, Tensor)]
    by_row = (each for each in shapes if not all(isinstance(size, int) for size in each))
    return max((math.prod(n for n in each if isinstance(n, int)) for each in by_row), default=1)
