import itertools
import math

import numpy as np
import pytest

from ruler_dist.repairs.training.blocks import Examples, SearchedBlock
from ruler_dist.repairs.training.fusion import Fusion, cut


def block(found, size=1, first=0):
    """Each row is (the number of its original, 0 for the original and 1 or 2 for an instance)."""
    found = np.array(found, bool)
    ids = first + np.arange(len(found))

    def examples(ids, parts):
        rows = np.array([[(i, part) for part in parts] for i in ids], np.float32).reshape(
            -1, len(parts), 2
        )
        return Examples(rows, rows[..., :1] % 3, rows[..., 0] + rows[..., 1] / 4)

    return SearchedBlock(examples(ids, [0]), found, examples(ids[found], range(1, size + 1)))


def spans(batches):
    return [slice(*ends) for ends in itertools.pairwise(batches.starts)]


def test_algorithm_2_worked_on_paper():
    batches = cut(block([1, 0, 1, 1, 0, 0, 0, 0, 1, 1]), 5, 0.4)
    assert [batches.rows[span].tolist() for span in spans(batches)] == [
        [[0, 1], [2, 1], [0, 0], [1, 0], [2, 0]],
        [[3, 1], [3, 0], [4, 0], [5, 0], [6, 0]],
        [[8, 1], [9, 1], [7, 0], [8, 0], [9, 0]],
    ]


def test_a_default_batch_holds_38_instances_or_19_pairs():
    assert cut(block([1] * 90), 128, 0.3).starts.tolist() == [0, 128]
    assert cut(block([1] * 90, size=2), 128, 0.3).instances.tolist() == [38]


@pytest.mark.parametrize("seed", range(200))
def test_every_original_once_and_no_batch_above_the_cap(seed):
    rng = np.random.default_rng(seed)
    size, batch_rows = int(rng.integers(1, 3)), int(rng.choice([1, 2, 5, 32, 128]))
    eta = float(rng.choice([0, 0.1, 0.29, 0.3, 0.5, 0.99]))
    found = rng.random(rng.integers(1, 400)) < rng.choice([0, 0.2, 0.6, 1])
    batches = cut(block(found, size), batch_rows, eta)
    ids, parts = batches.rows.astype(int).T
    assert ids[parts == 0].tolist() == list(range(len(found)))
    assert found[ids[parts > 0]].all()
    assert np.array_equal(batches.targets[:, 0], ids % 3)
    assert np.array_equal(batches.weights, ids + parts / 4)
    assert (np.diff(batches.starts)[:-1] == batch_rows).all()
    for span, count in zip(spans(batches), batches.instances, strict=True):
        instances = parts[span] > 0
        assert 0 < len(instances) <= batch_rows
        assert instances.sum() <= math.floor(eta * len(instances))
        assert set(ids[span][instances]) <= set(ids[span][~instances])
        assert parts[span][:count].tolist() == [1, 2][:size] * (instances.sum() // size)


def test_blocks_leave_in_order_and_share_no_batch():
    first, second, third = (block([0] * 3, first=start) for start in (0, 3, 6))
    batches = Fusion().fuse(2, 0.5, {1: second}, {2: third, 0: first})
    assert [batches.rows[span, 0].tolist() for span in spans(batches)] == [
        [0, 1], [2], [3, 4], [5], [6, 7], [8],
    ]  # fmt: skip
