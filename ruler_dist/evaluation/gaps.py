"""The parts of a gap between two groups, with every model set to one overall selection rate.

``direct`` is the model's gap less that of its neutral score. ``proxy`` is the neutral score's gap
less that of the references' neutral score. ``remaining`` is what the references leave.
"""

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.objectives import Loss
from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.core.errors import refuse
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task, log_probabilities, per_class
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.evaluation.group_warnings import proxy_notices, scale_of
from ruler_dist.evaluation.groups import group_of, groups_of
from ruler_dist.evaluation.measurement import Gap, Measurement
from ruler_dist.evaluation.score_sketch import ScoreSketch
from ruler_dist.evaluation.spec import EvaluationSpec
from ruler_dist.networks.mlp import State
from ruler_dist.neutral.references import (
    TRAINING_ROWS,
    SmallNetwork,
    bounded,
    neutral_table,
    reference_for,
    train_reference,
)
from ruler_dist.neutral.score import complete
from ruler_dist.neutral.weighting import averaged, representative_settings
from ruler_dist.runtime.pool import WorkerPool

_REFERENCES, _MOST_TOLD_GROUPS, _CARRIERS = 5, 12, 3
#: The labelled rows without which no reference is trained.
LEAST_ROWS = 20
# A part below this share is too small to ask which features carry it.
_NOTABLE = 0.01


class References(NamedTuple):
    """The references' neutral logits for a sample: ``each`` network's, and one of them all.

    ``predictability`` has the AUC with which the model's other inputs tell each attribute.
    """

    each: list[Doubles]
    together: Doubles
    predictability: dict[str, float]


def train_references(
    evaluation: EvaluationSpec, sample: Rows, training: Rows | None, pool: WorkerPool
) -> References:
    """Side by side, on the ``training`` rows or, without any, each on four fifths of the sample.

    ``together`` never judges a row by a network that was trained on it.
    """
    stream, attributes = seeded(evaluation.seed, "references"), evaluation.variants.sensitive
    rows = sample if training is None else training.sample(TRAINING_ROWS, stream)
    folds = stream.child("folds").shuffled(len(rows), 0, len(rows)) % _REFERENCES
    if np.count_nonzero(rows.labelled) < LEAST_ROWS:
        refuse(
            "Measuring proxies needs more rows with labels. Set data.label, or add rows.", "usage"
        )
    work = pool.cluster.share(_Training(rows, folds, sample, stream))
    tasks = [*range(_REFERENCES), *(-1 - place for place in attributes)]
    done = list(pool.map(Evaluator.perform, work, tasks))
    each, told = done[:_REFERENCES], zip(evaluation.variants.names, done[_REFERENCES:], strict=True)
    together = (
        np.array(each)[folds, np.arange(len(rows))] if training is None else np.mean(each, axis=0)
    )
    return References(each, together, {name: auc for name, auc in told if auc is not None})


@dataclass(frozen=True)
class _Training:
    rows: Rows
    folds: Ints
    sample: Rows
    stream: Stream

    def __call__(self, replica: Predictor, number: int) -> Any:
        """Reference ``number`` or, for -1 - n, how well feature n is predicted."""
        return (
            self._reference(replica, number)
            if number >= 0
            else self._predictability(replica, -1 - number)
        )

    def _reference(self, replica: Predictor, number: int) -> Doubles:
        network = reference_for(replica, self.rows)
        state = train_reference(network, self.rows[self.folds != number], self.stream.child(number))
        variants = network.spec.variants
        values, shares = neutral_table(variants, self.sample)
        table = complete(variants, variants.settings(variants.sensitive, values))
        return averaged(
            network.replica(state), bounded(self.sample.features, replica.domain), table, shares
        )

    def _predictability(self, replica: Predictor, place: int) -> float | None:
        groups = group_of(replica.domain.axes[place], self.rows.features[:, place])
        largest = np.argsort(-np.bincount(groups), kind="stable")
        groups = np.minimum(np.argsort(largest)[groups], _MOST_TOLD_GROUPS - 1)
        outputs, held = max(2, int(groups.max()) + 1), self.folds == 0
        network = SmallNetwork.of(replica.variants, Task(), self.rows.features, outputs, blind=True)
        learnt = Rows.unlabelled(self.rows.features[~held])
        state = network.train(
            learnt, groups[~held, None], Loss.CROSS_ENTROPY, self.stream, share=0.25
        )
        logits = network.replica(state).logits(bounded(self.rows.features[held], replica.domain))
        are_right = groups[held, None] == np.arange(outputs)
        auc = ScoreSketch.of(log_probabilities(logits), are_right, np.ones(len(logits))).auc
        return auc and round(auc, 4)


