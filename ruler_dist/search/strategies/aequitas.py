"""``aequitas``: uniform draws, then a walk that learns which features and directions pay."""

import numpy as np

from ruler_dist.engines.idis import Pairs
from ruler_dist.search.strategies.base import SearchContext
from ruler_dist.search.strategies.walk import ROWS_PER_WALKER, pick, walk

# How far one outcome shifts a probability.
_OFFSET = 0.001


def search(context: SearchContext) -> None:
    drawn = context.check(context.draws())
    weights = context.free / max(1, context.free.sum())
    rises = np.full(len(weights), 0.5)

    def step(number: int, here: Pairs) -> Pairs:
        size = len(here.rows)
        features = pick(context, weights.cumsum()[None], size)
        up = (context.random.random(size) < rises[features]).astype(np.int64)
        there = context.check(context.step(here.rows, features, up))
        # The points of a step count as one outcome for each feature: their mean.
        paid = np.where(there.differ, _OFFSET, -_OFFSET) * context.free.sum() / size
        rises[:] = np.clip(rises + np.bincount(features, paid * (2 * up - 1), len(rises)), 0, 1)
        weights[:] = (
            np.maximum(weights + np.bincount(features, paid, len(rises)), _OFFSET) * context.free
        )
        weights[:] /= weights.sum()
        return there

    walk(
        context,
        drawn.take(np.flatnonzero(drawn.differ)[: context.batch_rows // ROWS_PER_WALKER]),
        step,
    )
