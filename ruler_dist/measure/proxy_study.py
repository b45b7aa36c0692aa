"""A job's study of proxies: one set of references, for its audit and for its repair."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.groups import recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.sampling import Sampling, scaled
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.proxies import copies
from ruler_dist.proxies.memberships import Memberships
from ruler_dist.proxies.reference_fit import ReferencePredictions, learning_weights
from ruler_dist.proxies.references import TRAINING_ROWS, ReferencePredictor, References, why_not
from ruler_dist.runtime.pool import WorkerPool

# The rows of one task for a worker.
_PREDICTED_AT_ONCE = 16_384


class ProxyStudy:
    """The references learn from ``rows``, a sample of distinct training rows, when asked for.

    The rest of the training rows that it is given are its ``others``.
    """

    def __init__(
        self,
        evaluation: EvaluationSpec,
        training: Rows,
        pool: WorkerPool,
        progress: Progress,
    ) -> None:
        self.evaluation = evaluation
        self.pool = pool
        self.progress = progress
        self.stream = seeded(evaluation.seed, "references")
        variants, total = evaluation.variants, len(training)
        self._sampling = Sampling.like(
            variants, training, len(evaluation.classes), total, TRAINING_ROWS
        )
        is_drawn = self.stream.uniform(0, total) < self._sampling.probability_of(training)
        self.rows = training if is_drawn.all() else self._sampling.weighted(training[is_drawn])
        self.others = training[~is_drawn]
        self._has_copies = copies.has_copies(variants, self.rows)
        if self._has_copies:
            self.rows = copies.without_copies(variants, self.rows)
        self.groups = recorded_groups(variants, self.rows)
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

    def beside_others(self) -> Rows:
        """Its rows, with the weights that they had before the ``others`` were left behind."""
        return scaled(self.rows, self._sampling.probability_of(self.rows) / self._sampling.base)

    @cached_property
    def predictor(self) -> ReferencePredictor:
        assert self.references is not None
        variants = self.evaluation.variants
        return ReferencePredictor(variants, self.references, has_copies=self._has_copies)

    def predict(self, rows: Rows) -> ReferencePredictions:
        """Its own ``rows`` fold by fold, and any others by all the references together."""
        assert self.references is not None
        if rows is self.rows:
            return self.references.held_out
        rows = dataclasses.replace(rows, cells=None)
        starts = range(0, len(rows), _PREDICTED_AT_ONCE)
        parts = (rows[start : start + _PREDICTED_AT_ONCE] for start in starts)
        return ReferencePredictions.join(list(self.parallel_map(self.predictor, parts)))

    def design_effect(self, rows: Rows) -> float:
        """By how much copies among some rows raise the variance of a mean."""
        return float(copies.counts_of(self._keys(rows)).mean()) if self._has_copies else 1

    def _keys(self, rows: Rows) -> copies.Keys:
        return copies.keys_of(self.evaluation.variants, rows)

    def parallel_map(self, work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterable[Any]:
        """As ``map``, side by side on the workers."""
        return self.pool.map(Evaluator.apply, self.pool.cluster.share(work), tasks)
