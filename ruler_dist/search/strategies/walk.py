"""The local phase that several strategies share: steps of one unit around each find."""

from collections.abc import Callable

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.engines.idis import Pairs
from ruler_dist.search.strategies.base import SearchContext

# The most steps of a local phase, as in the ADF paper.
_STEPS = 1000
# A walk has a thousand steps for each find, so it gets a share of a search's batch.
ROWS_PER_WALKER = 4


def walk(context: SearchContext, finds: Pairs, step: Callable[[int, Pairs], Pairs]) -> None:
    """``step`` moves and checks every point. One that leaves the IDIs goes back to its find."""
    if not (len(finds.rows) and context.free.any()):
        return
    here = finds
    for number in range(_STEPS):
        here = step(number, here)
        here.reset(np.flatnonzero(~here.differ), finds)


def pick(context: SearchContext, totals: Doubles, count: int) -> Ints:
    """A feature for each point, by running ``totals`` of weights: (points or 1, features)."""
    uniforms = context.random.random((count, 1)) * totals[:, -1:]
    return np.asarray((totals > uniforms).argmax(axis=1))
