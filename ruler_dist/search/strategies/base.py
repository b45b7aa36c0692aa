"""What a strategy is, and the context in which it searches from a batch of points at once."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.ascent import Budget
from ruler_dist.engines.base import Inspectable, Predictor
from ruler_dist.engines.idis import Pairs, pair_up, rows_for
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.placement import BUILDING, build_replica
from ruler_dist.search.seen import Seen

_MOST_ROWS = 2048
_VARIANTS_PER_STEP = 1 << 17
_CELLS_PER_STEP = 1 << 16


@dataclass(frozen=True)
class Strategy:
    """One that can ``arrange`` data rows starts from them in that order."""

    search: Callable[["SearchContext"], None]
    arrange: Callable[[Rows, Domain, Stream], Ints] | None = None
    follows_gradient: bool = False
    needs_torch: bool = False

    def seeds(self, rows: Rows, domain: Domain, stream: Stream) -> Rows:
        """The rows to start from, on the grid and in their order."""
        if self.arrange is None:
            return rows[:0]
        seeds = Rows(domain.snap(rows.features), rows.labels)
        return seeds[self.arrange(seeds, domain, stream)]


class SearchResult(NamedTuple):
    """The IDIs among so many ``checked`` points."""

    pairs: Pairs
    checked: int


@dataclass(frozen=True)
class SearchSpec:
    """What all the searches of a command share. A search's result depends on its number alone.

    A search ends early once it holds ``enough`` IDIs, or at the ``deadline`` on the wall clock.
    """

    strategy: Strategy
    state: State
    seeds: Rows
    budget: Budget
    stream: Stream
    enough: float
    deadline: float

    def __call__(self, replica: Predictor, number: int) -> SearchResult:
        if self.strategy.needs_torch and not isinstance(replica, Inspectable):
            in_torch = replace(replica.spec.placement, engine="torch")
            with BUILDING:
                replica = build_replica(replace(replica.spec, placement=in_torch))
        replica.load(self.state)
        context = SearchContext(self, replica, number)
        with suppress(_EnoughError):
            self.strategy.search(context)
        return SearchResult(Pairs.join(context.finds), context.checked)


class _EnoughError(Exception):
    """Ends a search, wherever its strategy has got to."""


class SearchContext:
    def __init__(self, spec: SearchSpec, replica: Predictor, number: int) -> None:
        self.replica, self.domain, self.budget = replica, replica.domain, spec.budget
        axes, variants = self.domain.axes, replica.variants
        most = min(_VARIANTS_PER_STEP // variants.combinations, _CELLS_PER_STEP // len(axes))
        self.batch_rows = rows_for(min(_MOST_ROWS, most))
        self.random = np.random.default_rng(spec.stream.child(number).key)
        #: The features that a search may move: the model's other inputs.
        self.free = np.array([axis.size > 1 and axis.feature.input is not False for axis in axes])
        self.free[variants.varying] = False
        self.finds: list[Pairs] = []
        self.checked = 0
        self._spec, self._number, self._seen = spec, number, Seen(np.arange(len(axes)))
        self._all_whole = all(axis.grid_is_complete and not axis.may_be_absent for axis in axes)

    def seeds(self, count: int | None = None) -> Rows:
        """This search's turn of the data rows: by default a whole batch."""
        seeds, count = self._spec.seeds, count or self.batch_rows
        return seeds[(self._number * count + np.arange(count)) % len(seeds)]

    def draws(self) -> Floats:
        return self.domain.draw(Stream(int(self.random.integers(2**63))), 0, self.batch_rows)

    def step(self, points: Floats, features: Ints, up: Ints) -> Floats:
        """Each point moved by a unit of one feature: up or down or, at an edge, the other way."""
        return self.domain.stepped(points, features, up)

    def check(self, points: Floats, own: Ints | None = None) -> Pairs:
        """Apply Definition 1 to the nearest points of the grid, and keep the IDIs that are new.

        ``own`` are the points' answers, if they are known.
        """
        if not self._all_whole:
            points, own = self.domain.snap(points), None
        if self.replica.variants.links:
            points, own = self.replica.variants.consistent(points), None
        pairs = pair_up(self.replica, points, own)
        idis = np.flatnonzero(pairs.differ)
        self.finds.append(pairs.take(idis[self._seen.add(points.take(idis, axis=0))]))
        self.checked += len(points)
        if self._seen.count >= self._spec.enough or time.time() >= self._spec.deadline:
            raise _EnoughError
        return pairs
