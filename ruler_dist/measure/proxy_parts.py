"""The parts of a gap between two groups, with every model set to one overall selection rate.

``direct`` is the model's gap less that of its neutral score. ``proxy`` is the neutral score's gap
less that of the references' neutral score. ``remaining`` is what the references leave.
"""

import functools
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.groups import (
    LEAST_INTERSECTION_SHARE,
    attribute_name,
    group_names,
    recorded_groups,
)
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.attribution.proxy_features import ProxyFeatures
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.gates.warnings import MEMORISED, is_large, proxy_notices, warned_part
from ruler_dist.measure.groups.reference import is_unstated
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.models.wrapper.weighting import Mean, representative_settings
from ruler_dist.proxies.gap_estimator import GapEstimator, GroupPair, proxy_limit, why_unidentified
from ruler_dist.proxies.references import References
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.results.measurement import Gap, Measurement
from ruler_dist.runtime.pool import WorkerPool

# Below this share of the size that is warned of, no features are named as a part's carriers.
_NOTABLE = 1 / 3
_UNRECORDED = "the rows hold it only as probabilities"


def with_gaps(
    evaluation: EvaluationSpec,
    state: State,
    measured: Measurement,
    sample: Rows,
    study: ProxyStudy | None,
    pool: WorkerPool,
    *,
    is_narrowed: bool = False,
) -> Measurement:
    """The measurement with the parts of its gaps. The proxy parts need a ``study``.

    A model ``is_narrowed`` if it was repaired to have smaller gaps than the features explain.
    """
    task, variants = evaluation.task, evaluation.variants
    if not variants.sensitive:
        return measured
    is_neutral = len(measured.ignored) == len(variants.sensitive)
    (scores,) = pool.map(Evaluator.perform, functools.partial(_score, state, is_neutral), [sample])
    distribution = ScoreDistribution(task, scores, sample, evaluation.positive_class)
    own = task.outcomes(scores.predictions, evaluation.positive_class)
    neutral = own if is_neutral else distribution.outcomes()
    groups = recorded_groups(variants, sample)
    totals = dict(_totals(evaluation, measured, groups))
    gaps = {
        pair: replace(gap, direct=_gap(own - neutral, distribution.weights, groups, pair))
        for pair, gap in totals.items()
        if gap.attribute not in measured.estimated
    }
    references = study.references if study is not None and gaps else None
    notices = []
    if study is not None:
        limit = proxy_limit(own, distribution.weights, is_regression=task.is_regression)
        measured = replace(measured, proxy_limit=_rounded(limit))
    if study is not None and references is not None:
        judged = _ProxyParts(study, references, sample, groups)
        gaps = judged.with_proxy_parts(
            gaps, distribution, neutral, _NOTABLE * warned_part(measured)
        )
        if judged.memorised > limit:
            notices.append(MEMORISED)
        aucs = {
            name: references.predictability(attribute_index)
            for attribute_index, name in enumerate(variants.names)
        }
        known = {name: round(auc, 4) for name, auc in aucs.items() if auc is not None}
        measured = replace(measured, predictability=known)
    elif study is not None:
        gaps = {pair: replace(gap, untold=study.why_not) for pair, gap in gaps.items()}
    if is_narrowed:
        gaps = {pair: replace(gap, intended=_narrows(gap)) for pair, gap in gaps.items()}
    unrecorded = {pair: replace(gap, untold=_UNRECORDED) for pair, gap in totals.items()}
    kept = (
        gap
        for gap in (unrecorded | gaps).values()
        if gap.attribute in variants.names or not gap.untold or is_large(measured, gap)
    )
    measured = replace(measured, gaps=tuple(kept))
    return replace(measured, warnings=(*measured.warnings, *proxy_notices(measured), *notices))


class _ProxyParts:
    """A sample of the measured rows, and their ``groups``, before the references."""

    #: By how much a row's outcome differs, on average, for the model having learnt from it.
    memorised: float

    def __init__(
        self, study: ProxyStudy, references: References, sample: Rows, groups: Ints
    ) -> None:
        self._variants = study.evaluation.variants
        self._design_effect = study.design_effect(sample)
        self._references = references
        self._sample = sample
        self._groups = groups
        self._predictions = study.predict(sample, groups)

    def with_proxy_parts(
        self,
        gaps: dict[GroupPair, Gap],
        distribution: ScoreDistribution,
        outcomes: Doubles,
        notable: float,
    ) -> dict[GroupPair, Gap]:
        """``outcomes`` are those of the model's neutral score, whose ``distribution`` this is."""
        references, predictions, groups = self._references, self._predictions, self._groups
        gaps = {
            pair: replace(gap, untold=why_unidentified(references, pair, groups))
            for pair, gap in gaps.items()
        }
        pairs = [pair for pair, gap in gaps.items() if gap.untold is None]
        estimator = GapEstimator(
            references, predictions, groups, distribution.weights, pairs, distribution.mean_outcome
        )
        on_new_rows = distribution.as_on_new_rows(predictions.residuals).with_mean_outcome(
            distribution.mean_outcome
        )
        memorised = distribution.outcomes() - on_new_rows.outcomes()
        self.memorised = float(abs(memorised).mean())
        parts = estimator.parts(outcomes, memorised, self._design_effect)
        proxy_features = ProxyFeatures(
            self._variants,
            references.inputs,
            self._sample,
            distribution.values,
            predictions.neutral,
        )
        for pair, part, contrast in zip(pairs, parts, estimator.contrasts, strict=True):
            gap = gaps[pair]
            if memorised.any() and not references.can_distinguish(*pair):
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


def _score(state: State, is_neutral: bool, replica: Predictor, sample: Rows) -> Scores:
    replica.load(state)
    logits, predictions = replica.outputs(sample.features)
    if is_neutral:
        task = replica.task
        return Scores(logits, predictions, task.logits_of(task.scores(logits)))
    variants = replica.variants
    values, shares = representative_settings(variants, sample)
    table = variants.completed(variants.settings(variants.sensitive, values))
    return Scores(
        logits, predictions, Mean(replica, variants).logits(sample.features, table, shares)
    )


def _gap(values: Doubles, weights: Doubles, groups: Ints, pair: GroupPair) -> float:
    """The difference between two groups' means, or 0 if the sample lacks one of them."""
    means = []
    for group in (pair.group, pair.against):
        is_in = groups[:, pair.attribute_index] == group
        if not weights[is_in].any():
            return 0
        means.append(np.average(values[is_in], weights=weights[is_in]))
    return float(means[0] - means[1])


def _rounded(value: float) -> float:
    """The last digits of a matrix product differ with the number of threads."""
    return float(f"{value:.8g}")
