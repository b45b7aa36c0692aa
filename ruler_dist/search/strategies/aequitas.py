"""``aequitas``: uniform draws, then a walk that learns which features and directions pay."""

import numpy as np

from ruler_dist.measure.idis import Pairs
from ruler_dist.search.strategies.base import Hunt
from ruler_dist.search.strategies.walk import LANES_PER_WALKER, pick, walk

# How far one outcome shifts a probability.
_OFFSET = 0.001


def search(hunt: Hunt) -> None:
    drawn = hunt.check(hunt.draws())
    weights = hunt.free / max(1, hunt.free.sum())
    rises = np.full(len(weights), 0.5)

    def step(number: int, here: Pairs) -> Pairs:
        lanes = len(here.rows)
        features = pick(hunt, weights.cumsum()[None], lanes)
        up = (hunt.random.random(lanes) < rises[features]).astype(np.int64)
        there = hunt.check(hunt.step(here.rows, features, up))
        # The lanes of a step count as one outcome for each feature: their mean.
        paid = np.where(there.differ, _OFFSET, -_OFFSET) * hunt.free.sum() / lanes
        rises[:] = np.clip(rises + np.bincount(features, paid * (2 * up - 1), len(rises)), 0, 1)
        weights[:] = (
            np.maximum(weights + np.bincount(features, paid, len(rises)), _OFFSET) * hunt.free
        )
        weights[:] /= weights.sum()
        return there

    walk(hunt, drawn.take(np.flatnonzero(drawn.differ)[: hunt.lanes // LANES_PER_WALKER]), step)
