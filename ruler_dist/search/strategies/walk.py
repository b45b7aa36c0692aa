"""The local phase that several strategies share: steps of one unit around each find."""

from collections.abc import Callable

import numpy as np

from ruler_dist.arrays import Doubles, Ints
from ruler_dist.measure.idis import Pairs
from ruler_dist.search.strategies.base import Hunt

_STEPS = 1000
# A walk has a thousand steps for each find, so it gets a share of a hunt's lanes.
LANES_PER_WALKER = 4


def walk(hunt: Hunt, finds: Pairs, step: Callable[[int, Pairs], Pairs]) -> None:
    """``step`` moves and checks every lane. One that leaves the IDIs goes back to its find."""
    if not (len(finds.rows) and hunt.free.any()):
        return
    here = finds
    for number in range(_STEPS):
        here = step(number, here)
        here.reset(np.flatnonzero(~here.differ), finds)


def pick(hunt: Hunt, totals: Doubles, count: int) -> Ints:
    """A feature for each lane, by running ``totals`` of weights: (lanes or 1, features)."""
    lots = hunt.random.random((count, 1)) * totals[:, -1:]
    return np.asarray((totals > lots).argmax(axis=1))
