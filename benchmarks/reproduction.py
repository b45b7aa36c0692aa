"""The settings of `ruler` that come closest to the paper, chosen on validation rows.

A setting's distance is its shortfall from the paper, in points, summed over the datasets: in the
change of accuracy, and in the mean domain rate. The closest is then run on the test rows.
"""

import itertools
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

from benchmarks import paper
from benchmarks.paper_tables import PRINTED
from benchmarks.tables import after, print_table, rate, spread

KEYS = "repair.search_steps", "repair.epsilon", "repair.lag"
SETTINGS = list(itertools.product((1, 3, 10), (0, 1), (0, 1)))
# The accuracy of the paper's unrepaired models.
ORIGINAL = {"adult": 84.32, "bank": 89.22, "compas": 76.61, "statlog": 78.00}


def trial(dataset, setting, more):
    settings = {"repair.method": "ruler", "estimate.gap_parts": False}
    return paper.Trial(dataset, settings | dict(zip(KEYS, setting, strict=True)) | more)


def figures(dataset, reports):
    """The change of accuracy and the mean domain rate, in points, and the distance."""
    accuracy, *rates = PRINTED[dataset][0]
    change = 100 * mean(each.after.accuracy - each.before.accuracy for each in reports)
    ours = 100 * mean(e.rate for r in reports for e in r.after.entries("domain")[: len(rates)])
    distance = max(0, accuracy - ORIGINAL[dataset] - change) + max(0, ours - mean(rates))
    return f"{change:+.2f}, {ours:.2f}", distance


def main():
    with ProcessPoolExecutor() as pool:
        trials = {
            (setting, name): trial(name, setting, paper.on_validation(name))
            for setting in SETTINGS
            for name in PRINTED
        }
        reports, lines = paper.run_all(pool, trials, seeds=2), []
        for setting in SETTINGS:
            cells, distances = zip(*(figures(n, reports[setting, n]) for n in PRINTED), strict=True)
            lines.append([*setting, *cells, round(sum(distances), 2)])
        header = ["Steps", "Epsilon", "Lag", *PRINTED, "Distance"]
        print_table("Validation: the change of accuracy, and the mean domain rate", header, lines)
        closest = min(lines, key=lambda line: line[-1])[:3]
        reports = paper.run_all(pool, {name: trial(name, closest, {}) for name in PRINTED}, seeds=5)
    lines = [
        [
            name,
            spread(each.accuracy for each in after(runs)),
            ", ".join(rate(after(runs), "domain", n) for n in range(len(PRINTED[name][0]) - 1)),
            rate(after(runs), "data"),
        ]
        for name, runs in reports.items()
    ]
    print_table(f"Test rows, with {closest}", ["", "Accuracy", "Domain", "Rows, together"], lines)


if __name__ == "__main__":
    main()
