"""The groups that people are in, as the columns that small networks learn and read."""

from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints

#: The rows without which nothing is learnt of a group.
LEAST_GROUP = 30
# Each group adds an output to every network, so the smallest are pooled.
_MOST_GROUPS = 64
#: Stands for the groups that are too small to have a term each.
OTHERS = 1 << 30


@dataclass(frozen=True)
class Memberships:
    """The groups that are learnt of, each as the index of its attribute and its own number.

    ``groups``, wherever it is an argument, is (rows, attributes), and negative for not known. An
    attribute's ``largest`` group is not among the ``listed``: it is whoever is in no other.
    """

    listed: tuple[tuple[int, int], ...]
    largest: tuple[int, ...]

    @classmethod
    def of(cls, groups: Ints) -> "Memberships":
        listed, largest = [], []
        for attribute_index, own in enumerate(groups.T):
            counts = np.bincount(own[own >= 0], minlength=1)
            order = np.argsort(-counts, kind="stable")
            kept = [int(each) for each in order[1:_MOST_GROUPS] if counts[each] >= LEAST_GROUP]
            largest.append(int(order[0]))
            if counts.sum() - counts[[order[0], *kept]].sum() >= LEAST_GROUP:
                kept.append(OTHERS)
            listed += [(attribute_index, each) for each in sorted(kept)]
        return cls(tuple(listed), tuple(largest))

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
