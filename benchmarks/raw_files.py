"""From a published CSV file to a repaired model, by `init` and `repair` with no edit between."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks import paper
from benchmarks.tables import SUMMARY, after, print_table, summary
from ruler_dist import Report

SEEDS = 5
ADULT = (
    "age,workclass,fnlwgt,education,education_num,marital_status,occupation,relationship,race,sex,"
    "capital_gain,capital_loss,hours_per_week,native_country,income"
)
FILES = {
    "adult.data": ["--label=income", "--sensitive=age,race,sex", f"--columns={ADULT}"],
    "bank-full.csv": ["--label=y", "--sensitive=age"],
}


def command(*arguments, cwd):
    program = Path(sys.executable).with_name("ruler-dist")
    return subprocess.run([program, *arguments], cwd=cwd, capture_output=True, check=True).stdout


def measure(name, options):
    reports, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        command("init", paper.shared("raw", name), *options, cwd=folder)
        for seed in range(SEEDS):
            start = time.perf_counter()
            printed = command("repair", f"--seed={seed}", "--device=cpu", "--json", cwd=folder)
            seconds.append(time.perf_counter() - start)
            reports.append(msgspec.convert(json.loads(printed), Report))
    before = [report.before for report in reports]
    return [
        [f"`{name}`, before", *summary(before), ""],
        [f"`{name}`, after", *summary(after(reports)), f"{statistics.median(seconds):.0f} s"],
    ]


if __name__ == "__main__":
    rows = [row for name, options in FILES.items() for row in measure(name, options)]
    print_table(f"Test rows, {SEEDS} seeds", ["", *SUMMARY, "Time"], rows)
