"""The kernel that changes a model: forward, loss, backward and Adam, batch after batch."""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import inlined, kernel, subroutine
from ruler_dist.domain.encoding import Encoding
from ruler_dist.engines.fused.losses import (
    cross_entropy,
    pair_gap,
    soft_targets,
    squared_error,
    trades,
)
from ruler_dist.engines.fused.network import PackedMLP, add_gradient, encode, forward, level
from ruler_dist.engines.fused.tiles import TILE
from ruler_dist.engines.objectives import Batches, Loss

# Adam's usual settings, which are also torch's defaults.
_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8


class Optimiser(NamedTuple):
    """Adam's state, laid out like the parameters. ``trainable`` scales each step."""

    gradient: Floats
    mean: Floats
    square: Floats
    trainable: Floats
    steps: Ints
    weight_decay: float


@inlined
def _flushed(value: np.float32, below: float) -> np.float32:
    # Weight decay drives unused weights towards subnormal numbers, on which many CPUs are slow.
    # Flushing here leaves the processor's own rounding flags alone.
    return np.float32(0) if abs(value) < np.float32(below) else value


@subroutine
def _adam(parameters: Floats, adam: Optimiser, rate: float) -> None:
    """Take a step, and zero the gradient."""
    adam.steps[0] += 1
    size = np.float32(rate / (1 - _BETA1 ** adam.steps[0]))
    correction = np.float32(1 / np.sqrt(1 - _BETA2 ** adam.steps[0]))
    decay = np.float32(adam.weight_decay)
    gradients, means, squares, trainable = adam.gradient, adam.mean, adam.square, adam.trainable
    for i in range(len(parameters)):
        gradient = _flushed(gradients[i] + decay * parameters[i], 1e-16)
        mean = means[i] + (gradient - means[i]) * np.float32(1 - _BETA1)
        square = squares[i] * np.float32(_BETA2) + gradient * gradient * np.float32(1 - _BETA2)
        step = trainable[i] * size * mean / (np.sqrt(square) * correction + np.float32(_EPSILON))
        parameters[i] = _flushed(parameters[i] - step, 1e-12)
        means[i], squares[i], gradients[i] = _flushed(mean, 1e-24), _flushed(square, 1e-36), 0


@kernel
def train(
    net: PackedMLP,
    encoding: Encoding,
    adam: Optimiser,
    objective: tuple[int, int],
    batches: Batches,
    rate: float,
) -> float:
    """Take one step for each batch, and return the sum of their losses."""
    top, outputs = level(net, len(net.widths) - 1), net.widths[-1]
    loss = 0.0
    for batch in range(len(batches.instances)):
        first, stop = batches.starts[batch], batches.starts[batch + 1]
        for start in range(first, stop, TILE):
            count, row = min(TILE, stop - start), 0
            encode(net, encoding, batches.rows[start : start + count])
            forward(net, np.int64(0))
            # TILE is even and pairs come first, so both rows of a pair lie in one tile.
            while row < count:
                at = start + row
                kind = objective[0] if at < first + batches.instances[batch] else objective[1]
                label, weight = int(batches.targets[at, 0]), batches.weights[at]
                if kind == Loss.CROSS_ENTROPY:
                    loss += cross_entropy(top, outputs, row, label, weight)
                elif kind == Loss.PAIR_GAP:
                    loss += pair_gap(top, outputs, row, weight)
                elif kind == Loss.SOFT_TARGETS:
                    loss += soft_targets(top, outputs, row, batches.targets[at], weight)
                elif kind == Loss.SQUARED_ERROR:
                    loss += squared_error(top, outputs, row, batches.targets[at], weight)
                else:
                    loss += trades(top, outputs, row, label, batches.weights[at:])
                row += 2 if kind == Loss.PAIR_GAP or kind == Loss.TRADES else 1
            for output in range(outputs):
                for row in range(count, TILE):
                    top[output * TILE + row] = 0
            add_gradient(net, adam.gradient)
        _adam(net.parameters, adam, rate)
    return loss
