import numpy as np
import pytest

from ruler_dist.core.randomness import Stream
from ruler_dist.search.pairs import widest_pairs
from tests.cases import plain_logits, plain_variants, random_case


def widest_gap(case, rows):
    logits = plain_logits(case, rows)
    if logits.shape[1] > 1:
        logits -= logits.mean(axis=1, keepdims=True)
    return np.ptp(logits, axis=0).max()


@pytest.mark.parametrize("sample", [2, 32])
@pytest.mark.parametrize("seed", range(12))
def test_a_pair_is_two_variants_and_the_widest_unless_sampled(seed, sample):
    case = random_case(seed, rows=70)
    replica, seeds = case.replica(), case.rows.features
    pairs = widest_pairs(replica, seeds, sample, Stream(seed))
    for row, pair in zip(seeds, pairs, strict=True):
        variants = plain_variants(case.config, row, case.config.data.sensitive)
        assert all((variants == end).all(axis=1).any() for end in pair)
        if replica.variants.combinations <= 2 * sample:
            assert widest_gap(case, pair) == pytest.approx(widest_gap(case, variants), abs=1e-5)
