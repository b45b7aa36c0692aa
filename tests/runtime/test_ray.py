"""Real Ray, started by the product's own guard."""

import ipaddress
import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

import joblib
import psutil
import pyarrow.parquet as pq
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

from ruler_dist.core.progress import Progress
from ruler_dist.repairs.training.fusion import Fusion
from ruler_dist.runtime.cluster import Needs
from ruler_dist.runtime.local import local_ray
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources, share_of
from tests import cases
from tests.cases import COMMAND, QUICK, loans_table, with_cell, write_linear
from tests.runtime.rig import run

pytestmark = pytest.mark.ray


@pytest.mark.parametrize(
    ("method", "engine", "counts"),
    [("ruler", "fused", (8,)), ("ruler-plus", "torch", (2,)), ("frl", "fused", (2,))],
)
def test_any_worker_count_writes_the_same_bytes(loans, tmp_path, method, engine, counts):
    def repair(workers):
        options = (f"--method={method}", f"--engine={engine}", f"--workers={workers}")
        options += ("--set=frl={pretrain_epochs=2, tau1=0, tau2=0}",)
        _, report = run("repair", loans, *QUICK, *options, f"--out={workers}", cwd=tmp_path)
        blocks = [generator["blocks"] for generator in report["generators"]]
        assert len(blocks) == max(1, workers)
        assert min(blocks) > 0
        model = (tmp_path / str(workers) / "model.safetensors").read_bytes()
        audit = (tmp_path / str(workers) / "audit.json").read_bytes()
        return model, report["before"], report["after"], sum(blocks), audit

    alone = repair(0)
    for workers in counts:
        assert repair(workers) == alone


def test_workers_read_their_own_shards_and_report_a_bad_row(loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [0.4, 2, 1 / 6, -1], -5.8)
    estimate = ("estimate", loans, "--weights", weights, "--data=loans.parquet", "--samples=3e5")
    status, alone = run(*estimate, cwd=tmp_path)
    assert (status, alone["unfairness"][-1]["total"]) == (0, 3000)
    assert run(*estimate, "--workers=2", cwd=tmp_path) == (0, alone)

    bad = with_cell(loans_table(), "income", 2500, float("inf"))
    pq.write_table(bad, tmp_path / "loans.parquet", row_group_size=700)
    status, result = run(*estimate, "--workers=2", cwd=tmp_path)
    assert (status, result["error"]["code"]) == (2, "out_of_range")
    assert "row 2,501" in result["error"]["message"]


def test_a_local_ray_is_private_and_leaves_no_trace(monkeypatch):
    class Probe:
        def look(self):
            import ray

            bootstrap = (Path.home() / "ray_bootstrap_config.yaml").read_text()
            return dict(os.environ), bootstrap, os.nice(0), ray.get_gpu_ids()

    # The guard must not lean on settings that it happens to inherit.
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    environment = dict(os.environ)
    with local_ray(actors=4, gpus=2) as cluster:
        probes = [cluster.spawn(Probe, Needs(1, 0.5 * (number < 3))) for number in range(4)]
        seen = [cluster.get(probe.call(Probe.look)) for probe in probes]
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections("tcp")]
    settings, bootstrap, niceness, _ = seen[0]
    assert niceness == os.nice(0)
    assert bootstrap.strip() == "{}"
    assert settings["HOME"] != environment["HOME"]
    assert not Path(settings["HOME"]).exists()
    assert (
        settings["RAY_USAGE_STATS_ENABLED"] == settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    )
    assert settings["RAY_AUTH_MODE"] == "token"
    assert [len(gpus) for *_, gpus in seen] == [1, 1, 1, 0]
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    for each in sockets:
        address = ipaddress.ip_address(each.laddr.ip)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, each
    assert dict(os.environ) == environment
    assert not psutil.Process().children(recursive=True)


@pytest.mark.parametrize(("actors", "gpus"), [(3, 2), (10, 1), (10, 3), (7, 1), (2, 8)])
def test_gpu_shares_fit(actors, gpus):
    assert int(1 / share_of(gpus, actors)) * gpus >= actors


