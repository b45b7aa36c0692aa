"""A small network of one hidden layer, with a linear path beside it, on a matrix of inputs.

Weight decay holds the hidden layer back, and hardly touches the linear path. So on few or noisy
rows the network is near to a linear model, and it bends only where the rows ask for that.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.compiling import kernel, subroutine
from ruler_dist.core.randomness import Stream
from ruler_dist.engines.fused.learning import Optimiser, _adam
from ruler_dist.engines.fused.network import PackedMLP, add_gradient, forward, level
from ruler_dist.engines.fused.tiles import TILE
from ruler_dist.engines.networks.mlp import Activation
from ruler_dist.stats.glm import Link

# Enough units for a few bends. The linear path carries the rest.
_HIDDEN = 30
# Whole tiles, which is what the kernels work on.
_BATCH_ROWS = 2 * TILE
# A fixed number, so that a fit takes as long on many rows as on few.
_STEPS = 1200
# A tiny sample gets fewer steps, since more passes would only memorise it.
_MOST_EPOCHS = 100
# Adam's first learning rate, which falls to zero along a cosine.
_RATE = 0.02
# The hidden layer's weight decay, times the number of rows, as a Gaussian prior would have it.
_HIDDEN_DECAY = 12.0
# The same for the linear path, which needs only enough to stay finite.
_LINEAR_DECAY = 0.5
# One row's error counts for at most this much, so that a huge amount cannot upset a step.
_LARGEST_ERROR = 100.0


class TrainingSet(NamedTuple):
    """What to learn: ``targets``, (rows, targets), each by one of the ``links``.

    ``terms`` is (rows, terms), and may have no columns. If it has some, there is one target, and
    the network has a further output for each term: the prediction is the first output, plus each
    term times its own. ``weights`` is (rows,), with a mean near 1.
    """

    inputs: Floats
    targets: Floats
    links: Ints
    weights: Floats
    terms: Floats

    @classmethod
    def of(
        cls,
        inputs: Floats,
        targets: Floats,
        links: list[Link],
        weights: Floats,
        terms: Floats | None = None,
    ) -> "TrainingSet":
        terms = inputs[:, :0] if terms is None else terms
        return cls(
            _frozen(inputs),
            _frozen(targets),
            np.array(links, np.int64),
            _frozen(weights / weights.mean()),
            _frozen(terms),
        )


class SmallNetwork(NamedTuple):
    """The parameters of both paths, packed as the kernels take them."""

    inputs: int
    outputs: int
    hidden: Floats
    linear: Floats

    @classmethod
    def fit(cls, training_set: TrainingSet, rows: Ints, stream: Stream) -> "SmallNetwork":
        """Learn from these ``rows`` of the lesson."""
        inputs, targets = training_set.inputs.shape[1], training_set.targets.shape[1]
        outputs = targets + training_set.terms.shape[1]
        hidden = np.zeros((inputs + 1) * _HIDDEN + (_HIDDEN + 1) * outputs, np.float32)
        first = inputs * _HIDDEN
        hidden[:first] = (2 * stream.child("weights").uniform(0, first) - 1) / math.sqrt(inputs)
        linear = np.zeros((inputs + 1) * outputs, np.float32)
        means = np.average(
            training_set.targets[rows], axis=0, weights=training_set.weights[rows] + 1e-12
        )
        for index, link in enumerate(map(Link, training_set.links.tolist())):
            mean = means[index] if link == Link.IDENTITY else np.clip(means[index], 1e-4, 1 - 1e-4)
            linear[inputs * outputs + index] = link.output(mean)
        network = cls(inputs, outputs, hidden, linear)

        steps = min(_STEPS, _MOST_EPOCHS * len(rows) // _BATCH_ROWS + 1)
        size = len(rows)
        epochs = range(math.ceil(steps * _BATCH_ROWS / size))
        order = np.concatenate([stream.child(each).shuffled(size, 0, size) for each in epochs])
        rates = _RATE * (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2
        bending, straight = (
            _adam_for(hidden, _HIDDEN_DECAY / size),
            _adam_for(linear, _LINEAR_DECAY / size),
        )
        # A term's output has only a constant on the linear path: all else must pay the decay.
        straight.trainable[inputs * targets : inputs * outputs] = 0
        _train(*network._paths(hidden, linear), bending, straight, training_set, rows[order], rates)
        return network

    def __call__(self, inputs: Floats) -> Doubles:
        """The outputs: (rows, outputs)."""
        out = np.empty((len(inputs), self.outputs))
        _predict(*self._paths(self.hidden.copy(), self.linear.copy()), _frozen(inputs), out)
        return out

    def layers(self) -> list[tuple[Doubles, Doubles]]:
        """The same function as a plain ReLU stack: each weight, as (inputs, outputs), and bias."""
        first = (self.inputs + 1) * _HIDDEN
        lower, lower_bias = _layer(self.hidden[:first], _HIDDEN)
        upper, upper_bias = _layer(self.hidden[first:], self.outputs)
        linear, linear_bias = _layer(self.linear, self.outputs)
        # Two units carry each linear output, since x is relu(x) - relu(-x).
        one = np.eye(self.outputs)
        return [
            (np.hstack([lower, linear, -linear]), np.append(lower_bias, np.zeros(2 * len(one)))),
            (np.vstack([upper, one, -one]), upper_bias + linear_bias),
        ]

    def _paths(self, hidden: Floats, linear: Floats) -> tuple[PackedMLP, PackedMLP]:
        """Both read one tile of inputs."""
        widths = np.array([self.inputs, _HIDDEN, self.outputs])
        levels = np.cumsum([0, *widths, self.outputs]) * TILE
        values = np.zeros(levels[-1], np.float32)

        def packed(parameters: Floats, widths: Ints, levels: Ints) -> PackedMLP:
            sizes = [(inputs + 1) * outputs for inputs, outputs in itertools.pairwise(widths)]
            kinds = np.full(len(widths) - 2, Activation.RELU, np.int64)
            slopes = np.zeros(len(kinds), np.float32)
            offsets = np.cumsum([0, *sizes])
            return PackedMLP(parameters, values, widths, offsets, levels, kinds, slopes)

        return packed(hidden, widths, levels[:4]), packed(linear, widths[[0, 2]], levels[[0, 3, 4]])


def _layer(packed: Floats, outputs: int) -> tuple[Doubles, Doubles]:
    wide = packed.astype(np.float64)
    return wide[:-outputs].reshape(outputs, -1).T, wide[-outputs:]


def _adam_for(parameters: Floats, decay: float) -> Optimiser:
    gradient, mean, square = np.zeros((3, len(parameters)), np.float32)
    steps = np.zeros(1, np.int64)
    return Optimiser(gradient, mean, square, np.ones_like(parameters), steps, decay)


def _frozen(array: Floats) -> Floats:
    """Ray's arrays are read-only, and Numba would compile once for each kind."""
    view = np.ascontiguousarray(array, np.float32).view()
    view.flags.writeable = False
    return view


