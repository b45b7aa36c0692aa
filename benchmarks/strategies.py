"""The search strategies: the paper's Tables 7 and 8 as rates, its diversity, and a plain loop."""

import argparse
import functools
import random
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks import paper
from benchmarks.plain_torch import Plain
from benchmarks.tables import print_table
from benchmarks.timing import one_core
from ruler_dist.core.progress import Progress
from ruler_dist.data.files.writing import write_table
from ruler_dist.jobs.generate import GenerateOptions, generate
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.runtime.resources import Resources
from ruler_dist.search.strategies import STRATEGIES

CELLS = [
    ("adult", "age"),
    ("adult", "race"),
    ("adult", "sex"),
    ("bank", "age"),
    ("statlog", "age"),
    ("statlog", "status_sex"),
]
RADII, SAMPLE, SUSTAINED = (0.005, 0.01, 0.02), 2000, 10


def search(config, order):
    """The result of the command, which writes Parquet, and a sample of the IDIs."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "idis.parquet")
        made = generate(
            JobContext.of(config),
            order,
            functools.partial(write_table, path),
            Resources(device="cpu", threads=1),
            Progress(),
        )
        chosen = np.random.default_rng(0).permutation(made.count)[:SAMPLE]
        table = pq.read_table(path, columns=list(config.features)).take(chosen)
    return made, np.column_stack(table.columns).astype(float)


def diversity(ours, theirs, radius):
    """Equation 10, on samples of one size. Above 1, ours cover more of theirs than the reverse."""
    if not (size := min(len(ours), len(theirs))):
        return "n/a"
    ours, theirs = (
        x[:size] / np.linalg.norm(x[:size], axis=1, keepdims=True) for x in (ours, theirs)
    )
    near = 1 - ours @ theirs.T <= radius
    return f"{near.any(axis=0).mean() / near.any(axis=1).mean():.2f}" if near.any() else "n/a"


def compare(title, configs, seconds):
    rates, costs, spreads = [], [], []
    for dataset, attribute in CELLS:
        cell = f"{dataset.title()}, {attribute}"
        found = {
            name: search(configs[dataset], GenerateOptions(name, (attribute,), seconds=seconds))
            for name in STRATEGIES
        }
        made = [each for each, _ in found.values()]
        rates.append(
            [cell, *(f"{m.count / m.seconds:,.0f} ({m.groups / m.seconds:,.0f})" for m in made)]
        )
        costs.append(
            [cell, *(f"{1000 * m.seconds / m.count:,.3f}" if m.count else "none" for m in made)]
        )
        (_, ours), *others = found.values()
        spreads.append(
            [cell, *(", ".join(diversity(ours, x, r) for r in RADII) for _, x in others)]
        )
    names = list(STRATEGIES)
    print_table(f"{title}: IDIs a second (with a row's variants counted once)", ["", *names], rates)
    print_table(f"{title}: seconds for 1,000 IDIs", ["", *names], costs)
    print_table(
        f"{title}: the diversity of ruler against each, at radii {RADII}", ["", *names[1:]], spreads
    )


def against_a_loop():
    config = paper.config_of("adult")
    plain, training = (
        Plain(paper.torch_model(config), paper.replica_of(config).variants),
        paper.training_rows(config),
    )
    random.seed(0)
    found = plain.search(
        torch.tensor(training.features), torch.tensor(training.labels).float(), SUSTAINED
    )
    groups = len(np.unique(np.delete([*found], plain.columns, axis=1), axis=0))
    loop = np.array([len(found), groups]) / SUSTAINED
    rows = [["A row-by-row torch loop", *(f"{rate:,.0f}" for rate in loop)]]
    for name in ("ruler", "random"):
        made, _ = search(config, GenerateOptions(name, seconds=SUSTAINED))
        rates = np.array([made.count, made.groups]) / made.seconds
        rows.append(
            [
                f"`{name}`",
                *(
                    f"{rate:,.0f} ({rate / its:,.0f} times)"
                    for rate, its in zip(rates, loop, strict=True)
                ),
            ]
        )
    header = ["Search", "IDIs a second", "With a row's variants counted once"]
    print_table(f"Adult, attributes together, for {SUSTAINED} s", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="For each cell. 0 skips them.")
    parser.add_argument("--repaired", action="store_true", help="Also search repaired models.")
    seconds = (options := parser.parse_args()).seconds
    torch.set_num_threads(1)
    originals = {dataset: paper.config_of(dataset) for dataset, _ in CELLS}
    with one_core(), ExitStack() as runs:
        for name in STRATEGIES:  # Compiles the kernels.
            search(originals["adult"], GenerateOptions(name, count=5000))
        against_a_loop()
        if seconds:
            compare("Original models", originals, seconds)
        if seconds and options.repaired:
            weights = {
                name: runs.enter_context(paper.Trial(name, paper.PLUS).finished()).model.text
                for name in originals
            }
            repaired = {
                name: paper.config_of(name, {"model.weights": weights[name]}) for name in originals
            }
            compare("After ruler-plus", repaired, seconds)


if __name__ == "__main__":
    main()
