"""Eta against epochs on Adult, as in the paper's Figure 5, measured on the validation rows."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from benchmarks import paper
from benchmarks.tables import after, print_table, rate, spread


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=["ruler-plus", "ruler"])
    parser.add_argument("--etas", nargs="+", type=float, default=[0.1, 0.2, 0.3, 0.4, 0.5])
    parser.add_argument("--epochs", nargs="+", type=int, default=[30, 50, 70])
    options = parser.parse_args()
    header = ["eta", "Epochs", "Accuracy", "Domain: age", "Domain: race", "Domain: sex", "Rows"]
    with ProcessPoolExecutor() as pool:
        for method in options.methods:
            base = {**paper.on_validation("adult"), "repair.method": method}
            trials = {
                (eta, epochs): paper.Trial(
                    "adult", {**base, "repair.eta": eta, "repair.epochs": epochs}
                )
                for eta in options.etas
                for epochs in options.epochs
            }
            reports = paper.run_all(pool, trials, options.seeds)
            rows = [[*key, *cells(after(runs))] for key, runs in reports.items()]
            print_table(f"{method}: percent, over {options.seeds} seeds", header, rows)


def cells(measurements):
    domain = [rate(measurements, "domain", place) for place in range(3)]
    return [spread(each.accuracy for each in measurements), *domain, rate(measurements, "data")]


if __name__ == "__main__":
    main()
