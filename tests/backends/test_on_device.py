"""Algorithms on tensors that stay on their device. On CPU tensors they run anywhere."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ruler_dist.backends.ascent import Budget, ascend
from ruler_dist.backends.placement import BackendOptions, place, place_trainer
from ruler_dist.core.errors import RunError
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.evaluation.counts import Draws
from ruler_dist.models import modules
from ruler_dist.models.mlp import MLP, new_state
from ruler_dist.models.spec import Placement
from tests.cases import random_case


def resident(case, device="cpu"):
    replica = case.replica("torch", device)
    replica.stays_on_device = True
    return replica


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(12))
def test_draws_counts_and_searches_are_those_of_the_cpu(seed, device):
    case, stream = random_case(seed), seeded(seed, "draws")
    host, there = case.replica("torch"), resident(case, device)
    drawn = there.draw(stream, 10**10, 10**10 + 500).cpu().numpy()
    assert np.array_equal(drawn, host.domain.draw(stream, 10**10, 10**10 + 500))

    tally = Draws(stream, 0, 2000)(host)
    ours = Draws(stream, 0, 2000)(there)
    np.testing.assert_allclose(
        [*ours.idis, *ours.predicted], [*tally.idis, *tally.predicted], atol=1
    )

    ends, flipped = ascend(host, case.rows, Budget(10, 1))
    our_ends, our_flipped = ascend(there, case.rows, Budget(10, 1))
    assert np.mean((ends == our_ends).all(axis=1) & (flipped == our_flipped)) > 0.98


class Crossings(TorchDispatchMode):
    """Counts the operations that would copy between host and device, or wait for the device."""

    KINDS = ("lift_fresh", "_local_scalar_dense", "nonzero", "masked_select", "unique", "bincount")
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        masked = "index" in str(function) and any(
            getattr(index, "dtype", None) == torch.bool
            for each in args
            if isinstance(each, list | tuple)
            for index in each
        )
        self.count += masked or any(kind in str(function) for kind in self.KINDS)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_a_search_step_needs_nothing_from_the_host(seed, monkeypatch):
    case, counts = random_case(seed), []
    replica, to_host = resident(case), torch.Tensor.cpu
    for steps in (1, 10):
        with Crossings() as crossings:
            copies = []
            monkeypatch.setattr(torch.Tensor, "cpu", lambda t, c=copies: c.append(t) or to_host(t))
            ascend(replica, case.rows, Budget(steps, 1))
        counts.append((crossings.count, len(copies)))
    assert counts[0] == counts[1]
    assert min(counts[0]) > 0


def test_running_out_of_memory_names_the_setting(monkeypatch):
    def too_much(*_):
        raise torch.OutOfMemoryError

    case = random_case(0)
    replica = case.replica("torch")
    monkeypatch.setattr(modules, "outputs_of", too_much)
    with pytest.raises(RunError, match=r"Lower model\.chunk_rows"):
        Draws(Stream(0), 0, 10)(replica)
    with pytest.raises(RunError, match=r"Lower repair\.block_rows"):
        ascend(replica, case.rows, Budget(1, 1))


@pytest.mark.parametrize(
    ("width", "wish", "expected"),
    [
        (30, "auto", ("fused", "cpu")),
        (1000, "auto", ("torch", "cuda")),
        (30, "cuda", ("torch", "cuda")),
        (400, "cpu", ("fused", "cpu")),
        (1000, "cpu", ("torch", "cpu")),
    ],
)
def test_where_the_trainer_goes_on_a_cluster_with_gpus(width, wish, expected):
    stack = MLP.of(new_state([10, width, width, 2], Stream(0)), 10, "The network")
    generators = place(BackendOptions(gpus=2), stack)
    trainer = place_trainer(BackendOptions(device=wish, gpus=2), generators, stack)
    assert generators == Placement("torch", "cuda")
    assert (trainer.engine, trainer.device) == expected
