"""The points that a replica's searches have found fair, so that later ones need not check them."""

from weakref import WeakKeyDictionary

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.idis import Pairs, pair_up
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.randomness import row_hashes
from ruler_dist.networks.mlp import State
from ruler_dist.networks.weights import fingerprint
from ruler_dist.search.seen import Hashes

_SLOTS = 1 << 22
# With fewer variants than this, a check costs little more than a look-up.
_FEWEST_VARIANTS = 16
_tables: WeakKeyDictionary[Predictor, Hashes] = WeakKeyDictionary()


class FairPoints:
    """A table of fixed size, in which a hash takes its slot from any that was there.

    A hash covers the weights and all features but the sensitive ones, so one entry serves a point
    and its variants. A collision loses an IDI, and never makes a false one.
    """

    def __init__(self, replica: Predictor, state: State) -> None:
        self._replica = replica
        self._columns = np.delete(np.arange(len(replica.domain.axes)), replica.variants.sensitive)
        self._salt = np.uint64(int(fingerprint(state)[:16], 16))
        if replica not in _tables:
            _tables[replica] = np.zeros(_SLOTS, np.uint64)
        self._slots = _tables[replica]

    @staticmethod
    def suit(replica: Predictor) -> bool:
        """If a row rounds by its batch, remembering would tie a result to earlier searches."""
        return replica.ignores_batch and replica.variants.combinations >= _FEWEST_VARIANTS

    def pair_up(self, points: Floats, own: Ints | None) -> Pairs:
        hashes = row_hashes(points, self._columns) ^ self._salt
        places = (hashes & np.uint64(_SLOTS - 1)).view(np.int64)
        # A point that is off the grid, or at odds with a link, is no variant of the one seen.
        known = (self._slots[places] == hashes) & self._replica.variants.in_full_table(points)
        pairs = pair_up(self._replica, points, own, known)
        fair = np.flatnonzero(~(pairs.differ | known))
        self._slots[places[fair]] = hashes[fair]
        return pairs
