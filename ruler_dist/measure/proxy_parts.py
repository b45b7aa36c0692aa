"""The parts of a gap between two groups, with every model set to one overall selection rate.

``direct`` is the model's gap less that of its neutral score. ``proxy`` is the neutral score's gap
less that of the references' neutral score. ``remaining`` is what the references leave.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ruler_dist.core.arrays import Ints
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.groups import (
    LEAST_INTERSECTION_SHARE,
    attribute_name,
    group_names,
    recorded_groups,
)
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.attribution.proxy_features import ProxyFeatures
from ruler_dist.measure.estimation import Sample
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.gap_sums import GapSums, JudgedModel, NeutralScorer, SumGaps
from ruler_dist.measure.gates.warnings import MEMORISED, is_large, proxy_notices, warned_part
from ruler_dist.measure.groups.reference import is_unstated
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.proxies.gap_estimator import (
    GapEstimator,
    GroupMoments,
    GroupPair,
    ProxyPart,
    proxy_limit,
    why_unidentified,
)
from ruler_dist.proxies.reference_fit import ReferencePredictions
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.results.measurement import Gap, Measurement
from ruler_dist.runtime.pool import WorkerPool

# Below this share of the size that is warned of, no features are named as a part's carriers.
_NOTABLE = 1 / 3
_UNRECORDED = "the rows hold it only as probabilities"


class MeasuredModel(NamedTuple):
    """One ``is_narrowed`` if it was repaired to have smaller gaps than the features explain."""

    state: State
    measurement: Measurement
    is_narrowed: bool = False


def with_gaps(
    evaluation: EvaluationSpec,
    models: Sequence[MeasuredModel],
    sample: Sample,
    study: ProxyStudy | None,
    pool: WorkerPool,
) -> list[Measurement]:
    """Each model's measurement with the parts of its gaps. The proxy parts need a ``study``.

    With those, the parts are sums over all the measured rows. The sample only settles the cuts,
    and what the references' own errors add to an interval.
    """
    if not evaluation.variants.sensitive:
        return [each.measurement for each in models]
    rows = sample.by_group
    gaps = [_Gaps(evaluation, each, rows, pool) for each in models]
    if study is None or not gaps[0].parts or study.references is None:
        return [each.measurement(study) for each in gaps]
    predictions = study.predict(rows)
    judges = [_ProxyParts(study, each, predictions) for each in gaps]
    sums: Sequence[GapSums | None] = [None] * len(models)
    if not sample.is_whole:
        study.progress.stage("Splitting the gaps", len(evaluation.rows))
        work = SumGaps(
            [each.judged() for each in judges],
            study.predictor,
            evaluation.positive_class,
            sample.disclosed,
        )
        results = pool.map(Evaluator.perform, pool.cluster.share(work), evaluation.rows.after(0))
        sums = functools.reduce(
            lambda total, more: [*map(GapSums.plus, total, more)], study.progress.counting(results)
        )
    return [judge.measurement(own) for judge, own in zip(judges, sums, strict=True)]


class _Gaps:
    """One model's gaps. ``parts`` has those of recorded attributes, with their direct parts."""

    def __init__(
        self, evaluation: EvaluationSpec, model: MeasuredModel, sample: Rows, pool: WorkerPool
    ) -> None:
        task, variants, measured = evaluation.task, evaluation.variants, model.measurement
        self.model, self.sample = model, sample
        self._variants = variants
        is_neutral = len(measured.ignored) == len(variants.sensitive)
        self.scorer = NeutralScorer(model.state)
        if not is_neutral:
            self.scorer = NeutralScorer.averaging(model.state, variants, sample)
        (scores,) = pool.map(Evaluator.perform, self.scorer, [sample])
        self.distribution = ScoreDistribution(task, scores, sample, evaluation.positive_class)
        own, weights = (
            task.outcomes(scores.predictions, evaluation.positive_class),
            sample.weights_or_ones,
        )
        #: The outcomes of its neutral score.
        self.neutral = own if is_neutral else self.distribution.outcomes()
        self.limit = proxy_limit(own, weights, is_regression=task.is_regression)
        self.groups = recorded_groups(variants, sample)
        self._totals = dict(_totals(evaluation, measured, self.groups))
        self.set_direct(GroupMoments.of(own - self.neutral, self.groups, weights))

    def set_direct(self, direct: GroupMoments) -> None:
        self.parts = {
            pair: replace(gap, direct=direct.gap(pair))
            for pair, gap in self._totals.items()
            if gap.attribute not in self.model.measurement.estimated
        }

    def measurement(self, study: ProxyStudy | None) -> Measurement:
        measured, gaps = self.model.measurement, self.parts
        if study is not None:
            measured = replace(measured, proxy_limit=_rounded(self.limit))
        if study is not None and study.why_not is not None:
            gaps = {pair: replace(gap, untold=study.why_not) for pair, gap in gaps.items()}
        if self.model.is_narrowed:
            gaps = {pair: replace(gap, intended=_narrows(gap)) for pair, gap in gaps.items()}
        unrecorded = {pair: replace(gap, untold=_UNRECORDED) for pair, gap in self._totals.items()}
        kept = (
            gap
            for gap in (unrecorded | gaps).values()
            if gap.attribute in self._variants.names or not gap.untold or is_large(measured, gap)
        )
        measured = replace(measured, gaps=tuple(kept))
        return replace(measured, warnings=(*measured.warnings, *proxy_notices(measured)))


