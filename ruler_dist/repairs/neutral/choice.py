"""Choosing a model's neutral score on the workers: for ``neutral``, and for ``alternatives``."""

import functools
from dataclasses import dataclass

import numpy as np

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
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.runtime.pool import WorkerPool

# The rows of one task for a worker.
_SCORED_AT_ONCE = 32_768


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
    """The averaging is ``fitted`` on the ``judged`` ones among some ``training`` rows."""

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
        self.training = data.training if data.study is None else data.study.rows
        self.validation = data.validation.sample(SAMPLE_ROWS, stream.child("checked"))
        # The total of an amount is much less sure than a share, so more rows go to keep it.
        is_amount = self.training.labels.dtype.kind == "f" and data.study is not None
        count = len(self.training)
        # A smaller sample would also lose the rows that were drawn for small groups.
        if not is_amount and self.training.sampling_weights is None:
            count = min(SAMPLE_ROWS, count)
        self.judged_indices = np.sort(stream.child("judged").shuffled(len(self.training), 0, count))
        self.judged = self.training[self.judged_indices]
        work = functools.partial(original.fit, without)
        self.fitted: FittedScore = next(pool.map(Evaluator.perform, work, [self.judged]))

    def scores(self, rows: Rows) -> Scores:
        work = functools.partial(self.original.scores, self.fitted.averaging)
        parts = (rows[at : at + _SCORED_AT_ONCE] for at in range(0, len(rows), _SCORED_AT_ONCE))
        scored = self._pool.map(Evaluator.perform, self._pool.cluster.share(work), parts)
        return Scores(*map(np.concatenate, zip(*scored, strict=True)))
