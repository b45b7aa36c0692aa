"""Weight files. Loading one runs none of its code."""

import argparse
import hashlib
import io
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.mlp import State

_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
_KINDS = {"BOOL": "?"} | {
    f"{letter}{8 * size}": f"<{letter.lower()}{size}"
    for letter in "FIU"
    for size in (1, 2, 4, 8)
    if (letter, size) != ("F", 1)
}


def load_state(path: Location) -> State:
    """The state dict in a ``.safetensors`` or ``.pt`` file. Its floats become float32."""
    load = _load_safetensors if path.suffix == ".safetensors" else _load_torch
    saved = path.existing("weights").read()
    try:
        state = {key: _narrowed(value) for key, value in load(saved).items()}
    except InputError as error:
        raise InputError(error.code, f"{path} {error}") from error
    except Exception as error:  # Each loader has errors of its own for a file that it rejects.
        raise InputError(
            "bad_weights",
            f"Cannot read {path} as a state dict ({type(error).__name__}). Save it with "
            "torch.save(model.state_dict(), 'model.pt') or safetensors.torch.save_file.",
        ) from error
    for key, value in state.items():
        if not np.isfinite(value).all():
            raise InputError(
                "model_nan",
                f"{path}: {key!r} holds NaN or infinity, so the model cannot be judged. "
                "Use weights from before its training diverged.",
            )
    return state


def save_state(state: State, path: Location) -> None:
    """The same weights always give the same bytes."""
    path.write(safetensors.numpy.save(state))


def fingerprint(state: State) -> str:
    """The SHA-256 of the file that ``save_state`` writes."""
    return hashlib.sha256(safetensors.numpy.save(state)).hexdigest()


def _load_safetensors(saved: bytes) -> State:
    state = {}
    for key, tensor in safetensors.deserialize(saved):  # type: ignore[no-untyped-call]
        if tensor["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of a float32.
            halves = np.frombuffer(tensor["data"], "<u2").astype(np.uint32)
            state[key] = (halves << 16).view(np.float32).reshape(tensor["shape"])
        else:
            kind = _KINDS[tensor["dtype"]]
            state[key] = np.frombuffer(tensor["data"], kind).reshape(tensor["shape"])
    return state


def _load_torch(saved: bytes) -> State:
    import torch

    # Beside its weights, a checkpoint often holds settings as a Namespace, and NumPy's numbers.
    inert: list[Any] = [argparse.Namespace, np.float64(0).__reduce__()[0], np.dtype]
    inert += [type(np.dtype(kind)) for kind in _KINDS.values()]
    with torch.serialization.safe_globals(inert):
        content = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)

    def is_state(value: object) -> bool:
        return isinstance(value, dict) and {*map(torch.is_tensor, value.values())} == {True}

    if not is_state(content) and (inner := [key for key in content if is_state(content[key])]):
        usual = [key for key in inner if key in _USUAL_KEYS]
        if len(inner) > 1 and (len(usual) != 1 or any("ema" in str(key) for key in inner)):
            raise InputError(
                "bad_weights",
                f"holds several state dicts: {inner}. Save the one to use in a file of its own.",
            )
        content = content[(usual or inner)[0]]
    return {
        str(key): (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
        for key, tensor in content.items()
    }


def _narrowed(array: NDArray[Any]) -> Floats:
    return np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C")
