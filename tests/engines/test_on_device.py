"""Algorithms on tensors that stay on their device. On CPU tensors they run anywhere."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs

from ruler_dist.config.schema import Model
from ruler_dist.core.errors import RunError
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.ascent import Budget, ascend
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.networks.mlp import MLP, new_state
from ruler_dist.engines.networks.torch import modules
from ruler_dist.engines.objectives import Adam, Loss, Objective
from ruler_dist.engines.placement import BackendOptions, place, place_trainer
from ruler_dist.engines.spec import Placement
from ruler_dist.engines.torch import backend, graphs
from ruler_dist.measure.individual.counts import Draws
from ruler_dist.models.torch.stack import Stack
from ruler_dist.repairs.training.fusion import cut
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources, gpu_shares
from tests.cases import method_of, random_case
from tests.engines.test_backends import random_batches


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


@pytest.mark.parametrize("method", ["neutral", "ruler-plus", "ruler"])
@pytest.mark.parametrize("seed", [2, 5])
def test_a_block_and_a_step_run_on_meta_tensors(seed, method, monkeypatch):
    """Any mix of devices raises there, and so does any wait for a value."""
    case, waits = random_case(seed), []
    spec, counts = case.spec("torch"), np.bincount(case.rows.labels)
    own = method_of(case.config, counts, method=method, sampled_variants=4)
    with WorkerPool(
        Generator, Resources(0, "cpu"), Progress(), uses_gpus=False, trainers=0
    ) as pool:
        pool.setup({Generator: spec})
        start = own.prepare(
            Stack(spec.architecture, case.state),
            spec,
            case.state,
            RepairRows(case.rows, case.rows),
            pool,
        )
        rows = own.with_targets(case.rows, pool)

    def fetch(*tensors):
        waits.append({each.device.type for each in tensors})
        return [torch.ones(each.shape, dtype=each.dtype).numpy() for each in tensors]

    monkeypatch.setattr(backend, "fetch", fetch)
    replica = backend.TorchBackend(
        replace(spec, placement=Placement("torch", "meta")), spec.architecture
    )
    block = own.search(replica, rows, Stream(0))
    replica.start_training(own.objective, start.adam, {})
    replica.train(cut(block, 32, 0.3), 1e-3)
    find_idis(replica, replica.draw(Stream(0), 0, 100))
    assert waits == [{"meta"}] * 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("objective", [Objective(Loss.PAIR_GAP), Objective()])
def test_padded_steps_are_the_plain_ones(device, objective):
    case, states = random_case(2, rows=400), []
    for replica in (case.replica("torch"), resident(case, device)):
        replica.start_training(objective, Adam(0.01), {})
        states.append({"loss": replica.train(random_batches(case, 0), 3e-3), **replica.state()})
    for key, each in states[0].items():
        np.testing.assert_allclose(states[1][key], each, atol=1e-4)


@pytest.mark.parametrize("fault", [None, "differs", "fails", "model"])
def test_a_graph_is_kept_only_if_it_agrees_with_the_eager_work(monkeypatch, caplog, fault):
    total, replays = torch.zeros(2), []

    def work(step):
        return (total.add_(step).clone(),)

    def record(work, inputs):
        outputs = work(*inputs)
        if fault == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        if fault == "model":
            raise RunError("model_failed", "The model raised RuntimeError: a copy from the host")
        return lambda: replays.append(outputs[0].copy_(work(*inputs)[0] + bool(fault))), outputs

    monkeypatch.setattr(graphs, "can_capture", lambda _: True)
    monkeypatch.setattr(graphs, "record", record)
    graphed = graphs.Graphed(work, lambda: [total])
    assert [graphed(torch.full((2,), float(n)))[0][0].item() for n in range(1, 5)] == [1, 3, 6, 10]
    assert (len(replays) == 3, "Not using" in caplog.text) == (not fault, bool(fault))


@pytest.mark.parametrize("engines", [("fused", "torch"), ("torch", "fused")])
def test_an_optimiser_goes_on_in_the_other_backend(engines):
    case = random_case(2, rows=400)
    first, second, batches = *map(case.replica, engines), random_batches(case, 0)
    first.start_training(Objective(), Adam(0.01), {})
    first.train(batches, 3e-3)
    second.load(first.state())
    second.start_training(Objective(), Adam(0.01), first.optimiser())
    for replica in (first, second):
        replica.train(batches, 3e-3)
    for key, each in first.state().items():
        np.testing.assert_allclose(second.state()[key], each, atol=1e-4)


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
    assert generators == Placement("triton" if width == 30 else "torch", "cuda")
    assert (trainer.engine, trainer.device) == expected


@pytest.mark.parametrize(
    ("gpus", "workers", "trainers", "expected"),
    [
        (4, 4, 0, (1, [])),
        (4, 4, 1, (0.9, [0.1])),
        (4, 4, 4, (0.9, [0.1] * 4)),
        (4, 2, 3, (0.9, [1, 1, 0.1])),
        (4, 1, 3, (1, [1, 1, 1])),
        (1, 1, 2, (0.8, [0.1, 0.1])),
        (1, 2, 10, (0.25, [0.05] * 10)),
        (2, 0, 4, (0, [0.5] * 4)),
    ],
)
def test_trainers_spread_over_the_cards(gpus, workers, trainers, expected):
    assert gpu_shares(gpus, workers, trainers) == expected


def test_a_padded_step_reads_no_class_from_a_regressions_labels():
    case = random_case(0, rows=100)
    config = structs.replace(case.config, model=Model(task="regression"))
    method = method_of(config, [100], method="blind")
    amounts = Rows(case.rows.features, np.linspace(-500, 500, 100))
    replica = resident(case, "cpu")
    replica.start_training(method.objective, Adam(0), {})
    assert replica.train(cut(method.search(replica, amounts, Stream(0)), 32, 0.3), 1e-3) > 0


def test_cudnn_is_exact_and_is_left_as_the_user_set_it():
    cudnn = torch.backends.cudnn
    was = cudnn.rnn.fp32_precision
    cudnn.rnn.fp32_precision = "ieee"
    try:
        with random_case(0).replica("torch")._exact_cudnn():
            assert (cudnn.enabled, cudnn.conv.fp32_precision) == (True, "ieee")
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")
    finally:
        cudnn.rnn.fp32_precision = was
