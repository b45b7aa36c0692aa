"""Collecting the searches' results: repeats are dropped, and the search is ended."""

import time
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from ruler_dist.core.progress import Progress
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.idis import Pairs
from ruler_dist.search.seen import Seen
from ruler_dist.search.strategies.base import SearchResult

Ending = Literal["count", "seconds", "exhausted"]


class Collector:
    """It ends at ``most`` IDIs, at the ``deadline``, or after ``patience`` points with none new."""

    def __init__(self, variants: Variants, most: float, deadline: float, patience: float) -> None:
        self._most, self._deadline, self._patience = most, deadline, patience
        features = np.arange(len(variants.domain.axes))
        self._seen = Seen(features)
        #: IDIs that differ only in what varies count as one here.
        self.groups = Seen(np.delete(features, variants.varying))
        self.count = self.checked = 0
        self.ended_by: Ending = "exhausted"

    def gather(self, results: Iterable[SearchResult], progress: Progress) -> Iterator[Pairs]:
        in_vain = 0
        for pairs, checked in results:
            new = self._seen.add(pairs.rows)
            pairs = pairs.take(new[: int(min(len(new), self._most - self.count))])
            self.groups.add(pairs.rows)
            self.count, self.checked = self.count + len(pairs.rows), self.checked + checked
            in_vain = 0 if len(new) else in_vain + checked
            yield pairs
            progress.advance(f"{self.count:,} found among {self.checked:,} points")
            if self.count >= self._most or time.time() >= self._deadline:
                self.ended_by = "count" if self.count >= self._most else "seconds"
                return
            if in_vain >= self._patience:
                return
