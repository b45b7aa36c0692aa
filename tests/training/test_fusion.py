import itertools
import math

import numpy as np
import pytest

from ruler_dist.domain.rows import UNLABELLED, Rows
from ruler_dist.training.blocks import SearchedBlock
from ruler_dist.training.fusion import Fusion, Recipe, cut


def block(found, size=1, first=0):
    """Each row is (the number of its original, 0 for the original and 1 or 2 for an instance)."""
    found = np.array(found, bool)
    ids = first + np.arange(len(found))
    originals = Rows(np.stack([ids, 0 * ids], axis=1).astype(np.float32), ids % 3)
    instances = [[(i, part) for part in range(1, size + 1)] for i in ids[found]]
    return SearchedBlock(originals, found, np.array(instances, np.float32).reshape(-1, size, 2))


def recipe(batch_rows, eta):
    return Recipe(batch_rows, eta, np.array([1, 2, 3], np.float32), 0.5)


def spans(batches):
    return [slice(*ends) for ends in itertools.pairwise(batches.starts)]


def test_algorithm_2_worked_on_paper():
    batches = cut(block([1, 0, 1, 1, 0, 0, 0, 0, 1, 1]), recipe(5, 0.4))
    assert [batches.rows[span].tolist() for span in spans(batches)] == [
        [[0, 1], [2, 1], [0, 0], [1, 0], [2, 0]],
        [[3, 1], [3, 0], [4, 0], [5, 0], [6, 0]],
        [[8, 1], [9, 1], [7, 0], [8, 0], [9, 0]],
    ]


def test_a_default_batch_holds_38_instances_or_19_pairs():
    assert cut(block([1] * 90), recipe(128, 0.3)).starts.tolist() == [0, 128]
    assert cut(block([1] * 90, size=2), recipe(128, 0.3)).pairs.tolist() == [19]


@pytest.mark.parametrize("seed", range(200))
def test_every_original_once_and_no_batch_above_the_cap(seed):
    rng = np.random.default_rng(seed)
    size, batch_rows = int(rng.integers(1, 3)), int(rng.choice([1, 2, 5, 32, 128]))
    eta = float(rng.choice([0, 0.1, 0.29, 0.3, 0.5, 0.99]))
    found = rng.random(rng.integers(1, 400)) < rng.choice([0, 0.2, 0.6, 1])
    batches = cut(block(found, size), recipe(batch_rows, eta))
    ids, parts = batches.rows.astype(int).T
    assert ids[parts == 0].tolist() == list(range(len(found)))
    assert found[ids[parts > 0]].all()
    paired = (parts > 0) & (size == 2)
    assert np.array_equal(batches.labels, np.where(paired, UNLABELLED, ids % 3))
    assert np.array_equal(batches.weights, np.where(paired, 0.5, ids % 3 + 1))
    assert (np.diff(batches.starts)[:-1] == batch_rows).all()
    for span, pairs in zip(spans(batches), batches.pairs, strict=True):
        instances = parts[span] > 0
        assert 0 < len(instances) <= batch_rows
        assert instances.sum() <= math.floor(eta * len(instances))
        assert set(ids[span][instances]) <= set(ids[span][~instances])
        assert parts[span][: paired[span].sum()].tolist() == [1, 2] * pairs


def test_blocks_leave_in_order_and_share_no_batch():
    first, second, third = (block([0] * 3, first=start) for start in (0, 3, 6))
    batches = Fusion().fuse(recipe(2, 0.5), {1: second}, {2: third, 0: first})
    assert [batches.rows[span, 0].tolist() for span in spans(batches)] == [
        [0, 1], [2], [3, 4], [5], [6, 7], [8],
    ]  # fmt: skip
