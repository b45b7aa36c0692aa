"""The backend for a module that folds: the fused kernels score it, and torch does all else."""

from dataclasses import replace

import numpy as np

from ruler_dist.backends.fused.backend import FusedBackend
from ruler_dist.backends.torch.backend import TorchBackend
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.domain.variants import trial_rows
from ruler_dist.networks.folding import Folding
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import ModelSpec, ModuleSpec

_CHECKED_ROWS = 128


class FoldedBackend(TorchBackend):
    """Each folded copy is checked against the module. One that differs is not used."""

    def __init__(self, spec: ModelSpec, architecture: ModuleSpec, folding: Folding) -> None:
        super().__init__(spec, architecture)
        self._folding, self._loaded, self.is_folded = folding, State(), False
        self._fused = FusedBackend(
            replace(spec, encoding=folding.encoding), folding.mlp, folding.activations
        )
        self._trial = trial_rows(self.variants)[:_CHECKED_ROWS]

    def load(self, state: State) -> None:
        if self._loaded and all(
            np.array_equal(each, self._loaded[key]) for key, each in state.items()
        ):
            return
        super().load(state)
        self._loaded = {key: each.copy() for key, each in state.items()}
        self._fused.load(self._folding.weights(self._module))
        own, folded = (
            self.task.scores(each)
            for each in (super().logits(self._trial), self._fused.logits(self._trial))
        )
        self.is_folded = bool(abs(own - folded).max() <= 2e-5 * abs(own).max())

    def logits(self, rows: Array) -> Array:
        return self._fused.logits(rows) if self._fits(rows) else super().logits(rows)

    def variant_logits(self, rows: Array, table: Floats) -> Array:
        if self._fits(rows):
            return self._fused.variant_logits(rows, table)
        return super().variant_logits(rows, table)

    def variant_predictions(self, rows: Array, table: Floats) -> Array:
        if self._fits(rows):
            return self._fused.variant_predictions(rows, table)
        return super().variant_predictions(rows, table)

    def shifted_predictions(self, rows: Array, table: Floats) -> Array:
        if self._fits(rows):
            return self._fused.shifted_predictions(rows, table)
        return super().shifted_predictions(rows, table)

    def proven_predictions(self, rows: Array) -> Array:
        if self._fits(rows):
            return self._fused.proven_predictions(rows)
        return super().proven_predictions(rows)

    def _fits(self, rows: Array) -> bool:
        """An index outside its declared range has no column in the copy."""
        if not (self.is_folded and isinstance(rows, np.ndarray)):
            return False
        places = [place for place in self._folding.indexed if self.domain.is_number[place]]
        values, low, high = rows[:, places], self.domain.low[places], self.domain.high[places]
        return bool((values == np.clip(np.floor(values), low, high)).all())
