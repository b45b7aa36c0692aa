"""MLPs, or Linear/ReLU stacks: their architecture, read from a state dict or made new."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.core.randomness import Stream

State = dict[str, Floats]
"""A model's weights, under the keys of its torch state dict."""

PAPER_HIDDEN = (30, 20, 15, 15, 10)


class Activation(IntEnum):
    """Each has the name of torch's function."""

    RELU, LEAKY_RELU, ELU, GELU, SILU, TANH, SIGMOID = range(7)


@dataclass(frozen=True)
class Layer:
    """A Linear layer, and the keys of its weight (outputs, inputs) and bias (outputs,)."""

    weight: str
    bias: str | None
    inputs: int
    outputs: int


@dataclass(frozen=True)
class MLP:
    """Linear layers with a ReLU after each but the last."""

    layers: tuple[Layer, ...]
    probabilities = False
    learns = True

    @classmethod
    def of(cls, state: State, inputs: int, source: str) -> "MLP":
        """The MLP that takes ``inputs`` columns and holds exactly these weights.

        A file keeps no order of layers. Each next layer is the first by name that fits.
        """
        waiting = sorted(_layers(state, source), key=lambda layer: _natural(layer.weight))
        ordered: list[Layer] = []
        width = inputs
        while waiting:
            # Numbered layers are in order already, so a misfit is an error, not a clue.
            numbered = len({re.sub(r"\d+", "", layer.weight) for layer in waiting}) == 1
            candidates = waiting[:1] if numbered else waiting
            layer = next((each for each in candidates if each.inputs == width), None)
            if layer is None:
                raise InputError("bad_weights", _misfit(waiting[0], ordered, width, source))
            waiting.remove(layer)
            ordered.append(layer)
            width = layer.outputs
        return cls(tuple(ordered))

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.layers[0].inputs, *(layer.outputs for layer in self.layers))

    @property
    def weights(self) -> int:
        return sum(layer.inputs * layer.outputs for layer in self.layers)

    @property
    def outputs(self) -> int:
        return self.layers[-1].outputs

    @property
    def entry(self) -> Layer:
        return self.layers[0]

    def __str__(self) -> str:
        return "-".join(map(str, self.widths))


def new_state(widths: Sequence[int], stream: Stream) -> State:
    """Untrained weights, under the keys of an ``nn.Sequential`` of Linear and ReLU.

    He's uniform range keeps a deep, narrow stack from starting out as a constant.
    """
    state = {}
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        uniform = stream.child(depth).uniform(0, inputs * outputs).reshape(outputs, inputs)
        state[f"{2 * depth}.weight"] = ((2 * uniform - 1) * np.sqrt(6 / inputs)).astype(np.float32)
        state[f"{2 * depth}.bias"] = np.zeros(outputs, np.float32)
    return state


def rescaled(state: State, mlp: MLP, mean: float, scale: float) -> State:
    """The weights under which a network gives ``mean`` plus ``scale`` times what it gave."""
    weight, bias = mlp.layers[-1].weight, str(mlp.layers[-1].bias)
    moved = {weight: state[weight] * scale, bias: state[bias] * scale + mean}
    return state | {key: each.astype(np.float32) for key, each in moved.items()}


def _layers(state: State, source: str) -> list[Layer]:
    layers = []
    for key, weight in state.items():
        if key.rpartition(".")[2] == "weight" and weight.ndim == 2 and weight.size:
            bias = key.removesuffix("weight") + "bias"
            has_bias = bias in state and state[bias].shape == weight.shape[:1]
            layers.append(Layer(key, bias if has_bias else None, weight.shape[1], weight.shape[0]))
    others = sorted(state.keys() - {key for each in layers for key in (each.weight, each.bias)})
    if others or not layers:
        found = f"{others[0]!r} belongs to no Linear layer" if others else "it is empty"
        raise InputError(
            "bad_weights",
            f"{source} is not the state dict of a Linear/ReLU stack: {found}. Give the "
            "network's code too, as --model FILE.py:NAME.",
        )
    return layers


def _natural(key: str) -> str:
    """A sort key under which layer 2 comes before layer 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), key)


def _misfit(layer: Layer, before: Sequence[Layer], width: int, source: str) -> str:
    start = f"{source} has the wrong width: {layer.weight!r} takes {layer.inputs} inputs, but"
    if before:
        return f"{start} {before[-1].weight!r} gives {width}. Only a plain stack can be loaded."
    return (
        f"{start} [features] gives {width} columns. List the model's features in its order, "
        'with encode = "onehot" where it expects that.'
    )
