"""Whole commands: on Adult, on awkward tables, and fixed costs. Linux only."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import networks, paper
from benchmarks.tables import print_table
from benchmarks.timing import call, chosen, race, seconds, shown, timed

COMMAND = Path(sys.executable).with_name("ruler-dist")


def adult():
    options = {
        "`neutral`": [],
        "`neutral`, without proxies": [
            "--set=repair.proxies=false",
            "--set=estimate.gap_parts=false",
        ],
        "`ruler-plus`": ["--method=ruler-plus"],
    }
    commands = [paper.adult_command("repair", *each) for each in options.values()]
    times = race(*(timed(functools.partial(call, each)) for each in commands))
    print_table("Adult's model", ["Repair", "Time"], zip(options, map(shown, times), strict=True))


def embedded():
    with paper.trained(networks.Embedded) as (_, given):
        options = f"--model={given['model.model']}", f"--weights={given['model.weights']}"
        span = seconds(lambda: call(paper.adult_command("repair", *options, "--out=neutral")))
    print(f"\nThe embedding network takes {shown(span)}.")
    before, after = map(
        json.loads(Path("neutral/report.json").read_text()).get, ("before", "after")
    )
    proven = after["unfairness"][-1]["proven"]
    print(f"\nAccuracy {before['accuracy']:.2%}, then {after['accuracy']:.2%}. Proven: {proven}.")


def awkward():
    """Each is a default `neutral` repair. A child's peak is at least this process's own size."""
    rng, lines = np.random.default_rng(0), []

    def repair(name, rows, columns, files=1):
        table = pa.table(
            {"sex": rng.integers(2, size=rows), "x": (x := rng.normal(size=rows)), **columns}
        )
        table = table.append_column(
            "y", pa.array(x + table["sex"].to_numpy() + rng.normal(size=rows) > 0.5)
        )
        (folder := Path(str(len(lines)))).mkdir()
        for number, start in enumerate(range(0, rows, size := rows // files)):
            pq.write_table(table[start : start + size], folder / f"{number}.parquet")
        Path("ruler.toml").write_text(
            f'[data]\ntrain = "{folder}"\nlabel = "y"\nsensitive = ["sex"]'
        )
        process = subprocess.Popen(
            [COMMAND, "repair", "--method=neutral"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        ended = []
        span = seconds(lambda: ended.extend(os.wait4(process.pid, 0)))
        lines.append(
            [
                name,
                shown(span),
                f"{ended[2].ru_maxrss / 1e6:.2f} GB",
                os.waitstatus_to_exitcode(ended[1]),
            ]
        )
        print(*lines[-1], file=sys.stderr)

    for count in (4988, 5098):
        columns = {f"c{n}": rng.integers(5, size=2000) for n in range(count)}
        repair(f"2,000 rows of {count + 2:,} features", 2000, columns)
    category = {"place": np.char.add("p", (np.arange(100_000) % 10_000).astype(str))}
    repair("100,000 rows with a category of 10,000 values", 100_000, category)
    for files in (10, 1000):
        repair(f"100,000 rows in {files:,} files", 100_000, {}, files)
    print_table("Awkward tables", ["", "Time", "Peak RSS", "Exit status"], lines)


def fixed():
    with tempfile.TemporaryDirectory() as cache:
        quick = paper.adult_command("repair", "--epochs", 1, "--samples", 1000, "--out")
        cold, warm = (
            seconds(lambda name=name: call([*quick, f"{cache}/{name}"], NUMBA_CACHE_DIR=cache))
            for name in ("cold", "warm")
        )
    (asking,) = race(timed(lambda: call([COMMAND, "--help"])))
    rows = [["`--help`", asking], ["A repair of one epoch", warm], ["Compiling, once", cold - warm]]
    print_table("Fixed costs", ["Work", "Time"], [[work, shown(span)] for work, span in rows])


def main():
    os.environ["RULER_DATA"] = str(paper.shared())
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for row in chosen(__doc__, [adult, embedded, awkward, fixed]).rows:
            row()


if __name__ == "__main__":
    main()
