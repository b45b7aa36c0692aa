"""A command changes only what it made or was told to write, and repeats only a sound result."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import ruler_dist
from tests.cases import QUICK, loans_table

NET = """
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        {branch}
        return x[:, 2:3] - 50 + {weight} * x[:, 1:2]
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(cli, loans, tmp_path):
    cli("repair", loans, *QUICK, "--seed=3", "--out=run")
    return tmp_path / "run"


@pytest.mark.parametrize("name", ["checkpoint", "checkpoint/net.pt", "checkpoint/manifest.json"])
def test_a_repair_leaves_anothers_checkpoint_alone(cli, loans, tmp_path, name):
    (mine := tmp_path / "job" / name).parent.mkdir(parents=True)
    mine.write_text("{}")
    assert cli("repair", loans, *QUICK, "--out=job", "--resume").status == 2
    assert contents(tmp_path / "job") == {mine: b"{}"}


@pytest.mark.parametrize(
    ("name", "status"),
    [("checkpoint/estimate/notes.txt", 0), ("workload.json", 2), ("measurement.json", 2)],
)
def test_an_estimate_leaves_anothers_files_alone(cli, run, tmp_path, name, status):
    (mine := tmp_path / "job" / name).parent.mkdir(parents=True)
    mine.write_text("{}")
    assert cli("estimate", run, "--out=job", "--resume").status == status
    assert mine.read_text() == "{}"


