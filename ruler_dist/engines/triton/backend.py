"""The Triton backend: fused kernels try the variants, and torch does all else."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from ruler_dist.core.arrays import Array, Floats, Ints
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.networks.mlp import MLP, Activation, State
from ruler_dist.engines.spec import ModelSpec, ModuleSpec
from ruler_dist.engines.torch.backend import TorchBackend
from ruler_dist.engines.torch.failures import within_memory
from ruler_dist.engines.triton.packing import Packing, fits

if TYPE_CHECKING:
    from ruler_dist.engines.triton.launches import Launches

_TRIAL_ROWS = 128
_TRIAL_SETTINGS = 16


class TritonBackend(TorchBackend):
    """The kernels are compared with torch at first use, and a folded copy at every change of
    weights. After any difference or failure, this is the torch backend.
    """

    def __init__(self, spec: ModelSpec, architecture: MLP | ModuleSpec) -> None:
        super().__init__(spec, architecture)
        self._folding = None if isinstance(architecture, MLP) else architecture.folding
        activations: Sequence[tuple[Activation, float]]
        if isinstance(architecture, MLP):
            mlp, activations, encoding = architecture, (), spec.encoding
        else:
            folding = architecture.folding
            assert folding is not None
            mlp, activations, encoding = folding.mlp, folding.activations, folding.encoding
        self._packing = Packing(mlp, activations, encoding, self.variants)
        self._may_launch = (
            fits(mlp, int(self._packing.varies.sum()))
            and bool(self.variants.sensitive)
            and not self.domain.is_double
        )
        self._launches: Launches | None = None
        self._loaded = State()

    @property
    def uses_kernels(self) -> bool:
        return self._launches is not None

    def load(self, state: State) -> None:
        if self._loaded and all(np.array_equal(v, self._loaded[k]) for k, v in state.items()):
            return
        super().load(state)
        self._loaded = {key: each.copy() for key, each in state.items()}
        if not self._may_launch:
            return
        if self._launches is not None and self._folding is None:
            self._launches.load(state)
            return
        # Until the comparison is over, every method answers from torch.
        launches, self._launches = self._launches, None
        try:
            launches = launches or self._new_launches()
            launches.load(self._folding.weights(self._module) if self._folding else state)
            self._compare(launches)
        except Exception as error:  # Triton, its compilers and the driver raise errors of any kind.
            self._may_launch = False
            logging.getLogger("ruler_dist").warning("Not using the Triton kernel: %s", error)
        else:
            self._launches = launches
        if not self.uses_kernels:
            self._graphs.clear()

    @within_memory("repair.block_rows")
    def variant_logits(self, rows: Array, table: Floats) -> Array:
        if self._launches is None or not self._holds(rows):
            return super().variant_logits(rows, table)
        logits = self._launches.variant_logits(self._tensor(rows), self._table(rows, table))
        return logits if isinstance(rows, Tensor) else logits.cpu().numpy()

    def own_idis(self, rows: Array) -> tuple[Array, Array] | None:
        """A regression's variants are compared in torch, from ``variant_logits``."""
        if self._launches is None or self.task.is_regression or isinstance(rows, Tensor):
            return None
        return self._launches.find_idis(rows) if self._holds(rows) else None

    def own_draw_counts(self, stream: Stream, start: int, stop: int) -> tuple[Ints, Ints] | None:
        if self._launches is None or self.task.is_regression:
            return None
        return self._launches.count_draws(stream, start, stop)

    def _holds(self, rows: Array) -> bool:
        """Whether any folded copy takes the rows. To look at a tensor would wait for the device."""
        if self._folding is None or not self.domain.is_number[list(self._folding.indexed)].any():
            return True
        return not isinstance(rows, Tensor) and bool(self._folding.holds(self.domain, rows).all())

    def _new_launches(self) -> "Launches":
        from ruler_dist.engines.triton.launches import Launches

        return Launches(self._packing, self.variants, self.task, self._device)

    def _compare(self, launches: "Launches") -> None:
        """Launch each kernel, which also compiles it, and raise if it differs from torch."""
        stream = seeded(0, "trial")
        rows = self.domain.draw(stream, 0, _TRIAL_ROWS)
        step = 1 + self.variants.combinations // _TRIAL_SETTINGS
        table = self.variants.with_itself(self.variants.full_table[::step])
        logits = launches.variant_logits(self._tensor(rows), self._tensor(table)).cpu().numpy()
        ours, theirs = map(self.task.scores, (logits, self.variant_logits(rows, table)))
        if not abs(ours - theirs).max() <= 1e-4 * abs(theirs).max():
            raise ValueError("its scores differ from torch's")
        if self.task.is_regression:
            return
        own, found = find_idis(self, rows)
        expected = own, found, self.task.count(own, self.classes), found.sum(axis=1)
        results = *launches.find_idis(rows), *launches.count_draws(stream, 0, _TRIAL_ROWS)
        if not all(map(np.array_equal, results, expected)):
            raise ValueError("its counts differ from torch's")
