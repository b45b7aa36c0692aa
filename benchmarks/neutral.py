"""`neutral` on the paper's datasets: the proof, accuracy, and the decisions that it changes."""

import argparse
import functools
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import paper
from benchmarks.tables import print_table, spread
from ruler_dist.config.files import load_config
from ruler_dist.engines.idis import find_idis


def trial(dataset, seed, on_validation):
    overrides = {"repair.method": "neutral", "estimate.gap_parts": False} | (
        paper.on_validation(dataset) if on_validation else {}
    )
    with paper.Trial(dataset, overrides).finished(seed) as run:
        report, config = run.read_report(), load_config(run.config)
        old, new = (
            paper.replica_of(load_config(run.config, {"model.weights": file.text}))
            for file in (run.original, run.model)
        )
    training, test = (paper.training_rows(config, split).features for split in ("train", "test"))
    was, are_idis = find_idis(old, test)
    changed = new.predict(test) != was
    moved = new.predict(training).mean() - old.predict(training).mean()
    shares = report.before.accuracy, report.after.accuracy, changed.mean()
    return report.after.unfairness[-1].proven, *shares, np.mean(changed & ~are_idis[-1]), abs(moved)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--validation", action="store_true", help="Leave the test rows unread.")
    arguments, lines = parser.parse_args(), []
    with ProcessPoolExecutor(2) as pool:
        for dataset in ("adult", "bank", "compas", "statlog"):
            one = functools.partial(trial, dataset, on_validation=arguments.validation)
            proven, *shares = zip(*pool.map(one, range(arguments.seeds)), strict=True)
            lines.append([dataset, f"{sum(proven)} of {len(proven)}", *map(spread, shares)])
    header = ["", "Proven", "Accuracy before", "After", "Changed", "Needless", "Selection moved"]
    print_table("In percent", header, lines)


if __name__ == "__main__":
    main()
