"""A running cluster: a head and two nodes, each with a CPU and a GPU that is only in the books."""

import json
import re
import socket
import subprocess
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from tests.cases import COMMAND, QUICK, loans_table, result, write_linear, write_loans
from tests.runtime.rig import WORK, Command, free_port, is_isolated, run, two_nodes, until

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(not is_isolated(), reason="needs a network of loopback alone"),
]
LONG = ("--epochs=40", "--samples=2000", "--set=warmup.max_epochs=5", "--device=cpu")


@pytest.fixture(scope="module")
def cluster():
    with two_nodes(dashboard=True, num_gpus=1) as rig:
        yield rig


@pytest.fixture
def rig(cluster):
    yield cluster
    until(lambda: not cluster.actors(), seconds=30)
    if len(cluster.nodes) < 2:
        cluster.add_node(num_gpus=1)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A repair in one process."""
    folder = tmp_path_factory.mktemp("unbroken")
    run("repair", write_loans(folder), *LONG, "--out=run", cwd=folder)
    return result(folder / "run")


def test_a_submitted_job_resumes_from_another_copy_of_its_folder(rig, tmp_path, unbroken):
    (folder := tmp_path / "project").mkdir()
    write_loans(folder)
    job = [Path(COMMAND).with_name("ray"), "job", "submit", f"--working-dir={folder}"]
    job += [f"--address=http://127.0.0.1:{rig.dashboard_port}", "--"]
    job += [COMMAND, "repair", "loans.toml", *LONG, f"--out={tmp_path / 'run'}", "--resume"]
    with subprocess.Popen(job) as first:
        history = tmp_path / "run" / "history.jsonl"
        until(lambda: first.poll() or (history.exists() and '"repair"' in history.read_text()))
        (driver,) = (p for p in psutil.Process().children(True) if p.name() == "ruler-dist")
        driver.kill()
    until(lambda: not rig.actors())
    (folder / "notes.txt").write_text("Ray unpacks a changed folder at another path.")
    done = subprocess.run(job, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^\d{4}-\d\d-\d\dT[\d:+-]+ Going on after repair epoch", done.stdout, re.M)
    assert result(tmp_path / "run") == unbroken
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    searched = {node["node"] for node in report["nodes"] if node["blocks"]}
    assert (report["workers"], searched) == (2, {node.node_id for node in rig.nodes})
    times = {each["role"]: each for each in report["time"]}
    assert times.keys() == WORK.keys()
    assert all(each["busy_seconds"] > 0 < each["waiting_seconds"] for each in times.values())
    assert report["bottleneck"] in (*WORK, "driver")


def test_two_trainers_outlive_the_loss_of_one(rig, loans, tmp_path):
    repair = ("repair", loans, *LONG, "--epochs=20", "--trainers=2")
    run(*repair, "--out=alone", cwd=tmp_path)
    command = Command(*repair, "--address", rig.address, "--out=run", cwd=tmp_path)
    command.wait_for("Repairing")
    rig.kill_at_work(command, WORK["trainer"])
    command.wait_for("Lost trainer")
    assert command.finish()[1]["time"][-1]["actors"] == 2
    assert result(tmp_path / "run") == result(tmp_path / "alone")


def test_a_node_that_joins_gets_work(rig, loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [0.4, 2, 1 / 6, -1], -5.8)
    options = ("--weights", weights, "--samples=1e12", "--device=cpu", "--address", rig.address)
    command = Command("estimate", loans, *options, cwd=tmp_path)
    command.wait_for("Measuring")
    rig.add_node(num_gpus=1)
    command.wait_for("grown, to 3 workers")
    rig.kill_at_work(command, "Generator.tally", nodes=rig.nodes[-1:])
    command.process.kill()
    command.process.wait()


def test_a_repair_outlives_each_role_and_a_node(rig, loans, tmp_path, unbroken):
    command = Command("repair", loans, *LONG, "--address", rig.address, "--out=run", cwd=tmp_path)
    command.wait_for("Repairing")
    for role, work in WORK.items():
        rig.kill_at_work(command, work)
        command.wait_for(f"Lost {role}")
    rig.kill_at_work(command, WORK["generator"], nodes=rig.nodes)
    _, report = command.finish()
    assert result(tmp_path / "run") == unbroken
    assert report["recoveries"] >= 4
    assert sum(generator["lost"] for generator in report["generators"]) == 2


def test_an_estimate_outlives_a_generator_and_a_node(rig, loans, tmp_path, monkeypatch):
    weights = write_linear(tmp_path / "w.safetensors", [0.4, 2, 1 / 6, -1], -5.8)
    estimate = ("estimate", loans, "--weights", weights, "--samples=6e7", "--device=cpu")
    alone = run(*estimate, cwd=tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", rig.address)
    command = Command(*estimate, "--out=out", cwd=tmp_path)
    command.wait_for("Measuring")
    rig.kill_at_work(command, "Generator.tally")
    command.wait_for("Lost generator")
    rig.kill_at_work(command, "Generator.tally", nodes=rig.nodes)
    assert command.finish() == alone
    assert json.loads((tmp_path / "out" / "workload.json").read_text())["recoveries"] >= 2


def test_a_killed_driver_leaves_metrics_and_no_actor_and_resumes(rig, loans, tmp_path, unbroken):
    repair = ("repair", loans, *LONG, "--out=run", "--resume")
    command = Command(*repair, "--address", rig.address, cwd=tmp_path)
    history = tmp_path / "run" / "history.jsonl"
    until(lambda: history.exists() and '"repair"' in history.read_text())
    # A frozen trainer keeps the run from ending before Ray has gathered its metrics.
    (trainer,) = (each for each in rig.actors() if "Trainer" in each.cmdline()[0])
    trainer.suspend()
    names = [f"ray_ruler_dist_{name}" for name in ("rows_per_second", "domain_unfairness")]
    until(lambda: all(re.search(rf"^{name}{{.*}} [\d.]+", rig.metrics(), re.M) for name in names))
    command.process.kill()
    command.process.wait()
    trainer.resume()
    assert not (tmp_path / "run" / "report.json").exists()

    again = Command(*repair, cwd=tmp_path)
    assert again.finish()[1]["workers"] == 0
    assert "Going on after repair epoch" in again.log
    assert result(tmp_path / "run") == unbroken


def test_replicas_share_the_gpus_and_a_small_trainer_stays_off_them(rig, loans, tmp_path):
    _, report = run("repair", loans, *QUICK, "--address", rig.address, cwd=tmp_path)
    assert (report["workers"], report["engine"], report["trainer_device"]) == (2, "torch", "cpu")
    assert [len(generator["gpus"]) for generator in report["generators"]] == [1, 1]
    assert len({generator["node"] for generator in report["generators"]}) == 2


def test_a_request_that_cannot_be_met_says_what_is_missing(rig, loans, tmp_path):
    options = ("--address", rig.address, "--workers=3", "--wait=8")
    status, printed = run("repair", loans, *LONG, *options, cwd=tmp_path)
    assert (status, printed["error"]["code"]) == (1, "no_room")
    assert "The cluster has 2 and 2" in printed["error"]["message"]


def test_a_path_that_workers_cannot_read_is_named(rig, loans, tmp_path):
    """The file goes once the driver has listed it, as if only the driver's machine had it."""
    big = loans_table(1_000_001)
    weights = write_linear(tmp_path / "w.safetensors", [0.4, 2, 1 / 6, -1], -5.8)
    pq.write_table(big, tmp_path / "big.parquet")
    options = ("--weights", weights, "--data=big.parquet", "--address", rig.address, "--device=cpu")
    command = Command("estimate", loans, *options, cwd=tmp_path)
    command.wait_for("Waiting for 2 workers")
    (tmp_path / "big.parquet").unlink()
    status, printed = command.finish()
    assert (status, printed["error"]["code"]) == (2, "missing_file")
    assert re.search("big.parquet on .* Every worker must be able", printed["error"]["message"])


def test_a_dead_address_is_refused(cli, loans):
    outcome = cli("repair", loans, f"--address=127.0.0.1:{free_port()}", "--json")
    assert (outcome.status, outcome.json["error"]["code"]) == (2, "no_cluster")


def test_a_port_that_is_not_rays_is_refused(loans, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"--address=127.0.0.1:{server.getsockname()[1]}"
        status, printed = run("repair", loans, address, cwd=tmp_path)
    assert (status, printed["error"]["code"]) == (2, "no_cluster")
