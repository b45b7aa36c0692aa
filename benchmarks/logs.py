"""The audit of a log of ten million decisions, beside DuckDB and fairlearn's MetricFrame."""

import logging
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from fairlearn import metrics

import ruler_dist
from benchmarks.tables import print_table
from benchmarks.timing import RATIOS, line, race, seconds, timed

ROWS = 10_000_000
ASKED = {"sensitive": ["sex", "race"], "decision": "approved", "label": "repaid", "favourable": 1}
# What an audit adds up: each cell's outcomes and scores, and bins for the calibration and the AUC.
CELLS = """SELECT {month} sex, race, repaid, count(*), sum(approved) {scores}
    FROM read_parquet($file) GROUP BY ALL"""
SCORES = ", sum(score), sum(score * score)"
BINS = """SELECT floor(score * 16384), repaid, count(*), sum(score), sum((score - repaid) ** 2)
    FROM read_parquet($file) GROUP BY ALL"""


def write_log(file, rows=ROWS):
    rng = np.random.default_rng(0)
    score = rng.beta(2, 3, rows)
    races = np.array(["Asian", "Black", "Hispanic", "Native", "White"], object)
    columns = {
        "sex": rng.choice(np.array(["Female", "Male"], object), rows),
        "race": rng.choice(races, rows, p=[0.06, 0.13, 0.18, 0.01, 0.62]),
        "day": np.datetime64("2025-01-01", "ms") + rng.integers(0, 730, rows).astype("m8[D]"),
        "score": score,
        "approved": 1 * (score > 0.4),
        "repaid": 1 * (rng.random(rows) < score),
    }
    pd.DataFrame(columns).to_parquet(file)


def metric_frame(file):
    table = pd.read_parquet(file, columns=["sex", "race", "approved", "repaid"])
    names = "count", "selection_rate", "true_positive_rate", "false_positive_rate"
    return metrics.MetricFrame(
        metrics={name: getattr(metrics, name) for name in names},
        y_true=table.repaid,
        y_pred=table.approved,
        sensitive_features=table[["sex", "race"]],
    ).by_group


def main():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        write_log(file := str(Path(folder, "log.parquet")))

        def ours(**more):
            return timed(lambda: ruler_dist.estimate(file, **ASKED, **more))

        def theirs(*queries):
            return timed(lambda: [duckdb.sql(q, params={"file": file}).fetchall() for q in queries])

        month = "date_trunc('month', day),"
        cases = {
            "Decisions and labels": (ours(), theirs(CELLS.format(month="", scores=""))),
            "By month": (ours(by="day"), theirs(CELLS.format(month=month, scores=""))),
            "By month, with scores": (
                ours(by="day", score="score"),
                theirs(CELLS.format(month=month, scores=SCORES), BINS),
            ),
        }
        times = {name: race(*pair, repeats=5) for name, pair in cases.items()}
        lines = [line(name, "DuckDB", *each) for name, each in times.items()]
        plain = times["Decisions and labels"][0]
        frame = seconds(lambda: metric_frame(file))  # This takes minutes.
        lines.append(line("Decisions and labels", "`MetricFrame`", plain, frame))
    print_table(f"A log of {ROWS:,} rows in Parquet, by sex and race", RATIOS, lines)


if __name__ == "__main__":
    main()
