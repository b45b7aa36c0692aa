"""Choosing a model's neutral score on the workers: for ``neutral``, and for ``alternatives``."""

import functools
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ruler_dist.core.arrays import Doubles
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.models.wrapper.backend import WrapperBackend
from ruler_dist.models.wrapper.score import Averaging, NeutralScore
from ruler_dist.models.wrapper.weighting import (
    SAMPLE_ROWS,
    FittedScore,
    MarginMean,
    Mean,
    fit_averaging,
)
from ruler_dist.proxies.score_distribution import corrected
from ruler_dist.repairs.neutral.corrector import Corrector, ratios_of
from ruler_dist.repairs.neutral.min_ratio import Ratios
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.runtime.pool import WorkerPool

# A saved correction is rounded, so it aims this far above the ratio that was asked for.
_ROUNDING_MARGIN = 0.002


@dataclass(frozen=True)
class Original:
    """The model before its repair. With ``by_margins``, those are averaged, and not its scores."""

    state: State
    by_margins: bool

    def fit(self, without: tuple[str, ...], replica: Predictor, rows: Rows) -> FittedScore:
        replica = self.on(replica)
        mean = MarginMean if self.by_margins else Mean
        return fit_averaging(mean(replica, replica.variants.widened(without)), rows)

    def neutral(self, averaging: Averaging, replica: Predictor, rows: Rows) -> Doubles:
        """The neutral logits, before any correction."""
        replica = self.on(replica)
        score = NeutralScore(averaging, replica.domain, replica.task)
        mean = (MarginMean if self.by_margins else Mean)(replica, score.variants)
        return mean.logits(rows.features, score.table, score.weights)

    def scores(self, averaging: Averaging, replica: Predictor, rows: Rows) -> Scores:
        own = self.on(replica).outputs(rows.features)
        return Scores(*own, self.neutral(averaging, replica, rows))

    def on(self, replica: Predictor) -> Predictor:
        """A worker's replica with this state, outside any wrapper."""
        replica.load(self.state)
        return replica.inner if isinstance(replica, WrapperBackend) else replica


class NeutralChoice:
    """The averaging is ``fitted`` on training rows, and corrections are tried on ``validation``."""

    def __init__(
        self,
        original: Original,
        without: tuple[str, ...],
        data: RepairRows,
        stream: Stream,
        pool: WorkerPool,
    ) -> None:
        self.original = original
        self._pool = pool
        self._study = data.study
        self._without = without
        self.training = data.training if data.study is None else data.study.rows
        self.validation = data.validation.sample(SAMPLE_ROWS, stream.child("checked"))
        # The total of an amount is much less sure than a share, so more rows go to keep it.
        is_amount = self.training.labels.dtype.kind == "f" and data.study is not None
        count = len(self.training) if is_amount else min(SAMPLE_ROWS, len(self.training))
        self._indices = np.sort(stream.child("judged").shuffled(len(self.training), 0, count))
        self.judged = self.training[self._indices]
        work = functools.partial(original.fit, without)
        self.fitted: FittedScore = next(pool.map(Evaluator.perform, work, [self.judged]))

    def scores(self, rows: Rows) -> Scores:
        work = functools.partial(self.original.scores, self.fitted.averaging)
        scores: Scores = next(self._pool.map(Evaluator.perform, work, [rows]))
        return scores

    def without_proxies(self) -> Averaging:
        correction = self._corrector.removing_proxies(
            self.fitted, self._indices, self.validation, self.scores
        )
        return replace(self.fitted.averaging, correction=correction)

    def with_ratio(self, averaging: Averaging, min_ratio: float) -> Averaging:
        """With its correction carried on until every group of the validation rows reaches it."""
        target = min(min_ratio + _ROUNDING_MARGIN, (1 + min_ratio) / 2)
        if not self.shortfall(averaging, target):
            return averaging
        correction = self._corrector.reaching_ratio(
            averaging.correction, target, self.fitted.task, self.validation, self._validation_scores
        )
        return replace(averaging, correction=correction)

    def shortfall(self, averaging: Averaging, target: float) -> float:
        """By how much the lowest ratio of the validation rows misses a target."""
        corrector, rows, task = self._corrector, self.validation, self.fitted.task
        logits = self._validation_scores.neutral
        logits = corrected(logits, averaging.correction, rows.features, corrector.names)
        return self.ratios.shortfall(
            target, task.outcomes(task.decide(logits), corrector.positive_class)
        )

    @functools.cached_property
    def ratios(self) -> Ratios:
        """Those of the validation rows."""
        assert self._study is not None
        return ratios_of(self._study.evaluation, self.validation)

    @functools.cached_property
    def _corrector(self) -> Corrector:
        assert self._study is not None
        return Corrector(self._study, self._without)

    @functools.cached_property
    def _validation_scores(self) -> Scores:
        return self.scores(self.validation)
