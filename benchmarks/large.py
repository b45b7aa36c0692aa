"""The default repair of a booster on one and on ten million rows, on Ray. Linux only.

One group is 0.5% of the rows. The model never saw it, and reads it from a feature without merit.
"""

import logging
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from lightgbm import LGBMClassifier

import ruler_dist
from benchmarks.tables import print_table
from benchmarks.timing import chosen
from tests.runtime.rig import Command

INPUTS = ["first", "second", "proxy", *(f"noise{n}" for n in range(9))]
ASKED = {"label": "y", "sensitive": "group", "favourable": 1}
GROUP_ROWS = 100_000


def people(rows, rng, share=0.005):
    """A table, and each row's merit. A second group, of 30%, has less of that."""
    group = rng.choice(3, rows, p=[0.7 - share, 0.3, share])
    table = pd.DataFrame(rng.standard_normal((rows, len(INPUTS)), np.float32), columns=INPUTS)
    table["first"] -= np.float32(0.6) * (group == 1)
    table["proxy"] += np.float32(3) * (group == 2)
    merit = (1.5 * table["first"] + table.second).to_numpy()
    leaning = merit - 2 * (group == 2) + rng.logistic(size=rows)
    return table.assign(group=group, y=1 * (leaning > 0)), merit


def booster(rng):
    known, _ = people(200_000, rng)
    return LGBMClassifier(n_estimators=100, verbose=-1).fit(known[INPUTS], known.y)


def small_group(seeds=3):
    lines = []
    for rows in (100_000, 1_000_000):
        found = []
        for seed in range(seeds):
            model = booster(rng := np.random.default_rng(seed))
            run = ruler_dist.repair(people(rows, rng)[0], model=model, seed=seed, **ASKED)
            fresh, merit = people(1_000_000, rng)
            gaps = [each.gaps[-1] for each in (run.report.before, run.report.after)]
            excesses = []
            for each in (model, run.model):
                selected = each.predict(fresh[INPUTS])
                excess = selected - 1.0 * (merit > np.quantile(merit, 1 - selected.mean()))
                excesses.append(excess[fresh.group == 2].mean() - excess[fresh.group == 0].mean())
            found.append([*(gap.proxy_high - gap.proxy_low for gap in gaps), *excesses])
        widths, excesses = 100 * np.mean(found, axis=0).reshape(2, 2)
        cells = ("{:.1f} → {:.1f}".format(*each) for each in (widths, excesses))
        lines.append([f"{rows:,}", f"{run.report.rows['fitted']:,}", *cells])
    header = ["Rows", "Fitted", "Width of its interval", "Its true proxy part"]
    print_table("A group of 0.5%, before and after, in points", header, lines)


def write_job(folder, rows):
    model = booster(rng := np.random.default_rng(0))
    model.booster_.save_model(Path(folder, "model.txt"))
    tables = (pa.table(people(GROUP_ROWS, rng)[0]) for _ in range(rows // GROUP_ROWS))
    first = next(tables)
    with pq.ParquetWriter(Path(folder, "rows.parquet"), first.schema) as writer:
        for table in (first, *tables):
            writer.write_table(table)
    Path(folder, "ruler.toml").write_text(
        '[data]\ntrain = "rows.parquet"\nlabel = "y"\nsensitive = ["group"]\nfavourable = 1\n'
        '[model]\nmodel = "model.txt"\n[repair]\nmin_ratio = 0.8\n'
    )


def watch(folder, workers):
    """The report, the seconds once all workers run, each role's CPU, and the driver's peak USS."""
    command = Command("repair", f"--workers={workers}", "--device=cpu", cwd=folder)
    driver, started = psutil.Process(command.process.pid), None
    cpu, peak = defaultdict(dict), 0
    while command.process.poll() is None:
        for process in (driver, *driver.children(recursive=True)):
            with suppress(psutil.Error):
                is_generator = "ray::Generator" in "".join(process.cmdline())
                role = "driver" if process is driver else "generators" if is_generator else "ray"
                cpu[role][process.pid] = sum(process.cpu_times()[:2])
        with suppress(psutil.Error):
            peak = max(peak, driver.memory_full_info().uss)
        if started is None and len(cpu["generators"]) == workers:
            started = time.perf_counter()
        time.sleep(0.5)
    # A process is Ray's own until it becomes a generator.
    cpu["ray"] = {pid: each for pid, each in cpu["ray"].items() if pid not in cpu["generators"]}
    spent = {role: sum(each.values()) for role, each in cpu.items()}
    return command.finish()[1], time.perf_counter() - started, spent, peak


def scaling():
    lines, reports = [], {}
    for rows, counts in (1_000_000, [2]), (10_000_000, [1, 2]):
        with tempfile.TemporaryDirectory() as folder:
            write_job(folder, rows)
            for workers in counts:
                report, span, spent, peak = watch(folder, workers)
                reports[rows, workers] = report["after"], span, spent
                share = spent["driver"] / sum(spent.values())
                cpu = f"{spent['generators']:.0f} s", f"{spent['driver']:.0f} s, {share:.0%}"
                lines.append([f"{rows:,}", workers, f"{span:.0f} s", *cpu, f"{peak / 1e6:.0f} MB"])
    assert reports[10_000_000, 1][0] == reports[10_000_000, 2][0]
    header = ["Rows", "Workers", "Time", "Generators' CPU", "Driver's CPU", "Driver's memory"]
    print_table("`min_ratio = 0.8`, from when the workers have started", header, lines)
    # The driver's work is serial, and the generators' is shared.
    spent = reports[10_000_000, 1][2]
    spans = [spent["driver"] + spent["generators"] / workers for workers in (1, 8, 64, 512)]
    speeds = [f"{spans[0] / each:.1f}" for each in spans[1:]]
    print_table("Projected speed on ten million rows, over one worker's", [8, 64, 512], [speeds])


def main():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    for row in chosen(__doc__, [small_group, scaling]).rows:
        row()


if __name__ == "__main__":
    main()
