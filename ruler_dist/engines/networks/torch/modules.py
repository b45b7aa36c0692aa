"""A user's own ``nn.Module``: finding it, loading its weights, and checking that it can be used."""

import copy
import functools
import hashlib
import inspect
import io
import re
import zipfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ruler_dist.config.schema import Model
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.task import Task
from ruler_dist.engines.networks.mlp import MLP, State
from ruler_dist.engines.networks.torch.signature import Adapter
from ruler_dist.engines.networks.user_code import blamed

Builder = Callable[[], nn.Module]
"""Makes a new copy of a module. It can be sent to a worker."""

# What torch.compile puts into the keys of each part that it wraps.
_COMPILED = "_orig_mod"


def builder_of(model: nn.Module | str) -> Builder:
    """``model`` is a module, which is left as it is, or the path of a program."""
    if isinstance(model, str):
        program = Location(model)
        if not program.is_file() and (program.parent / "model.safetensors").is_file():
            raise InputError(
                "missing_file",
                f"The run has no {program.name}, as torch.export could not trace its module. So it "
                "cannot be exported, and needs its code: give --model FILE.py:NAME, or use "
                "load_run(path, model=...).",
            )
        return functools.partial(_load_program, program.existing("model").read())
    with blamed("The model cannot be copied"):
        copied = copy.deepcopy(model).cpu().float()
    for layer in copied.modules():
        if isinstance(
            layer, nn.DataParallel
        ):  # Each replica has one device, which is ours to pick.
            layer.device_ids = []
    return functools.partial(copy.deepcopy, copied)


def build(builder: Builder, state: State | None = None, device: str = "cpu") -> nn.Module:
    """A new copy in eval mode, with ``state`` as its weights."""
    is_program = getattr(builder, "func", None) is _load_program
    module = cast(Any, builder)(device) if is_program else builder()
    load_into(module, state)
    for layer in module.modules() if device != "cpu" else ():
        # ``to`` moves only parameters and buffers.
        for name, each in vars(layer).items():
            if isinstance(each, Tensor):
                vars(layer)[name] = each.to(device)
    return cast(nn.Module, module.to(device))


def load_into(module: nn.Module, state: State | None) -> None:
    """Put a module in eval mode, and give it any weights."""
    with suppress(NotImplementedError):  # A program keeps the mode that it was exported in.
        module.eval()
    if state is not None:
        module.load_state_dict({key: torch.tensor(value) for key, value in state.items()})


def mlp_module(mlp: MLP, device: str = "cpu") -> tuple[nn.Sequential, dict[str, Tensor]]:
    """A module with no weights yet, and its parameters under the MLP's own keys."""
    modules: list[nn.Module] = []
    parameters: dict[str, Tensor] = {}
    for layer in mlp.layers:
        linear = nn.Linear(layer.inputs, layer.outputs, layer.bias is not None, "meta")
        modules += [linear.to_empty(device=device), nn.ReLU()]
        keys = filter(None, (layer.weight, layer.bias))
        parameters.update(zip(keys, linear.parameters(), strict=True))
    return nn.Sequential(*modules[:-1]), parameters


class Chain(nn.Module):
    """An MLP's layers under the keys of its state dict, with the config's activation."""

    def __init__(self, mlp: MLP, settings: Model) -> None:
        super().__init__()
        self._paths = [layer.weight.rpartition(".")[0] for layer in mlp.layers]
        self._activation = str(settings.activation)
        self._squashes = settings.output == "probabilities" and not settings.is_regression
        for path, layer in zip(self._paths, mlp.layers, strict=True):
            linear = nn.Linear(layer.inputs, layer.outputs, layer.bias is not None)
            parent: nn.Module = self
            for name in filter(None, path.split(".")):
                if name not in parent._modules:
                    parent.add_module(name, nn.Module())
                parent = parent.get_submodule(name)
            parent.weight, parent.bias = linear.weight, linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        for depth, path in enumerate(self._paths):
            if depth:
                inputs = getattr(nn.functional, self._activation)(inputs)
            layer: Any = self.get_submodule(path)
            inputs = nn.functional.linear(inputs, layer.weight, layer.bias)
        if not self._squashes:
            return inputs
        return inputs.sigmoid() if inputs.shape[1] == 1 else inputs.softmax(1)


