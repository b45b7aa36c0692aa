"""``neuronfair``: EIDIG led by the most biased neurons, in the style of NeuronFair."""

from typing import Any

import numpy as np

from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.engines.base import Inspectable, require
from ruler_dist.engines.idis import Pairs
from ruler_dist.search.strategies.eidig import Eidig


class NeuronFair(Eidig):
    """The biased neurons are the half of a layer that differs most in a search's first pairs."""

    _biased: tuple[int, list[int]] | None = None

    def gradients(self, pairs: Pairs) -> Floats:
        rows = np.concatenate([pairs.rows, pairs.others])
        gradient = require(self.replica, Inspectable).activation_gradient(rows, self._loss)
        return gradient.reshape(2, *pairs.rows.shape)

    def _loss(self, hidden: list[Any]) -> Any:
        """The cross-entropy between each side's activations and the other's."""
        layers = [each.reshape(2, len(each) // 2, -1) for each in hidden]
        if not layers:
            raise InputError(
                "bad_model",
                "neuronfair needs a model with two or more nn.Linear modules. Use eidig.",
            )
        if self._biased is None:
            gaps = [(own - other).abs().tanh().mean(dim=0).detach() for own, other in layers]
            layer = int(np.argmax([float(gap.mean()) for gap in gaps]))
            self._biased = layer, gaps[layer].topk(-(-len(gaps[layer]) // 2)).indices.tolist()
        layer, neurons = self._biased
        activations = layers[layer][:, :, neurons].abs()
        return -(activations.flip(0).detach() * (activations + 1e-3).log()).sum()
