"""The groups that people are in, as the columns that small networks learn and read."""

from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.domain.groups import LEAST_INTERSECTION_SHARE

#: The rows without which nothing is learnt of a group.
LEAST_GROUP = 30
# Each group adds an output to every network, so the smallest are pooled.
_MOST_GROUPS = 64
#: Stands for the groups that are too small to have a term each.
OTHERS = 1 << 62


@dataclass(frozen=True)
class Memberships:
    """The groups that are learnt of, each as the index of its attribute and its own number.

    ``groups``, wherever it is an argument, is (rows, attributes), and negative for not known. An
    attribute's ``largest`` group is not among the ``listed``: it is whoever is in no other.
    """

    listed: tuple[tuple[int, int], ...]
    largest: tuple[int, ...]
    attributes: int

    @classmethod
    def of(cls, groups: Ints, attributes: int) -> "Memberships":
        """A column beyond so many ``attributes`` holds the intersections."""
        listed, largest = [], []
        for attribute_index, own in enumerate(groups.T):
            numbers, counts = np.unique(own[own >= 0], return_counts=True)
            order, least = np.argsort(-counts, kind="stable"), float(LEAST_GROUP)
            if attribute_index >= attributes:
                least = max(least, LEAST_INTERSECTION_SHARE * counts.sum())
            is_kept = counts[order[1:_MOST_GROUPS]] >= least
            kept = numbers[order[1:_MOST_GROUPS][is_kept]].tolist()
            largest.append(int(numbers[order[0]]) if len(order) else 0)
            if counts[order[1 + len(kept) :]].sum() >= LEAST_GROUP:
                kept.append(OTHERS)
            listed += [(attribute_index, each) for each in sorted(kept)]
        return cls(tuple(listed), tuple(largest), attributes)

    @property
    def is_intersection(self) -> Mask:
        return self.attribute_indices >= self.attributes

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def attribute_indices(self) -> Ints:
        return np.array([attribute_index for attribute_index, _ in self.listed], np.int64)

    def has(self, attribute_index: int, group: int) -> bool:
        return group == self.largest[attribute_index] or (attribute_index, group) in self.listed

    def indicators(self, groups: Ints) -> Doubles:
        """1 where a row is in a listed group: (rows, listed)."""
        indicators = np.zeros((len(groups), len(self)))
        for index, (attribute_index, group) in enumerate(self.listed):
            own = groups[:, attribute_index]
            if group == OTHERS:
                named = [
                    self.largest[attribute_index],
                    *(g for s, g in self.listed if s == attribute_index),
                ]
                indicators[:, index] = (own >= 0) & ~np.isin(own, named)
            else:
                indicators[:, index] = own == group
        return indicators

    def propensity_of(self, propensities: Doubles, attribute_index: int, group: int) -> Doubles:
        """A group's own of some ``propensities``, which are (rows, listed)."""
        if group == self.largest[attribute_index]:
            return np.asarray(
                1 - propensities[:, self.attribute_indices == attribute_index].sum(axis=1)
            )
        return propensities[:, self.listed.index((attribute_index, group))]
