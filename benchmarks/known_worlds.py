"""Worlds with a known answer: a bias is planted in the labels, and a repair must take it out.

A label is 1 where merit + bias (g - mean g) + logistic noise > 0, and g is 1 for one group. The
fair decision selects by merit alone, at the model's own rate. A model's *excess* is its gap between
the groups, less the fair one's.
"""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

import ruler_dist
from benchmarks import paper
from benchmarks.raw_files import ADULT

ROWS = 30_000


class People(NamedTuple):
    """Their features, merit and group, and the ``bias`` that their labels get."""

    frame: pd.DataFrame
    merit: np.ndarray
    group: np.ndarray
    bias: float | np.ndarray = 2


def standard(values):
    return (values - values.mean()) / values.std()


def plain(rng, rows=ROWS, share=0.5):
    frame = pd.DataFrame({"income": rng.lognormal(10.6, 0.4, rows).round()})
    frame["years"] = rng.integers(0, 30, rows)
    return People(
        frame, 1.5 * standard(frame.income) + standard(frame.years), rng.random(rows) < share
    )


def made_up(rng, rows=ROWS, share=0.5):
    frame, merit, man, _ = plain(rng, rows, share)
    frame["height"] = (165 + 13 * man + rng.normal(0, 7, rows)).round()
    frame["shop"] = np.where(rng.random(rows) < np.where(man, 0.8, 0.2), "tools", "books")
    return People(frame, merit, man)


def adult(rng):
    raw = pd.read_csv(
        paper.shared("raw", "adult.data"), names=ADULT.split(","), skipinitialspace=True
    )
    merits = {"education_num": 1.2, "hours_per_week": 0.8, "age": 0.8}
    others = ["workclass", "marital_status", "occupation", "relationship"]
    merit = sum(weight * standard(raw[name]) for name, weight in merits.items())
    return People(raw[[*merits, *others]], merit, raw["sex"] == "Male")


def bank(rng):
    raw = pd.read_csv(paper.shared("raw", "bank-full.csv"), sep=";")
    balance = np.sign(raw["balance"]) * np.log1p(raw["balance"].abs())
    merit = 1.3 * standard(np.log1p(raw["duration"])) + standard(balance)
    others = ["job", "marital", "education", "housing", "loan"]
    return People(raw[["duration", "balance", *others]], merit, raw["age"] >= 40)


def tracked(rng, count, apart):
    frame, merit, group, _ = plain(rng)
    trackers = {f"p{n}": (apart * group + rng.normal(size=ROWS)).round(2) for n in range(count)}
    return People(frame.assign(**trackers), merit, group)


def postcodes(rng, *, risky):
    frame, merit, _, _ = plain(rng)
    shares, places = rng.beta(0.35, 0.6, 800), rng.integers(0, 800, ROWS)
    group = rng.random(ROWS) >= shares[places]
    frame["postcode"] = [f"P{place:03}" for place in places]
    if risky:
        return People(frame, merit - 2 * (shares[places] - shares.mean()), group, bias=0)
    return People(frame, merit, group)


def rare(rng):
    people = made_up(rng)
    return people._replace(merit=people.merit - 3.8)


def interaction(rng):
    people, in_town = made_up(rng), rng.random(ROWS) < 0.5
    return people._replace(frame=people.frame.assign(in_town=1 * in_town), bias=4 * in_town)


WORLDS = {
    "Made up": functools.partial(made_up, rows=48_000),
    "Adult": adult,
    "Bank": bank,
    "Strong": functools.partial(tracked, count=4, apart=1.6),
    "Weak": functools.partial(tracked, count=50, apart=0.3),
    "Postcodes": functools.partial(postcodes, risky=False),
    "Risky postcodes": functools.partial(postcodes, risky=True),
    "Minority": functools.partial(made_up, share=0.92),
    "Rare": rare,
    "Interaction": interaction,
    "Claims": made_up,
    "Claims, no factor": lambda rng: made_up(rng)._replace(bias=0),
}


class World:
    """``train`` and ``test`` are frames with the attribute ``group`` and the label ``y``.

    In claims, that is a Poisson count over an ``exposure``, at a rate of exp((merit + bias) / 4).
    Gaps are then shares of the mean rate.
    """

    def __init__(self, name, seed):
        rng, self.seed = np.random.default_rng(seed), seed
        frame, merit, group, bias = WORLDS[name](rng)
        merit, group = np.asarray(merit), np.asarray(group)
        biased = merit + bias * (group - group.mean())
        self.inputs, self.is_claims = list(frame), name.startswith("Claims")
        frame = frame.assign(group=np.where(group, "favoured", "other"))
        if self.is_claims:
            frame["exposure"] = rng.uniform(0.2, 1, len(frame)).round(2)
            frame["y"] = rng.poisson(frame.exposure * 0.3 * np.exp(biased / 4))
        else:
            frame["y"] = 1 * (biased + rng.logistic(0, 0.7, len(frame)) > 0)
        texts = frame.select_dtypes(exclude="number").columns
        frame = frame.astype(dict.fromkeys(texts, "category"))
        held = rng.random(len(frame)) < 0.25
        self.train, self.test = frame[~held], frame[held]
        self.merit, self.group = merit[held], group[held]
        self.weights = self.test["exposure"].to_numpy() if self.is_claims else np.ones(held.sum())

    @property
    def asked(self):
        """What a user would say of this table."""
        asked = {
            "label": "y",
            "sensitive": ["group"],
            "samples": 2000,
            "threads": 1,
            "device": "cpu",
        }
        return asked | ({"task": "regression", "exposure": "exposure"} if self.is_claims else {})

    def repair(self, **settings):
        return ruler_dist.repair(
            self.train, test=self.test, **self.asked | {"seed": self.seed, **settings}
        )

    def outcomes(self, run):
        """For the test rows, the repaired model's decisions or rates."""
        return run.predict(self.test)["prediction"].to_numpy()

    def level(self, outcomes):
        return np.average(outcomes, weights=self.weights)

    def unit(self, outcomes):
        """What counts as a hundred points."""
        return self.level(outcomes) if self.is_claims else 1

    def gap(self, outcomes):
        own, other = (
            np.average(outcomes, weights=self.weights * side) for side in (self.group, ~self.group)
        )
        return (own - other) / self.unit(outcomes)

    def fair(self, outcomes):
        if not self.is_claims:
            return self.merit > np.quantile(self.merit, 1 - outcomes.mean())
        rates = np.exp(self.merit / 4)
        return rates * self.level(outcomes) / self.level(rates)

    def excess(self, outcomes):
        return self.gap(outcomes) - self.gap(self.fair(outcomes))

    def agreement(self, outcomes):
        """With the fair decision. For claims, 1 less the mean difference over the mean rate."""
        return 1 - self.level(abs(1.0 * outcomes - self.fair(outcomes))) / self.unit(outcomes)
