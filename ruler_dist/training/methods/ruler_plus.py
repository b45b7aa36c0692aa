"""``ruler-plus``: the instances are pairs of variants, and the loss asks that the two agree."""

import numpy as np

from ruler_dist.backends.placement import Replica
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.search.pairs import widest_pairs
from ruler_dist.training.blocks import SearchedBlock
from ruler_dist.training.methods.base import CosineSchedule


class RulerPlus(CosineSchedule):
    @property
    def pairs_per_batch(self) -> int:
        return self.room_for(2)

    def search(self, replica: Replica, originals: Rows, stream: Stream) -> SearchedBlock:
        # Every seed gives a pair, so only the originals that head a batch need one.
        found = np.arange(len(originals)) % self.originals_per_batch < self.pairs_per_batch
        seeds = originals.features[found]
        # Real rows keep people fair, and draws the rest of the domain. A coin picks the first,
        # so that a batch with room for one pair sees both kinds.
        drawn = seeds[stream.child("coin").key % 2 :: 2]
        drawn[:] = replica.domain.draw(stream.child("seeds"), 0, len(drawn))
        sample = self.settings.sampled_variants
        return SearchedBlock(
            originals, found, widest_pairs(replica, seeds, sample, stream.child("variants"))
        )
