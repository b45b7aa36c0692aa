"""What a higher ratio costs on raw Adult, beside other tools, and how long it takes to find.

OxonFair and FairGBM take part where they are installed.
"""

import importlib.util
import logging
import resource
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score

import ruler_dist
from benchmarks import paper
from benchmarks.raw_files import ADULT
from benchmarks.tables import print_table
from benchmarks.timing import RATIOS, chosen, line, one_core, race, seconds, timed

QUIET = {"verbose": -1, "random_state": 0}
TREES = {"n_estimators": 150, "n_jobs": 1, **QUIET}
ASKED = {"label": "income", "sensitive": "sex", "favourable": 1, "samples": 1000, "linked": []}
AT_RATIOS = 0.4, 0.5, 0.6, 0.7, 0.8, 0.9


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


def inputs(table):
    return table.drop(columns=["sex", "income"])


def booster(train):
    return LGBMClassifier(**TREES).fit(inputs(train), train.income)


def ours(train, test, seed=0):
    """Like each of its peers below, it yields decisions and scores for the test rows."""
    model = booster(train)
    for least in (None, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9):
        fair = model
        if least is not None:
            asked = ASKED | {"min_ratio": least, "seed": seed}
            fair = ruler_dist.repair(train, test=test, model=model, **asked).model
        yield fair.predict(inputs(test)), fair.predict_proba(inputs(test))[:, 1]


def reduction(train, bound):
    parity = DemographicParity(ratio_bound=bound, ratio_bound_slack=0.001)
    fitted = ExponentiatedGradient(LGBMClassifier(**TREES), parity, max_iter=20)
    return fitted.fit(inputs(train), train.income, sensitive_features=train.sex)


def fairlearn(train, test):
    """Its decisions are drawn by lot, so these are their expectations, and its mean scores."""
    for bound in (0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1):
        fitted = reduction(train, bound)
        members = list(zip(fitted.weights_, fitted.predictors_, strict=True))
        yield (
            sum(weight * each.predict(inputs(test)) for weight, each in members),
            sum(weight * _chance_of_one(each, inputs(test)) for weight, each in members),
        )


def _chance_of_one(model, rows):
    """Some members give one answer for all, and know only that class."""
    return model.predict_proba(rows) @ model.classes_


def oxonfair(train, test):
    """With groups that a second booster infers. It chooses on rows that neither saw."""
    from oxonfair import FairPredictor, group_metrics

    fitted, held = train[: len(train) * 3 // 4], train[len(train) * 3 // 4 :]
    scores, groups = booster(fitted), LGBMClassifier(**TREES).fit(inputs(fitted), fitted.sex)
    data = {"data": inputs(held), "target": held.income.to_numpy(), "groups": held.sex.to_numpy()}
    for least in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97):
        predictor = FairPredictor(scores, data, inferred_groups=groups)
        predictor.fit(group_metrics.accuracy, group_metrics.disparate_impact, least)
        rows = {"data": inputs(test)}
        chances = np.asarray(predictor.predict_proba(rows))
        yield np.asarray(predictor.predict(rows)), chances[:, 1] - chances[:, 0]


def fairgbm(train, test):
    """It can only equalise error rates, which narrows the gap as far as that goes."""
    import fairgbm

    def matrix(table):
        """It cannot convert a frame under NumPy 2."""
        return (
            inputs(table)
            .apply(lambda e: e.cat.codes if e.dtype == "category" else e)
            .to_numpy("float32")
        )

    labels, sexes = train.income.to_numpy("float32"), train.sex.cat.codes.to_numpy("int32")
    categories = np.flatnonzero(inputs(train).dtypes == "category").tolist()
    for kind, rate in [("FPR", 0), ("FNR", 0.1), *(("FPR", each) for each in (0.02, 0.1, 0.5, 2))]:
        settings = {"objective": "constrained_cross_entropy", "constraint_type": kind}
        settings |= {"multiplier_learning_rate": rate, "num_threads": 1, **QUIET}
        rows = fairgbm.Dataset(matrix(train), labels, constraint_group=sexes)
        fitted = fairgbm.train(
            settings, rows, TREES["n_estimators"], categorical_feature=categories
        )
        scores = fitted.predict(matrix(test))
        yield scores > 0.5, scores


