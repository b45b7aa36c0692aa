"""How a default repair of LightGBM ends on four public tables, with and without the attribute."""

import logging
import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

import ruler_dist
from benchmarks import paper
from benchmarks.alternatives import adult
from benchmarks.tables import print_table

COMPAS = [
    "age",
    "sex",
    "race",
    "priors_count",
    "c_charge_degree",
    "juv_fel_count",
    "juv_misd_count",
]


def tables():
    """Each with its attribute, and a label ``y`` whose favourable class is 1."""
    yield "Adult", "sex", pd.concat(adult()).rename(columns={"income": "y"})
    bank = pd.read_csv(paper.shared("raw", "bank-full.csv"), sep=";")
    yield "Bank", "age", bank.assign(y=1 * (bank.y == "yes"))
    compas = pd.read_csv(paper.shared("raw", "compas-scores-two-years.csv"))
    yield "COMPAS", "race", compas[COMPAS].assign(y=1 - compas.two_year_recid)
    german = pd.read_csv(paper.shared("raw", "german.data"), sep=" ", header=None).add_prefix("a")
    sex = np.where(german.a8.isin(["A92", "A95"]), "female", "male")
    yield (
        "German credit",
        "sex",
        german.drop(columns=["a8", "a20"]).assign(sex=sex, y=2 - german.a20),
    )


def ending(table, attribute, has_attribute):
    """The model learns from a third of the rows, and the repair gets the others."""
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    is_known = np.random.default_rng(0).random(len(table)) < 1 / 3
    inputs = table.drop(columns=["y"] if has_attribute else ["y", attribute])
    model = LGBMClassifier(verbose=-1, n_jobs=1).fit(inputs[is_known], table.y[is_known])
    asked = {"label": "y", "sensitive": attribute, "favourable": 1, "samples": 2000}
    report = ruler_dist.repair(table[~is_known], model=model, **asked).report
    proxies = [gate.status for gate in report.gates if gate.name == "proxies_removed"]
    unmet = [f"`{gate.name}`" for gate in report.gates if gate.status != "pass"]
    for gate in report.gates:
        if gate.status != "pass":
            print(gate.message)
    is_corrected = any("are shifted" in each for each in report.remarks)
    return ["yes" if is_corrected else "no", *(proxies or ["not settled"]), ", ".join(unmet)]


def main():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    lines = [
        [f"{name}, {'with' if has else 'without'} {attribute}", *ending(table, attribute, has)]
        for name, attribute, table in tables()
        for has in (True, False)
    ]
    print_table("Default repairs", ["", "Corrected", "Proxies", "Gates not met"], lines)


if __name__ == "__main__":
    main()
