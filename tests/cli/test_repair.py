import hashlib
import json
import os
import pty
import subprocess
import sys
import tomllib
from contextlib import suppress

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.numpy import load_file

from tests.cases import COMMAND, QUICK, loans_table, unsplit, write_linear, write_loans


def rate(measurement, population):
    return [e["rate"] for e in measurement["unfairness"] if e["population"] == population][-1]


def model_bytes(folder):
    return (folder / "model.safetensors").read_bytes()


def gates(report):
    return {gate["name"]: gate["status"] for gate in report["gates"]}


@pytest.fixture
def biased(tmp_path):
    """Close to the rule that made the loans' labels."""
    return write_linear(tmp_path / "biased.safetensors", [0.4, 2, 1 / 6, -1], -5.8)


def test_the_demo_is_unfair_and_gets_repaired(cli, tmp_path):
    outcome = cli("repair", "--samples", "1e5")
    (run,) = (tmp_path / "runs").iterdir()
    report = json.loads((run / "report.json").read_text())
    assert outcome.status == 0
    assert "built-in demo" in outcome.err
    assert "synthetic" in outcome.out
    assert report["synthetic"]
    assert rate(report["before"], "data") > 0.2
    assert max(rate(report["after"], "data"), rate(report["after"], "domain")) < 0.01
    assert report["after"]["accuracy"] > 0.8


