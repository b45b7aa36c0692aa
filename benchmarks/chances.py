"""How often the interval of a ratio holds the truth, where race is known only as probabilities.

A name gives each person a chance of being in the smaller group, and so may a place. The chances are
calibrated. A place also moves the score, as a real one does.
"""

import sys

import numpy as np
import pandas as pd

import ruler_dist
from benchmarks.tables import print_table

CHANCES = {"race": {"a": "p_a", "b": "p_b"}}
#: Whether places count, and by how many standard deviations the smaller group's scores lie lower.
WORLDS = {
    "Names alone": (False, 0.3),
    "Names alone, a wide gap": (False, 0.5),
    "Names and places": (True, 0.3),
}
_SHARE = 0.2


def people(world, seed, rows):
    """The table, and which of its rows are truly of the smaller group."""
    rng = np.random.default_rng(seed)
    has_places, gap = WORLDS[world]
    by_place = rng.beta(0.6, 2.4, rows) if has_places else np.full(rows, _SHARE)
    is_b = rng.random(rows) < by_place
    # A name is a signal whose two means lie 1.5 standard deviations apart.
    odds = by_place / (1 - by_place) * np.exp(1.5 * rng.normal(1.5 * (is_b - 0.5)))
    score = rng.normal(size=rows) - gap * is_b - 0.8 * (by_place - _SHARE)
    table = pd.DataFrame({"score": score, "debts": rng.normal(size=rows)})
    table["y"] = 1 * (score - table.debts / 2 + rng.logistic(0, 0.5, rows) > 0)
    return table.assign(p_a=1 / (1 + odds), p_b=odds / (1 + odds)), is_b


def decide(rows):
    return 1 * (rows.score - rows.debts / 2 > 0)


def interval_of(world, seed, rows):
    """Its lower end, the true ratio, and its upper end."""
    table, is_b = people(world, seed, rows)
    asked = {"probabilities": CHANCES, "reference": {"race": "a"}, "population": "data"}
    rate = ruler_dist.estimate(table.drop(columns="y"), model=decide, **asked).groups[1]
    decisions = decide(table)
    return rate.ratio_low, decisions[is_b].mean() / decisions[~is_b].mean(), rate.ratio_high


def main(runs):
    lines = []
    for world in WORLDS:
        low, truth, high = np.transpose([interval_of(world, seed, 40_000) for seed in range(runs)])
        held = f"{np.count_nonzero((low <= truth) & (truth <= high))} of {runs}"
        lines.append([world, f"{truth.mean():.2f}", held, f"{(high - low).max():.2f}"])
    print_table("40,000 rows", ["Chances from", "True ratio", "Held", "Widest interval"], lines)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
