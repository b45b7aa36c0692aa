import numpy as np
import pytest

import ruler_dist
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.engines.idis import find_idis
from ruler_dist.models.torch.stack import Stack
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources
from tests.cases import loans_table, method_of, random_case, result, write_linear


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["adf", "sg", "data"])
def test_its_instances_are_idis_whose_labels_ignore_the_attribute(strategy, monkeypatch):
    monkeypatch.setattr("ruler_dist.repairs.methods.augment._IDIS", 300)
    case = random_case(4, rows=2000)
    spec, counts = case.spec(), np.bincount(case.rows.labels)
    network, method = (
        Stack(spec.architecture, case.state),
        method_of(case.config, counts, method="augment", strategy=strategy),
    )
    with WorkerPool(
        Generator, Resources(0, "cpu"), Progress(), uses_gpus=False, trainers=0
    ) as pool:
        pool.setup({Generator: spec})
        method.check(network, spec, case.rows)
        method.prepare(network, spec, case.state, RepairRows(case.rows, case.rows), pool)
    rows, labels, _ = method.search(case.replica(), case.rows, Stream(0)).instances
    assert find_idis(case.replica(), rows[:, 0])[1][-1].mean() == 1
    people = [*map(bytes, np.delete(rows[:, 0], spec.variants.varying, axis=1))]
    assert len({*zip(people, labels.ravel(), strict=True)}) == len({*people}) < len(people)


@pytest.mark.slow
def test_it_halves_the_unfairness_and_its_config_repeats_it(cli, loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [0.4, 2, 1 / 6, -1], -5.8)
    options = "--method=augment", "--set=repair.strategy=neuronfair", "--samples=5000"
    assert "two or more nn.Linear" in cli("repair", loans, "--weights", weights, *options).err
    outcome = cli("repair", loans, "--method=augment", "--samples=5000", "--out=a", "--json")
    assert (outcome.status, outcome.json["after"]["accuracy"] > 0.85) == (0, True)
    cli("repair", "a/config.toml", "--threads=1", "--out=b")
    assert result(tmp_path / "a") == result(tmp_path / "b")


def test_a_regression_has_no_vote():
    settings = {"label": "income", "sensitive": "sex", "task": "regression", "method": "augment"}
    with pytest.raises(ruler_dist.InputError, match="vote"):
        ruler_dist.repair(loans_table(), **settings)


def test_a_model_without_idis_is_only_retrained(cli, loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [0, 0, 1 / 6, -1], -3.8)
    options = "--method=augment", "--set=repair.strategy=data", "--epochs=1", "--samples=100"
    assert cli("repair", loans, "--weights", weights, *options, "--out=a").status == 0
    assert result(tmp_path / "a")[-1][0]["instance_rows"] == 0