def state_of(module: nn.Module) -> State:
    return {key: value.cpu().numpy().copy() for key, value in module.state_dict().items()}


def fitted(state: State, own: State, source: str) -> State:
    """``state`` under the keys of a module's ``own`` state, in which it must fit exactly."""
    wanted = {_bare(key): key for key in own}
    if all(key.startswith("module.") for key in wanted):
        wanted = {key.removeprefix("module."): own_key for key, own_key in wanted.items()}
    given = _without_prefix({_bare(key): value for key, value in state.items()}, wanted)
    misfits = [
        *(f"it lacks {key!r}" for key in wanted if key not in given),
        *(f"the model has no {key!r}" for key in given if key not in wanted),
        *(
            f"{key!r} has shape {given[key].shape}, not {own[wanted[key]].shape}"
            for key in wanted
            if key in given and given[key].shape != own[wanted[key]].shape
        ),
    ]
    if misfits:
        raise InputError(
            "bad_weights", f"{source} does not fit the model: {'; '.join(misfits[:4])}."
        )
    return {key: given[bare].astype(own[key].dtype) for bare, key in wanted.items()}


def outputs_of(module: nn.Module, fed: Any) -> Tensor:
    """Shape (rows, outputs), whether or not the module squeezes a single output away."""
    outputs: Tensor = module(fed)
    return outputs.reshape(len(next(each for each in tree_leaves(fed) if each is not None)), -1)


def rows_of(fed: Any, rows: slice) -> Any:
    """Some rows of what a module is fed."""
    return (
        fed[rows]
        if isinstance(fed, Tensor)
        else tree_map_only(Tensor, lambda each: each[rows], fed)
    )


def as_logits(probabilities: Tensor) -> Tensor:
    """A probability that has rounded to 0 or 1 becomes a large, finite logit."""
    logs = probabilities.clamp(min=1e-30).log()
    return logs - (1 - probabilities).clamp(min=1e-8).log() if logs.shape[1] == 1 else logs


@torch.no_grad()
def outputs_for(module: Adapter, encoding: Encoding, rows: Floats) -> Floats:
    """The module's own outputs for some rows, in one batch."""
    fed, described = module.signature.feed(encoding, rows), module.signature.described(encoding)
    with blamed(f"The model fails on {described}, and export a .pt2 with a dynamic batch size"):
        outputs = outputs_of(module, fed)
    if not outputs.is_floating_point():
        raise InputError("bad_model", f"The model returns {outputs.dtype}. It must return scores.")
    return outputs.numpy()


@torch.no_grad()
def check_own_decision(
    module: Adapter, encoding: Encoding, rows: Floats, *, probabilities: bool
) -> None:
    """Refuse a module whose ``predict`` gives other classes than its scores do."""
    answers, task = _own_answers(module, encoding, rows), Task()
    if answers is None:
        return
    outputs = torch.tensor(outputs_for(module, encoding, rows))
    logits = as_logits(outputs) if probabilities else outputs
    derived = task.decide(logits).numpy()
    is_clear = (task.uncertainty(logits) < -1e-4).numpy()
    labels, codes = np.unique(answers, return_inverse=True)
    classes = max(2, logits.shape[1])
    if answers.dtype.kind == "f" and (len(labels) > classes or (labels % 1).any()):
        return  # Its predict() gives scores.
    if answers.dtype.kind in "biuf" and np.isin(labels, np.arange(classes)).all():
        expected = answers
    else:  # Each label stands for the class that most of its rows have.
        expected = np.array([np.bincount(derived[codes == n]).argmax() for n in range(len(labels))])
        expected = expected[codes]
    if differing := int(((expected != derived) & is_clear).sum()):
        raise InputError(
            "own_decision",
            f"The module's predict() differs from what its scores decide on {differing} of "
            f"{len(rows)} trial rows. Set model.threshold to the one that it uses, or measure "
            "predict() itself, as a function of a frame.",
        )


