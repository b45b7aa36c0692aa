"""Algorithm 1 of the RULER paper: climb the loss until the prediction changes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ruler_dist.arrays import Floats, Ints, Mask
from ruler_dist.data.rows import Rows
from ruler_dist.models.decision import log_probabilities
from ruler_dist.models.replica import Replica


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
    def of(cls, replica: Replica, start: Floats, budget: Budget, has_gradient: Mask) -> "Moves":
        domain, variants = replica.domain, replica.variants
        # Only numbers step. A linked feature follows its attribute instead.
        unit = np.where(domain.is_number, domain.step, 0).astype(np.float32)
        unit[variants.varying[len(variants.sensitive) :]] = 0
        reach = np.where(unit > 0, unit * np.float32(budget.epsilon), np.float32(np.inf))
        if not budget.bound_sensitive:
            reach[list(variants.sensitive)] = np.inf
        # A number that the model looks up in an embedding has no gradient, as a category has none.
        tried = ~domain.is_number | (~has_gradient & replica.may_embed & np.isinf(reach))
        tables = [variants.table([place]) for place in variants.sensitive if tried[place]]
        return cls(unit, *domain.box(start, reach), tables)


def ascend(
    replica: Replica,
    originals: Rows,
    budget: Budget,
    visit: Callable[[Floats, Ints], object] | None = None,
) -> tuple[Floats, Mask]:
    """Where each row's search ended, (rows, features), and whether its prediction changed there.

    ``visit`` is shown each step's new points, with their predictions.
    """
    if replica.device == "cuda" and visit is None:
        from ruler_dist.search.on_device import ascend_masked

        return ascend_masked(replica, originals, budget)
    start, labels = originals.features, originals.labels
    logits, gradient = replica.engine.loss_gradient(start, labels)
    moves = Moves.of(replica, start, budget, np.count_nonzero(gradient, axis=0) > 0)
    first = replica.decide(logits)
    ends, flipped = start.copy(), np.zeros(len(start), np.bool_)
    active, points = np.arange(len(start)), start
    for _ in range(budget.steps):
        moved: Floats = np.clip(
            points + np.sign(gradient) * moves.unit, moves.low[active], moves.high[active]
        )
        replica.variants.follow(start[active], moved)
        for table in moves.tables:
            moved = _highest_loss(replica, moved, labels[active], table)
        logits, gradient = replica.engine.loss_gradient(moved, labels[active])
        ends[active] = moved
        answers, has_moved = replica.decide(logits), (moved != points).any(axis=1)
        flipped[active] = changed = answers != first[active]
        if visit is not None:
            visit(moved[has_moved], answers[has_moved])
        # A row that did not move would repeat this step for ever.
        going = ~changed & has_moved
        active, points, gradient = active[going], moved[going], gradient[going]
        if not len(active):
            break
    return ends, flipped


def _highest_loss(replica: Replica, rows: Floats, labels: Ints, table: Floats) -> Floats:
    """A category has no gradient, so each row takes the value under which it does worst."""
    likelihoods = log_probabilities(replica.engine.variant_logits(rows, table))
    worst = likelihoods[:, np.arange(len(rows)), labels].argmin(axis=0)
    return replica.variants.apply(rows, table[worst])
