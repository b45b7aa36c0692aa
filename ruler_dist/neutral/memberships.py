"""The groups that people are in, as the columns that small networks learn and read."""

from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints

#: The rows without which nothing is learnt of a group.
LEAST_GROUP = 30
_MOST_GROUPS = 64
#: Stands for the groups that are too small to have a term each.
OTHERS = 1 << 30


@dataclass(frozen=True)
class Memberships:
    """The groups that are learnt of, each as the slot of its attribute and its own number.

    ``groups``, wherever it is an argument, is (rows, attributes), and negative for not known. An
    attribute's ``largest`` group is not among the ``listed``: it is whoever is in no other.
    """

    listed: tuple[tuple[int, int], ...]
    largest: tuple[int, ...]

    @classmethod
    def of(cls, groups: Ints) -> "Memberships":
        listed, largest = [], []
        for slot, own in enumerate(groups.T):
            counts = np.bincount(own[own >= 0], minlength=1)
            order = np.argsort(-counts, kind="stable")
            kept = [int(each) for each in order[1:_MOST_GROUPS] if counts[each] >= LEAST_GROUP]
            largest.append(int(order[0]))
            if counts.sum() - counts[[order[0], *kept]].sum() >= LEAST_GROUP:
                kept.append(OTHERS)
            listed += [(slot, each) for each in sorted(kept)]
        return cls(tuple(listed), tuple(largest))

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def slots(self) -> Ints:
        return np.array([slot for slot, _ in self.listed], np.int64)

    def has(self, slot: int, group: int) -> bool:
        return group == self.largest[slot] or (slot, group) in self.listed

    def marks(self, groups: Ints) -> Doubles:
        """1 where a row is in a listed group: (rows, listed)."""
        marks = np.zeros((len(groups), len(self)))
        for place, (slot, group) in enumerate(self.listed):
            own = groups[:, slot]
            if group == OTHERS:
                named = [self.largest[slot], *(g for s, g in self.listed if s == slot)]
                marks[:, place] = (own >= 0) & ~np.isin(own, named)
            else:
                marks[:, place] = own == group
        return marks

    def chance(self, chances: Doubles, slot: int, group: int) -> Doubles:
        """A group's own of some ``chances``, which are (rows, listed)."""
        if group == self.largest[slot]:
            return np.asarray(1 - chances[:, self.slots == slot].sum(axis=1))
        return chances[:, self.listed.index((slot, group))]
