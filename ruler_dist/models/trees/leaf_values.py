"""The parameters of trees whose splits stay in the library's object: the values of their leaves."""

import copy
from typing import Self

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.engines.networks.mlp import State
from ruler_dist.models.margins.parameters import AdditiveParameters


class LeafValues(AdditiveParameters):
    values: Doubles

    def state(self) -> State:
        """As bytes, since a saved state narrows its numbers to float32."""
        return {"leaves": np.frombuffer(self.values.astype("<f8").tobytes(), np.uint8)}

    def loaded(self, state: State) -> Self:
        return self._with(np.frombuffer(state["leaves"].tobytes(), "<f8"))

    def _with(self, values: Doubles) -> Self:
        leaves = copy.copy(self)
        leaves.values = values
        return leaves
