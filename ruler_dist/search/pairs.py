"""For each seed, the two variants that the model treats most differently."""

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.core.arrays import Floats
from ruler_dist.core.randomness import Stream

_SEEDS_PER_SAMPLE = 64


def widest_pairs(replica: Predictor, seeds: Floats, sample: int, stream: Stream) -> Floats:
    """Shape (seeds, 2, features). A pair's predictions may agree; its logits are furthest apart.

    Where a seed has more than twice ``sample`` variants, only ``sample`` of them are scored.
    """
    table = replica.variants.full_table
    if len(table) <= 2 * sample or not len(seeds):
        return _widest(replica, seeds, table)
    pairs = []
    for start in range(0, len(seeds), _SEEDS_PER_SAMPLE):
        chosen = stream.child(start).shuffled(len(table), 0, sample)
        pairs.append(_widest(replica, seeds[start : start + _SEEDS_PER_SAMPLE], table[chosen]))
    return np.concatenate(pairs)


def _widest(replica: Predictor, seeds: Floats, table: Floats) -> Floats:
    table = replica.variants.with_itself(table)
    logits = replica.variant_logits(seeds, table)
    if logits.shape[2] > 1:
        logits = logits - logits.mean(axis=2, keepdims=True)
    output = np.ptp(logits, axis=0).argmax(axis=1)
    scores = logits[:, np.arange(len(seeds)), output]
    ends = (scores.argmax(axis=0), scores.argmin(axis=0))
    return np.stack([replica.variants.apply(seeds, table[end]) for end in ends], axis=1)
