"""The backends, side by side with plain torch. Name some rows to run only those."""

import argparse
import functools
import os
from contextlib import nullcontext

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from importlib.util import find_spec

import numpy as np
import torch

from benchmarks import networks, paper, raw_adult
from benchmarks.plain_torch import Plain, PlainEncoded
from benchmarks.tables import print_table
from benchmarks.timing import RATIOS, chosen, line, one_core, race, seconds, timed
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.axes import Domain
from ruler_dist.engines.ascent import Budget, ascend
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.objectives import Adam, Batches, Objective
from ruler_dist.jobs.estimate.run import EstimateOptions, estimate
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.measure.individual.counts import Draws
from ruler_dist.runtime.resources import Resources

BATCH, STEPS, DRAWS, SLOW_ROWS = 128, 240, 500_000, 1024
SCALED_ROWS, COPIES = {"cpu": 4096, "cuda": 32_768}, 16


def plain_of(config, device):
    return Plain(paper.torch_model(config), paper.replica_of(config).variants, device)


def best_batch(plain, rows):
    def trial(batch):
        return min(seconds(lambda: plain.count_idis(rows, batch)) for _ in range(2))

    sizes = (2**power for power in range(16) if len(rows) / 2048 <= 2**power <= len(rows))
    return min(sizes, key=trial)


