"""A job's study of proxies: one set of references, for its audit and for its repair."""

import functools
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.groups import recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.proxies.memberships import Memberships
from ruler_dist.proxies.reference_fit import learning_weights
from ruler_dist.proxies.references import TRAINING_ROWS, References, why_not
from ruler_dist.runtime.pool import WorkerPool


class ProxyStudy:
    """The references learn from ``rows``, a sample of the training rows, when first asked for."""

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
        self.groups = recorded_groups(self.evaluation.variants, self.rows)
        self.is_regression = evaluation.task.is_regression
        self._positive_class = None if self.is_regression else evaluation.positive_class
        #: Why there are no references, if there are none.
        self.why_not = why_not(self.rows, self.groups, self._positive_class)

    @cached_property
    def references(self) -> References | None:
        if self.why_not is not None:
            return None
        self.progress.stage("Training reference networks")
        variants = self.evaluation.variants
        return References(
            variants, self.rows, self.groups, self._positive_class, self.stream, self.parallel_map
        )

    @cached_property
    def memberships(self) -> Memberships:
        """Those of the references, where there are any."""
        is_used = learning_weights(self.rows, self.groups) > 0
        return Memberships.of(self.groups if self.why_not else self.groups[is_used])

    def parallel_map(self, work: Callable[[int], Any], numbers: Iterable[int]) -> Iterable[Any]:
        """As ``map``, side by side on the workers."""
        shared = self._pool.cluster.share(functools.partial(_without_replica, work))
        return self._pool.map(Evaluator.perform, shared, numbers)


def _without_replica(work: Callable[[int], Any], replica: Predictor, number: int) -> Any:
    return work(number)
