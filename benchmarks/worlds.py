"""Worlds with a known answer: a bias is planted in the labels, and each repair must take it out.

A label is 1 where merit + 2 (g - mean g) + logistic noise > 0, and g is 1 for one group. The fair
decision selects by merit alone, at the model's own rate.
"""

import argparse
import functools
import logging
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import ruler_dist
from benchmarks import paper
from benchmarks.raw_files import ADULT
from benchmarks.tables import print_table
from ruler_dist.backends.placement import BackendOptions
from ruler_dist.config.files import load_config, to_tables
from ruler_dist.core.progress import Progress
from ruler_dist.data.sources import Source
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.predict import Predictions

METHODS = ("neutral", "ruler-plus", "ruler", "blind")


def standard(values):
    return (values - values.mean()) / values.std()


def made_up(rng, rows=48_000):
    man, income, years = (
        rng.random(rows) < 0.5,
        rng.lognormal(10.6, 0.4, rows),
        rng.integers(0, 30, rows),
    )
    shop = np.where(rng.random(rows) < np.where(man, 0.8, 0.2), "tools", "books")
    height = (165 + 13 * man + rng.normal(0, 7, rows)).round()
    frame = pd.DataFrame({"income": income.round(), "years": years, "height": height, "shop": shop})
    return frame, 1.5 * standard(income) + standard(years), man


def adult(rng):
    raw = pd.read_csv(
        paper.shared("raw", "adult.data"), names=ADULT.split(","), skipinitialspace=True
    )
    merits = {"education_num": 1.2, "hours_per_week": 0.8, "age": 0.8}
    others = ["workclass", "marital_status", "occupation", "relationship"]
    merit = sum(weight * standard(raw[name]) for name, weight in merits.items())
    return raw[[*merits, *others]], merit, raw["sex"] == "Male"


def bank(rng):
    raw = pd.read_csv(paper.shared("raw", "bank-full.csv"), sep=";")
    balance = np.sign(raw["balance"]) * np.log1p(raw["balance"].abs())
    merit = 1.3 * standard(np.log1p(raw["duration"])) + standard(balance)
    others = ["job", "marital", "education", "housing", "loan"]
    return raw[["duration", "balance", *others]], merit, raw["age"] >= 40


WORLDS = {"Made up": made_up, "Adult": adult, "Bank": bank}


class World:
    """``train`` and ``test`` are frames with the attribute ``group`` and the label ``y``."""

    def __init__(self, name, seed, bias=2):
        rng, self.seed = np.random.default_rng(seed), seed
        frame, merit, group = WORLDS[name](rng)
        merit, group = np.asarray(merit), np.asarray(group)
        noise = rng.logistic(0, 0.7, len(frame))
        labels = merit + bias * (group - group.mean()) + noise > 0
        frame = frame.assign(group=np.where(group, "favoured", "other"), y=labels.astype(int))
        held = rng.random(len(frame)) < 0.25
        self.train, self.test = frame[~held], frame[held]
        self.merit, self.group = merit[held], group[held]

    def repair(self, **settings):
        settings = {"samples": 20_000, "seed": self.seed, "device": "cpu", "threads": 1, **settings}
        return ruler_dist.repair(
            self.train, test=self.test, label="y", sensitive=["group"], **settings
        )

    def decisions(self, run):
        return run.predict(self.test)["prediction"].to_numpy()

    def original_decisions(self, run):
        weights = {"model.weights": str(run.path / "original.safetensors")}
        context, rows = JobContext.open(str(run.path), weights), Source.of_table(self.test, "test")
        batches = Predictions(context, rows, BackendOptions(), Progress()).outputs()
        return np.concatenate([predicted for _, _, predicted in batches])

    def gap(self, decisions):
        return decisions[self.group].mean() - decisions[~self.group].mean()

    def fair(self, decisions):
        return self.merit > np.quantile(self.merit, 1 - decisions.mean())

    def excess(self, decisions):
        return self.gap(decisions) - self.gap(self.fair(decisions))

    def scores(self, decisions, biased):
        """Bias left, agreement with the fair decision, and accuracy against the labels."""
        agreement = np.mean(decisions == self.fair(decisions))
        return (
            self.excess(decisions) / self.excess(biased),
            agreement,
            np.mean(decisions == self.test["y"]),
        )

    def proxy_part(self, run):
        """As reported; in truth, which is the excess less the direct part; and if it warned."""
        (gap,), codes = run.report.after.gaps, [each.code for each in run.report.after.warnings]
        sign = 1 if gap.group == "favoured" else -1
        truth = self.excess(self.decisions(run)) - sign * gap.direct
        return sign * gap.proxy, truth, "proxy_gap" in codes

    def unaware_features(self, run):
        """Those of a network that is not given the attribute."""
        features = to_tables(load_config(run.path / "config.toml"))["features"]
        return features | {"group": features["group"] | {"input": False}}