@subroutine
def _forward(hidden: PackedMLP, linear: PackedMLP, inputs: Floats, rows: Ints) -> None:
    """Leave the outputs for up to TILE rows at the top of the linear path."""
    for row in range(TILE):
        source = rows[min(row, len(rows) - 1)]
        for column in range(inputs.shape[1]):
            hidden.values[column * TILE + row] = inputs[source, column]
    forward(hidden, np.int64(0))
    forward(linear, np.int64(0))
    bent, top = level(hidden, 2), level(linear, 1)
    for at in range(linear.widths[1] * TILE):
        top[at] += bent[at]


@subroutine
def _errors(top: Floats, training_set: TrainingSet, rows: Ints) -> None:
    """Replace a tile's outputs by the gradient of the batch's loss."""
    for row in range(TILE):
        source = rows[row]
        weight = training_set.weights[source] / np.float32(_BATCH_ROWS)
        for term in range(training_set.terms.shape[1]):
            top[row] += top[(1 + term) * TILE + row] * training_set.terms[source, term]
        for target in range(len(training_set.links)):
            mean = top[target * TILE + row]
            if training_set.links[target] == Link.LOGIT:
                mean = np.float32(1) / (np.float32(1) + np.exp(-mean))
            elif training_set.links[target] == Link.LOG:
                mean = np.exp(mean)
            error = mean - training_set.targets[source, target]
            top[target * TILE + row] = weight * min(max(error, -_LARGEST_ERROR), _LARGEST_ERROR)
        for term in range(training_set.terms.shape[1]):
            top[(1 + term) * TILE + row] = top[row] * training_set.terms[source, term]


@kernel
def _train(
    hidden: PackedMLP,
    linear: PackedMLP,
    hidden_adam: Optimiser,
    linear_adam: Optimiser,
    training_set: TrainingSet,
    order: Ints,
    rates: Doubles,
) -> None:
    bent, top = level(hidden, 2), level(linear, 1)
    for step in range(len(rates)):
        for start in range(step * _BATCH_ROWS, (step + 1) * _BATCH_ROWS, TILE):
            rows = order[start : start + TILE]
            _forward(hidden, linear, training_set.inputs, rows)
            _errors(top, training_set, rows)
            for at in range(linear.widths[1] * TILE):
                bent[at] = top[at]
            add_gradient(hidden, hidden_adam.gradient)
            add_gradient(linear, linear_adam.gradient)
        _adam(hidden.parameters, hidden_adam, rates[step])
        _adam(linear.parameters, linear_adam, rates[step])


@kernel
def _predict(hidden: PackedMLP, linear: PackedMLP, inputs: Floats, out: Doubles) -> None:
    top, order = level(linear, 1), np.arange(len(inputs))
    for start in range(0, len(inputs), TILE):
        rows = order[start : start + TILE]
        _forward(hidden, linear, inputs, rows)
        for row in range(len(rows)):
            for output in range(out.shape[1]):
                out[start + row, output] = top[output * TILE + row]
