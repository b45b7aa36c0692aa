"""A job's study of proxies: one set of references, for its audit and for its repair."""

import functools
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.core.arrays import Ints
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.evaluation.groups import groups_of
from ruler_dist.evaluation.spec import EvaluationSpec
from ruler_dist.neutral.correction import Correction
from ruler_dist.neutral.inputs import Sight
from ruler_dist.neutral.references import TRAINING_ROWS, References, why_not
from ruler_dist.neutral.removal import Check, Removal
from ruler_dist.neutral.scale import Scale, Scores
from ruler_dist.runtime.pool import WorkerPool


class ProxyStudy:
    """The references learn from ``rows``, a sample of the training rows, when first asked for."""

    def __init__(
        self, evaluation: EvaluationSpec, training: Rows, pool: WorkerPool, progress: Progress
    ) -> None:
        self._evaluation = evaluation
        self._pool = pool
        self._progress = progress
        self.stream = seeded(evaluation.seed, "references")
        self.rows = training.sample(TRAINING_ROWS, self.stream)
        self.groups = self.groups_of(self.rows)
        self.is_regression = evaluation.task.is_regression
        self._focus = None if self.is_regression else evaluation.focus
        #: Why there are no references, if there are none.
        self.why_not = why_not(self.rows, self.groups, self._focus)

    @cached_property
    def references(self) -> References | None:
        if self.why_not is not None:
            return None
        self._progress.stage("Training reference networks")
        variants = self._evaluation.variants
        return References(variants, self.rows, self.groups, self._focus, self.stream, self.spread)

    def groups_of(self, rows: Rows) -> Ints:
        """Shape (rows, attributes)."""
        variants = self._evaluation.variants
        return np.column_stack([groups_of(variants, place, rows) for place in variants.sensitive])

    def spread(self, work: Callable[[int], Any], numbers: Iterable[int]) -> Iterable[Any]:
        """As ``map``, side by side on the workers."""
        shared = self._pool.cluster.share(functools.partial(_without_replica, work))
        return self._pool.map(Evaluator.perform, shared, numbers)

    def correction(
        self,
        task: Task,
        places: Ints,
        scores: Scores,
        held_out: Rows,
        score: Callable[[Rows], Scores],
    ) -> Correction | None:
        """What removes a model's proxy parts. None if it has none, or nothing would shrink them.

        The model has these ``scores`` for the ``rows`` at some ``places``. The correction is
        chosen on those, and checked on the ``held_out`` rows, which ``score`` gives its scores.
        """
        references, evaluation = self.references, self._evaluation
        if references is None:
            return None
        scale = Scale(task, scores, self.rows[places], evaluation.focus)
        removal = Removal(references, places, scale, self._against())
        if not removal.is_needed:
            return None
        self._progress.stage("Fitting the correction for proxies")
        sight = Sight.saved(evaluation.grouping.min_rows)
        stream = self.stream.child("correction")
        correction = removal.correction(evaluation.variants, sight, stream, self.spread)
        if correction is None:
            return None
        held_out_scale = Scale(task, score(held_out), held_out, evaluation.focus)
        check = Check(held_out, self.groups_of(held_out), held_out_scale)
        if not removal.holds_on(check, correction, evaluation.variants.domain.names):
            return None
        return correction

    def _against(self) -> tuple[int, ...]:
        """Each attribute's group that gaps are to: the one that the user named, or the largest."""
        variants, against = self._evaluation.variants, []
        for place, own in zip(variants.sensitive, self.groups.T, strict=True):
            axis = variants.domain.axes[place]
            named = self._evaluation.grouping.named.get(axis.name)
            if named is None:
                against.append(int(np.bincount(own[own >= 0]).argmax()))
            else:
                against.append(band_names(axis).index(named))
        return tuple(against)


def _without_replica(work: Callable[[int], Any], replica: Predictor, number: int) -> Any:
    return work(number)
