"""The audit of proxies and the default repair in worlds with a known answer, and other tools."""

import argparse
import importlib.util
import itertools
import logging
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import ruler_dist
from benchmarks.known_worlds import WORLDS, World
from benchmarks.rivals import RIVALS
from benchmarks.tables import print_table
from benchmarks.world_models import MODELS, trained

_OWN_WORLDS = "Made up", "Adult", "Bank"
_METHODS = {
    **{f"`{name}`": {"method": name} for name in ("blind", "ruler-plus", "ruler")},
    "`ruler`, the authors' search": {"method": "ruler", "search": "authors"},
}


def trial(name, model, seed, settings=None):
    """One default repair. Its figures are in points, with gaps in favour of the favoured group."""
    world = World(name, seed)
    given = trained(world, model)
    run = world.repair(**given.settings, **settings or {})
    was, now = given.predict(world.test), world.outcomes(run)
    (gap,) = run.report.before.gaps
    factor = (1 if gap.group == "favoured" else -1) / world.unit(was)
    told = np.array([gap.proxy, gap.proxy_low, gap.proxy_high], float) * factor
    figures = {
        "part": told[0],
        "low": told[1:].min(),
        "high": told[1:].max(),
        "truth": world.excess(was) - factor * gap.direct,
        "before": world.excess(was),
        "after": world.excess(now),
        "gained": world.agreement(now) - world.agreement(was),
        "agrees": world.agreement(now),
        "total": world.level(now) / world.level(was) - 1,
    }
    return {
        "world": name,
        "model": model,
        "seed": seed,
        **{key: 100 * each for key, each in figures.items()},
        "warned": any(each.code == "proxy_gap" for each in run.report.before.warnings),
        "corrected": any("are shifted" in each for each in run.report.remarks),
        "passed": run.report.passed,
        "shown": any(g.name == "proxies_removed" and g.status == "pass" for g in run.report.gates),
        "limit": 100 * run.report.after.proxy_limit / world.unit(was),
        "form": run.report.form,
        "least": float(now.min()),
        "seconds": run.report.seconds,
    }


def rival(name, tool, seed):
    world = World(name, seed)
    decisions = RIVALS[tool](world)
    figures = {"after": 100 * world.excess(decisions), "agrees": 100 * world.agreement(decisions)}
    return {"world": name, "model": tool, **figures}


def other_method(name, method, seed):
    return trial(name, "Network", seed, _METHODS[method]) | {"model": method}


def part_by_seed(name, seed):
    """For one model and one table of 10,000 rows."""
    world = World(name, 0)
    world.train = world.train[:10_000]
    settings = trained(world, "LightGBM without").settings | world.asked
    measured = ruler_dist.estimate(world.train, proxies=True, seed=seed, **settings)
    return {"world": name, "part": 100 * measured.gaps[0].proxy / (measured.mean_prediction or 1)}


def print_grid(title, runs, cell):
    models = list(dict.fromkeys(runs.model))
    lines = [
        [name, *(cell(own[own.model == m]) if (own.model == m).any() else "" for m in models)]
        for name, own in runs.groupby("world", sort=False)
    ]
    print_table(title, ["", *models], lines)


def print_repairs(runs):
    print_grid(
        "The proxy part: as told, and in truth",
        runs,
        lambda r: f"{r.part.mean():.1f}, {r.truth.mean():.1f}",
    )
    print_grid(
        "The excess, before and after",
        runs,
        lambda r: f"{r.before.mean():.1f} → {r.after.mean():.1f}",
    )
    print_grid(
        "Agreement with the fair decision, and its change",
        runs,
        lambda r: f"{r.agrees.mean():.1f} ({r.gained.mean():+.1f})",
    )
    print_grid("Passes of `proxies_removed`", runs, lambda r: f"{r.shown.sum()} of {len(r)}")
    held = (runs.low <= runs.truth) & (runs.truth <= runs.high)
    # A part is taken for none where that is its mean over the seeds.
    is_none = runs.groupby(["world", "model"]).truth.transform("mean").abs() < 1
    none = runs[is_none | (runs.world == "Claims, no factor")]
    claims = runs[runs.world.str.startswith("Claims")]
    classes = runs.drop(claims.index)
    lines = [
        ["The interval holds the truth", f"{held.sum()} of {len(runs)}"],
        [
            "Warned or corrected, with no true part",
            f"{(none.warned | none.corrected).sum()} of {len(none)}",
        ],
        ["Repairs that passed", f"{runs.passed.sum()} of {len(runs)}"],
        ["With a pass of `proxies_removed`", f"{runs.shown.sum()} of {len(runs)}"],
        ["The same, outside the claims", f"{classes.shown.sum()} of {len(classes)}"],
        [
            "Of those, with an excess of over a point beyond the limit",
            f"{(runs.shown & (runs.after.abs() > runs.limit + 1)).sum()}",
        ],
        ["The lowest rate of claims", f"{claims.least.min():.3f}"],
        [
            "The most that a mean total moved, in percent",
            f"{claims.groupby(['world', 'model']).total.mean().abs().max():.2f}",
        ],
    ]
    print_table("Over all runs", ["", ""], lines)


def _quietly():
    logging.getLogger("ruler_dist").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = "repairs", "wrappers", "rivals", "methods", "seeds"
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=WORLDS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--save", help="A CSV file for each run's figures.")
    given = parser.parse_args()
    classified = [name for name in given.worlds if not name.startswith("Claims")]
    tools = [each for each in RIVALS if each != "OxonFair" or importlib.util.find_spec("oxonfair")]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=_quietly) as pool:

        def each_of(work, *choices):
            return pd.DataFrame(pool.map(work, *zip(*itertools.product(*choices), strict=True)))

        def left(runs):
            return f"{runs.after.mean():.1f}, {runs.agrees.mean():.1f}"

        if "repairs" in given.parts:
            runs = each_of(trial, given.worlds, given.models, given.seeds)
            if given.save:
                runs.to_csv(given.save, index=False)
            print_repairs(runs)
        if "wrappers" in given.parts:
            runs = each_of(
                trial, given.worlds, ["LightGBM without"], given.seeds, [{"form": "wrapper"}]
            )
            print_grid("In a wrapper: the excess left, and agreement", runs, left)
        if "rivals" in given.parts:
            runs = each_of(rival, classified, tools, given.seeds)
            print_grid("Other tools: the excess left, and agreement", runs, left)
        if "methods" in given.parts:
            runs = each_of(other_method, _OWN_WORLDS, _METHODS, given.seeds)
            print_grid(
                "Other methods: the share of the excess that is left",
                runs,
                lambda r: f"{(r.after / r.before).mean():.0%}",
            )
        if "seeds" in given.parts:
            found = each_of(part_by_seed, given.worlds, range(6)).groupby("world", sort=False).part
            lines = [[name, f"{own.max() - own.min():.1f}"] for name, own in found]
            print_table("The span of one part over six seeds", ["", "Points"], lines)


if __name__ == "__main__":
    main()
