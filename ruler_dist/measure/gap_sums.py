"""The sums from which the parts of gaps follow, taken by the workers over all measured rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.domain.groups import recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.row_counts import counted_rows, pieces
from ruler_dist.models.wrapper.weighting import Mean, representative_settings
from ruler_dist.proxies.gap_estimator import GroupMoments
from ruler_dist.proxies.references import ReferencePredictor
from ruler_dist.proxies.score_distribution import OutcomeRule, values_of
from ruler_dist.stats.slice_disclosure import Disclosed


class NeutralScorer(NamedTuple):
    """A model's own scores, and their mean over some settings of the attributes.

    There is no ``table`` of those for a model that ignores the attributes.
    """

    state: State
    table: Floats | None = None
    shares: Doubles | None = None

    @classmethod
    def averaging(cls, state: State, variants: Variants, sample: Rows) -> "NeutralScorer":
        values, shares = representative_settings(variants, sample)
        return cls(state, variants.completed(variants.settings(variants.sensitive, values)), shares)

    def __call__(self, replica: Predictor, rows: Rows) -> Scores:
        replica.load(self.state)
        logits, predictions = replica.outputs(rows.features)
        if self.table is None or self.shares is None:
            return Scores(logits, predictions, replica.task.logits_of(replica.task.scores(logits)))
        neutral = Mean(replica, replica.variants).logits(rows.features, self.table, self.shares)
        return Scores(logits, predictions, neutral)


class JudgedModel(NamedTuple):
    """With the rules that give its mean outcome: for its neutral score, and for the references."""

    scorer: NeutralScorer
    rule: OutcomeRule
    reference_rules: tuple[OutcomeRule, OutcomeRule]


class GapSums(NamedTuple):
    """``direct`` is of a model's outcomes less its neutral score's. See ``GapEstimator``."""

    direct: GroupMoments
    excess: GroupMoments
    disagreement: GroupMoments

    @classmethod
    def none(cls) -> "GapSums":
        return cls(GroupMoments(), GroupMoments(), GroupMoments())

    def plus(self, other: "GapSums") -> "GapSums":
        return GapSums(*(own + more for own, more in zip(self, other, strict=True)))


@dataclass(frozen=True)
class SumGaps:
    """A worker's task. The references predict each row once, for all the ``models``."""

    models: list[JudgedModel]
    references: ReferencePredictor
    positive_class: int
    disclosed: Disclosed

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> list[GapSums]:
        totals = [GapSums.none() for _ in self.models]
        for rows in pieces(counted_rows(task, replica.variants, self.disclosed), replica.classes):
            totals = [*map(GapSums.plus, totals, self._sums(replica, rows))]
        return totals

    def _sums(self, replica: Predictor, rows: Rows) -> Iterable[GapSums]:
        task, groups = replica.task, recorded_groups(replica.variants, rows)
        predictions, transform = self.references(rows), self.references.transform
        for scorer, rule, (of_first, of_second) in self.models:
            scores = scorer(replica, rows)
            own = neutral = task.outcomes(scores.predictions, self.positive_class)
            if scorer.table is not None:
                neutral = rule(values_of(task, scores.neutral, self.positive_class))
            first = of_first(transform.values(predictions.neutral))
            second = of_second(transform.values(predictions.second_opinion))
            differences = own - neutral, neutral - first, first - second
            yield GapSums(*(GroupMoments.of(d, groups, rows.weights_or_ones) for d in differences))
