"""A job's study of proxies: one set of references, for its audit and for its repair."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ruler_dist.core.arrays import Ints
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.groups import recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.proxies import copies
from ruler_dist.proxies.memberships import Memberships
from ruler_dist.proxies.reference_fit import ReferencePredictions, learning_weights
from ruler_dist.proxies.references import TRAINING_ROWS, References, why_not
from ruler_dist.runtime.pool import WorkerPool


class ProxyStudy:
    """The references learn from ``rows``, a sample of distinct training rows, when asked for."""

    def __init__(
        self,
        evaluation: EvaluationSpec,
        training: Rows,
        pool: WorkerPool,
        progress: Progress,
    ) -> None:
        self.evaluation = evaluation
        self._pool = pool
        self.progress = progress
        self.stream = seeded(evaluation.seed, "references")
        self.rows = training.sample(TRAINING_ROWS, self.stream)
        self._has_copies = copies.has_copies(evaluation.variants, self.rows)
        if self._has_copies:
            self.rows = copies.without_copies(evaluation.variants, self.rows)
        self.groups = recorded_groups(self.evaluation.variants, self.rows)
        self.is_regression = evaluation.task.is_regression
        self._positive_class = None if self.is_regression else evaluation.positive_class
        #: Why there are no references, if there are none.
        self.why_not = why_not(evaluation.variants, self.rows, self.groups, self._positive_class)

    @cached_property
    def references(self) -> References | None:
        if self.why_not is not None:
            return None
        self.progress.stage("Training the references")
        variants = self.evaluation.variants
        return References(
            variants, self.rows, self.groups, self._positive_class, self.stream, self.parallel_map
        )

    @cached_property
    def memberships(self) -> Memberships:
        """Those of the references, where there are any."""
        is_used = learning_weights(self.rows, self.groups) > 0
        return Memberships.of(
            self.groups if self.why_not else self.groups[is_used],
            len(self.evaluation.variants.sensitive),
        )

    def unseen(self, rows: Rows) -> Rows:
        """Some other rows, less any copies of its own or of each other."""
        if not self._has_copies:
            return rows
        rows = copies.without_copies(self.evaluation.variants, rows)
        return rows[~np.isin(self._keys(rows), self._keys(self.rows))]

    def predict(self, rows: Rows, groups: Ints) -> ReferencePredictions:
        """By the references. A copy of one of their own rows is predicted out of fold."""
        assert self.references is not None
        predictions = self.references.predict(rows, groups)
        if self._has_copies and rows is not self.rows:
            own, keys = self._keys(self.rows), self._keys(rows)
            order = np.argsort(own)
            nearest = order[np.minimum(np.searchsorted(own[order], keys), len(own) - 1)]
            is_copy = own[nearest] == keys
            for field, held_out in zip(predictions, self.references.held_out, strict=True):
                field[is_copy] = held_out[nearest[is_copy]]
        return predictions

    def design_effect(self, rows: Rows) -> float:
        """By how much copies among some rows raise the variance of a mean."""
        return float(copies.counts_of(self._keys(rows)).mean()) if self._has_copies else 1

    def _keys(self, rows: Rows) -> copies.Keys:
        return copies.keys_of(self.evaluation.variants, rows)

    def parallel_map(self, work: Callable[[int], Any], numbers: Iterable[int]) -> Iterable[Any]:
        """As ``map``, side by side on the workers."""
        return self._pool.map(Evaluator.apply, self._pool.cluster.share(work), numbers)
