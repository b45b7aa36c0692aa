"""Repairs and a data estimate at 2 and 20 million rows, on two Ray workers. Linux only.

The rows are Adult's, drawn again and again, and sorted by label. Private memory is the USS.
"""

import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks import paper
from benchmarks.tables import print_table
from tests.runtime.rig import WORK, Command, two_nodes, until

SIZES, GROUP = (2_000_000, 20_000_000), 100_000
_FUNCTION = f"{Path(__file__).with_name('rule.py')}:decide"
ROLES = ("Driver", "Generator", "Fusion", "Trainer")


def write_rows(path, rows):
    table = pq.read_table(paper.folder("adult") / "train.parquet")
    table = table.sort_by(paper.config_of("adult").data.label)
    picks = np.sort(np.random.default_rng(0).integers(len(table), size=rows))
    with pq.ParquetWriter(path, table.schema) as writer:
        for group in picks.reshape(-1, GROUP):
            writer.write_table(table.take(np.random.default_rng(0).permutation(group)))


def commands(data):
    given = (
        paper.folder("adult") / "config.toml",
        "--weights",
        paper.published("adult"),
        "--activation=relu",
    )
    repair = ("repair", *given, f"--set=data.train={data}")
    label, sensitive = (settings := paper.config_of("adult").data).label, list(settings.sensitive)
    alone = f"--set=data={{train = '{data}', label = '{label}', sensitive = {sensitive}}}"
    return {
        "`neutral`": (*repair, "--method=neutral"),
        "`neutral`, testing on a fifth of them": (*repair, alone, "--method=neutral"),
        "A streamed epoch of `ruler-plus`": (
            *repair,
            "--method=ruler-plus",
            "--epochs=1",
            "--samples=1e4",
        ),
        "Estimate": ("estimate", *given, f"--data={data}", "--population=data"),
        "An estimate of a function of a frame": (
            *("estimate", given[0], f"--model={_FUNCTION}", f"--data={data}"),
            *("--population=data", "--set=data.sensitive=['sex']"),
        ),
    }


def watch(arguments, folder):
    """The result, the seconds, and each role's peak bytes."""
    start, peaks = time.perf_counter(), defaultdict(int)
    command = Command(*arguments, "--workers=2", "--device=cpu", cwd=folder)
    driver = psutil.Process(command.process.pid)
    while command.process.poll() is None:
        with suppress(psutil.Error):
            for process in (driver, *driver.children(recursive=True)):
                title = "ray::Driver" if process is driver else "".join(process.cmdline())
                if (role := title.removeprefix("ray::").partition(".")[0]) in ROLES:
                    peaks[role] = max(peaks[role], process.memory_full_info().uss)
        time.sleep(1)
    return command.finish()[1], time.perf_counter() - start, peaks


def store_behind_a_frozen_trainer(arguments, folder):
    """The bytes in the object store 5 and 20 seconds after the trainer was stopped."""
    import ray

    with two_nodes() as rig:
        command = Command(*arguments, "--epochs=100", "--address", rig.address, cwd=folder)
        ray.init(rig.address, logging_level="error", log_to_driver=False)
        (trainer,) = until(lambda: rig.at_work(WORK["trainer"]), pause=0)
        trainer.suspend()
        used = []
        for seconds in (5, 15):
            time.sleep(seconds)
            total, free = ray.cluster_resources(), ray.available_resources()
            used.append(total["object_store_memory"] - free["object_store_memory"])
        command.process.kill()
        ray.shutdown()
    return used


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            write_rows(data := Path(folder, f"{size}.parquet"), size)
            for name, arguments in commands(data).items():
                result, seconds, peaks = watch(arguments, folder)
                quality = "", ""
                if "neutral" in name:
                    assert result["after"]["unfairness"][-1]["proven"]
                    needless = result["changes"]["needless"] / result["changes"]["rows"]
                    quality = f"{result['after']['accuracy']:.2%}", f"{needless:.3%}"
                memory = [f"{peaks[role] / 1e6:.0f} MB" if peaks[role] else "" for role in ROLES]
                rows.append([name, f"{size:,}", f"{seconds:.0f} s", *quality, *memory])
        header = ["Work", "Rows", "Command", "Accuracy", "Needless", *ROLES]
        print_table("Time and peak private memory", header, sorted(rows, key=lambda row: row[0]))
        early, late = store_behind_a_frozen_trainer(
            commands(data)["A streamed epoch of `ruler-plus`"], folder
        )
    print(
        f"\nBehind a frozen trainer: {early / 1e6:.1f} MB after 5 s, {late / 1e6:.1f} after 20 s."
    )


if __name__ == "__main__":
    main()
