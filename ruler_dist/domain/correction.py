"""A correction, as it is saved and applied: a shift of a model's scores by the other features.

The shift is a sum over groups. Each term is an amount, times the group's *propensity* less its
share of all people. The propensity is the chance that a person with these features is in the group.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ruler_dist.core.arrays import Array, namespace
from ruler_dist.domain.encoding import NOT_HOT

#: Beyond this a probability is 0 or 1 to thirteen digits, so clipping only prevents overflow.
LARGEST_LOG_ODDS = 30.0

Layers = list[tuple[list[list[float]], list[float]]]
"""A ReLU stack: each layer's weight, as (inputs, outputs), and its bias."""


class Table(Struct, frozen=True):
    """Some inputs for each of a feature's ``keys``, which are sorted. Other values get zeros."""

    feature: str
    keys: list[float]
    values: list[list[float]]


class Correction(Struct, frozen=True):
    """Its shift is added to the averaged logits, once they are within ``limit``.

    Its inputs are ``columns`` of an ``Encoding`` of ``features``, by field, with ``low`` and
    ``high`` bounds on the values that go in. What the ``tables`` give follows them.

    ``layers`` gives an amount for each group, which is held within ``bound`` and added to the
    group's own of the ``steps``. ``propensity`` gives the groups' log-odds. The sum over the
    groups, plus ``offset``, goes to each logit by ``direction``. Without a ``propensity``, as in
    format 1, the outputs of ``layers`` are the shift itself. A correction that ``multiplies``
    shifts the logarithm of a regression's prediction.
    """

    features: list[str]
    columns: dict[str, list[float]]
    layers: Layers
    limit: float
    tables: list[Table] = []
    propensity: Layers = []
    shares: list[float] = []
    steps: list[float] = []
    bound: float = 0
    offset: float = 0
    direction: list[float] = []
    multiplies: bool = False

    @property
    def reads(self) -> list[str]:
        """The features that it needs."""
        return list(dict.fromkeys([*self.features, *(table.feature for table in self.tables)]))

    def arrays(self, names: Sequence[str]) -> dict[str, Array]:
        """What ``apply`` computes with, for rows that hold the features of these ``names``."""
        arrays = input_arrays(self.features, self.columns, self.tables, names)
        for prefix, layers in (("", self.layers), ("propensity_", self.propensity)):
            for depth, (weight, bias) in enumerate(layers):
                arrays[f"{prefix}weight{depth}"] = np.reshape(weight, (-1, len(bias)))
                arrays[f"{prefix}bias{depth}"] = np.array(bias)
        for name in ("shares", "steps", "direction"):
            arrays[name] = np.array(getattr(self, name), np.float64)
        return arrays

    def shift(self, rows: Array, arrays: Mapping[str, Array]) -> Array:
        """Shape (rows, outputs)."""
        xp = namespace(rows)
        inputs = inputs_of(rows, arrays)
        amounts = _through(inputs, arrays, "", len(self.layers))
        if not self.propensity:
            return amounts
        amounts = xp.clip(amounts, -self.bound, self.bound) + arrays["steps"]
        log_odds = _through(inputs, arrays, "propensity_", len(self.propensity))
        propensities = 1 / (1 + xp.exp(-xp.clip(log_odds, -LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)))
        total = (amounts * (propensities - arrays["shares"])).sum(-1) + self.offset
        return total[:, None] * arrays["direction"]

    def apply(self, logits: Array, rows: Array, arrays: Mapping[str, Array]) -> Array:
        """The corrected logits of some rows."""
        xp = namespace(logits)
        logits, shift = xp.clip(logits, -self.limit, self.limit), self.shift(rows, arrays)
        return logits * xp.exp(shift) if self.multiplies else logits + shift


def input_arrays(
    features: Sequence[str],
    columns: Mapping[str, list[float]],
    tables: Sequence[Table],
    names: Sequence[str],
) -> dict[str, Array]:
    """What ``inputs_of`` computes with."""
    arrays: dict[str, Array] = {name: np.array(each) for name, each in columns.items()}
    arrays["source"] = np.array([*map(names.index, features)], np.int64)
    for number, table in enumerate(tables):
        # The search halves the keys, so they are padded to a power of two.
        size = 1 << (len(table.keys) - 1).bit_length()
        keys, values = np.full(size, 1e300), np.zeros((size, len(table.values[0])))
        keys[: len(table.keys)], values[: len(table.keys)] = table.keys, table.values
        arrays[f"table{number}_source"] = np.array([names.index(table.feature)], np.int64)
        arrays[f"table{number}_keys"], arrays[f"table{number}_values"] = keys, values
    return arrays


def inputs_of(rows: Array, arrays: Mapping[str, Array]) -> Array:
    """From (rows, features) to (rows, inputs), in float64."""
    xp = namespace(rows)
    values = xp.clip(rows[:, arrays["source"]], arrays["low"], arrays["high"])
    numbers = xp.where(arrays["logged"] > 0, xp.sign(values) * xp.log1p(abs(values)), values)
    numbers = (numbers - arrays["mean"]) / arrays["scale"]
    parts = [xp.where(arrays["hot"] == NOT_HOT, numbers, 1.0 * (values == arrays["hot"]))]
    for number in itertools.takewhile(lambda n: f"table{n}_keys" in arrays, itertools.count()):
        keys, own = arrays[f"table{number}_keys"], rows[:, arrays[f"table{number}_source"]][:, 0]
        # A binary search, spelt out because not every runtime of an export has one.
        index = xp.zeros_like(own, dtype=xp.int64)
        for step in halvings(len(keys)):
            index = xp.where(keys[index + step] <= own, index + step, index)
        parts.append(arrays[f"table{number}_values"][index] * (keys[index] == own)[:, None])
    return xp.concatenate(parts, -1)


def halvings(size: int) -> list[int]:
    """Half of a power of two, half of that, and so on down to 1."""
    return [size >> times for times in range(1, size.bit_length())]


def _through(values: Array, arrays: Mapping[str, Array], prefix: str, layers: int) -> Array:
    for depth in range(layers):
        if depth:
            values = namespace(values).clip(values, 0, None)
        values = values @ arrays[f"{prefix}weight{depth}"] + arrays[f"{prefix}bias{depth}"]
    return values
