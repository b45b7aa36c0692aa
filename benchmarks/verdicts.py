"""The error rates of a repair's verdict, on a grid of small and awkward tables."""

import argparse
import itertools
import logging
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression

import ruler_dist
from benchmarks.tables import print_table

FRESH_ROWS = 100_000
MODEL_ROWS = 10_000


class Cell(NamedTuple):
    """``bias`` is in logits, and ``lag`` lowers one of the group's two standard scores of merit."""

    rows: int
    noise: int
    share: float
    bias: float
    selected: float
    lag: float
    is_booster: bool
    has_attribute: bool


LEVELS = (2000, 10_000, 50_000), (0, 100), (0.5, 0.1), (0, 1, 2), (0.5, 0.05), (0, 1)
GRID = [Cell(*each) for each in itertools.product(*LEVELS, (True, False), (True, False))]


def people(cell, rows, rng):
    """A table, and each row's merit. The feature ``proxy`` only tracks the group."""
    group = 1 * (rng.random(rows) < cell.share)
    names = ["first", "second", "proxy", *(f"noise{n}" for n in range(cell.noise))]
    table = pd.DataFrame(rng.standard_normal((rows, len(names)), np.float32), columns=names)
    table["first"] -= np.float32(cell.lag) * group
    table["proxy"] += np.float32(1.5) * group
    merit = (1.5 * table["first"] + table.second).to_numpy()
    leaning = merit - cell.bias * group + rng.logistic(size=rows)
    return table.assign(
        group=group, y=1 * (leaning > np.quantile(leaning, 1 - cell.selected))
    ), merit


def trial(cell, seed, least=None):
    """One repair, judged on fresh rows. Parts are in points, less the fair gap at that rate."""
    rng = np.random.default_rng([seed, GRID.index(cell)])
    known, table = (people(cell, rows, rng)[0] for rows in (MODEL_ROWS, cell.rows))
    fresh, merit = people(cell, FRESH_ROWS, rng)
    inputs = [*known.columns.drop(["y"] if cell.has_attribute else ["y", "group"])]
    model = LogisticRegression()
    if cell.is_booster:
        model = LGBMClassifier(n_estimators=60, num_leaves=15, max_bin=63, verbose=-1, n_jobs=1)
    scores = model.fit(known[inputs], known.y).predict_proba(fresh[inputs])[:, 1]
    threshold = float(np.quantile(scores, 1 - cell.selected))
    asked = {"label": "y", "sensitive": "group", "favourable": 1, "samples": 200, "threads": 1}
    run = ruler_dist.repair(
        table, model=model, threshold=threshold, min_ratio=least, seed=seed, **asked
    )
    is_in = fresh.group.to_numpy() == 1

    def rates(selected):
        return np.array([selected[is_in].mean(), selected[~is_in].mean()])

    def excess(selected):
        fair = merit > np.quantile(merit, 1 - selected.mean())
        return 100 * (rates(selected) - rates(fair)) @ [1, -1]

    was, now = scores > threshold, run.model.predict(fresh[inputs]) == 1
    gates, gaps = {gate.name: gate for gate in run.report.gates}, run.report.before.gaps
    direct = gaps[0].direct * (1 if gaps[0].group == "1" else -1) if gaps else 0
    proxies = gates.get("proxies_removed")
    return cell._asdict() | {
        "seed": seed,
        "least": least,
        "part": excess(was) - 100 * direct,
        "before": excess(was),
        "after": excess(now),
        "ratio_before": rates(was).min() / rates(was).max(),
        "ratio": rates(now).min() / rates(now).max(),
        "status": "none" if proxies is None else proxies.status,
        "limit": 100 * run.report.after.proxy_limit,
        "passed": run.report.passed,
        "unmet": " ".join(gate.message for gate in gates.values() if gate.status != "pass"),
        "seconds": run.report.seconds,
    }


def false_passes(runs):
    passes = runs[runs.status == "pass"]
    return passes.after.abs() > passes.limit + 1


def error_rates(runs):
    """Each with whether every run that it is of counts towards it."""
    plain, aimed = runs[runs.least.isna()], runs[runs.least.notna() & (runs.ratio_before < 0.8)]
    strong = plain[(plain.rows >= 10_000) & (plain.part.abs() > 10)]
    large = plain[plain.rows == 50_000]
    is_scarce = (large.share == 0.1) & (large.selected == 0.05)
    easy = aimed[(aimed.rows == 50_000) & (aimed.selected == 0.5)]
    return {
        "Passes whose true part is over a point beyond the limit": false_passes(plain),
        "Runs that end over two points further from the fair gap": (
            plain.after.abs() > plain.before.abs() + 2
        ),
        "Parts of over ten points, on 10,000 rows or more, of which two thirds go": (
            strong.after.abs() <= strong.part.abs() / 3
        ),
        "Runs on 50,000 rows that pass `proxies_removed`": large[~is_scarce].status == "pass",
        "The same for a 10% group with 5% selected": large[is_scarce].status == "pass",
        "The same on 10,000 rows": plain[plain.rows == 10_000].status == "pass",
        "The same on 2,000 rows": plain[plain.rows == 2000].status == "pass",
        "Passes with `min_ratio` 0.8 that reach 0.78 on new rows": aimed[aimed.passed].ratio
        >= 0.78,
        f"Such runs on 50,000 rows with half selected that pass, at a mean ratio of "
        f"{easy.ratio.mean():.3f}": easy.passed,
    }


def _quietly():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--share", type=float, default=1, help="Of the cells, drawn for each seed.")
    parser.add_argument("--save", help="A CSV file for each run's figures.")
    given, trials = parser.parse_args(), []
    for seed in given.seeds:
        for cell, lot in zip(GRID, np.random.default_rng(seed).random(len(GRID)), strict=True):
            if lot < given.share:
                trials.append((cell, seed, None))
            # Half of the cells that have a gap are also repaired to a minimum ratio.
            if lot < given.share / 2 and (cell.bias or cell.lag):
                trials.append((cell, seed, 0.8))
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=_quietly) as pool:
        runs = pd.DataFrame(pool.map(trial, *zip(*trials, strict=True)))
    if given.save:
        runs.to_csv(given.save, index=False)
    lines = [
        [name, f"{each.sum()} of {len(each)}", f"{each.mean():.1%}"]
        for name, each in error_rates(runs).items()
    ]
    print_table("The verdict's error rates", ["", "Runs", "Share"], lines)


if __name__ == "__main__":
    main()
