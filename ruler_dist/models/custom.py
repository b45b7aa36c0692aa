"""A user's own ``nn.Module``: finding it, loading its weights, and checking that it can be used."""

import copy
import functools
import importlib
import importlib.util
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor, nn

from ruler_dist.config.files import names_an_import
from ruler_dist.errors import InputError, suggest
from ruler_dist.models.stack import Stack, State
from ruler_dist.storage import Location

Builder = Callable[[], nn.Module]
"""Makes a new copy of a module. It can be sent to a worker."""

# What DataParallel and torch.compile put before each key.
_WRAPPERS = ("module.", "_orig_mod.")


def builder_of(model: object, seed: int) -> Builder:
    """``model`` is a module, which is left as it is, or a reference as ``--model`` takes it."""
    if isinstance(model, str) and Location(model).suffix == ".pt2":
        _check_exists(Location(model))
        return functools.partial(_load_program, Location(model).read())
    if isinstance(model, str):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed % 2**63)
            model = _call(model)
    if not isinstance(model, nn.Module):
        raise InputError("bad_model", f"The model is a {type(model).__name__}, not an nn.Module.")
    with blamed("The model cannot be copied"):
        return functools.partial(copy.deepcopy, copy.deepcopy(model).cpu().float())


def build(builder: Builder, state: State | None = None) -> nn.Module:
    """A new copy in eval mode, with ``state`` as its weights."""
    module = builder()
    with suppress(NotImplementedError):  # A program keeps the mode that it was exported in.
        module.eval()
    if state is not None:
        module.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    return module


def stack_module(stack: Stack) -> tuple[nn.Sequential, dict[str, Tensor]]:
    """A stack with no weights yet, and its parameters under the stack's own keys."""
    modules: list[nn.Module] = []
    parameters: dict[str, Tensor] = {}
    for layer in stack.layers:
        linear = nn.Linear(layer.inputs, layer.outputs, layer.bias is not None, "meta")
        modules += [linear.to_empty(device="cpu"), nn.ReLU()]
        keys = filter(None, (layer.weight, layer.bias))
        parameters.update(zip(keys, linear.parameters(), strict=True))
    return nn.Sequential(*modules[:-1]), parameters


def state_of(module: nn.Module) -> State:
    return {key: value.cpu().numpy().copy() for key, value in module.state_dict().items()}


def fitted(state: State, own: State, source: str) -> State:
    """``state`` under the keys of a module's ``own`` state, in which it must fit exactly."""
    given = {_bare(key): value for key, value in state.items()}
    wanted = {_bare(key): key for key in own}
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


def outputs_of(module: nn.Module, inputs: Tensor) -> Tensor:
    """Shape (rows, outputs), whether or not the module squeezes a single output away."""
    outputs = module(inputs)
    if not isinstance(outputs, Tensor):
        raise TypeError(f"it returns a {type(outputs).__name__}, not one tensor")
    return outputs.reshape(len(inputs), -1)


def as_logits(probabilities: Tensor) -> Tensor:
    """A probability that has rounded to 0 or 1 becomes a large, finite logit."""
    logs = probabilities.clamp(min=1e-30).log()
    return logs - (1 - probabilities).clamp(min=1e-8).log() if logs.shape[1] == 1 else logs


@torch.no_grad()
def probe(module: nn.Module, inputs: Tensor) -> Tensor:
    """The module's outputs, once it is clear that each depends on its own row alone."""
    with blamed(
        f"The model fails on a float32 matrix of {inputs.shape[1]} columns, as [features] has "
        "it. Check each feature and its encoding, and export a .pt2 with a dynamic batch size"
    ):
        outputs, again = outputs_of(module, inputs.clone()), outputs_of(module, inputs[:9].clone())
    if not outputs.is_floating_point():
        raise InputError("bad_model", f"The model returns {outputs.dtype}. It must return scores.")
    tolerance = 1e-3 * float(outputs.abs().max().nan_to_num(0, 0))
    if not torch.allclose(outputs[:9], again, atol=tolerance, equal_nan=True):
        raise InputError(
            "bad_model",
            "The model's output for a row changes from call to call, or with the other rows, even "
            "in eval mode. Call model.eval() before exporting it, and pass self.training to "
            "functional dropout.",
        )
    return outputs


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """The user's code may raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
        raise InputError("bad_model", f"{what}. {cause}") from error


def _call(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    if not (names_an_import(reference) or place.endswith(".py")):
        raise InputError(
            "bad_model",
            f"Cannot use {reference} as a model. Give FILE.py:NAME, package.module:NAME, FILE.pt2, "
            "FILE.onnx or a run folder. A state dict goes in --weights.",
        )
    # As under `python FILE.py` or `python -m`, the code finds its neighbours.
    folder = Path(place).parent if place.endswith(".py") else Path.cwd()
    with blamed(f"{reference} failed"), mock.patch.object(sys, "path", [str(folder), *sys.path]):
        code = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        if not hasattr(code, name):
            names = [each for each in vars(code) if not each.startswith("_")]
            raise InputError("bad_model", f"{place} defines no {name!r}. {suggest(name, names)}")
        found = getattr(code, name)
        return found if isinstance(found, nn.Module) else found()


def _run_file(path: Path) -> object:
    _check_exists(Location(path))
    spec = importlib.util.spec_from_file_location(f"_user_model_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    return code


def _load_program(saved: bytes) -> nn.Module:
    from torch.export.passes import move_to_device_pass

    with blamed("The .pt2 file is not a program that torch.export.load reads"):
        return move_to_device_pass(torch.export.load(io.BytesIO(saved)), "cpu").module()


def _check_exists(path: Location) -> None:
    if not path.is_file():
        raise InputError("missing_file", f"There is no model file at {path}. Check the path.")


def _bare(key: str) -> str:
    while key.startswith(_WRAPPERS):
        key = key.partition(".")[2]
    return key
