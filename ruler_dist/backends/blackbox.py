"""The engine for a model that only answers."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ruler_dist.backends.base import Adam, Batches, BlackBoxSpec, Engine, ModelSpec
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.errors import InputError
from ruler_dist.models.mlp import State

_CHUNK_ROWS = 65_536


class BlackBoxBackend(Engine):
    def __init__(self, spec: ModelSpec) -> None:
        assert isinstance(spec.architecture, BlackBoxSpec)
        self._model, self._variants = spec.architecture, spec.variants
        self._chunk = spec.placement.chunk_rows or _CHUNK_ROWS
        self.threshold = spec.threshold

    def load(self, state: State) -> None:
        self._state = state

    def state(self) -> State:
        return self._state

    def logits(self, rows: Floats) -> Floats:
        none = np.empty((0, self._model.outputs))
        return np.concatenate([none, *map(self._model.scorer.logits, self._chunks(rows))])

    def predict(self, rows: Floats) -> Ints:
        decided = (self._model.scorer.decide(each, self.threshold) for each in self._chunks(rows))
        return np.concatenate([np.empty(0, np.int64), *decided])

    def variant_logits(self, rows: Floats, table: Floats) -> Floats:
        return self._varied(self.logits, rows, table)

    def variant_predictions(self, rows: Floats, table: Floats) -> NDArray[np.integer]:
        return self._varied(self.predict, rows, table)

    def _chunks(self, rows: Floats) -> list[Floats]:
        return [rows[at : at + self._chunk] for at in range(0, len(rows), self._chunk)]

    def _varied(self, ask: Callable[[Floats], Any], rows: Floats, table: Floats) -> NDArray[Any]:
        size, parts = max(1, self._chunk // max(1, len(rows))), []
        for settings in (table[at : at + size] for at in range(0, len(table), size)):
            copies = np.tile(rows, (len(settings), 1))
            parts.append(ask(self._variants.apply(copies, settings.repeat(len(rows), 0))))
        return np.concatenate(parts).reshape(len(table), len(rows), *parts[0].shape[1:])

    def loss_gradient(self, rows: Floats, labels: Ints) -> NoReturn:
        raise no_gradient()

    def start_training(self, adam: Adam, saved: State) -> NoReturn:
        raise no_gradient()

    def optimiser(self) -> NoReturn:
        raise no_gradient()

    def train(self, batches: Batches, rate: float) -> NoReturn:
        raise no_gradient()


def no_gradient() -> InputError:
    return InputError(
        "no_gradient",
        "This needs a torch model. An ONNX file or a function has no gradient: it can be measured, "
        "and searched with --strategy random, aequitas or data, but not repaired or attacked.",
    )