def _own_answers(module: Adapter, encoding: Encoding, rows: Floats) -> NDArray[Any] | None:
    """What a ``predict`` method gives for tensors or for arrays, if that is one value a row."""
    predict = getattr(module.adapted, "predict", None)
    if not callable(predict):
        return None
    forms: list[Callable[[Tensor], Any]] = [
        torch.clone,
        lambda tensor: tensor.numpy().copy(),
        lambda tensor: tensor.double().numpy(),
    ]
    given = module.signature.arguments(module.signature.feed(encoding, rows))
    for form in forms:
        arguments, named = tree_map_only(Tensor, form, given)
        try:
            answers = np.asarray(predict(*arguments, **named))
        except Exception:  # The user's code may raise anything.
            continue
        return answers.reshape(-1) if answers.size == len(rows) else None
    raise InputError(
        "own_decision",
        "The module has a predict() that takes neither the tensors of forward() nor those as "
        "arrays, so it cannot be checked that its scores decide. Set model.threshold to say that "
        "they do, or measure predict() itself, as a function of a frame.",
    )


def source_digest(module: nn.Module) -> str:
    """A fingerprint of a module that has no graph: its settings, and the user's own files."""
    digest, files = hashlib.sha256(), set()
    for layer in module.modules():
        plain = {
            key: each for key, each in vars(layer).items() if isinstance(each, float | int | str)
        }
        digest.update(f"{type(layer).__name__}{plain}".encode())
        if not type(layer).__module__.startswith("torch."):
            names = getattr(type(layer).forward, "__globals__", {})
            folder = Path(names.get("__file__", "")).parent
            used = (getattr(inspect.getmodule(each), "__file__", None) for each in names.values())
            files |= {name for name in used if name and Path(name).is_relative_to(folder)}
    for file in sorted(files):
        digest.update(Path(file).read_bytes())
    return digest.hexdigest()


def _load_program(saved: bytes, device: str = "cpu") -> nn.Module:
    """A program's casts and constants name their device, which ``to`` would leave as it is."""
    from torch.export.passes import move_to_device_pass

    with blamed("The .pt2 file is not a program that torch.export.load reads"):
        saved = saved if torch.cuda.is_available() else _on_cpu(saved)
        return move_to_device_pass(torch.export.load(io.BytesIO(saved)), device).module()


def _on_cpu(saved: bytes) -> bytes:
    """The archive with every CUDA device renamed, since loading takes no ``map_location``."""
    device = re.compile(rb'\{"type": ?"cuda", ?"index": ?(\d+|null)\}')
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    described = {name: each for name, each in files.items() if name.endswith(".json")}
    if not any(map(device.search, described.values())):
        return saved
    files |= {
        name: device.sub(b'{"type": "cpu", "index": null}', each)
        for name, each in described.items()
    }
    # The sample inputs are pickled with their device, and are not needed.
    files |= {name: b"" for name in files if "/sample_inputs/" in name}
    with zipfile.ZipFile(moved := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return moved.getvalue()


def _bare(key: str) -> str:
    return ".".join(part for part in key.split(".") if part != _COMPILED)


def _without_prefix(state: State, own: Collection[str]) -> State:
    """DataParallel and a LightningModule put a name before the keys of the model in them.

    Where two parts of the file would fit, as with a teacher beside its student, none is taken.
    """
    first = min(own, default="")
    prefixes = [key.removesuffix(first) for key in state if key.endswith(f".{first}")]
    parts = [{k.removeprefix(p): v for k, v in state.items() if k.startswith(p)} for p in prefixes]
    fitting = [part for part in parts if part.keys() == {*own}]
    return fitting[0] if len(fitting) == 1 and first not in state else state
