"""What a higher ratio costs on raw Adult, beside fairlearn, and how long `alternatives` takes."""

import logging
import warnings

import numpy as np
import pandas as pd
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from lightgbm import LGBMClassifier

import ruler_dist
from benchmarks import paper
from benchmarks.raw_files import ADULT
from benchmarks.tables import print_table
from benchmarks.timing import RATIOS, chosen, line, race, timed

QUIET = {"verbose": -1, "random_state": 0}


def adult():
    """The publisher's two files, with categories for text."""
    read = {"names": ADULT.split(","), "skipinitialspace": True, "comment": "|"}
    files = [
        pd.read_csv(paper.shared("raw", name), **read) for name in ("adult.data", "adult.test")
    ]
    table = pd.concat(files, ignore_index=True)
    table["income"] = 1 * table.income.str.startswith(">")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    return table[: len(files[0])], table[len(files[0]) :]


def frontier():
    """Both sides have LightGBM and the same features. fairlearn's are its expected decisions."""
    train, test = adult()
    inputs = [name for name in train if name not in ("sex", "income")]
    is_woman = (test.sex == "Female").to_numpy()

    def figures(chances):
        accuracy = np.where(test.income == 1, chances, 1 - chances).mean()
        return (
            chances[is_woman].mean() / chances[~is_woman].mean(),
            100 * accuracy,
            100 * chances.mean(),
        )

    theirs = []
    for bound in (0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1):
        parity = DemographicParity(ratio_bound=bound, ratio_bound_slack=0.001)
        reduction = ExponentiatedGradient(LGBMClassifier(**QUIET), parity, max_iter=20)
        reduction.fit(train[inputs], train.income, sensitive_features=train.sex)
        pairs = zip(reduction.weights_, reduction.predictors_, strict=True)
        theirs.append(figures(sum(weight * each.predict(test[inputs]) for weight, each in pairs)))
    ratios, accuracies, selected = np.transpose(sorted(theirs))
    model, lines = LGBMClassifier(**QUIET).fit(train[inputs], train.income), []
    asked = {"label": "income", "sensitive": "sex", "favourable": 1, "samples": 1000, "linked": []}
    for least in (0.5, 0.6, 0.7, 0.8, 0.9):
        fair = ruler_dist.repair(train, test=test, model=model, min_ratio=least, **asked).model
        ratio, accuracy, share = figures(fair.predict(test[inputs]))
        other, other_share = (np.interp(ratio, ratios, each) for each in (accuracies, selected))
        cells = f"{accuracy:.2f}", f"{other:.2f}", f"{share:.1f}", f"{other_share:.1f}"
        lines.append([least, f"{ratio:.2f}", *cells])
    header = ["`min_ratio`", "Ratio", "Accuracy", "fairlearn's", "Selected", "fairlearn's"]
    print_table("Raw Adult's test file, for a model without sex", header, lines)
    reached = []
    for seed in range(6):
        run = ruler_dist.repair(train, test=test, model=model, min_ratio=0.8, seed=seed, **asked)
        reached.append(figures(run.model.predict(test[inputs]))[0])
    print(f"With six seeds, a min_ratio of 0.8 gave {min(reached):.2f} to {max(reached):.2f}.")


def time():
    rng, rows = np.random.default_rng(0), 50_000
    group = rng.integers(2, size=rows)
    x = pd.DataFrame(rng.normal(size=(rows, 20)) + np.outer(group, np.linspace(0.5, 0, 20)))
    x = x.round(2).add_prefix("x")
    y = 1 * (x @ np.linspace(1, 0.1, 20) + rng.logistic(size=rows) > 2)
    model = LGBMClassifier(n_estimators=200, **QUIET).fit(x, y)
    asked = {"model": model, "label": "y", "sensitive": "group", "favourable": 1}
    table = x.assign(group=group, y=y)
    works = (
        timed(lambda f=f: f(table, **asked)) for f in (ruler_dist.alternatives, ruler_dist.repair)
    )
    lines = [line("`alternatives`", "A default repair", *race(*works, repeats=3))]
    print_table("50,000 rows, 20 features and 200 trees", RATIOS, lines)


def main():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    for row in chosen(__doc__, [frontier, time]).rows:
        row()


if __name__ == "__main__":
    main()
