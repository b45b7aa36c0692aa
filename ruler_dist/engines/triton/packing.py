"""A network as the Triton kernels see it. Nothing here imports Triton or torch."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import MLP, Activation, State

#: The least size of a product's sides, and the fixed columns that are encoded at a time.
CHUNK = 16
#: A mask for the sign, the exponent and the first ten bits of a float32's fraction.
TF32_BITS = -(1 << 13)
# What a variant passes through must stay in a program's registers and shared memory.
_WIDEST = 128
_MOST_WEIGHTS = 12_288
# A column of padding is a one-hot one that no value equals.
_PADDING = np.array([0, np.nan, 0, 1, 0], np.float32)


class Shape(NamedTuple):
    """What a kernel is compiled for.

    The input has ``fixed`` and then ``varying`` columns, and each layer gives one of ``widths``.
    All three are padded with zeros. A link has up to ``effects`` values.
    """

    features: int
    fixed: int
    varying: int
    widths: tuple[int, ...]
    activations: tuple[int, ...]
    slopes: tuple[float, ...]
    outputs: int
    effects: int
    sets: int


def fits(mlp: MLP, varying_columns: int = 1) -> bool:
    """Whether the network fits on the chip. The columns that do not vary may be any number."""
    widths = [*map(_padded, (varying_columns, *mlp.widths[1:]))]
    weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
    return max(widths) <= _WIDEST and weights <= _MOST_WEIGHTS


class Packing:
    """``columns`` is (padded columns, 5), with the fields of ``Encoding``. ``effects`` is
    (effects, varying), filled up with NaN. ``of_settings`` turns a table into the varying columns.
    """

    def __init__(
        self,
        mlp: MLP,
        activations: Sequence[tuple[Activation, float]],
        encoding: Encoding,
        variants: Variants,
    ) -> None:
        self._mlp = mlp
        self.varies = np.isin(encoding.source, variants.varying)
        sources = encoding.source[self.varies].tolist()
        links = {link.feature: link.effects for link in variants.links}
        activations = activations or [(Activation.RELU, 0.0)] * (len(mlp.layers) - 1)
        self.shape = shape = Shape(
            features=len(variants.domain.axes),
            fixed=-(-(encoding.width - len(sources)) // CHUNK) * CHUNK,
            varying=_padded(len(sources)),
            widths=tuple(map(_padded, mlp.widths[1:])),
            activations=tuple(int(kind) for kind, _ in activations),
            slopes=tuple(float(slope) for _, slope in activations),
            outputs=mlp.outputs,
            effects=max(map(len, links.values()), default=1),
            sets=len(variants.attribute_sets),
        )
        self.columns = np.tile(_PADDING, (shape.fixed + shape.varying, 1))
        described = np.column_stack(encoding)
        self.columns[: encoding.width - len(sources)] = described[~self.varies]
        self.columns[shape.fixed : shape.fixed + len(sources)] = described[self.varies]
        self.effects = np.full((shape.effects, shape.varying), np.nan, np.float32)
        slots = np.zeros(shape.varying, np.int64)
        _, hot, mean, scale, logged = self.columns[shape.fixed :].T
        self.of_settings = Encoding(slots, hot, mean, scale, logged > 0)
        for column, source in enumerate(sources):
            slots[column] = variants.varying.index(source)
            if source in links:
                self.effects[: len(links[source]), column] = links[source]

    def weights(self, state: State) -> Floats:
        """End to end: the fixed columns' weights by chunk, the first bias, the varying columns'
        weights, and then each upper layer's bias and weights. A matrix is (2, inputs, outputs).
        """
        shape, parts = self.shape, []
        for depth, (layer, units) in enumerate(zip(self._mlp.layers, shape.widths, strict=True)):
            weight = state[layer.weight].T
            bias = _within(state[layer.bias][None] if layer.bias else np.zeros((1, 0)), 1, units)
            if depth:
                parts += [bias, _split(_within(weight, shape.widths[depth - 1], units))]
            else:
                chunks = _within(weight[~self.varies], shape.fixed, units).reshape(-1, CHUNK, units)
                parts += [*map(_split, chunks), bias]
                parts += [_split(_within(weight[self.varies], shape.varying, units))]
        return np.concatenate([each.ravel() for each in parts])


def grid_of(domain: Domain) -> tuple[Doubles, Floats]:
    """Each feature's ``EvenGrid`` and where its listed points start, or -1; then those points."""
    starts, points = np.full(len(domain.axes), -1), [0.0]
    for feature, listed in domain.listed.items():
        starts[feature] = len(points)
        points += listed.tolist()
    return np.column_stack([*domain.even, starts]), np.array(points, np.float32)


def _padded(size: int) -> int:
    return max(CHUNK, 1 << (size - 1).bit_length())


def _split(matrix: Floats) -> Floats:
    """The part of each number that TF32 keeps, and then the rest."""
    high = (matrix.view(np.int32) & TF32_BITS).view(np.float32)
    return np.stack([high, matrix - high])


def _within(matrix: NDArray[Any], rows: int, columns: int) -> Floats:
    padded = np.zeros((rows, columns), np.float32)
    padded[: len(matrix), : matrix.shape[1]] = matrix
    return padded