def test_no_output_replaces_an_input_or_a_runs_file(cli, run, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    (tmp_path / "link.parquet").symlink_to("loans.parquet")
    shutil.copy(tmp_path / "loans.parquet", tmp_path / "new.parquet")
    before = contents(tmp_path)
    for command in [
        "export run --output=mine.onnx",
        "export run --output=run/audit.onnx",
        "export run --output=run/config.toml --format=pt2",
        "predict run --input=new.parquet --output=loans.parquet",
        "predict run --input=new.parquet --output=link.parquet",
        "generate run --data=n*.parquet --output=new.parquet",
        "estimate run --report=run/report.html",
    ]:
        assert cli(*command.split()).status == 2, command
    assert contents(tmp_path) == before
    for command in ["export run --output=m.pt2"] * 2 + ["report run --output=run/report.html"]:
        assert cli(*command.split()).status == 0, command


def test_predict_passes_other_columns_through(cli, run, tmp_path):
    other = {"phone": "+15550100", "state": "NA", "code": "1.10", "note": " a ", "count": "7"}
    header, cells = ",".join(other), ",".join(other.values())
    (tmp_path / "in.csv").write_text(f"{header},age,sex,income,debts\n{cells},2,Male,NA,3\n")
    cli("predict", run, "--input=in.csv", "--output=out.parquet")
    assert pd.read_parquet("out.parquet").iloc[0][list(other)].to_dict() == other | {"count": 7}
    cli("predict", run, "--input=in.csv", "--output=out.csv")
    written = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert written.iloc[0][list(other)].to_dict() == other


@pytest.mark.slow
def test_a_tilde_means_home_everywhere(cli, loans, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for command in [
        "init ~/loans.parquet --label=approved --sensitive=sex --output=~/made/c.toml",
        f"repair ~/made/c.toml --out=~/made/run {' '.join(QUICK)}",
        "estimate ~/made/run --data=~/loans.parquet --out=~/made/e --report=~/made/e.html",
        "predict ~/made/run --input=~/loans.parquet --output=~/made/p.csv",
        "generate ~/made/run --count=1 --output=~/made/g.csv",
        "export ~/made/run --output=~/made/m.pt2",
        "report ~/made/run --output=~/made/r.html",
    ]:
        assert cli(*command.split()).status in (0, 3), command
    assert len(list((tmp_path / "made").iterdir())) == 9
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("model", ["--model=run", "--weights=run/model.safetensors"])
def test_a_runs_model_is_measured_on_that_runs_test_rows(cli, run, loans, model):
    if "weights" in model:
        text = (run / "config.toml").read_text().replace("split_seed = 3\n", "")
        loans.write_text(text)
    measured = cli("estimate", loans, model, "--samples=100", "--json").json
    after = json.loads((run / "report.json").read_text())["after"]
    assert measured["fingerprints"] == after["fingerprints"]


@pytest.mark.parametrize("branch", ["", "x = x if x.sum() > -1 else -x"])
def test_a_result_is_not_repeated_for_changed_code(cli, loans, tmp_path, branch):
    command = "estimate", loans, "--model=net.py:Net", "--samples=100", "--out=o", "--resume"
    (tmp_path / "net.py").write_text(NET.format(branch=branch, weight=0))
    assert [cli(*command).status, cli(*command, "--report=r.html").status] == [0, 0]
    assert (tmp_path / "r.html").exists()
    (tmp_path / "net.py").write_text(NET.format(branch=branch, weight=9))
    refused = cli(*command)
    assert (refused.status, "the model's code" in refused.err) == (2, True)


@pytest.mark.parametrize("name", ["model.safetensors", "original.safetensors", "history.jsonl"])
def test_a_result_is_not_repeated_with_a_file_cut_short(cli, run, loans, name):
    (run / name).write_bytes((run / name).read_bytes()[:-8])
    refused = cli("repair", loans, *QUICK, "--seed=3", "--out=run", "--resume")
    assert (refused.status, name in refused.err) == (2, True)


def test_the_report_of_rows_in_memory_says_how_to_repeat_it():
    options = {"sensitive": ["sex"], "epochs": 1, "samples": 100, "class_weight": {"yes": 1e6}}
    run = ruler_dist.repair(loans_table(500), label="approved", **options)
    page = (run.path / "report.html").read_text()
    assert "ruler_dist.repair(rows" in page
    assert "supplied model" not in page


def python(code, folder, **environment):
    line = [sys.executable, "-c", code]
    return subprocess.run(
        line, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.slow
def test_sigterm_leaves_no_copy_of_the_rows(tmp_path):
    (tmp_path / "temporary").mkdir()
    loans_table(100).to_pandas().to_csv(tmp_path / "rows.csv")
    model = "lambda rows: os.kill(os.getpid(), 15)"
    code = f"import os, ruler_dist; ruler_dist.estimate('rows.csv', sensitive='sex', model={model})"
    assert python(code, tmp_path, TMPDIR=str(tmp_path / "temporary")).returncode == -signal.SIGTERM
    assert not contents(tmp_path / "temporary")


@pytest.mark.slow
def test_a_call_that_first_imports_torch_leaves_its_threads(run, tmp_path):
    call = "import ruler_dist; ruler_dist.estimate(config='run', engine='torch'); "
    counts = [
        python(f"{first}import torch; print(torch.get_num_threads())", tmp_path).stdout
        for first in ("", call)
    ]
    assert int(counts[0]) == int(counts[1])


@pytest.mark.slow
def test_it_runs_where_no_kernel_can_be_cached(tmp_path):
    """Files stand where the caches' folders would go, which stops root too."""
    package, install = Path(ruler_dist.__file__).parent, tmp_path / "install" / "ruler_dist"
    shutil.copytree(package, install, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in (
        tmp_path / "home",
        *(f.with_name("__pycache__") for f in install.rglob("*.py")),
    ):
        blocked.touch()
    code = (
        "import pandas, ruler_dist; rows = pandas.DataFrame({'s': [0, 1], 'x': [1, 2]}); "
        "found = ruler_dist.estimate(rows, sensitive='s', model=lambda r: r.s > 0, samples=9); "
        "print(ruler_dist.__file__, found.unfairness[-1].count)"
    )
    home = str(tmp_path / "home")
    done = python(code, install.parent, HOME=home, XDG_CACHE_HOME=home)
    assert done.stdout.split() == [str(install / "__init__.py"), "2"], done.stderr
