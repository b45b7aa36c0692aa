"""Algorithm 1 of the RULER paper: climb the loss until the prediction changes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Array, Floats, Ints, Mask, namespace, take
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import log_probabilities
from ruler_dist.engines.ascent_step import Paths
from ruler_dist.engines.base import Differentiable


@dataclass(frozen=True)
class Budget:
    """At most ``steps`` steps, and ``epsilon`` units on each bounded feature."""

    steps: int
    epsilon: int
    bound_sensitive: bool = False


class Visit(NamedTuple):
    """The ``points`` that some of the ``originals`` reached, and the ``predictions`` there."""

    originals: Ints
    points: Floats
    predictions: Ints


def ascend(
    replica: Differentiable, originals: Rows, budget: Budget, trail: list[Visit] | None = None
) -> tuple[Floats, Mask]:
    """Where each row's search ended, (rows, features), and whether its prediction changed there.

    Each step's new points are added to a ``trail``, if one is given.
    """
    bounds, tables = _moves(replica, originals, budget)
    arrays = originals.features, originals.labels, *bounds, *tables
    ends, flipped = replica.run(_ascend, *arrays, steps=budget.steps, trail=trail)
    return ends, flipped


def _ascend(
    replica: Differentiable,
    start: Array,
    labels: Array,
    *moves: Array,
    steps: int,
    trail: list[Visit] | None,
) -> tuple[Array, Array]:
    bounds, tables = moves[:3], moves[3:]
    logits, gradient = replica.loss_gradient(start, labels)
    first, xp = replica.decide(logits), namespace(start)
    flipped, active = first != first, xp.arange(len(start), device=start.device)
    paths = Paths(start + 0, start + 0, first != first)
    for steps_left in reversed(range(steps)):
        moved = replica.ascent.step(paths.ends, active, gradient, bounds)
        if replica.variants.links:
            replica.variants.follow(take(start, active), moved)
        for table in tables:
            moved = _highest_loss(replica, moved, labels[active], table)
        replica.ascent.advance(paths, moved, active, steps_left)
        active = replica.select(active, lambda rows: ~paths.done[rows])
        if not len(active):
            break
        points = take(paths.ends, active)
        logits, gradient = replica.loss_gradient(points, labels[active])
        predictions = replica.decide(logits)
        flipped[active] = predictions != first[active]
        paths.done[...] |= flipped
        if trail is not None:
            trail.append(Visit(active, points, predictions))
    return paths.ends, flipped


def step_as_authors(replica: Differentiable, originals: Rows) -> tuple[Floats, Mask]:
    """The search that the RULER authors' code makes, which is not the printed one.

    It takes one step on the sensitive features. That point is the instance if the model gets its
    label wrong. If not, the instance is that point with zero for every other feature, provided
    that the model gives the label there.
    """
    domain, variants = replica.domain, replica.variants
    (unit, low, high), tables = _moves(replica, originals, Budget(1, 0))
    is_sensitive = np.isin(np.arange(len(unit)), variants.sensitive)
    zeros = domain.snap(np.zeros((1, len(unit)), domain.dtype))
    arrays = originals.features, originals.labels, is_sensitive, zeros, unit, low, high, *tables
    ends, found = replica.run(_step_as_authors, *arrays)
    return ends, found


def _step_as_authors(
    replica: Differentiable,
    start: Array,
    labels: Array,
    is_sensitive: Array,
    zeros: Array,
    *moves: Array,
) -> tuple[Array, Array]:
    xp, every = namespace(start), namespace(start).arange(len(start), device=start.device)
    _, gradient = replica.loss_gradient(start, labels)
    moved = replica.ascent.step(start, every, gradient, moves[:3])
    replica.variants.follow(start, moved)
    for table in moves[3:]:
        moved = _highest_loss(replica, moved, labels, table)
    is_wrong = replica.predict(moved) != labels
    bare = xp.where(is_sensitive, moved, zeros)
    return xp.where(is_wrong[:, None], moved, bare), is_wrong | (replica.predict(bare) == labels)


def _moves(
    replica: Differentiable, originals: Rows, budget: Budget
) -> tuple[tuple[Array, ...], list[Array]]:
    """Each feature's unit and each row's least and greatest values; and the tables to try."""
    domain, variants = replica.domain, replica.variants
    # Only numbers step. A linked feature follows its attribute instead.
    unit = np.where(domain.is_number, domain.step, 0).astype(domain.dtype)
    unit[variants.varying[len(variants.sensitive) :]] = 0
    radius = np.where(unit > 0, unit * np.float32(budget.epsilon), np.float32(np.inf))
    if not budget.bound_sensitive:
        radius[list(variants.sensitive)] = np.inf
    # A number that the model looks up in an embedding has no gradient, as a category has none.
    tried = ~domain.is_number
    if replica.spec.architecture.entry is None:
        _, gradient = replica.loss_gradient(originals.features, originals.labels)
        tried |= ~gradient.any(axis=0) & np.isinf(radius)
    tables = [variants.table([index]) for index in variants.sensitive if tried[index]]
    return (unit, *domain.box(originals.features, radius)), tables


def _highest_loss(replica: Differentiable, rows: Array, labels: Array, table: Array) -> Array:
    """A category has no gradient, so each row takes the value under which it does worst."""
    likelihoods = log_probabilities(replica.variant_logits(rows, table))
    indices = namespace(rows).arange(len(rows), device=rows.device)
    return replica.variants.apply(rows, table[likelihoods[:, indices, labels].argmin(0)])
