"""``data``: no search. The real rows that are IDIs are listed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ruler_dist.data.rows import Rows
from ruler_dist.measure.idis import pair_up
from ruler_dist.models.replica import Replica
from ruler_dist.models.stack import State
from ruler_dist.search.strategies.base import Haul


@dataclass(frozen=True)
class Listing:
    state: State

    def __call__(self, replica: Replica, task: Iterable[Rows]) -> Haul:
        replica.engine.load(self.state)
        rows = Rows.join(list(task)).features
        pairs = pair_up(replica, rows)
        return Haul(pairs.take(np.flatnonzero(pairs.differ)), len(rows))
