import errno
import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ruler_dist.runs import checkpoint
from tests.cases import QUICK, loans_table, result, with_cell, write_linear, write_loans

SHORT = ("--epochs=2", "--samples=2000", "--set=warmup.max_epochs=2", "--device=cpu", "--json")
FRL = ("--method=frl", "--set=frl={pretrain_epochs=1, tau1=0, tau2=0, mode='both'}")
FEW_ROUNDS = "--set=repair.block_rows=360"


@pytest.fixture(autouse=True)
def checkpoint_always(monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_REST", 0)


@pytest.fixture
def remains(monkeypatch, tmp_path):
    """Run a command, and copy ``out`` as a kill just before each rename would have left it."""

    def collect(command):
        copies, rename = [], Path.replace

        def copying(draft, target):
            copies.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed{len(copies)}"))
            return rename(draft, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", copying)
            return command(), copies

    return collect


@pytest.mark.parametrize(
    "options", [("--method=ruler",), ("--engine=torch", "--set=repair.stream=true"), FRL]
)
@pytest.mark.slow
def test_a_repair_killed_at_any_write_resumes_to_the_same_bytes(
    cli, loans, tmp_path, remains, options
):
    repair = ("repair", loans, *SHORT, FEW_ROUNDS, *options, "--resume", "--out")
    whole, killed = remains(lambda: cli(*repair, "out"))
    assert len(killed) > 20
    for folder in killed[:: 1 if "--method=ruler" in options else 2 if options == FRL else 5]:
        assert cli(*repair, folder).status == whole.status
        assert result(folder) == result(tmp_path / "out")
        assert not list(folder.rglob(".writing*"))
    again = cli(*repair, "out")
    assert (again.status, again.json) == (whole.status, whole.json)


@pytest.fixture
def halfway(cli, loans, remains):
    """The command that resumes a repair which was killed in its last phase."""
    _, killed = remains(lambda: cli("repair", loans, *SHORT, FEW_ROUNDS, "--out=out"))
    return "repair", loans, *SHORT, FEW_ROUNDS, "--resume", "--out", killed[-10]


def error_of(outcome):
    return outcome.status, outcome.json["error"]["code"], outcome.json["error"]["message"]


def test_a_changed_config_is_refused_by_name(cli, halfway):
    status, code, message = error_of(cli(*halfway, "--eta=0.2"))
    assert (status, code) == (2, "config_changed")
    assert "repair.eta was the default and is now 0.2" in message
    assert "error" not in cli(*halfway).json


def test_changed_data_is_refused_by_name(cli, halfway, tmp_path):
    changed = with_cell(loans_table(), "income", 1234, 0.5)
    pq.write_table(changed, tmp_path / "loans.parquet", row_group_size=700)
    status, code, message = error_of(cli(*halfway))
    assert (status, code) == (2, "data_changed")
    assert "loans.parquet" in message


def test_a_partial_run_is_not_overwritten(cli, halfway):
    _, code, message = error_of(cli(*(each for each in halfway if each != "--resume")))
    assert (code, "--resume" in message) == ("run_exists", True)


@pytest.mark.parametrize("damage", ["format", "manifest", "arrays"])
def test_a_newer_or_damaged_checkpoint_is_refused_and_kept(cli, halfway, damage):
    manifest = halfway[-1] / "checkpoint" / "manifest.json"
    content = json.loads(manifest.read_text())
    if damage == "arrays":
        manifest.with_name(content["arrays"]).write_bytes(b"?")
    else:
        manifest.write_text(json.dumps({**content, "format": 99}) if damage == "format" else "{")
    assert error_of(cli(*halfway))[:2] == (2, "bad_checkpoint")
    assert manifest.exists()


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_checkpoint(cli, loans, tmp_path, monkeypatch):
    repair = ("repair", loans, *SHORT, FEW_ROUNDS, "--resume", "--out")
    history = tmp_path / "a" / "history.jsonl"

    def fill(_):
        if history.exists() and '"repair"' in history.read_text():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill)
        failed = cli(*repair, "a")
    status, code, message = error_of(failed)
    assert (status, code, "No space left" in message) == (1, "write_failed", True)
    assert "--resume" in failed.err
    assert "Going on after" in cli(*repair, "a").err
    cli(*repair, "b")
    assert result(tmp_path / "a") == result(tmp_path / "b")


FRAGILE = """
import os, torch

class Net(torch.nn.Linear):
    def forward(self, x):
        if os.path.exists("a/history.jsonl") and os.path.getsize("a/history.jsonl"):
            if not os.path.exists("mended"):
                raise KeyError("no such thing")
        return super().forward(x).tanh()

def build():
    return Net(4, 2)
"""


@pytest.mark.slow
def test_an_exception_in_the_model_keeps_the_last_checkpoint(cli, loans, tmp_path):
    (tmp_path / "net.py").write_text(FRAGILE)
    repair = ("repair", loans, *SHORT, "--model=net.py:build", "--resume", "--out=a")
    status, code, message = error_of(cli(*repair))
    assert (status, code, "KeyError: 'no such thing'" in message) == (1, "model_failed", True)
    (tmp_path / "mended").touch()
    assert "Going on after repair epoch 1" in cli(*repair).err


NO_BACKWARD = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x / 100).exp().sub_(1)  # Overwrites what the gradient needs.