@pytest.mark.slow
def test_a_run_folder_repeats_and_measures_itself_after_a_move(cli, loans, biased, tmp_path):
    report = cli("repair", loans, "--weights", biased, *QUICK, "--seed=4", "--out=a", "--json").json
    biased.unlink()
    run = (tmp_path / "a").rename(tmp_path / "moved")
    assert report.pop("run") == "a"
    assert json.loads((run / "report.json").read_text()) == report
    assert report["after"]["fingerprints"]["model"] == hashlib.sha256(model_bytes(run)).hexdigest()
    assert load_file(run / "model.safetensors").keys() == {"0.weight", "0.bias"}
    history = [json.loads(line) for line in (run / "history.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in history] == [1, 2, 3]

    assert unsplit(cli("estimate", run, "--seed=4", "--json").json) == unsplit(report["after"])
    # Another seed makes other draws, but must not let training rows into the test split.
    assert cli("estimate", run, "--json").json["fingerprints"] == report["after"]["fingerprints"]
    cli("repair", run / "config.toml", "--out=again")
    assert model_bytes(tmp_path / "again") == model_bytes(run)


@pytest.mark.slow
def test_a_new_network_repeats_and_plain_torch_can_run_it(cli, loans, tmp_path):
    cli("repair", loans, *QUICK, "--set=model.hidden=[8]", "--out=a")
    cli("repair", "a/config.toml", "--out=b")
    cli("repair", "a/config.toml", "--out=c", "--seed=1")
    assert model_bytes(tmp_path / "a") == model_bytes(tmp_path / "b") != model_bytes(tmp_path / "c")

    table = loans_table().drop_columns("approved")
    pq.write_table(table, tmp_path / "new.parquet", row_group_size=999)
    (tmp_path / "loans.parquet").unlink()
    assert cli("predict", "a", "--input=new.parquet", "--output=out.csv").status == 0
    written = pyarrow.csv.read_csv(tmp_path / "out.csv")
    assert written.select(table.column_names) == table

    features = tomllib.loads((tmp_path / "a" / "config.toml").read_text())["features"]

    def scaled(name):
        return (table[name].to_numpy() - features[name]["mean"]) / features[name]["scale"]

    sex = table["sex"].to_numpy()
    columns = [scaled("age"), sex == "Female", sex == "Male", scaled("income"), scaled("debts")]
    net = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    state = load_file(tmp_path / "a" / "model.safetensors")
    net.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    yes = net(torch.tensor(np.stack(columns, axis=1)).float()).softmax(1)[:, 1].detach().numpy()
    np.testing.assert_allclose(written["probability_yes"], yes, atol=1e-5)
    np.testing.assert_allclose(written["probability_no"], 1 - yes, atol=1e-5)
    assert written["prediction"].to_pylist() == np.where(yes > 0.5, "yes", "no").tolist()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ruler", "ruler-plus"])
def test_three_classes(cli, tmp_path, method):
    config = write_loans(tmp_path, loans_table(classes=("low", "middle", "high")))
    report = cli("repair", config, f"--method={method}", "--samples=1e4", "--json").json
    assert list(report["after"]["prediction_counts"]) == ["high", "low", "middle"]
    assert rate(report["after"], "domain") < rate(report["before"], "domain") / 2
    assert report["after"]["accuracy"] > 0.7


@pytest.mark.slow
def test_test_rows_steer_nothing(cli, loans, tmp_path):
    for name, rows in (("a", 500), ("b", 900)):
        pq.write_table(loans_table(rows), tmp_path / f"{name}.parquet")
        options = (f"--set=data.test={name}.parquet", f"--out={name}", "--method=ruler")
        cli("repair", loans, *QUICK, *options)
    assert model_bytes(tmp_path / "a") == model_bytes(tmp_path / "b")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_blind_saves_a_model_that_ignores_the_sensitive_inputs(
    cli, loans, biased, engine, tmp_path
):
    options = ("--method=blind", f"--engine={engine}", "--out=a", "--json")
    report = cli("repair", loans, "--weights", biased, *QUICK, *options).json
    weight = load_file(tmp_path / "a" / "model.safetensors")["0.weight"]
    assert (weight[0] == 0).tolist() == [True, True, False, False]
    assert not any(entry["count"] for entry in report["after"]["unfairness"])
    assert report["after"]["accuracy"] > 0.85


@pytest.mark.slow
def test_class_weights_favour_a_class(cli, loans, biased):
    def yes(*options):
        report = cli("repair", loans, "--weights", biased, *QUICK, "--json", *options).json
        return report["after"]["prediction_counts"]["yes"]

    assert yes("--set=repair.class_weight={yes = 10}") > 1.1 * yes()


@pytest.mark.slow
def test_every_method_starts_from_the_same_warmup(cli, loans):
    reports = [
        cli("repair", loans, *QUICK, f"--method={method}", "--json").json
        for method in ("RULER", "ruler-plus")
    ]
    assert [report["method"] for report in reports] == ["ruler", "ruler-plus"]
    assert reports[0]["before"] == reports[1]["before"]


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_standard_output_only_json(loans, tmp_path):
    screen, terminal = pty.openpty()
    command = [COMMAND, "repair", loans, *QUICK, "--json"]
    options = {"cwd": tmp_path, "env": {**os.environ, "TERM": "xterm"}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, **options) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
            while chunk := file.read(4096):
                shown += chunk
        assert json.load(process.stdout)["method"] == "ruler-plus"
    assert "━" in shown.decode()
    assert "Repairing" in shown.decode()


def test_skipping_the_warmup(cli, loans):
    report = cli("repair", loans, *QUICK, "--set=warmup.enabled=false", "--json").json
    assert report["warmup_epochs"] == 0
    assert "untrained" in [warning["code"] for warning in report["warnings"]]
    assert report["after"]["accuracy"] > 0.8 > report["before"]["accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "failed", "words"),
    [
        (["--set=repair.learning_rate=1e-20"], "fairer", "no fairer"),
        (
            ["--method=pgd", "--set=repair.class_weight={no=1e6}", "--set=repair.learning_rate=1"],
            "not_collapsed",
            "collapsed",
        ),
        (["--method=blind", "--set=repair.max_accuracy_drop=0"], "max_accuracy_drop", "No epoch"),
    ],
)
def test_an_unmet_gate_saves_the_run_and_exits_3(
    cli, loans, biased, tmp_path, options, failed, words
):
    outcome = cli("repair", loans, "--weights", biased, *QUICK, "--out=a", *options)
    report = json.loads((tmp_path / "a" / "report.json").read_text())
    assert outcome.status == 3
    assert [name for name, status in gates(report).items() if status == "fail"] == [failed]
    assert words in outcome.out.partition("Gate not met")[2]
    assert cli("estimate", "a").status == 0


@pytest.mark.slow
def test_a_budget_that_is_met(cli, loans, biased):
    budget = "--set=repair.max_accuracy_drop=0.1"
    outcome = cli("repair", loans, "--weights", biased, *QUICK, budget, "--epochs=40", "--json")
    assert (outcome.status, gates(outcome.json)["max_accuracy_drop"]) == (0, "pass")


@pytest.mark.slow
def test_in_process_work_imports_neither_ray_nor_torch(loans, tmp_path):
    script = (
        "import sys; from ruler_dist.cli.main import main; status = main();"
        "print(status, {'ray', 'torch'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, "repair", loans, *QUICK, "--device=cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "0 set()"


@pytest.mark.slow
def test_the_summary_is_printed_on_a_terminal_that_knows_only_ascii(loans, tmp_path):
    command = [COMMAND, "repair", loans, *QUICK, "--device=cpu"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert rb"\u201c" in done.stdout


@pytest.mark.slow
def test_ruler_on_adult(cli, paper):
    config, weights = paper / "adult" / "config.toml", paper / "adult" / "original.safetensors"
    report = cli(
        "repair", config, "--weights", weights, "--activation=relu", "--method=ruler", "--json"
    ).json
    assert report["after"]["accuracy"] >= 0.825
    for old, new in zip(report["before"]["unfairness"], report["after"]["unfairness"], strict=True):
        assert old["population"] == "data" or new["rate"] <= 0.1 * old["rate"]


@pytest.mark.slow
def test_ruler_plus_on_adult(cli, paper):
    config, weights = paper / "adult" / "config.toml", paper / "adult" / "original.safetensors"
    after = cli(
        "repair", config, "--weights", weights, "--activation=relu", "--method=ruler-plus", "--json"
    ).json["after"]
    assert after["accuracy"] >= 0.84
    assert rate(after, "domain") <= 0.0002
    assert rate(after, "data") <= 0.001


@pytest.mark.slow
def test_pgd_reports_robust_errors(cli, loans):
    after = cli("repair", loans, *QUICK, "--method=pgd", "--json").json["after"]
    assert after["robust_error"] >= 1 - after["accuracy"] > 0
