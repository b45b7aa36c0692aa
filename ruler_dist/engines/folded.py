"""The backend for a module that folds: the fused kernels score it, and torch does all else."""

from dataclasses import replace

import numpy as np

from ruler_dist.core.arrays import Array, Floats
from ruler_dist.domain.variants import trial_rows
from ruler_dist.engines.fused.backend import FusedBackend
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.torch.folding import Folding
from ruler_dist.engines.spec import ModelSpec, ModuleSpec
from ruler_dist.engines.torch.backend import TorchBackend
from ruler_dist.engines.torch.failures import blaming

_CHECKED_ROWS = 128
_CHECKED_SETTINGS = 16


def folded_copy_agrees(spec: ModelSpec, state: State, rows: Floats) -> bool:
    """Whether a module's folded copy, if one is used, scores some real rows as the module does."""
    module = spec.architecture
    if not (isinstance(module, ModuleSpec) and module.folding) or spec.placement.engine == "torch":
        return True
    on_cpu = replace(spec, placement=replace(spec.placement, device="cpu"))
    replica = FoldedBackend(on_cpu, module, module.folding)
    replica.load(state)
    return replica.is_folded and replica.agrees_on(rows)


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
        with blaming("The model"):
            weights = self._folding.weights(self._module)
        self._fused.load(weights)
        self.is_folded = self.agrees_on(self._trial)

    def agrees_on(self, rows: Floats) -> bool:
        """Whether the copy scores as the module: for some rows, and a spread of settings."""
        rows = rows[self._folding.holds(self.domain, rows)]
        table = self.variants.full_table
        spread = np.unique(np.linspace(0, len(table) - 1, _CHECKED_SETTINGS).astype(np.int64))
        table = self.variants.with_itself(table[spread])
        own = self.task.scores(self.varied(super().logits, rows, table, self._chunk))
        folded = self.task.scores(self._fused.variant_logits(rows, table))
        return bool(abs(own - folded).max(initial=0) <= 2e-5 * abs(own).max(initial=0))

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

    def own_idis(self, rows: Array) -> tuple[Array, Array] | None:
        return self._fused.own_idis(rows) if self._fits(rows) else None

    def _fits(self, rows: Array) -> bool:
        if not (self.is_folded and isinstance(rows, np.ndarray)):
            return False
        return bool(self._folding.holds(self.domain, rows).all())
