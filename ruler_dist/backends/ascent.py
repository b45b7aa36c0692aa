"""Algorithm 1 of the RULER paper: climb the loss until the prediction changes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.backends.placement import Replica
from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.core.compiling import kernel
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import log_probabilities


@dataclass(frozen=True)
class Budget:
    """At most ``steps`` steps, and ``epsilon`` units on each bounded feature."""

    steps: int
    epsilon: int
    bound_sensitive: bool = False


@dataclass(frozen=True)
class Moves:
    """How rows may move: by a ``unit`` of each feature from ``low`` to ``high``, which have a row
    each, and to any setting of each of the ``tables``.
    """

    unit: Floats
    low: Floats
    high: Floats
    tables: list[Floats]

    @classmethod
    def of(
        cls, replica: Replica, start: Floats, budget: Budget, has_gradient: Callable[[], Mask]
    ) -> "Moves":
        domain, variants = replica.domain, replica.variants
        # Only numbers step. A linked feature follows its attribute instead.
        unit = np.where(domain.is_number, domain.step, 0).astype(domain.dtype)
        unit[variants.varying[len(variants.sensitive) :]] = 0
        reach = np.where(unit > 0, unit * np.float32(budget.epsilon), np.float32(np.inf))
        if not budget.bound_sensitive:
            reach[list(variants.sensitive)] = np.inf
        # A number that the model looks up in an embedding has no gradient, as a category has none.
        tried = ~domain.is_number
        if replica.may_embed:
            tried |= ~has_gradient() & np.isinf(reach)
        tables = [variants.table([place]) for place in variants.sensitive if tried[place]]
        return cls(unit, *domain.box(start, reach), tables)


class Visit(NamedTuple):
    """The ``points`` that some of the ``originals`` reached, and the ``answers`` there."""

    originals: Ints
    points: Floats
    predictions: Ints


def ascend(
    replica: Replica,
    originals: Rows,
    budget: Budget,
    trail: list[Visit] | None = None,
) -> tuple[Floats, Mask]:
    """Where each row's search ended, (rows, features), and whether its prediction changed there.

    Each step's new points are added to a ``trail``, if one is given.
    """
    if replica.device == "cuda" and trail is None:
        from ruler_dist.backends.torch.ascent import ascend_masked

        return ascend_masked(replica, originals, budget)
    start, labels = originals.features, originals.labels
    logits, gradient = replica.engine.loss_gradient(start, labels)
    moves = Moves.of(replica, start, budget, lambda: np.count_nonzero(gradient, axis=0) > 0)
    first = replica.decide(logits)
    ends, earlier, flipped = start.copy(), start.copy(), np.zeros(len(start), np.bool_)
    active = np.arange(len(start))
    for steps_left in reversed(range(budget.steps)):
        moved = _step(ends, active, gradient, moves.unit, moves.low, moves.high)
        if replica.variants.links:
            replica.variants.follow(start[active], moved)
        for table in moves.tables:
            moved = _highest_loss(replica, moved, labels[active], table)
        points, active = _advance(moved, active, flipped, steps_left, ends, earlier)
        if not len(active):
            break
        logits, gradient = replica.engine.loss_gradient(points, labels[active])
        predictions = replica.decide(logits)
        flipped[active] = predictions != first[active]
        if trail is not None:
            trail.append(Visit(active, points, predictions))
    return ends, flipped


@kernel
def _step(
    ends: Floats, active: Ints, gradient: Floats, unit: Floats, low: Floats, high: Floats
) -> Floats:
    moved = np.empty(gradient.shape, ends.dtype)
    for place in range(len(active)):
        row = np.uint64(active[place])
        for feature in range(len(unit)):
            slope = gradient[place, feature]
            value = ends[row, feature] + unit[feature] * np.float32(int(slope > 0) - int(slope < 0))
            moved[place, feature] = min(max(value, low[row, feature]), high[row, feature])
    return moved


@kernel
def _advance(
    moved: Floats, active: Ints, flipped: Mask, steps_left: int, ends: Floats, earlier: Floats
) -> tuple[Floats, Ints]:
    """Move the rows that have not flipped, and return those that are at a new point.

    A row that stands still, or steps back to where it was, would do so until its steps ran out.
    """
    going, count = np.empty_like(active), 0
    for place in range(len(active)):
        row, has_moved, is_new = np.uint64(active[place]), False, False
        for feature in range(moved.shape[1]):
            has_moved |= moved[place, feature] != ends[row, feature]
            is_new |= moved[place, feature] != earlier[row, feature]
        if flipped[row] or not has_moved or (not is_new and steps_left % 2):
            continue
        for feature in range(moved.shape[1]):
            earlier[row, feature] = ends[row, feature]
            ends[row, feature] = moved[count, feature] = moved[place, feature]
        going[count] = row
        count += is_new
    return moved[:count], going[:count]


def _highest_loss(replica: Replica, rows: Floats, labels: Ints, table: Floats) -> Floats:
    """A category has no gradient, so each row takes the value under which it does worst."""
    likelihoods = log_probabilities(replica.engine.variant_logits(rows, table))
    worst = likelihoods[:, np.arange(len(rows)), labels].argmin(axis=0)
    return replica.variants.apply(rows, table[worst])
