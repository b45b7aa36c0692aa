"""``data``: no search. The real rows that are IDIs are listed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.idis import pair_up
from ruler_dist.engines.networks.mlp import State
from ruler_dist.search.strategies.base import SearchResult


@dataclass(frozen=True)
class ListRealRows:
    state: State

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> SearchResult:
        replica.load(self.state)
        rows = Rows.join(list(task))
        pairs = pair_up(replica, rows.features)
        return SearchResult(pairs.take(np.flatnonzero(pairs.differ)), len(rows))
