"""Several trainers, as threads of this process. tests/runtime has them on Ray."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

import ruler_dist
from ruler_dist.core.progress import Progress
from ruler_dist.engines.objectives import Adam, Loss, Objective
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources
from ruler_dist.runtime.threads import Threads
from tests.cases import QUICK, loans_table, random_case, result
from tests.engines.test_backends import random_batches


@pytest.mark.parametrize("size", [2, 3, 40])
def test_the_losses_of_the_slices_sum_to_the_batches(size):
    case = random_case(2, rows=400)
    replica, batches = case.replica("torch"), random_batches(case, 0)
    replica.start_training(Objective(Loss.PAIR_GAP), Adam(0), {})
    slices = [batches.slice(rank, size) for rank in range(size)]
    assert sum(replica.train(each, 0) for each in slices) == pytest.approx(
        replica.train(batches, 0)
    )
    assert sum(np.count_nonzero(each.weights) for each in slices) == 400


@pytest.mark.slow
@pytest.mark.parametrize("method", ["neutral", "ruler-plus", "frl"])
def test_they_train_as_one_does_but_for_rounding(cli, loans, tmp_path, method):
    short = "--epochs=1", "--set=warmup.enabled=false", "--set=frl.pretrain_epochs=1"
    repair = "repair", loans, *QUICK, *short, f"--method={method}", "--engine=torch", "--json"
    cli(*repair, "--out=1")
    report = cli(*repair, "--trainers=3", "--out=3").json
    one, three = (load_file(tmp_path / name / "model.safetensors") for name in "13")
    assert np.mean([abs(one[key] - three[key]).mean() for key in one]) < 1e-3
    assert "trainers_idle" in [each["code"] for each in report["warnings"]]
    cli("repair", "3/config.toml", "--threads=1", "--out=again")
    assert result(tmp_path / "again") == result(tmp_path / "3")


class FailsInOneTrainer(nn.Linear):
    def forward(self, x):
        if torch.is_grad_enabled() and x.shape[0] == 2:
            raise ValueError("too few")
        return super().forward(x)


def test_one_trainers_error_ends_the_repair_with_its_own_message():
    """Of a batch of six, the second trainer gets two rows."""
    rows = loans_table(300).select(["age", "income", "approved"])
    settings = {"method": "ruler-plus", "eta": 0, "batch_rows": 6, "trainers": 2, "samples": 100}
    torch.manual_seed(0)
    model = nn.Sequential(FailsInOneTrainer(2, 3), nn.Tanh(), nn.Linear(3, 2))
    with pytest.raises(ruler_dist.RunError, match="too few"):
        ruler_dist.repair(rows, label="approved", sensitive="age", model=model, **settings)


def test_several_trainers_get_threads_beside_a_gpu(monkeypatch):
    monkeypatch.setattr("ruler_dist.runtime.pool.count_gpus", lambda: 1)
    with WorkerPool(Generator, Resources(0), Progress(), uses_gpus=True, trainers=2) as pool:
        pool.start()
        assert isinstance(pool.cluster, Threads)
