"""``blind``: the yardstick. The sensitive inputs are held still, and the model is retrained."""

import numpy as np

from ruler_dist.backends.objectives import Adam
from ruler_dist.core.errors import refuse
from ruler_dist.domain.rows import Rows
from ruler_dist.models.mlp import Layer, State
from ruler_dist.models.spec import ModelSpec
from ruler_dist.training.methods.schedules import CosineSchedule


class Blind(CosineSchedule):
    def optimiser(self, spec: ModelSpec) -> Adam:
        return Adam(self.settings.weight_decay, tuple(_sensitive_inputs(spec)[1]))

    def prepare(self, state: State, spec: ModelSpec, training: Rows) -> State:
        """Move what the sensitive inputs add, at their mean or mode, into the first bias.

        Their weights are then zero, so the saved model is blind with no wrapper around it. A
        first layer without a bias has them held at zero instead.
        """
        typical = training.features.mean(axis=0, dtype=np.float64).astype(training.features.dtype)
        for place in np.flatnonzero(~spec.variants.domain.is_number):
            typical[place] = np.bincount(training.features[:, place].astype(np.int64)).argmax()
        layer, columns = _sensitive_inputs(spec)
        held = spec.encoding.encode(typical[None])[0, columns]
        blind = {key: value.copy() for key, value in state.items()}
        if layer.bias is not None:
            blind[layer.bias] += (state[layer.weight][:, columns] * held).sum(axis=1)
        blind[layer.weight][:, columns] = 0
        return blind


def _sensitive_inputs(spec: ModelSpec) -> tuple[Layer, list[int]]:
    if spec.architecture.entry is None:
        refuse(
            "blind needs a model whose input goes through one Linear layer first, where the "
            "sensitive columns can be cut off. Use ruler-plus."
        )
    sensitive = np.isin(spec.encoding.source, spec.variants.sensitive)
    return spec.architecture.entry, np.flatnonzero(sensitive).tolist()
