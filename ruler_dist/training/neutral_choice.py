"""Choosing a model's neutral score on the workers: for ``neutral``, and for ``alternatives``."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.base import Predictor
from ruler_dist.core.arrays import Doubles
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.evaluation.proxy_study import ProxyStudy
from ruler_dist.networks.mlp import State
from ruler_dist.neutral.backend import WrapperBackend
from ruler_dist.neutral.scale import Scores, corrected
from ruler_dist.neutral.score import Averaging, NeutralScore
from ruler_dist.neutral.weighting import SAMPLE_ROWS, FittedScore, MarginMean, Mean, fit_averaging
from ruler_dist.runtime.pool import WorkerPool


class Survey(NamedTuple):
    """Some ``training`` and ``validation`` rows, and the ``study`` of proxies, if there is one."""

    training: Rows
    validation: Rows
    study: ProxyStudy | None = None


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
        data: Survey,
        stream: Stream,
        pool: WorkerPool,
    ) -> None:
        self.original, self._study, self._pool = original, data.study, pool
        self.training = data.training if data.study is None else data.study.rows
        self.validation = data.validation.sample(SAMPLE_ROWS, stream.child("checked"))
        # The total of an amount is much less sure than a share, so more rows go to keep it.
        is_amount = self.training.labels.dtype.kind == "f" and data.study is not None
        count = len(self.training) if is_amount else min(SAMPLE_ROWS, len(self.training))
        self._places = np.sort(stream.child("judged").shuffled(len(self.training), 0, count))
        self.judged = self.training[self._places]
        work = functools.partial(original.fit, without)
        self.fitted: FittedScore = next(pool.map(Evaluator.perform, work, [self.judged]))

    def scores(self, rows: Rows) -> Scores:
        work = functools.partial(self.original.scores, self.fitted.averaging)
        scores: Scores = next(self._pool.map(Evaluator.perform, work, [rows]))
        return scores

    def without_proxies(self) -> Averaging:
        assert self._study is not None
        correction = self._study.correction(self.fitted, self._places, self.validation, self.scores)
        return replace(self.fitted.averaging, correction=correction)

    def with_ratio(self, averaging: Averaging, target: float) -> Averaging:
        """With its correction carried on until every group of the validation rows reaches it."""
        assert self._study is not None
        if not self.shortfall(averaging, target):
            return averaging
        correction = self._study.carried_on(
            averaging.correction, target, self.fitted.task, self.validation, self._validation_scores
        )
        return replace(averaging, correction=correction)

    def shortfall(self, averaging: Averaging, target: float) -> float:
        """By how much the lowest ratio of the validation rows misses a target."""
        assert self._study is not None
        study, rows, task = self._study, self.validation, self.fitted.task
        logits = self._validation_scores.neutral
        logits = corrected(logits, averaging.correction, rows.features, study.names)
        return study.ratios(rows).shortfall(target, task.outcomes(task.decide(logits), study.focus))

    @functools.cached_property
    def _validation_scores(self) -> Scores:
        return self.scores(self.validation)