def build():
    return Net(4, 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["neutral", "ruler"])
def test_a_backward_pass_that_fails_is_the_models_fault(cli, loans, tmp_path, method):
    (tmp_path / "net.py").write_text(NO_BACKWARD)
    failed = cli("repair", loans, *SHORT, "--model=net.py:build", "--method", method, "--out=a")
    status, code, message = error_of(failed)
    assert (status, code) == (1, "model_failed")
    assert message.startswith("The model's backward pass raised RuntimeError")


@pytest.fixture
def estimate(loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [0.4, 2, 1 / 6, -1], -5.8)
    (tmp_path / "rows").mkdir()
    for part in range(3):
        pq.write_table(loans_table()[part * 1000 :][:1000], tmp_path / "rows" / f"{part}.parquet")
    options = ("--weights", weights, "--data=rows", "--samples=2e5", "--json", "--resume")
    return "estimate", loans, *options, "--out"


def test_an_estimate_resumes_over_the_files_that_it_started_with(cli, estimate, remains, tmp_path):
    whole, killed = remains(lambda: cli(*estimate, "out"))
    pq.write_table(loans_table(), tmp_path / "rows" / "0-late.parquet")
    assert len(killed) > 6
    for folder in killed[1:]:
        is_finished = (tmp_path / folder / "measurement.json").is_file()
        assert is_finished or cli(*estimate, folder).json == whole.json
    assert "0-late.parquet" in error_of(cli(*estimate, "out"))[2]
    assert cli(*estimate, "new").json["unfairness"][-1]["total"] == 6000


def test_an_estimate_refuses_a_changed_file_or_option(cli, estimate, remains, tmp_path):
    _, killed = remains(lambda: cli(*estimate, "out"))
    assert error_of(cli(*estimate, killed[3], "--seed=1"))[1] == "config_changed"
    pq.write_table(loans_table(10), tmp_path / "rows" / "2.parquet")
    _, code, message = error_of(cli(*estimate, killed[3]))
    assert (code, "2.parquet has changed" in message) == ("data_changed", True)


@pytest.mark.parametrize("command", ["repair", "estimate"])
def test_work_goes_on_from_a_copy_of_its_folder(cli, tmp_path, monkeypatch, command):
    def run_in(name, rows):
        (folder := tmp_path / name).mkdir()
        write_loans(folder, loans_table(rows))
        write_linear(folder / "w.safetensors", [0.4, 2, 1 / 6, -1], -5.8)
        monkeypatch.chdir(folder)
        options = "--weights=w.safetensors", "--samples=100", "--set=repair.epochs=1", "--resume"
        return cli(command, "loans.toml", *options, f"--out={tmp_path / 'out'}", "--json").json

    first = run_in("first", 500)
    shutil.rmtree(tmp_path / "first")
    assert run_in("copy", 500) == first
    assert run_in("changed", 501)["error"]["code"] == "data_changed"


@pytest.mark.slow
def test_a_finished_run_is_repeated_without_starting_ray(cli, loans, monkeypatch):
    repair = "repair", loans, *QUICK, "--out=run", "--resume", "--json"
    first = cli(*repair).json
    monkeypatch.setattr("ruler_dist.runtime.local.local_ray", lambda *_: pytest.fail("Ray started"))
    assert cli(*repair, "--workers=2").json == first
