"""``ruler-plus``: the instances are pairs of variants, and the loss asks that the two agree."""

import numpy as np

from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.objectives import Loss, Objective
from ruler_dist.repairs.methods.schedules import CosineSchedule
from ruler_dist.repairs.training.blocks import Examples, SearchedBlock
from ruler_dist.search.pairs import widest_pairs

# A class changes only near its boundary, and an amount everywhere, so its gaps must close further.
_REGRESSION_GAIN = 10


class RulerPlus(CosineSchedule):
    objective, instance_size = Objective(instances=Loss.PAIR_GAP), 2
    #: Multiplies ``pair_weight``.
    pair_gain = 1

    def search(self, replica: Predictor, originals: Rows, stream: Stream) -> SearchedBlock:
        # Every seed gives a pair, so only the originals that head a batch need one.
        found = np.arange(len(originals)) % (self.settings.batch_rows - 2 * self.pairs) < self.pairs
        seeds = originals.features[found]
        # Real rows keep people fair, and draws the rest of the domain. A coin picks the first,
        # so that a batch with room for one pair sees both kinds.
        drawn = seeds[stream.child("coin").key % 2 :: 2]
        drawn[:] = replica.domain.draw(stream.child("seeds"), 0, len(drawn))
        pairs = widest_pairs(
            replica, seeds, self.settings.sampled_variants, stream.child("variants")
        )
        is_regression = self.objective.originals == Loss.SQUARED_ERROR
        weight = self.settings.pair_weight * (_REGRESSION_GAIN if is_regression else self.pair_gain)
        weights = np.full(pairs.shape[:2], weight / max(1, self.pairs) / self.scale, np.float32)
        instances = Examples(pairs, np.zeros_like(weights)[..., None], weights)
        return SearchedBlock(self.labelled(originals), found, instances)
