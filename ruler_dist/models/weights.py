"""Weight files. Loading one runs none of its code."""

import hashlib
import io
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from ruler_dist.arrays import Floats
from ruler_dist.errors import InputError
from ruler_dist.models.stack import State
from ruler_dist.storage import Location


def load_state(path: Location) -> State:
    """The state dict in a ``.safetensors`` or ``.pt`` file. Its floats become float32."""
    if not path.is_file():
        raise InputError("missing_file", f"There is no weights file at {path}. Check the path.")
    load = safetensors.numpy.load if path.suffix == ".safetensors" else _load_torch
    saved = path.read()
    try:
        state = {key: _narrowed(value) for key, value in load(saved).items()}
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


def _load_torch(saved: bytes) -> State:
    import torch

    tensors = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
    return {
        str(key): (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
        for key, tensor in tensors.items()
    }


def _narrowed(array: NDArray[Any]) -> Floats:
    return np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C")