def curve(test, points):
    """For each of ``AT_RATIOS``: the AUC, the accuracy and the selection rate, or NaN."""
    is_woman, found = (test.sex == "Female").to_numpy(), []
    for chances, scores in points:
        ratio = chances[is_woman].mean() / chances[~is_woman].mean()
        accuracy = np.where(test.income == 1, chances, 1 - chances).mean()
        auc = roc_auc_score(test.income, scores)
        found.append((ratio, auc, 100 * accuracy, 100 * chances.mean()))
    ratios, *columns = np.transpose(sorted(found))
    return np.transpose([np.interp(AT_RATIOS, ratios, each, np.nan, np.nan) for each in columns])


def frontier():
    """All have LightGBM and the same features. Ours is the mean of three seeds."""
    train, test = adult()
    curves = {"ruler-dist": np.mean([curve(test, ours(train, test, n)) for n in range(3)], axis=0)}
    for name, peer in ("fairlearn", fairlearn), ("OxonFair", oxonfair), ("FairGBM", fairgbm):
        if importlib.util.find_spec(peer.__name__):
            curves[name] = curve(test, peer(train, test))
    cells = (
        [
            "" if np.isnan(auc) else f"{auc:.4f}, {right:.2f}, {share:.1f}"
            for auc, right, share in own
        ]
        for own in curves.values()
    )
    title = "Raw Adult's test file: AUC, accuracy and selection rate"
    print_table(title, ["Ratio", *curves], [*map(list, zip(AT_RATIOS, *cells, strict=True))])


def solver():
    """The whole repair also reads the rows, trains the references, and measures both models."""
    from ruler_dist.repairs.neutral import corrector

    train, test = adult()
    model, solve, spans = booster(train), corrector.solve, []

    def timed_solve(*given):
        results = []
        spans.append(seconds(lambda: results.append(solve(*given))))
        return results[0]

    def repair():
        with mock.patch.object(corrector, "solve", timed_solve):
            return ruler_dist.repair(train, test=test, model=model, min_ratio=0.8, **ASKED).model

    fair, rows = repair(), inputs(test)
    with one_core():
        whole, theirs = race(timed(repair), timed(lambda: reduction(train, 0.8)), repeats=3)
        calls = race(*(timed(lambda m=m: m.predict(rows)) for m in (fair, model)), repeats=21)
    lines = [
        line(
            "The solve, with both folds",
            "`ExponentiatedGradient`",
            float(np.median(spans[1:])),
            theirs,
        ),
        line("The whole repair", "`ExponentiatedGradient`", whole, theirs),
        line("The repaired model's `predict`", "The original's", *calls),
    ]
    print_table("A ratio of 0.8 on Adult, on one core", RATIOS, lines)


def wide():
    """Run it alone, since the memory is the whole process's."""
    rng, rows, width = np.random.default_rng(0), 200_000, 200
    group = rng.integers(2, size=rows)
    x = rng.standard_normal((rows, width), np.float32)
    x[:, :20] += np.outer(group, np.linspace(0.5, 0, 20))
    y = 1 * (x[:, :20] @ np.linspace(1, 0.1, 20) + rng.logistic(size=rows) > 2)
    table = pd.DataFrame(x.round(2, out=x), copy=False).add_prefix("x")
    model = LGBMClassifier(n_estimators=200, **QUIET).fit(table[:50_000], y[:50_000])
    asked = {"model": model, "label": "y", "sensitive": "group", "favourable": 1}
    span = seconds(lambda: ruler_dist.alternatives(table.assign(group=group, y=y), **asked))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    title = "`alternatives` on 200,000 rows, 200 features and 200 trees"
    print_table(title, ["Seconds", "Peak GB"], [[f"{span:.0f}", f"{gigabytes:.2f}"]])


def main():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    for row in chosen(__doc__, [wide, solver, frontier]).rows:
        row()


if __name__ == "__main__":
    main()