def against_batches(work, ours, plain, draws, repeats=3):
    """Torch is given the same draws ready made, and its best batch."""
    draws = plain.ready_made(draws)
    best = best_batch(plain, draws[: len(draws) // 16])
    counts = []
    times = race(
        timed(lambda: counts.append(ours())),
        timed(lambda: counts.append(plain.count_idis(draws, best))),
        repeats=repeats,
    )
    np.testing.assert_allclose(*counts[:2], atol=5)
    return line(work, f"Batched torch, {best} draws a batch", *times)


def estimated(config, resources, population="domain"):
    measured = estimate(JobContext.of(config), EstimateOptions(population), resources, Progress())
    return [entry.count for entry in measured.unfairness]


def of_adult(device, name, overrides):
    """Our time is the whole job's, draws included."""
    config = paper.config_of("adult", {"estimate.samples": DRAWS, **overrides})
    draws = paper.replica_of(config).domain.draw(seeded(0, "measure"), 0, DRAWS)
    ours = functools.partial(estimated, config, Resources(device=device))
    ours()
    return against_batches(f"{DRAWS:,} draws, {name}", ours, plain_of(config, device), draws)


def original(device):
    return of_adult(device, "Adult's model", {})


def repaired(device):
    with paper.Trial("adult", paper.PLUS).finished() as run:
        return of_adult(device, "after `ruler-plus`", {"model.weights": run.model.text})


def of_raw_adult(device, population, work, rows):
    """Our time is the whole job's. Torch counts the first few rows, and its time is scaled up."""
    adult = raw_adult.trained()
    config = adult.config(draws=len(rows))
    replica = paper.replica_of(config, device=device)
    plain = PlainEncoded(adult.model, replica.spec, device)
    few = rows[: SCALED_ROWS[device]]
    given = plain.ready_made(few)
    best = best_batch(plain, given[: len(given) // 16])
    counts = find_idis(replica, few)[1].sum(axis=1)
    np.testing.assert_allclose(counts, plain.count_idis(given, best), atol=2)
    job = functools.partial(estimated, config, Resources(device=device), population)
    assert job() == find_idis(replica, rows)[1].sum(axis=1).tolist()
    ours, theirs = race(timed(job), timed(lambda: plain.count_idis(given, best)), repeats=3)
    return line(work, f"Batched torch, {best} rows a batch", ours, theirs * len(rows) / len(few))


def raw_rows(device):
    rows = raw_adult.trained().rows
    return of_raw_adult(device, "data", f"{len(rows):,} real rows, 740 variants", rows)


def raw_draws(device):
    domain = Domain(raw_adult.trained().config().features)
    draws = domain.draw(seeded(0, "measure"), 0, DRAWS)
    return of_raw_adult(device, "domain", f"{DRAWS:,} draws, 740 variants", draws)


def kernel(device):
    """Draws in the fused kernel, beside the torch engine and the card's own matrix product."""
    config, count = raw_adult.trained().config(), 1 << 21
    ours, eager = (paper.replica_of(config, engine, device) for engine in ("auto", "torch"))
    assert ours.uses_kernels
    task = Draws(seeded(0, "measure"), 0, count)
    np.testing.assert_allclose(task(ours).idis, task(eager).idis, rtol=1e-4)
    own, theirs = race(timed(lambda: task(ours)), timed(lambda: task(eager)), repeats=3)
    matrix = torch.ones(8192, 8192, device=device)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    (product,) = race(timed(lambda: (matrix @ matrix)[0, 0].item()))
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    # The kernel makes three products in TF32 for each one in float32.
    limit = 2 * len(matrix) ** 3 / product / 3
    upper = sum(each.inputs * each.outputs for each in ours.spec.architecture.layers[1:])
    reached = 2 * upper * count * ours.variants.combinations / own
    print(f"The kernel's upper layers run at {reached / limit:.0%} of the card's arithmetic limit.")
    return line(f"{count:,} draws, 740 variants", "The torch engine", own, theirs)


def of_module(device, kind, name, count):
    """Loading is apart: tracing a module takes some seconds, once."""
    with paper.trained(kind) as (model, overrides):
        replica = paper.replica_of(paper.config_of("adult", overrides), device=device)
    task, plain = Draws(seeded(0, "measure"), 0, count), Plain(model, replica.variants, device)
    draws = replica.domain.draw(task.stream, 0, count)
    return against_batches(f"{count:,} draws, {name}", lambda: task(replica).idis, plain, draws)


def embedded(device):
    return of_module(device, networks.Embedded, "embedding network", 32_768)


def transformer(device):
    return of_module(device, networks.Transformer, "FT-Transformer", 2048)


def on_two_threads(work, config, population="domain"):
    two, one = (
        functools.partial(estimated, config, Resources(device="cpu", threads=n), population)
        for n in (2, 1)
    )
    two()
    return line(f"{work}, two threads", "One thread", *race(timed(two), timed(one), repeats=3))


def threads(device):
    config = paper.config_of("adult", {"estimate.samples": 4 * DRAWS})
    return on_two_threads(f"{4 * DRAWS:,} draws, 40 variants", config)


def raw_rows_threads(device, copies=COPIES):
    adult = raw_adult.trained()
    work = f"{copies * len(adult.rows):,} real rows, 740 variants"
    return on_two_threads(work, adult.config(copies=copies), "data")


def more_rows_threads(device):
    return raw_rows_threads(device, 4 * COPIES)


def raw_draws_threads(device):
    config = raw_adult.trained().config(draws=2 * DRAWS)
    return on_two_threads(f"{2 * DRAWS:,} draws, 740 variants", config)


def search(device):
    config = paper.config_of("adult")
    replica, plain = paper.replica_of(config, device=device), plain_of(config, device)
    block = paper.training_rows(config)[:4096]
    rows, labels = (torch.tensor(a, device=device).float() for a in (block.features, block.labels))
    works = (
        lambda: ascend(replica, block, Budget(10, 1)),
        lambda: plain.batched_algorithm_1(rows, labels),
    )
    assert np.mean(works[0]()[1] == works[1]()[1].numpy()) > 0.995
    return line("Algorithm 1, 4,096 rows", "Batched torch", *race(*map(timed, works), repeats=9))


def forward(device):
    config = paper.config_of("adult")
    replica, matrix = paper.replica_of(config), np.ones((2048, 2048), np.float32)
    rows = replica.domain.draw(seeded(0, "measure"), 0, 65_536)
    expected = plain_of(config, "cpu").logits(torch.tensor(rows)).detach()
    np.testing.assert_allclose(replica.logits(rows)[:, 0], expected, atol=1e-3)
    ours, theirs = race(
        timed(lambda: [replica.logits(rows) for _ in range(40)]),
        timed(lambda: matrix @ matrix),
        repeats=9,
    )
    ours = 2 * replica.spec.architecture.weights * 40 * len(rows) / ours / 1e9
    theirs = 2 * len(matrix) ** 3 / theirs / 1e9
    speeds = f"{ours:.0f} GFLOP/s", "NumPy's float32 matrix product", f"{theirs:.0f} GFLOP/s"
    return ["Forward pass", *speeds, f"{ours / theirs:.2f}"]


def step(device):
    config = paper.config_of("adult")
    rows, starts = paper.training_rows(config)[: BATCH * STEPS], np.arange(STEPS + 1) * BATCH
    weights = np.full(len(rows), 1 / BATCH, np.float32)
    batches = Batches(
        rows.features,
        rows.labels[:, None].astype(np.float32),
        weights,
        starts,
        np.zeros(STEPS, np.int64),
    )
    engine, plain = paper.replica_of(config, device=device), plain_of(config, device)
    engine.start_training(Objective(), Adam(5e-4), {})
    optimiser = plain.optimiser()
    inputs, labels = (
        torch.tensor(each, device=device).float().split(BATCH)
        for each in (rows.features, rows.labels)
    )

    def eager():
        return sum(
            plain.train_step(optimiser, *each) for each in zip(inputs, labels, strict=True)
        ).item()

    np.testing.assert_allclose(engine.train(batches, 3e-3), eager(), rtol=0.01)
    ours, theirs = race(timed(lambda: engine.train(batches, 3e-3)), timed(eager), repeats=9)
    return line(
        f"Training step, {BATCH} rows", "Eager torch with fused Adam", ours / STEPS, theirs / STEPS
    )


def ruler(device):
    """The baseline runs on a sample of the rows, is scaled up, and validates nothing."""
    config = paper.config_of("adult")
    training = paper.training_rows(config)
    sample = training[seeded(0, "sample").shuffled(len(training), 0, SLOW_ROWS)]
    rows, labels = (
        torch.tensor(each, device=device).float() for each in (sample.features, sample.labels)
    )
    plain = plain_of(config, device)
    ends, flipped = ascend(paper.replica_of(config, device=device), sample, Budget(10, 1))
    found = [plain.instance(*each) for each in zip(rows, labels, strict=True)]
    same = [
        not flip if point is None else flip and point.tolist() == end.tolist()
        for point, end, flip in zip(found, ends, flipped, strict=True)
    ]
    assert np.mean(same) > 0.995
    # Both sides then work on weights from the middle of a repair, as most epochs do.
    with paper.Trial("adult", {"repair.method": "ruler", "repair.epochs": 3}).finished() as run:
        later = paper.config_of("adult", {"model.weights": run.model.text})
        ours, theirs = race(
            lambda: paper.epoch_seconds(Resources(device=device), {"repair.method": "ruler"}, 6),
            lambda: seconds(lambda: plain_of(later, device).algorithm_2(rows, labels)),
            repeats=3,
        )
    return line("A `ruler` epoch", "Row by row in torch", ours, theirs * len(training) / SLOW_ROWS)


def ruler_plus(device):
    ours, theirs = race(
        lambda: paper.epoch_seconds(Resources(device=device), paper.PLUS, 8),
        lambda: paper.epoch_seconds(
            Resources(device=device), paper.PLUS | {"repair.engine": "torch"}
        ),
        repeats=3,
    )
    return line("A `ruler-plus` epoch", "The torch engine", ours, theirs)


def sensei(device):
    """Ours includes both measurements and the report. SenSeI only trains."""
    from benchmarks.sensei import SETTINGS, train

    trial = paper.Trial("adult", paper.PLUS, Resources(device=device))
    times = race(timed(lambda: trial.run(0)), timed(lambda: train(SETTINGS[0], 0)), repeats=3)
    return line("A whole `ruler-plus` repair", "inFairness SenSeI, 10 epochs", *times)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    rows = [
        raw_rows,
        raw_draws,
        raw_rows_threads,
        more_rows_threads,
        raw_draws_threads,
        original,
        repaired,
        embedded,
        transformer,
        threads,
        forward,
        search,
        step,
        ruler,
        ruler_plus,
    ]
    if find_spec("inFairness"):
        rows.append(sensei)
    if torch.cuda.is_available():
        rows.append(kernel)
    arguments, lines = chosen(__doc__, rows, parser), []
    torch.set_num_threads(1)
    for row in arguments.rows:
        with nullcontext() if row.__name__.endswith("threads") else one_core():
            lines.append(row(arguments.device))
    on = torch.cuda.get_device_name() if arguments.device == "cuda" else "the CPU"
    print_table(f"On {on}", RATIOS, lines)


if __name__ == "__main__":
    main()