def marked(mark):
    """The living processes that inherited this mark."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("RULER_TEST_MARK") == mark:
                found.append(process)
    return found


@pytest.mark.parametrize(
    ("moment", "send"), [("starting", os.killpg), ("training", os.killpg), ("training", os.kill)]
)
def test_ctrl_c_leaves_no_process(loans, tmp_path, moment, send):
    mark, history = uuid.uuid4().hex, tmp_path / "a" / "history.jsonl"
    driver = subprocess.Popen(
        [COMMAND, "repair", loans, "--epochs=100000", "--workers=2", "--out=a", "--json"],
        cwd=tmp_path,
        # Ray's process titles would otherwise overwrite the environment that holds the mark.
        env={**os.environ, "RULER_TEST_MARK": mark, "SPT_NOENV": "1"},
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )

    def ready():
        if moment == "starting":
            return len(marked(mark)) > 2
        return history.exists() and history.stat().st_size

    try:
        deadline = time.monotonic() + 120
        while not ready():
            assert driver.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)
        started = psutil.Process(driver.pid).children(recursive=True)
        if moment == "training":
            titles = " ".join(" ".join(process.cmdline()) for process in started)
            assert all(f"ray::{role}" in titles for role in ("Generator", "Fusion", "Trainer"))
        send(driver.pid, signal.SIGINT)
        out, _ = driver.communicate(timeout=60)
    finally:
        driver.kill()
    assert (driver.returncode, json.loads(out)["error"]["code"]) == (130, "interrupted")
    assert not marked(mark)
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert (tmp_path / "a").exists() == (moment == "training")


def test_each_generator_gets_a_gpu_of_its_own(monkeypatch):
    class Idle:
        """It only takes its place."""

    monkeypatch.setattr("ruler_dist.runtime.pool.count_gpus", lambda: 3)
    with WorkerPool(Idle, Resources(3), Progress(), uses_gpus=True, trainers=1) as pool:
        pool.add(Fusion, on_gpu=True)
        pool.setup({})
        assert sorted(each.place.gpus for each in pool.workers) == [("0",), ("1",), ("2",)]


@pytest.mark.parametrize(("gpus", "workers", "trainers"), [(4, 2, 3), (1, 1, 2)])
def test_trainers_get_a_gpu_each_as_far_as_there_are_any(monkeypatch, gpus, workers, trainers):
    class Idle:
        """It only takes its place."""

    monkeypatch.setattr("ruler_dist.runtime.pool.count_gpus", lambda: gpus)
    with WorkerPool(
        Idle, Resources(workers), Progress(), uses_gpus=True, trainers=trainers
    ) as pool:
        pool.add(Fusion, trainers, on_gpu=True)
        pool.setup({})
        cards = {each.place.gpus for each in pool.supervisor.placed(Fusion)}
    assert len(cards) == min(gpus, trainers)


@pytest.mark.parametrize("name", ["m.txt", "m.joblib"])
def test_a_model_of_frames_gives_the_same_on_ray(cli, tmp_path, name):
    table = loans_table().to_pandas().drop(columns="id")
    table["sex"] = 1 * (table.sex == "Male")
    table.to_parquet("rows.parquet")
    rows, labels = table.drop(columns="approved"), table.approved
    LGBMClassifier(n_estimators=20, verbose=-1).fit(rows, labels).booster_.save_model("m.txt")
    joblib.dump(RandomForestClassifier(5, max_depth=5).fit(rows, labels), "m.joblib")
    cli("init", "rows.parquet", "--label=approved", "--sensitive=sex", "--favourable=yes")
    options = f"--model={name}", "--samples=2000", "--set=repair.min_ratio=0.95"
    for workers in (0, 2):
        outcome = cli("repair", *options, f"--workers={workers}", f"--out={workers}")
        assert outcome.status in (0, 3), outcome.err
    assert cases.result(tmp_path / "2") == cases.result(tmp_path / "0")
    listing = "alternatives", "ruler.toml", f"--model={name}", "--json"
    assert cli(*listing, "--workers=2").json == cli(*listing).json
