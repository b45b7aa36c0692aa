"""The backend of a wrapper, around the replica of any other backend."""

import numpy as np

from ruler_dist.core.arrays import Array, Floats, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.task import not_finite
from ruler_dist.engines.base import Findings, Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.models.wrapper.score import Averaging, NeutralScore, unwrap


class WrapperBackend(Predictor):
    """It gives the neutral score. Until it has an averaging, it answers as the model itself."""

    def __init__(self, inner: Predictor, averaging: Averaging | None = None) -> None:
        super().__init__(inner.spec)
        self.inner, self.has_own_rule, self.has_scores = inner, inner.has_own_rule, inner.has_scores
        self._use(averaging)

    def load(self, state: State) -> None:
        own, averaging = unwrap(state)
        self.inner.load(own)
        self._use(averaging)

    def logits(self, rows: Floats) -> Array:
        if self.score is None:
            return self.inner.logits(rows)
        return np.concatenate([self._mean(self.score, part) for part in self._parts(rows)])

    def predict(self, rows: Floats) -> Array:
        if self.score is None:
            return self.inner.predict(rows)
        return np.concatenate([self._decided(self.score, part) for part in self._parts(rows)])

    def outputs(self, rows: Floats) -> tuple[Array, Array]:
        if self.score is None:
            return self.inner.outputs(rows)
        logits = self.logits(rows)
        return logits, self.predict(rows) if self._votes else self.score.task.decide(logits)

    def variant_logits(self, rows: Floats, table: Floats) -> Array:
        if self.score is None:
            return self.inner.variant_logits(rows, table)
        if self._ignores_all:
            return np.repeat(self.logits(rows)[None], len(table), axis=0)
        return self.varied(self.logits, rows, table, self.variants_per_call)

    def variant_predictions(self, rows: Floats, table: Floats) -> Array:
        if self.score is None:
            return self.inner.variant_predictions(rows, table)
        if self._ignores_all:
            return np.repeat(self.predict(rows)[None], len(table), axis=0)
        return self.varied(self.predict, rows, table, self.variants_per_call)

    def shifted_predictions(self, rows: Floats, table: Floats) -> Array:
        if self.score is None:
            return self.inner.shifted_predictions(rows, table)
        if self._ignores_all:
            return self.variant_predictions(rows, table)
        return super().shifted_predictions(rows, table)

    def proven_predictions(self, rows: Floats) -> Array:
        if self.score is None:
            return self.inner.proven_predictions(rows)
        return super().proven_predictions(rows)

    def own_idis(self, rows: Array) -> tuple[Array, Array] | None:
        return self.inner.own_idis(rows) if self.score is None else None

    def own_findings(self, rows: Floats) -> Findings | None:
        return self.inner.own_findings(rows) if self.score is None else None

    def own_draw_counts(self, stream: Stream, start: int, stop: int) -> tuple[Ints, Ints] | None:
        return self.inner.own_draw_counts(stream, start, stop) if self.score is None else None

    def _use(self, averaging: Averaging | None) -> None:
        self.score: NeutralScore | None = None
        if averaging is None:
            return
        self.score = score = NeutralScore(averaging, self.domain, self.task)
        variants = self.variants
        self._ignores_all = all(score.ignores(variants, each) for each in variants.sensitive)
        # A model with a rule of its own keeps its answer wherever all settings agree on it.
        self._votes = self.inner.has_own_rule and averaging.correction is None
        self._rows_at_once = self.rows_per_call(len(score.table))

    def _parts(self, rows: Floats) -> list[Floats]:
        size = self._rows_at_once
        return [rows[at : at + size] for at in range(0, max(1, len(rows)), size)]

    def _mean(self, score: NeutralScore, rows: Floats) -> Array:
        varied = self.inner.logits_under(score.variants, rows, score.table)
        if not np.isfinite(varied).all():
            raise not_finite()
        return score.logits(varied, rows)

    def _decided(self, score: NeutralScore, rows: Floats) -> Array:
        if not self._votes:
            return score.task.decide(self._mean(score, rows))
        votes = self.inner.predictions_under(score.variants, rows, score.table)
        decided, are_split = votes[0].astype(np.int64), self.task.differ(votes[0], votes)
        if are_split.any():
            decided[are_split] = score.task.decide(self._mean(score, rows[are_split]))
        return decided
