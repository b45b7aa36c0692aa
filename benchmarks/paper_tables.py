"""The RULER paper's Tables 4, 5 and 9 for every method, with real rows and the seeds' spread."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from benchmarks import paper
from benchmarks.tables import SUMMARY, after, print_table, rate, spread, summary

METHODS = {
    **{
        f"`{name}`": {"repair.method": name} for name in ("neutral", "ruler-plus", "blind", "ruler")
    },
    "`ruler`, the authors' search": {"repair.method": "ruler", "repair.search": "authors"},
    "`ruler`, NT": {"repair.method": "ruler", "model.weights": None, "warmup.enabled": False},
    **{
        f"`augment`, {name}": {"repair.method": "augment", "repair.strategy": name}
        for name in ("adf", "eidig", "neuronfair")
    },
    "`pgd`": {"repair.method": "pgd"},
}
LINK = {"attribute": "sex", "feature": "relationship", "values": {"0": 0, "1": 2}}

# The paper's figures for RULER and RULER-NT: accuracy, then each attribute's domain unfairness.
PRINTED = {
    "adult": ((83.82, 0.50, 0.29, 0.07), (83.34, 0.33, 0.09, 0.92)),
    "bank": ((89.12, 0.60), (89.05, 0.80)),
    "compas": ((75.50, 0.00), (72.35, 0.00)),
    "statlog": ((77.50, 0.00, 0.00), (70.50, 0.00, 0.00)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--datasets", nargs="+", choices=PRINTED, default=list(PRINTED))
    parser.add_argument("--sensei", action="store_true", help="Needs '.[benchmarks]'.")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for dataset in options.datasets:
            print_dataset(pool, dataset, options.seeds, options.sensei)
        if "adult" in options.datasets:
            print_linked(pool, options.seeds)


def print_dataset(pool, dataset, seeds, with_sensei):
    """Table 4 is the domain columns, Table 5 the accuracy, and Table 9 the row marked NT."""
    trials = {
        name: paper.Trial(dataset, {**settings, "estimate.gap_parts": False})
        for name, settings in METHODS.items()
    }
    reports = paper.run_all(pool, trials, seeds)
    attributes = paper.config_of(dataset).data.sensitive

    def row(name, measurements, unmet=""):
        return [
            name,
            spread(each.accuracy for each in measurements),
            spread(each.balanced_accuracy for each in measurements),
            *(rate(measurements, "domain", place) for place in range(len(attributes))),
            rate(measurements, "data"),
            unmet,
        ]

    rows = [row("Unrepaired", [report.before for report in reports["`ruler`"]])]
    for name, runs in reports.items():
        rows.append(row(name, after(runs), sum(not report.passed for report in runs)))
    if dataset == "adult" and with_sensei:
        from benchmarks import sensei

        (rho, eps), measurements = sensei.run_all(pool, seeds)
        rows.append(row(f"SenSeI, rho {rho:g}, eps {eps:g}", measurements))
    for name, (accuracy, *rates) in zip(("RULER", "RULER-NT"), PRINTED[dataset], strict=True):
        rows.append([f"Paper: {name}", f"{accuracy:.2f}", "", *(f"{r:.2f}" for r in rates), "", ""])
    domain = [f"Domain: {name}" for name in attributes]
    header = ["", "Accuracy", "Balanced", *domain, "Rows, together", "Exits 3"]
    print_table(f"{dataset}: percent, over {seeds} seeds", header, rows)


def print_linked(pool, seeds):
    settings = {name: METHODS[name] for name in ("`neutral`", "`ruler-plus`", "`blind`")}
    settings["`neutral`, wrapper"] = METHODS["`neutral`"] | {"repair.form": "wrapper"}
    trials = {
        name: paper.Trial("adult", {**each, "linked": [LINK], "estimate.gap_parts": False})
        for name, each in settings.items()
    }
    reports = paper.run_all(pool, trials, seeds)
    rows = [["Unrepaired", *summary([report.before for report in reports["`blind`"]])]]
    rows += [[name, *summary(after(runs))] for name, runs in reports.items()]
    print_table("adult, with relationship linked to sex", ["", *SUMMARY], rows)


if __name__ == "__main__":
    main()
