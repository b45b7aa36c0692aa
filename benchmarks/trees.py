"""Boosted trees on raw Adult: the audit beside the library's predict, and the repaired model's."""

import itertools
import logging

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import ruler_dist
from benchmarks import raw_adult
from benchmarks.tables import print_table
from benchmarks.timing import RATIOS, chosen, line, race, seconds, timed

SENSITIVE, DRAWS, SCALED_ROWS = ["age", "race", "sex"], 500_000, 400


def adult():
    table = raw_adult.table()
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    return table.drop(columns="income"), 1 * (table.income == ">50K")


def boosters(x, y):
    yield "LightGBM", LGBMClassifier(n_estimators=200, verbose=-1).fit(x, y)
    yield "XGBoost", XGBClassifier(n_estimators=200, enable_categorical=True).fit(x, y)


def every_variant(rows, x):
    """Ready made, outside the timing: (variants * rows, features)."""
    settings = pd.DataFrame(
        itertools.product(*(x[n].unique() for n in SENSITIVE)), columns=SENSITIVE
    )
    variants = rows.iloc[np.tile(np.arange(len(rows)), len(settings))].reset_index(drop=True)
    for name in SENSITIVE:
        variants[name] = pd.Series(settings[name].to_numpy().repeat(len(rows))).astype(
            x[name].dtype
        )
    return variants


def audit():
    """Our time is the whole call's. The library predicts some rows, and its time is scaled up."""
    x, y = adult()
    rng = np.random.default_rng(0)
    draws = pd.DataFrame(
        {
            name: x[name]
            .drop_duplicates()
            .sample(SCALED_ROWS, replace=True, random_state=rng)
            .array
            for name in x
        }
    )
    many = pd.concat([x] * 8, ignore_index=True)
    for name, model in boosters(x, y):

        def measured(rows, model=model, **settings):
            return ruler_dist.estimate(
                rows, model=model, sensitive=SENSITIVE, linked=[], **settings
            )

        variants = every_variant(x[:SCALED_ROWS], x)
        answers = model.predict(variants).reshape(-1, SCALED_ROWS)
        features = {
            n: {"type": "category", "values": [*x[n].cat.categories]}
            if x[n].dtype == "category"
            else {"type": "integer", "min": x[n].min(), "max": x[n].max()}
            for n in x
        }
        features["age"] = {"type": "integer", "only": sorted(set(x.age))}
        counted = (
            measured(x[:SCALED_ROWS], features=features, population="data").unfairness[-1].count
        )
        assert counted == np.count_nonzero(np.ptp(answers, axis=0))
        works = {
            f"{len(x):,} real rows": (len(x), variants, lambda: measured(x, population="data")),
            f"{len(many):,} real rows": (
                len(many),
                variants,
                lambda: measured(many, population="data"),
            ),
            f"{DRAWS:,} draws": (
                DRAWS,
                every_variant(draws, x),
                lambda: measured(x, population="domain", samples=DRAWS),
            ),
        }
        for work, (count, given, ours) in works.items():
            own, theirs = race(
                timed(ours), timed(lambda model=model, given=given: model.predict(given)), repeats=3
            )
            yield line(f"{name}, {work}", "Its `predict`", own, theirs * count / SCALED_ROWS)


def repaired():
    x, y = adult()
    table = x.assign(y=y)
    for name, model in boosters(x, y):
        unaware = type(model)(**model.get_params()).fit(x.drop(columns="sex"), y)
        cases = {
            "race and sex": (model, x, {"sensitive": ["race", "sex"], "proxies": False}),
            "with age": (model, x, {"sensitive": SENSITIVE, "proxies": False}),
            "with a correction": (
                unaware,
                x.drop(columns="sex"),
                {"sensitive": ["sex"], "min_ratio": 0.6, "favourable": 1},
            ),
        }
        for case, (original, rows, settings) in cases.items():
            run = ruler_dist.repair(table, model=original, label="y", samples=1000, **settings)
            assert type(run.model) is type(original)
            assert "min_ratio" in settings or run.report.changes.needless == 0
            times = race(
                *(timed(lambda m=m, rows=rows: m.predict(rows)) for m in (run.model, original)),
                repeats=9,
            )
            yield line(f"{name}'s repaired `predict`, {case}", "The original's", *times)


def one_row():
    """A wrapper with two variants."""
    x, y = adult()
    hot = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")
    steps = make_column_transformer(hot, remainder=StandardScaler())
    pipeline = make_pipeline(steps, LogisticRegression(max_iter=500)).fit(x, y)
    for name, model in [("a pipeline", pipeline), *boosters(x, y)]:
        asked = {"sensitive": ["sex"], "form": "wrapper", "samples": 1000}
        wrapper = ruler_dist.repair(x, model=model, **asked).model
        rows = [x[n : n + 1] for n in range(100)]
        wrapper.predict(rows[0])
        calls = (
            lambda m=m, rows=rows: seconds(lambda: [*map(m.predict, rows)]) / len(rows)
            for m in (wrapper, model)
        )
        yield line(f"One row, in a wrapper around {name}", "Its own `predict`", *race(*calls))


def main():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    rows = chosen(__doc__, [audit, repaired, one_row]).rows
    print_table("200 trees on raw Adult", RATIOS, [each for row in rows for each in row()])


if __name__ == "__main__":
    main()
