"""What ``Variants`` does to rows, for tensors on any device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ruler_dist.domain.variants import Variants


class TorchVariants:
    def __init__(self, variants: Variants, put: Callable[[NDArray[Any]], Tensor]) -> None:
        self._varying, self._sensitive = put(np.array(variants.varying)), len(variants.sensitive)
        self._links = [
            (link.attribute, link.feature, put(link.causes), put(link.effects))
            for link in variants.links
        ]

    def apply(self, rows: Tensor, settings: Tensor) -> Tensor:
        """Settings of shape (rows, varying) give rows; (variants, 1, varying) give variants."""
        own = rows.index_select(1, self._varying)
        movable = torch.ones_like(own, dtype=torch.bool)
        for slot, (_, feature, _, effects) in enumerate(self._links, self._sensitive):
            movable[:, slot] = (rows[:, feature, None] == effects).any(dim=1)
        changed = torch.where(movable & ~settings.isnan(), settings, own)
        return rows.expand(*changed.shape[:-1], -1).index_copy(-1, self._varying, changed)

    def follow(self, origins: Tensor, rows: Tensor) -> None:
        for attribute, feature, causes, effects in self._links:
            own, matches = origins[:, feature], rows[:, attribute, None] == causes
            changed = (rows[:, attribute] != origins[:, attribute]) & matches.any(dim=1)
            linked = torch.where(changed, (matches * effects).sum(dim=1), own)
            held = (own[:, None] == effects).any(dim=1)
            rows[:, feature] = torch.where(held, linked, rows[:, feature])