class _ProxyParts:
    """One model's gaps before the references, which have these ``predictions`` for the sample."""

    def __init__(self, study: ProxyStudy, gaps: _Gaps, predictions: ReferencePredictions) -> None:
        assert study.references is not None
        self._study, self._references = study, study.references
        self._gaps, self._predictions = gaps, predictions
        self._untold = {
            pair: why_unidentified(self._references, pair, gaps.groups) for pair in gaps.parts
        }
        self._estimator = GapEstimator(
            self._references,
            predictions,
            gaps.groups,
            gaps.distribution.weights,
            [pair for pair, reason in self._untold.items() if reason is None],
            gaps.distribution.mean_outcome,
        )

    def judged(self) -> JudgedModel:
        gaps = self._gaps
        return JudgedModel(gaps.scorer, gaps.distribution.outcome_rule(), self._estimator.rules)

    def measurement(self, sums: GapSums | None) -> Measurement:
        """``sums`` are over all the rows, unless the sample holds them all."""
        study, gaps, distribution = self._study, self._gaps, self._gaps.distribution
        on_new_rows = distribution.as_on_new_rows(self._predictions.residuals).with_mean_outcome(
            distribution.mean_outcome
        )
        memorised = distribution.outcomes() - on_new_rows.outcomes()
        design_effect = study.design_effect(gaps.sample)
        if sums is None:
            parts = self._estimator.parts(gaps.neutral, memorised, design_effect)
        else:
            gaps.set_direct(sums.direct)
            # In all the rows, each has that many times as many copies as in the sample.
            copies = (design_effect - 1) * sums.excess.everyone.rows / len(gaps.sample)
            parts = self._estimator.parts_of_sums(
                sums.excess, sums.disagreement, memorised, 1 + copies
            )
        gaps.parts = self._with_parts(parts, has_memorised=bool(memorised.any()))
        measured = gaps.measurement(study)
        if np.average(abs(memorised), weights=gaps.sample.people) > gaps.limit:
            measured = replace(measured, warnings=(*measured.warnings, MEMORISED))
        names = enumerate(study.evaluation.variants.names)
        aucs = {name: self._references.predictability(index) for index, name in names}
        known = {name: round(auc, 4) for name, auc in aucs.items() if auc is not None}
        return replace(measured, predictability=known)

    def _with_parts(self, parts: list[ProxyPart], *, has_memorised: bool) -> dict[GroupPair, Gap]:
        references, estimator = self._references, self._estimator
        notable = _NOTABLE * warned_part(self._gaps.model.measurement)
        gaps = {
            pair: replace(gap, untold=self._untold[pair]) for pair, gap in self._gaps.parts.items()
        }
        proxy_features = ProxyFeatures(
            self._study.evaluation.variants,
            references.inputs,
            self._gaps.sample,
            self._gaps.distribution.values,
            self._predictions.neutral,
        )
        for pair, part, contrast in zip(estimator.pairs, parts, estimator.contrasts, strict=True):
            gap = gaps[pair]
            if has_memorised and not references.can_distinguish(*pair):
                # No feature tells the group, so the model has only learnt these rows by heart.
                part = part._replace(memorised=part.value)
            value, low, high = map(_rounded, (part.value, *part.interval))
            is_notable = part.is_clear and abs(value) > notable
            gaps[pair] = replace(
                gap,
                proxy=value,
                proxy_low=low,
                proxy_high=high,
                remaining=gap.total - (gap.direct or 0) - value,
                carriers=proxy_features.of(contrast * np.sign(value)) if is_notable else (),
            )
        return gaps


def _narrows(gap: Gap) -> bool:
    """Whether the proxy part may only have narrowed the gap, and not opened one the other way."""
    if gap.proxy is None or gap.remaining is None or gap.proxy * gap.remaining >= 0:
        return False
    return min(abs(gap.proxy_low or 0), abs(gap.proxy_high or 0)) <= 2 * abs(gap.remaining)


def _totals(
    evaluation: EvaluationSpec, measured: Measurement, groups: Ints
) -> Iterator[tuple[GroupPair, Gap]]:
    """Each group's gap to the one that the user named, or else to its attribute's largest."""
    variants = evaluation.variants
    for column, own in enumerate(groups.T):
        attribute = attribute_name(variants, column)
        rates = measured.rates(attribute)
        if column < len(variants.sensitive):
            present = np.arange(len(band_names(variants.domain.axes[variants.sensitive[column]])))
        else:
            present, counts = np.unique(own[own >= 0], return_counts=True)
            # Half of the share that is learnt of, since the training rows have other shares.
            present = present[counts >= LEAST_INTERSECTION_SHARE / 2 * len(own)]
        numbers = dict(zip(group_names(variants, column, present), present.tolist(), strict=True))
        if not (rates := [each for each in rates if each.group in numbers]):
            continue
        named = evaluation.grouping.named_in(attribute)
        against = max(
            rates, key=lambda each: (each.group == named, not is_unstated(each.group), each.rows)
        )
        for rate in rates:
            if rate is against:
                continue
            total = (rate.selected or 0) - (against.selected or 0)
            gap = Gap(attribute=attribute, group=rate.group, against=against.group, total=total)
            yield GroupPair(column, numbers[rate.group], numbers[against.group]), gap


def _rounded(value: float) -> float:
    """The last digits of a matrix product differ with the number of threads."""
    return float(f"{value:.8g}")
