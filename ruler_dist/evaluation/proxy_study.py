"""A job's study of proxies: one set of references, for its audit and for its repair."""

import functools
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.base import Predictor
from ruler_dist.core.arrays import Ints
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.evaluation.grouping import is_unstated
from ruler_dist.evaluation.groups import recorded_groups
from ruler_dist.evaluation.spec import EvaluationSpec
from ruler_dist.neutral.correction import Correction
from ruler_dist.neutral.inputs import Sight
from ruler_dist.neutral.least_ratio import Ratios, Shifting, steps_to
from ruler_dist.neutral.memberships import Memberships
from ruler_dist.neutral.propensity import Propensity
from ruler_dist.neutral.reference_fit import learning_weights
from ruler_dist.neutral.references import TRAINING_ROWS, References, why_not
from ruler_dist.neutral.removal import Check, Removal
from ruler_dist.neutral.scale import Scale, Scores, shifts_of
from ruler_dist.neutral.weighting import FittedScore
from ruler_dist.runtime.pool import WorkerPool


class ProxyStudy:
    """The references learn from ``rows``, a sample of the training rows, when first asked for.

    A correction reads none of the features that are named in ``without``.
    """

    def __init__(
        self,
        evaluation: EvaluationSpec,
        training: Rows,
        pool: WorkerPool,
        progress: Progress,
        without: tuple[str, ...] = (),
    ) -> None:
        self._evaluation = evaluation
        self._variants = evaluation.variants
        self._pool = pool
        self._progress = progress
        self._without = without
        self.names, self.focus = evaluation.variants.domain.names, evaluation.focus
        self.stream = seeded(evaluation.seed, "references")
        self.rows = training.sample(TRAINING_ROWS, self.stream)
        self.groups = recorded_groups(self._variants, self.rows)
        self.is_regression = evaluation.task.is_regression
        self._focus = None if self.is_regression else evaluation.focus
        #: Why there are no references, if there are none.
        self.why_not = why_not(self.rows, self.groups, self._focus)

    @cached_property
    def references(self) -> References | None:
        if self.why_not is not None:
            return None
        self._progress.stage("Training reference networks")
        variants = self._variants
        return References(variants, self.rows, self.groups, self._focus, self.stream, self._spread)

    def correction(
        self,
        fitted: FittedScore,
        places: Ints,
        held_out: Rows,
        score: Callable[[Rows], Scores],
    ) -> Correction | None:
        """What removes a model's proxy parts. None if it has none, or nothing would shrink them.

        Its neutral score was ``fitted`` to the ``rows`` at some ``places``. The correction is
        chosen on those, and checked on the ``held_out`` rows, which ``score`` gives its scores.
        """
        references, focus, names = self.references, self.focus, self.names
        if references is None:
            return None
        scale = Scale(fitted.task, fitted.scores, self.rows[places], focus)
        removal = Removal(references, places, scale, self._against(), widening=bool(self._without))
        if not removal.is_needed:
            return None
        correction = removal.correction(self._propensity, names, self.stream.child("correction"))
        if correction is None:
            return None
        held_out_scale = Scale(fitted.task, score(held_out), held_out, focus)
        check = Check(held_out, recorded_groups(self._variants, held_out), held_out_scale)
        return correction if removal.holds_on(check, correction, names) else None

    def ratios(self, rows: Rows) -> Ratios:
        groups, low = recorded_groups(self._variants, rows), self._evaluation.grouping.low_is_better
        return Ratios(groups, rows.weights_or_ones, self._references_allowed(), low_is_better=low)

    def carried_on(
        self, correction: Correction | None, target: float, task: Task, rows: Rows, scores: Scores
    ) -> Correction | None:
        """A correction under which every group of these rows reaches a ratio, if that can be."""
        if not len(self._memberships):
            return correction
        names, ratios = self.names, self.ratios(rows)
        scale = Scale(task, scores, rows, self.focus)
        propensity = self._propensity
        correction = correction or scale.levelled(
            propensity.correction(np.zeros(len(self._memberships))), rows.features, names
        )
        earlier = shifts_of(correction, rows.features, names)
        shifting = Shifting(
            self._memberships,
            propensity.shares,
            propensity.of(rows.features),
            lambda shifts: scale.outcomes(earlier + shifts),
            scale.deviation,
        )
        steps = correction.steps + steps_to(target, ratios, shifting)
        return scale.levelled(replace(correction, steps=steps.tolist()), rows.features, names)

    @cached_property
    def _memberships(self) -> Memberships:
        """Those of the references, where there are any."""
        is_used = learning_weights(self.rows, self.groups) > 0
        return Memberships.of(self.groups if self.why_not else self.groups[is_used])

    @cached_property
    def _propensity(self) -> Propensity:
        self._progress.stage("Fitting the correction")
        return Propensity.fit(
            self._variants,
            self.rows.features,
            self._memberships.marks(self.groups),
            self.rows.weights_or_ones * (self.groups >= 0).all(axis=1),
            Sight.saved(self._evaluation.grouping.min_rows, self._without),
            self.stream.child("correction"),
            self._spread,
        )

    def _spread(self, work: Callable[[int], Any], numbers: Iterable[int]) -> Iterable[Any]:
        """As ``map``, side by side on the workers."""
        shared = self._pool.cluster.share(functools.partial(_without_replica, work))
        return self._pool.map(Evaluator.perform, shared, numbers)

    def _references_allowed(self) -> tuple[tuple[int, ...], ...]:
        """For each attribute, the reference that the user named, or else all that may be one."""
        named, found = self._evaluation.grouping.named, []
        for place in self._variants.sensitive:
            axis = self._variants.domain.axes[place]
            names = band_names(axis)
            if axis.name in named and not axis.is_estimated:
                found.append([names.index(named[axis.name])])
            else:
                found.append([n for n, name in enumerate(names) if not is_unstated(name)])
        return tuple(map(tuple, found))

    def _against(self) -> tuple[int, ...]:
        """Each attribute's group that gaps are to: the largest of those."""
        found = []
        for allowed, own in zip(self._references_allowed(), self.groups.T, strict=True):
            sizes = np.bincount(own[own >= 0], minlength=1 + max(allowed, default=0))
            found.append(max(allowed, key=lambda group: sizes[group], default=0))
        return tuple(found)


def _without_replica(work: Callable[[int], Any], replica: Predictor, number: int) -> Any:
    return work(number)
