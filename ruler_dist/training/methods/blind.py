"""``blind``: the yardstick. The sensitive inputs are held still, and the model is retrained."""

import numpy as np

from ruler_dist.backends.base import ModelSpec
from ruler_dist.config.schema import settled
from ruler_dist.core.errors import InputError
from ruler_dist.domain.rows import Rows
from ruler_dist.models.mlp import State
from ruler_dist.training.methods.base import CosineSchedule


class Blind(CosineSchedule):
    def frozen_columns(self, spec: ModelSpec) -> tuple[int, ...]:
        if spec.architecture.entry is None:
            raise InputError(
                "bad_config",
                "blind needs a model whose input goes through one Linear layer first, where the "
                "sensitive columns can be cut off. Use ruler-plus.",
            )
        sensitive = np.isin(spec.encoding.source, spec.variants.sensitive)
        return tuple(np.flatnonzero(sensitive).tolist())

    def prepare(self, state: State, spec: ModelSpec, training: Rows) -> State:
        """Move what the sensitive inputs add, at their mean or mode, into the first bias.

        Their weights are then zero, so the saved model is blind with no wrapper around it. A
        first layer without a bias has them held at zero instead.
        """
        typical = training.features.mean(axis=0, dtype=np.float64).astype(training.features.dtype)
        for place in np.flatnonzero(~spec.variants.domain.is_number):
            typical[place] = np.bincount(training.features[:, place].astype(np.int64)).argmax()
        columns, layer = list(self.frozen_columns(spec)), settled(spec.architecture.entry)
        held = spec.encoding.encode(typical[None])[0, columns]
        blind = {key: value.copy() for key, value in state.items()}
        if layer.bias is not None:
            blind[layer.bias] += (state[layer.weight][:, columns] * held).sum(axis=1)
        blind[layer.weight][:, columns] = 0
        return blind