def fairlearn_rows(world, biased):
    """Both with a logistic regression, which has the true form of these worlds' labels."""
    from fairlearn.preprocessing import CorrelationRemover
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient
    from sklearn.linear_model import LogisticRegression

    both = pd.get_dummies(pd.concat([world.train, world.test]).drop(columns="y"), dtype=float)
    both = both.drop(columns="group_other")
    for name in {"duration", "balance"} & {*both}:  # As the networks get their heavy tails.
        both[name] = np.sign(both[name]) * np.log1p(both[name].abs())
    numbers = [name for name in both if both[name].nunique() > 2]
    both[numbers] = standard(both[numbers])
    train, test, labels = both[: len(world.train)], both[len(world.train) :], world.train["y"]
    remover = CorrelationRemover(sensitive_feature_ids=["group_favoured"]).fit(train)
    model = LogisticRegression(max_iter=1000).fit(remover.transform(train), labels)
    own, flipped = (
        model.predict(remover.transform(rows))
        for rows in (test, test.assign(group_favoured=1 - test["group_favoured"]))
    )
    yield "`CorrelationRemover`", (*world.scores(own, biased), np.mean(own != flipped), True)
    reduction = ExponentiatedGradient(LogisticRegression(max_iter=1000), DemographicParity())
    reduction.fit(
        train.drop(columns="group_favoured"), labels, sensitive_features=train["group_favoured"]
    )
    own = reduction.predict(test.drop(columns="group_favoured"), random_state=world.seed)
    yield "`ExponentiatedGradient`", (*world.scores(own, biased), 0, False)


def trial(name, seed, everything):
    world, rows, parts = World(name, seed), {}, {}
    for method in METHODS if everything else METHODS[:1]:
        run = world.repair(method=method)
        if not rows:
            biased, features = world.original_decisions(run), world.unaware_features(run)
            rows["The original"] = (
                *world.scores(biased, biased),
                run.report.before.unfairness[-1].rate,
                True,
            )
        after, parts[f"`{method}`"] = run.report.after.unfairness[-1], world.proxy_part(run)
        rows[f"`{method}`"] = (
            *world.scores(world.decisions(run), biased),
            after.rate,
            not after.proven,
        )
    run = world.repair(method="neutral", features=features)
    rows["Never saw the attribute"] = *world.scores(world.original_decisions(run), biased), 0, False
    rows["The same, after `neutral`"] = *world.scores(world.decisions(run), biased), 0, False
    if everything:
        unbiased = World(name, seed, bias=0)
        parts["`blind`, no bias planted"] = unbiased.proxy_part(unbiased.repair(method="blind"))
        rows |= dict(fairlearn_rows(world, biased))
    return rows, parts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--neutral-only", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    header = ["", "Bias left", "Agrees with fair", "Accuracy", "IDIs", "Needs the attribute"]
    with ProcessPoolExecutor(2) as pool:
        for name in WORLDS:
            one = functools.partial(trial, name, everything=not arguments.neutral_only)
            (trials, parts), lines = zip(*pool.map(one, range(arguments.seeds)), strict=True), []
            for method in trials[0]:
                *shares, needs = np.array([each[method] for each in trials], float).T
                cells = [f"{100 * each.mean():.1f} ± {100 * each.std():.1f}" for each in shares]
                lines.append([method, *cells, "yes" if needs.any() else "no"])
            print_table(f"{name}, in percent, over {arguments.seeds} seeds", header, lines)
            print_parts(name, parts)


def print_parts(name, trials):
    lines = []
    for method in trials[0]:
        part, truth, warned = 100 * np.array([each[method] for each in trials], float).T
        cells = (f"{each:.1f}" for each in (part.mean(), truth.mean(), abs(part - truth).max()))
        lines.append([method, *cells, f"{np.count_nonzero(warned)} of {len(trials)}"])
    print_table(f"{name}, in points", ["", "Proxy part", "Truth", "Worst error", "Warned"], lines)


if __name__ == "__main__":
    main()
