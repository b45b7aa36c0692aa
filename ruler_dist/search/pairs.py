"""For each seed, the two variants that the model treats most differently."""

import numpy as np

from ruler_dist.core.arrays import Array, Floats, namespace
from ruler_dist.core.randomness import Stream
from ruler_dist.engines.base import Predictor

_SEEDS_PER_SAMPLE = 64


def widest_pairs(replica: Predictor, seeds: Floats, sample: int, stream: Stream) -> Floats:
    """Shape (seeds, 2, features). A pair's predictions may agree; its logits are furthest apart.

    Where a seed has more than twice ``sample`` variants, only ``sample`` of them are scored.
    """
    table = replica.variants.full_table
    tables, size = table[None], max(1, len(seeds))
    if len(table) > 2 * sample and len(seeds):
        starts = range(0, len(seeds), size := _SEEDS_PER_SAMPLE)
        tables = np.stack(
            [table[stream.child(at).shuffled(len(table), 0, sample)] for at in starts]
        )
    pairs: Floats = replica.run(
        _widest, seeds, np.stack([*map(replica.variants.with_itself, tables)]), size=size
    )[0]
    return pairs


def _widest(replica: Predictor, seeds: Array, tables: Array, *, size: int) -> tuple[Array]:
    """Each ``size`` seeds have one of the tables."""
    xp, pairs = namespace(seeds), []
    for number, table in enumerate(tables):
        own = seeds[number * size :][:size]
        logits = replica.variant_logits(own, table)
        if logits.shape[2] > 1:
            logits = logits - logits.mean(2)[..., None]
        output = (xp.amax(logits, 0) - xp.amin(logits, 0)).argmax(1)
        scores = logits[:, xp.arange(len(own), device=own.device), output]
        ends = scores.argmax(0), scores.argmin(0)
        pairs.append(xp.stack([replica.variants.apply(own, table[end]) for end in ends], 1))
    return (xp.concatenate(pairs),)
