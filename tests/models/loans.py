"""A small table of loans, and what an audit of it must count."""

import numpy as np
import pandas as pd

import ruler_dist

ASKED = {"label": "y", "sensitive": ["sex"], "samples": 200}
DIRECT = {**ASKED, "proxies": False, "gap_parts": False}
QUIET = {"verbose": -1, "n_jobs": 1}


def loans(rows=1200, seed=0):
    """Features, of which sex is 0 or 1, and a label that leans on it."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 2)).round(2), columns=["income", "debt"])
    x["sex"] = rng.integers(2, size=rows)
    return x, 1 * (x.income - x.debt + 1.5 * x.sex + rng.logistic(0, 0.6, rows) > 0.75)


def graded(grades, **options):
    """The same, with a categorical column whose codes the label follows."""
    x, y = loans()
    codes = np.random.default_rng(1).integers(len(grades), size=len(x))
    x["grade"] = pd.Categorical.from_codes(codes, grades, **options)
    return x, y ^ (codes % 3 == 1)


def by_hand(predict, x, y, values=None):
    """The unfair rows and the right answers, from the model's own predictions."""
    own, changes = np.asarray(predict(x)), False
    for value in x.sex.unique() if values is None else values:
        varied = x.assign(sex=pd.Series([value] * len(x), x.index, x.sex.dtype))
        changes = changes | (np.asarray(predict(varied)) != own)
    assert changes.any()
    return changes.sum(), (own == np.asarray(y)).sum()


def audited(data, **settings):
    """The same two counts, from an estimate."""
    result = ruler_dist.estimate(data, **ASKED, **settings)
    rows = result.entries("data")[0]
    return rows.count, round(result.accuracy * rows.total)


def decided(run, x):
    return run.predict(x)["prediction"].to_numpy(zero_copy_only=False)
