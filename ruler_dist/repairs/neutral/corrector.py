"""Fitting a model's correction: first to remove its proxy parts, and then to reach a ratio."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from ruler_dist.core.arrays import Ints
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.correction import Correction
from ruler_dist.domain.groups import recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores, Task
from ruler_dist.measure.groups.reference import is_unstated
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.models.wrapper.weighting import FittedScore
from ruler_dist.proxies.design import FeatureFilter
from ruler_dist.proxies.propensity import Propensity
from ruler_dist.proxies.score_distribution import ScoreDistribution, shifts_of
from ruler_dist.repairs.neutral.min_ratio import Ratios, Shifting, steps_to
from ruler_dist.repairs.neutral.removal import HeldOut, Removal


class Corrector:
    """Its corrections read none of the features that are named in ``without``."""

    def __init__(self, study: ProxyStudy, without: tuple[str, ...]) -> None:
        self._study = study
        self._without = without
        self._variants = study.evaluation.variants
        self.names = self._variants.domain.names
        self.positive_class = study.evaluation.positive_class

    def removing_proxies(
        self, fitted: FittedScore, indices: Ints, held_out: Rows, score: Callable[[Rows], Scores]
    ) -> Correction | None:
        """None if the model has no proxy parts, or nothing would shrink them.

        Its neutral score was ``fitted`` to the study's rows at some ``indices``. The correction is
        chosen on those, and checked on the ``held_out`` rows, which ``score`` gives its scores.
        """
        study = self._study
        if study.references is None:
            return None
        distribution = ScoreDistribution(
            fitted.task, fitted.scores, study.rows[indices], self.positive_class
        )
        against = self._largest_references()
        removal = Removal(
            study.references, indices, distribution, against, widening=bool(self._without)
        )
        if not removal.is_needed:
            return None
        stream = study.stream.child("correction")
        correction = removal.correction(self._propensity, self.names, stream)
        if correction is None:
            return None
        distribution = ScoreDistribution(
            fitted.task, score(held_out), held_out, self.positive_class
        )
        held_out_rows = HeldOut(held_out, recorded_groups(self._variants, held_out), distribution)
        return correction if removal.holds_on(held_out_rows, correction, self.names) else None

    def reaching_ratio(
        self, correction: Correction | None, target: float, task: Task, rows: Rows, scores: Scores
    ) -> Correction | None:
        """The correction, carried on until every group of these rows has a ratio, if it can."""
        memberships = self._study.memberships
        if not len(memberships):
            return correction
        distribution, propensity = (
            ScoreDistribution(task, scores, rows, self.positive_class),
            self._propensity,
        )
        if correction is None:
            no_shift = propensity.correction(np.zeros(len(memberships)))
            correction = distribution.with_offset(no_shift, rows.features, self.names)
        earlier = shifts_of(correction, rows.features, self.names)
        shifting = Shifting(
            memberships,
            propensity.shares,
            propensity.of(rows.features),
            lambda shifts: distribution.outcomes(earlier + shifts),
            distribution.deviation,
        )
        steps = correction.steps + steps_to(
            target, ratios_of(self._study.evaluation, rows), shifting
        )
        return distribution.with_offset(
            replace(correction, steps=steps.tolist()), rows.features, self.names
        )

    @cached_property
    def _propensity(self) -> Propensity:
        study = self._study
        study.progress.stage("Fitting the correction")
        return Propensity.fit(
            self._variants,
            study.rows.features,
            study.memberships.indicators(study.groups),
            study.rows.weights_or_ones * (study.groups >= 0).all(axis=1),
            FeatureFilter.saved(study.evaluation.grouping.min_rows, self._without),
            study.stream.child("correction"),
            study.parallel_map,
        )

    def _largest_references(self) -> tuple[int, ...]:
        """Each attribute's group that gaps are measured against."""
        found = []
        for allowed, own in zip(
            _allowed_references(self._study.evaluation), self._study.groups.T, strict=True
        ):
            sizes = np.bincount(own[own >= 0], minlength=1 + max(allowed, default=0))
            found.append(max(allowed, key=lambda group: sizes[group], default=0))
        return tuple(found)


def ratios_of(evaluation: EvaluationSpec, rows: Rows) -> Ratios:
    return Ratios(
        recorded_groups(evaluation.variants, rows),
        rows.weights_or_ones,
        _allowed_references(evaluation),
        low_is_better=evaluation.grouping.low_is_better,
    )


def _allowed_references(evaluation: EvaluationSpec) -> tuple[tuple[int, ...], ...]:
    """For each attribute, the reference group that the user named, or all that may be one."""
    named, found = evaluation.grouping.named, []
    for index in evaluation.variants.sensitive:
        axis = evaluation.variants.domain.axes[index]
        names = band_names(axis)
        if axis.name in named and not axis.is_estimated:
            found.append([names.index(named[axis.name])])
        else:
            found.append([n for n, name in enumerate(names) if not is_unstated(name)])
    return tuple(map(tuple, found))
