"""The backend for a model that only answers."""

from typing import TYPE_CHECKING

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.core.arrays import Array, Floats, Ints
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import ModelSpec

if TYPE_CHECKING:
    from ruler_dist.models.caller import Caller

_CHUNK_ROWS = 65_536


class CallingBackend(Predictor):
    def __init__(self, spec: ModelSpec, model: "Caller") -> None:
        super().__init__(spec)
        self._model, self._chunk = model, spec.placement.chunk_rows or _CHUNK_ROWS
        self.has_own_rule = model.places is not None
        self.has_scores = model.scores is not None

    def load(self, state: State) -> None:
        """The model holds its own weights."""

    def logits(self, rows: Floats) -> Floats:
        none = np.empty((0, self._model.outputs))
        return np.concatenate([none, *map(self._model.logits, self._chunks(rows))])

    def predict(self, rows: Floats) -> Ints:
        decided = (self._model.decide(each, self.task) for each in self._chunks(rows))
        return np.concatenate([np.empty(0, np.int64), *decided])

    def variant_logits(self, rows: Floats, table: Floats) -> Array:
        return self.varied(self.logits, rows, table, self._chunk)

    def variant_predictions(self, rows: Floats, table: Floats) -> Array:
        return self.varied(self.predict, rows, table, self._chunk)

    def _chunks(self, rows: Floats) -> list[Floats]:
        return [rows[at : at + self._chunk] for at in range(0, len(rows), self._chunk)]
