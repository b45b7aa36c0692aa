import json

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ruler_dist.config.schema import Frl
from ruler_dist.measure.individual.counts import Counts
from ruler_dist.repairs.training.constraints import Constraints
from tests.cases import QUICK, loans_table, write_linear, write_loans

FRL = "--method=frl", "--samples=2000", "--set=frl.pretrain_epochs=5", "--json"


def tally(labelled, wrong, crossed):
    labelled, wrong, crossed = map(np.array, (labelled, wrong, crossed))
    return Counts(np.zeros(1), labelled, labelled, labelled - wrong, 0, crossed=crossed)


def constraints(counts, **settings):
    return Constraints(Frl(tau1=0.1, tau2=0.1, **settings), np.array(counts), robust=True)


def test_an_update_worked_on_paper():
    """Natural errors are 10% and 60%, overall 20%. Boundary errors are 5% and 30%, overall 10%.

    So the violations are -0.2 and 0.3, and -0.15 and 0.1.
    """
    rules, seen = constraints([800, 200], mode="both"), tally([80, 20], [8, 12], [4, 6])
    old = {
        "natural": np.array([0.004, 0.1]),
        "boundary": np.array([0.02, 0]),
        "margin": np.zeros(2),
    }
    new = rules.update(old, seen)
    assert new["natural"] == pytest.approx([0, 0.1 + 0.05 * 0.3])
    assert new["boundary"] == pytest.approx([0.02 - 0.1 * 0.15, 0.1 * 0.1])
    assert new["margin"] == pytest.approx([0, 0.2 * 0.1])
    assert rules.weights(new["natural"]) == pytest.approx([0.885, 0.885 + 0.115 / 0.2])
    assert rules.radii(new) == pytest.approx([0.05, 0.05 * np.exp(0.04)])
    assert rules.excess(seen) == 0.3


@pytest.mark.parametrize(("mode", "still"), [("reweight", "margin"), ("remargin", "boundary")])
def test_a_mode_moves_its_own_multipliers(mode, still):
    new = constraints([800, 200], mode=mode).update({}, tally([80, 20], [8, 12], [4, 6]))
    assert [name for name, each in new.items() if not each.any()] == [still]


def test_multipliers_that_sum_to_over_a_half_are_scaled_down():
    new = constraints([1, 1, 1], alpha1=10).update({}, tally([10, 10, 80], [8, 5, 7], [0, 0, 0]))
    assert new["natural"] == pytest.approx([0.5 * 5 / 7, 0.5 * 2 / 7, 0])


@pytest.fixture
def rare(tmp_path):
    """One in eight is approved, and the label is noisy, so a plain model mostly misses them."""
    table = loans_table(4000)
    noise = np.random.default_rng(1).normal(0, 30, 4000)
    score = table["income"].to_numpy() + 10 * pc.equal(table["sex"], "Male").to_numpy() + noise
    labels = np.where(score > np.quantile(score, 7 / 8), "yes", "no")
    return write_loans(tmp_path, table.set_column(5, "approved", [labels]))


def worst(measurement, kind):
    return max(each[f"{kind}_error"] for each in measurement["classes"])


@pytest.mark.slow
def test_frl_evens_the_classes_out_and_stops(cli, rare, tmp_path):
    outcome = cli("repair", rare, *FRL, "--set=frl.epsilon=0.02", "--set=frl.tau1=0.2", "--out=run")
    report = outcome.json
    gate = next(each for each in report["gates"] if each["name"] == "class_constraints")
    assert gate["status"] == "pass"
    assert report["chosen_epoch"] == report["epochs"] < 70
    for kind in ("natural", "robust"):
        assert worst(report["after"], kind) < worst(report["before"], kind) - 0.2
    again = cli("estimate", "run", "--robust", "--weights=run/pretrained.safetensors", "--json")
    assert again.json["classes"] == report["before"]["classes"]
    last = json.loads((tmp_path / "run" / "history.jsonl").read_text().splitlines()[-1])
    assert last["multipliers"]["natural"][1] > 0
    assert "Multipliers" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.slow
def test_unmet_constraints_exit_with_3(cli, rare):
    outcome = cli("repair", rare, *FRL[:-1], "--epochs=1")
    assert outcome.status == 3
    assert "class constraints were not met" in outcome.out


@pytest.mark.slow
def test_the_class_constraint_joins_ruler_plus(cli, rare):
    report = cli(
        "repair",
        rare,
        "--method=ruler-plus",
        "--samples=2000",
        "--set=repair.class_constraint=true",
        "--json",
    ).json
    assert worst(report["after"], "natural") < worst(report["before"], "natural") - 0.2
    assert report["after"]["unfairness"][-1]["rate"] < 0.01


@pytest.mark.slow
def test_a_class_that_is_absent_from_validation(cli, tmp_path):
    table = loans_table(classes=("low", "mid", "top"))
    pq.write_table(table.filter(pc.field("approved") != "mid"), tmp_path / "some.parquet")
    splits = (f"--set=data.{name}=some.parquet" for name in ("validation", "test"))
    report = cli("repair", write_loans(tmp_path, table), *QUICK, *FRL, *splits, "--out=run").json
    absent = {
        "label": "mid",
        "rows": 0,
        "natural_error": None,
        "boundary_error": None,
        "robust_error": None,
    }
    assert report["after"]["classes"][1] == absent
    last = json.loads((tmp_path / "run" / "history.jsonl").read_text().splitlines()[-1])
    assert [each[1] for each in last["multipliers"].values()] == [0, 0, 0]


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_robust_errors_of_a_linear_model_are_those_of_its_margin(cli, loans, tmp_path, engine):
    weights = write_linear(tmp_path / "w.safetensors", [0, 0, 1, 0], -50.05)
    options = "--robust", "--data=loans.parquet", "--population=data", "--engine", engine, "--json"
    result, table = (
        cli("estimate", loans, "--weights", weights, *options).json,
        loans_table().to_pandas(),
    )
    near = (table["income"] - 50.05).abs() < 5
    wrong = (table["income"] > 50.05) != (table["approved"] == "yes")
    for each in result["classes"]:
        own = table["approved"] == each["label"]
        errors = [each[f"{kind}_error"] for kind in ("natural", "boundary", "robust")]
        assert errors == pytest.approx([mask[own].mean() for mask in (wrong, near, wrong | near)])
