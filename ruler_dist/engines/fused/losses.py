"""The terms of the loss. Each replaces its rows' logits in a tile by their gradient."""

import numpy as np

from ruler_dist.core.arrays import Floats
from ruler_dist.core.compiling import subroutine
from ruler_dist.engines.fused.tiles import TILE

_ZERO = np.float32(0)
_ONE = np.float32(1)


@subroutine
def cross_entropy(logits: Floats, outputs: int, row: int, label: int, weight: np.float32) -> float:
    """The weighted cross-entropy of one row."""
    if outputs == 1:
        against = -logits[row] if label else logits[row]
        small = np.exp(-abs(against))
        error = (_ONE if against > 0 else small) / (_ONE + small)
        logits[row] = -weight * error if label else weight * error
        return float(weight * (max(against, _ZERO) + np.log(_ONE + small)))
    top = logits[row]
    for output in range(1, outputs):
        top = max(top, logits[output * TILE + row])
    shortfall, mass = top - logits[label * TILE + row], _ZERO
    for at in range(row, outputs * TILE, TILE):
        logits[at] = np.exp(logits[at] - top)
        mass += logits[at]
    for at in range(row, outputs * TILE, TILE):
        logits[at] *= weight / mass
    logits[label * TILE + row] -= weight
    return float(weight * (shortfall + np.log(mass)))


@subroutine
def pair_gap(logits: Floats, outputs: int, row: int, weight: np.float32) -> float:
    """The weighted gap between rows ``row`` and ``row + 1``."""
    if outputs == 1:
        difference = logits[row] - logits[row + 1]
        logits[row] = weight * np.sign(difference)
        logits[row + 1] = -logits[row]
        return float(weight * abs(difference))
    most = least = logits[row] - logits[row + 1]
    at_most = at_least = row
    for at in range(row, outputs * TILE, TILE):
        difference = logits[at] - logits[at + 1]
        if difference > most:
            most, at_most = difference, at
        if difference < least:
            least, at_least = difference, at
        logits[at] = logits[at + 1] = 0
    if most > least:
        logits[at_most] = logits[at_least + 1] = weight
        logits[at_least] = logits[at_most + 1] = -weight
    return float(weight * (most - least))


@subroutine
def _log_mass(logits: Floats, outputs: int, row: int) -> np.float32:
    top = logits[row] if outputs > 1 else max(logits[row], _ZERO)
    for at in range(row, outputs * TILE, TILE):
        top = max(top, logits[at])
    mass = _ZERO if outputs > 1 else np.exp(-top)
    for at in range(row, outputs * TILE, TILE):
        mass += np.exp(logits[at] - top)
    return np.float32(top + np.log(mass))


@subroutine
def trades(logits: Floats, outputs: int, row: int, label: int, weights: Floats) -> float:
    """The cross-entropy of ``row`` and its divergence from the next, by the first two weights."""
    own_mass, copy_mass = _log_mass(logits, outputs, row), _log_mass(logits, outputs, row + 1)
    # A single output leaves the first class a logit of zero.
    unseen = int(outputs == 1)
    entropy = own_mass - (logits[(label - unseen) * TILE + row] if label >= unseen else _ZERO)
    shift = _ZERO
    for at in range(row, outputs * TILE, TILE):
        shift += np.exp(logits[at] - own_mass) * (logits[at] - logits[at + 1])
    for output in range(outputs):
        at = output * TILE + row
        own, copy = np.exp(logits[at] - own_mass), np.exp(logits[at + 1] - copy_mass)
        pull = own * (logits[at] - logits[at + 1] - shift)
        logits[at] = weights[0] * (own - (output + unseen == label)) + weights[1] * pull
        logits[at + 1] = weights[1] * (copy - own)
    return float(weights[0] * entropy + weights[1] * (shift - own_mass + copy_mass))


@subroutine
def soft_targets(
    logits: Floats, outputs: int, row: int, target: Floats, weight: np.float32
) -> float:
    """The weighted cross-entropy of one row against a probability for each class."""
    mass, unseen = _log_mass(logits, outputs, row), int(outputs == 1)
    loss = mass
    for output in range(outputs):
        at, wanted = output * TILE + row, target[output + unseen]
        loss -= wanted * logits[at]
        logits[at] = weight * (np.exp(logits[at] - mass) - wanted)
    return float(weight * loss)


@subroutine
def squared_error(
    values: Floats, outputs: int, row: int, target: Floats, weight: np.float32
) -> float:
    """Half the weighted squared error of one row."""
    loss = _ZERO
    for output in range(outputs):
        error = values[output * TILE + row] - target[output]
        values[output * TILE + row], loss = weight * error, loss + error * error
    return float(weight * loss / 2)
