"""A user's own ``nn.Module``: finding it, loading its weights, and checking that it can be used."""

import copy
import functools
import hashlib
import importlib
import importlib.util
import inspect
import io
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from ruler_dist.config.files import names_an_import
from ruler_dist.core.errors import InputError, suggest
from ruler_dist.core.storage import Location
from ruler_dist.domain.task import Task
from ruler_dist.models.mlp import MLP, State

Builder = Callable[[], nn.Module]
"""Makes a new copy of a module. It can be sent to a worker."""

# What torch.compile puts into the keys of each part that it wraps.
_COMPILED = "_orig_mod"


def builder_of(model: object, seed: int) -> Builder:
    """``model`` is a module, which is left as it is, or a reference as ``--model`` takes it."""
    if isinstance(model, str) and Location(model).suffix == ".pt2":
        program = Location(model)
        if not program.is_file() and (program.parent / "model.safetensors").is_file():
            raise InputError(
                "missing_file",
                f"The run has no {program.name}, as torch.export could not trace its module. So it "
                "cannot be exported, and needs its code: give --model FILE.py:NAME, or use "
                "load_run(path, model=...).",
            )
        return functools.partial(_load_program, program.existing("model").read())
    if isinstance(model, str):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed % 2**63)
            model = _call(model)
    if not isinstance(model, nn.Module):
        raise InputError(
            "bad_model",
            f"FILE.py:NAME gives a {type(model).__name__}, not an nn.Module. "
            "Pass any other model in Python, as ruler_dist.estimate(model=...), or as ONNX.",
        )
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


def mlp_module(mlp: MLP) -> tuple[nn.Sequential, dict[str, Tensor]]:
    """A module with no weights yet, and its parameters under the MLP's own keys."""
    modules: list[nn.Module] = []
    parameters: dict[str, Tensor] = {}
    for layer in mlp.layers:
        linear = nn.Linear(layer.inputs, layer.outputs, layer.bias is not None, "meta")
        modules += [linear.to_empty(device="cpu"), nn.ReLU()]
        keys = filter(None, (layer.weight, layer.bias))
        parameters.update(zip(keys, linear.parameters(), strict=True))
    return nn.Sequential(*modules[:-1]), parameters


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


def outputs_of(module: nn.Module, inputs: Tensor) -> Tensor:
    """Shape (rows, outputs), whether or not the module squeezes a single output away."""
    outputs = module(inputs)
    if not isinstance(outputs, Tensor):
        raise InputError(
            "bad_model",
            f"The model returns a {type(outputs).__name__}, not one tensor. Wrap it in a module "
            "whose forward returns the scores alone.",
        )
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


@torch.no_grad()
def check_own_decision(module: nn.Module, inputs: Tensor, *, probabilities: bool) -> None:
    """Refuse a module whose ``predict`` gives other classes than its scores do."""
    try:
        own = torch.as_tensor(module.predict(inputs.clone())).reshape(len(inputs))  # type: ignore[operator]
    except Exception:  # It has no such method, or one that is for other inputs or outputs.
        return
    outputs = outputs_of(module, inputs.clone())
    logits = as_logits(outputs) if probabilities else outputs
    derived = Task().decide(logits)
    are_classes = torch.isin(own.double(), torch.arange(max(2, logits.shape[1])).double()).all()
    if are_classes and (differing := int((own != derived).sum())):
        raise InputError(
            "own_decision",
            f"The module's predict() differs from its highest score on {differing} of "
            f"{len(inputs)} trial rows. Set model.threshold to the one that it uses, or measure "
            "predict() itself, as a function of a frame.",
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
    with blamed(f"{reference} failed"), ExitStack() as stack:
        sys.path.insert(0, str(folder))
        stack.callback(sys.path.remove, str(folder))
        code = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        if not hasattr(code, name):
            names = [each for each in vars(code) if not each.startswith("_")]
            raise InputError("bad_model", f"{place} defines no {name!r}. {suggest(name, names)}")
        found = getattr(code, name)
        return found if isinstance(found, nn.Module) or not callable(found) else found()


def _run_file(path: Path) -> object:
    Location(path).existing("model")
    spec = importlib.util.spec_from_file_location(f"_user_model_{path.stem}", path)
    assert spec is not None
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Python's cached bytecode would hide an edit of the same length within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(code))
    return code


def _load_program(saved: bytes) -> nn.Module:
    from torch.export.passes import move_to_device_pass

    with blamed("The .pt2 file is not a program that torch.export.load reads"):
        return move_to_device_pass(torch.export.load(io.BytesIO(saved)), "cpu").module()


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