def with_gaps(
    evaluation: EvaluationSpec,
    state: State,
    measured: Measurement,
    sample: Rows,
    references: References | None,
    pool: WorkerPool,
) -> Measurement:
    """The measurement with the parts of its gaps. The proxy parts need ``references``."""
    is_neutral = len(measured.ignored) == len(evaluation.variants.sensitive)
    work = functools.partial(_score, state, is_neutral)
    ((predictions, neutral),) = pool.map(Evaluator.perform, work, [sample])
    task, variants = evaluation.task, evaluation.variants
    focus = 1 if task.is_regression else evaluation.focus
    own = task.outcomes(predictions, focus)

    def levelled(logits: Doubles) -> Doubles:
        return (
            _ranks(logits, focus)
            if task.is_regression
            else _selection(_ranks(logits, focus), own.mean())
        )

    fair, gaps = own if is_neutral else levelled(neutral), []
    wanted = [] if references is None else [*map(levelled, (references.together, *references.each))]
    carried = references and _Carriers(
        evaluation, sample, _ranks(neutral, focus), _ranks(references.together, focus)
    )
    for place, attribute in zip(variants.sensitive, variants.names, strict=True):
        if not (rates := measured.rates(attribute)):
            continue
        named = evaluation.grouping.named.get(attribute)
        largest = max(rates, key=lambda each: (each.group == named, each.rows))
        axis = variants.domain.axes[place]
        names = {name: number for number, name in enumerate(band_names(axis))}
        groups = groups_of(variants, place, sample)
        for rate in (each for each in rates if each is not largest):
            sides = groups == names[rate.group], groups == names[largest.group]
            total = (rate.selected or 0) - (largest.selected or 0)
            gap = Gap(
                attribute=attribute,
                group=rate.group,
                against=largest.group,
                total=total,
                direct=_gap(own - fair, sides)[0],
            )
            if carried and sides[0].any():
                proxy, variance = _gap(fair - wanted[0], sides)
                spread = np.var([_gap(each, sides)[0] for each in wanted[1:]], ddof=1)
                reach = 1.96 * math.sqrt(variance + spread)
                is_notable = abs(proxy) > max(reach, _NOTABLE * scale_of(measured))
                gap = replace(
                    gap,
                    proxy=proxy,
                    proxy_low=proxy - reach,
                    proxy_high=proxy + reach,
                    remaining=total - gap.direct - proxy,
                )
                gap = replace(gap, carriers=carried.of(sides, proxy)) if is_notable else gap
            gaps.append(gap)
    told = {} if references is None else references.predictability
    measured = replace(measured, gaps=tuple(gaps), predictability=told)
    return replace(measured, warnings=(*measured.warnings, *proxy_notices(measured)))


def _score(
    state: State, is_neutral: bool, replica: Predictor, sample: Rows
) -> tuple[Ints, Doubles]:
    """A model's predictions, and the logits of its neutral score."""
    replica.load(state)
    logits, predictions = replica.outputs(sample.features)
    if not is_neutral:
        variants, (values, shares) = (
            replica.variants,
            representative_settings(replica.variants, sample),
        )
        table = complete(variants, variants.settings(variants.sensitive, values))
        logits = averaged(replica, sample.features, table, shares)
    return predictions, logits


def _ranks(logits: Doubles, focus: int) -> Doubles:
    """By how much the focus class leads. For one output and a focus of 1, that is the output."""
    logits = per_class(logits)
    return np.asarray(logits[:, focus] - np.delete(logits, focus, axis=1).max(axis=1))


def _selection(ranks: Doubles, share: float) -> Doubles:
    """1 for the highest ``share`` of the rows. Those that tie at the edge share what is left."""
    wanted = share * len(ranks)
    edge = np.sort(ranks)[min(len(ranks) - 1, len(ranks) - math.ceil(wanted - 1e-6))]
    above, level = ranks > edge, ranks == edge
    return np.asarray(above + level * (wanted - above.sum()) / level.sum())


def _gap(values: Doubles, sides: tuple[Mask, Mask]) -> tuple[float, float]:
    """The difference between two groups' means, and its variance from sample to sample."""
    own, other = (values[each] for each in sides)
    if not (len(own) and len(other)):
        return 0, 0
    # A group of a few rows that all agree is no surer than the rows as a whole.
    variance = sum(max(each.var(), values.var()) / len(each) for each in (own, other))
    return float(own.mean() - other.mean()), float(variance)


class _Carriers:
    """A linear fit, on the model's other inputs, of how its score departs from the references'."""

    def __init__(
        self, evaluation: EvaluationSpec, sample: Rows, own: Doubles, wanted: Doubles
    ) -> None:
        variants = evaluation.variants
        encoding = SmallNetwork.of(
            variants, evaluation.task, sample.features, 1, blind=True
        ).spec.encoding
        inputs = encoding.encode(bounded(sample.features, variants.domain)).astype(np.float32)
        self._inputs, self._sources, self._names = (
            inputs - inputs.mean(axis=0),
            encoding.source,
            variants.domain.names,
        )
        own, wanted = (
            np.argsort(np.argsort(each, kind="stable")) / len(each) for each in (own, wanted)
        )
        self._departure = (own - wanted).astype(np.float32)

    @cached_property
    def _slopes(self) -> Doubles:
        from scipy.sparse.linalg import lsqr

        return np.asarray(
            lsqr(self._inputs, self._departure, damp=len(self._inputs) ** 0.5 / 30, iter_lim=50)[0]
        )

    def of(self, sides: tuple[Mask, Mask], proxy: float) -> tuple[str, ...]:
        own, other = (self._inputs[each].mean(axis=0) for each in sides)
        parts = np.bincount(self._sources, self._slopes * (own - other) * np.sign(proxy))
        largest = np.argsort(-parts)[:_CARRIERS]
        return tuple(self._names[n] for n in largest if parts[n] > np.maximum(parts, 0).sum() / 10)
