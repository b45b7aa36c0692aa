import numpy as np
import pytest
from scipy import stats

from ruler_dist.core.randomness import Stream, row_digest, seeded


def test_stream_is_splitmix64():
    # The reference generator's first two outputs for seed 0.
    expected = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert Stream(0).uniform(0, 2).tolist() == [(n >> 11) / 2**53 for n in expected]


def test_any_part_of_a_stream_can_be_made_alone():
    stream = seeded(3, "test")
    assert np.array_equal(stream.uniform(0, 100)[37:61], stream.uniform(37, 61))
    assert np.array_equal(stream.shuffled(100, 0, 100)[37:61], stream.shuffled(100, 37, 61))


def test_seeds_and_purposes_get_streams_of_their_own():
    streams = [seeded(seed, purpose) for seed in (0, 1, -1) for purpose in ("measure", "repair")]
    assert len({stream.key for stream in streams}) == 6


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 640, 31_258])
def test_a_shuffle_is_a_permutation(size):
    assert sorted(seeded(size, "test").shuffled(size, 0, size)) == list(range(size))


def test_a_shuffle_mixes_sorted_rows():
    first = np.concatenate([seeded(seed, "test").shuffled(1000, 0, 20) for seed in range(500)])
    assert stats.chisquare(np.bincount(first // 50)).pvalue > 0.001


def test_digest_ignores_order_but_not_content():
    rows, labels = np.arange(12, dtype=np.float32).reshape(4, 3), np.array([0, 1, 1, 0])
    digest = row_digest(rows, labels)
    assert row_digest(rows[::-1].copy(), labels[::-1].copy()) == digest
    assert row_digest(rows, 1 - labels) != digest
    assert row_digest(rows[:, ::-1].copy(), labels) != digest
