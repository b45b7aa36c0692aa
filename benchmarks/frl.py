"""Fair Robust Learning: two Gaussians, three classes of COMPAS, Adult, and Bank."""

import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import ruler_dist
from benchmarks import paper
from benchmarks.tables import SUMMARY, after, print_table, rate, spread, summary

SEEDS = 5
DIMENSIONS, THETA, HARD_SIGMA, EASY_SIGMA, RADIUS, SPAN = 4, 1.0, 2.0, 1.0, 0.6, 24
COMPAS = [
    "sex",
    "age",
    "race",
    "juv_fel_count",
    "juv_misd_count",
    "juv_other_count",
    "priors_count",
    "c_charge_degree",
]


def errors(measurements):
    """Natural, then robust: for each class, and overall."""
    by_class = list(zip(*(each.classes for each in measurements), strict=True))
    return [
        *(spread(each.natural_error for each in versions) for versions in by_class),
        spread(1 - each.accuracy for each in measurements),
        *(spread(each.robust_error for each in versions) for versions in by_class),
        spread(each.robust_error for each in measurements),
    ]


def print_errors(title, reports, first=None):
    labels = [*(each.label for each in reports[0].after.classes), "all"]
    header = ["", *(f"{kind}: {label}" for kind in ("Natural", "Robust") for label in labels)]
    models = {
        "Adversarial training": [each.before for each in reports],
        "FRL": [each.after for each in reports],
    }
    rows = [[name, *errors(each)] for name, each in ((first or {}) | models).items()]
    print_table(
        f"{title}. The constraints were met in {met(reports)} of {SEEDS} runs", header, rows
    )


def gaussians(seed):
    """A linear model, as on the slides."""
    rng = np.random.default_rng(seed)
    hard = rng.random(60_000) < 0.5
    points = np.where(hard, THETA, -THETA) + np.where(hard, HARD_SIGMA, EASY_SIGMA) * rng.normal(
        size=(DIMENSIONS, len(hard))
    )
    columns = {f"x{n}": each.clip(-SPAN / 2, SPAN / 2) for n, each in enumerate(points)}
    features = {name: {"type": "real", "min": -SPAN / 2, "max": SPAN / 2} for name in columns}
    table = pa.table({**columns, "y": np.where(hard, "hard", "easy")})
    frl = {"epsilon": RADIUS / SPAN, "beta": 6, "tau1": 0.02, "tau2": 0.02}
    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(table, path := f"{scratch}/rows.parquet")
        settings = {
            "features": features,
            "hidden": [],
            "frl": frl,
            "device": "cpu",
            "threads": 1,
        }
        run = ruler_dist.repair(path, label="y", method="frl", seed=seed, **settings)
        natural = ruler_dist.estimate(
            config=run, weights=run.path / "original.safetensors", robust=True, device="cpu"
        )
    return natural, run.report


def met(reports):
    gates = (gate for each in reports for gate in each.gates if gate.name == "class_constraints")
    return sum(gate.status == "pass" for gate in gates)


def compas(seed):
    table = pyarrow.csv.read_csv(paper.shared("raw", "compas-scores-two-years.csv"))
    table = pa.table(
        {
            name: table.column(table.schema.get_all_field_indices(name)[0])
            for name in [*COMPAS, "score_text"]
        }
    )
    settings = {
        "classes": ["Low", "Medium", "High"],
        "samples": 1000,
        "threads": 1,
        "gap_parts": False,
    }
    return ruler_dist.repair(
        table, label="score_text", sensitive=["race"], method="frl", seed=seed, **settings
    ).report


def main():
    trials = {
        "adult": paper.Trial("adult", {"repair.method": "frl", "estimate.samples": 1000}),
        "`ruler-plus`": paper.Trial("bank", paper.PLUS),
        "With `class_constraint`": paper.Trial(
            "bank", paper.PLUS | {"repair.class_constraint": True}
        ),
    }
    with ProcessPoolExecutor(2) as pool:
        natural, reports = zip(*pool.map(gaussians, range(SEEDS)), strict=True)
        print_errors("Two Gaussians", reports, {"Natural training": natural})
        print_errors("COMPAS, score_text", reports := list(pool.map(compas, range(SEEDS))))
        before = [each.before for each in reports]
        print(f"\nIDIs among rows: {rate(before, 'data')}, then {rate(after(reports), 'data')}")
        runs = paper.run_all(pool, trials, SEEDS)
    print_errors("Adult", runs.pop("adult"))
    models = {"Original": [each.before for each in runs["`ruler-plus`"]]}
    models |= {name: [each.after for each in reports] for name, reports in runs.items()}
    rows = [
        [name, spread(each.classes[1].natural_error for each in seeds), *summary(seeds)]
        for name, seeds in models.items()
    ]
    print_table("Bank", ["", "Error of the rare class", *SUMMARY], rows)


if __name__ == "__main__":
    main()
