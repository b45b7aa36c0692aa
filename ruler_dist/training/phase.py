"""A stretch of training under one method: the warm-up, a pre-training, or the repair."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from ruler_dist.backends.base import Adam
from ruler_dist.training.blocks import Schedule
from ruler_dist.training.constraints import Constraints, Multipliers
from ruler_dist.training.fusion import Recipe
from ruler_dist.training.methods.base import Method


@dataclass(frozen=True)
class Phase:
    method: Method
    schedule: Schedule
    recipe: Recipe
    adam: Adam
    rate: float
    constraints: Constraints | None = None

    def under(self, multipliers: Multipliers) -> tuple[Method, Recipe]:
        """The method and the recipe of an epoch that has these multipliers."""
        if (constraints := self.constraints) is None:
            return self.method, self.recipe
        weights = self.recipe.label_weights * constraints.weights(multipliers["natural"])
        method, recipe = self.method, replace(self.recipe, label_weights=weights.astype(np.float32))
        if recipe.copy_weights is not None:
            weights = recipe.copy_weights * constraints.weights(multipliers["boundary"])
            method, recipe = (
                copy.copy(method),
                replace(recipe, copy_weights=weights.astype(np.float32)),
            )
            method.radii = constraints.radii(multipliers).astype(np.float32)
        return method, recipe
