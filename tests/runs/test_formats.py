"""A run stored in each format must keep opening. Never remake these folders."""

import json
import shutil
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.runs.stored import copy_of


@pytest.fixture(params=["format1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")


def holds(new, old):
    """Later releases may add keys, and reword messages."""
    if isinstance(old, dict):
        kept = old.keys() - {"version", "format", "message"}
        return all(holds(new[key], old[key]) for key in kept)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == pytest.approx(old)


def test_it_measures_and_predicts_as_it_did(cli, stored):
    after = json.loads((stored / "report.json").read_text())["after"]
    assert holds(cli("estimate", stored, "--json").json, after)
    cli("predict", stored, "--input", stored / "loans.parquet", "--output=out.parquet")
    expected = pq.read_table(stored / "predictions.parquet").to_pydict()
    assert holds(pq.read_table("out.parquet").to_pydict(), expected)


def test_its_config_pins_every_setting(cli, stored, tmp_path):
    cli("repair", stored / "config.toml", "--out=again")
    old, new = (
        tomllib.loads((run / "config.toml").read_text()) for run in (stored, tmp_path / "again")
    )
    old["data"]["train"] = str(stored / "loans.parquet")
    assert holds(new, old)


@pytest.fixture
def resumable(tmp_path):
    """One run, both ``killed`` in its last phase and ``finished``."""
    return copy_of("format1-resumable", tmp_path)


def test_a_stored_checkpoint_resumes(cli, resumable):
    repair = "repair", resumable / "loans.toml", "--resume", "--json", "--out"
    resumed, finished = cli(*repair, resumable / "killed"), cli(*repair, resumable / "finished")
    assert "Going on after repair epoch 1" in resumed.err
    stored = json.loads((resumable / "finished/report.json").read_text())
    assert finished.json["seconds"] == stored["seconds"]
    assert holds(resumed.json["before"] | {"warnings": []}, stored["before"])
    assert holds(resumed.json["after"]["classes"], finished.json["after"]["classes"])


def test_a_stored_audit_opens(cli, resumable, tmp_path):
    assert cli("report", resumable / "finished", "--output=r.html").status == 0
    assert "Whose decisions changed" in (tmp_path / "r.html").read_text()


def test_a_run_with_pooled_values_predicts_and_measures_as_it_did(cli, tmp_path):
    folder = copy_of("format3", tmp_path)
    cli(
        "predict",
        folder / "network",
        "--input",
        folder / "applicants.parquet",
        "--output=p.parquet",
    )
    expected = pq.read_table(folder / "network/predictions.parquet").to_pydict()
    assert "pilot" in expected["job"]
    assert holds(pq.read_table("p.parquet").to_pydict(), expected)
    after = json.loads((folder / "network/report.json").read_text())["after"]
    assert holds(cli("estimate", folder / "network", "--json").json["groups"], after["groups"])
