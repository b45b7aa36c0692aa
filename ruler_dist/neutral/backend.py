"""The backend of a wrapper, around the replica of any other backend."""

from collections.abc import Callable

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.domain.task import not_finite
from ruler_dist.networks.mlp import State
from ruler_dist.neutral.score import Averaging, NeutralScore, unwrap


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
        return (
            self.inner.logits(rows)
            if self.score is None
            else self._average(self.score, rows, decides=False)[0]
        )

    def predict(self, rows: Floats) -> Array:
        return self.inner.predict(rows) if self.score is None else self.outputs(rows)[1]

    def outputs(self, rows: Floats) -> tuple[Array, Array]:
        return (
            self.inner.outputs(rows)
            if self.score is None
            else self._average(self.score, rows, decides=True)
        )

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
        return (
            self.inner.proven_predictions(rows)
            if self.score is None
            else super().proven_predictions(rows)
        )

    def _use(self, averaging: Averaging | None) -> None:
        self.score = score = (
            None if averaging is None else NeutralScore(averaging, self.domain, self.task)
        )
        sensitive = self.variants.sensitive
        self._ignores_all = score is not None and all(
            score.ignores(self.variants, a) for a in sensitive
        )
        if score is not None:
            # The inner replica varies the features of the config, which may not be the wrapper's.
            own = score.variants
            self._same = (own.varying, own.linked) == (self.variants.varying, self.variants.linked)

    def _average(self, score: NeutralScore, rows: Floats, *, decides: bool) -> tuple[Array, Array]:
        size, logits, predictions = max(1, self.variants_per_call // len(score.table)), [], []
        for part in (rows[at : at + size] for at in range(0, max(1, len(rows)), size)):
            varied = self._ask(score, part, self.inner.variant_logits, self.inner.logits)
            if not np.isfinite(varied).all():
                raise not_finite()
            logits.append(score.logits(varied, part))
            predictions.append(score.task.decide(logits[-1]))
            if decides and self.inner.has_own_rule and not score.correction:
                own = self._ask(score, part, self.inner.variant_predictions, self.inner.predict)
                predictions[-1] = np.where(self.task.differ(own[0], own), predictions[-1], own[0])
        return np.concatenate(logits), np.concatenate(predictions)

    def _ask(
        self,
        score: NeutralScore,
        rows: Floats,
        varied: Callable[..., Array],
        plain: Callable[..., Array],
    ) -> Array:
        if self._same:
            return varied(rows, score.table)
        return np.stack([plain(score.variants.apply(rows, each)) for each in score.table])
