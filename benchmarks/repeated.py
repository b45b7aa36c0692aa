"""`augment` with EIDIG, five times over, each on the last one's model: the paper's Table 6."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from benchmarks import paper
from benchmarks.tables import print_table, rate, spread

ROUNDS, SEEDS = 5, 5
SETTINGS = {"repair.method": "augment", "repair.strategy": "eidig", "estimate.gap_parts": False}


def rounds(seed):
    """The measurement before the first round, and after each."""
    reports, start = [], {}
    with ExitStack() as runs:
        for number in range(ROUNDS):
            trial = paper.Trial("statlog", SETTINGS | start)
            run = runs.enter_context(trial.finished(ROUNDS * seed + number))
            reports.append(run.read_report())
            start = {"model.weights": run.model.text}
    return [reports[0].before, *(each.after for each in reports)]


def main():
    with ProcessPoolExecutor() as pool:
        by_round = zip(*pool.map(rounds, range(SEEDS)), strict=True)
    rows = [
        [
            n,
            spread(m.accuracy for m in each),
            rate(each, "domain", 0),
            rate(each, "domain", 1),
            rate(each, "data"),
        ]
        for n, each in enumerate(by_round)
    ]
    header = ["Round", "Accuracy", "Domain: age", "Domain: status_sex", "Rows, together"]
    print_table(f"Statlog: percent, over {SEEDS} seeds", header, rows)


if __name__ == "__main__":
    main()
