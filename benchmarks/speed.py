"""Every speed ratio, side by side with its baseline. Name some rows to run only those."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks import paper
from benchmarks.plain_torch import Plain
from benchmarks.tables import print_table
from benchmarks.timing import one_core, race, seconds, shown, timed
from ruler_dist.backends.ascent import Budget, ascend
from ruler_dist.backends.objectives import Adam, Batches, Objective
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.estimate import EstimateOptions, estimate
from ruler_dist.runtime.resources import Resources

COMMAND = str(Path(sys.executable).with_name("ruler-dist"))
BATCH, STEPS, DRAWS, SLOW_ROWS, SHARDED_DRAWS = 128, 240, 500_000, 1024, 200_000_000
MILLION_WEIGHTS = [700, 700, 700]


def line(work, baseline, target, ours, theirs):
    return [
        work,
        shown(ours),
        baseline,
        shown(theirs),
        f"{theirs / ours:,.{2 if theirs < 3 * ours else 1}f}",
        target,
    ]


def plain_of(config, device):
    return Plain(paper.torch_model(config), paper.replica_of(config).variants, device)


def adult_command(name, *options):
    source = [str(paper.folder("adult") / "config.toml"), "--weights", paper.published("adult")]
    return [COMMAND, name, *source, "--device", "cpu", *map(str, options)]


def call(command, **environment):
    done = subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return done.stdout


def domain_estimate(device, name, target, overrides):
    """Our time is the whole job's, draws included. Torch is given the same draws ready made."""
    config = paper.config_of("adult", {"estimate.samples": DRAWS, **overrides})
    plain, domain = plain_of(config, device), paper.replica_of(config).domain
    draws = torch.tensor(domain.draw(seeded(0, "measure"), 0, DRAWS), device=device)

    def ours():
        measured = estimate(
            JobContext.of(config), EstimateOptions("domain"), Resources(device=device), Progress()
        )
        return [entry.count for entry in measured.unfairness]

    def trial(batch):
        return min(seconds(lambda: plain.count_idis(draws[:32_768], batch)) for _ in range(2))

    best = min((2**power for power in range(5, 16)), key=trial)
    np.testing.assert_allclose(ours(), plain.count_idis(draws, best), atol=5)
    times = race(timed(ours), timed(lambda: plain.count_idis(draws, best)), repeats=3)
    return line(
        f"{DRAWS:,} draws, {name} model", f"Batched torch, {best} draws a batch", target, *times
    )


def original(device):
    return domain_estimate(device, "original", 6, {})


def repaired(device):
    with paper.Trial("adult").finished() as run:
        return domain_estimate(device, "repaired", 25, {"model.weights": run.model.text})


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
    return ["Forward pass", *speeds, f"{ours / theirs:.2f}", 0.55]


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
        f"Training step, {BATCH} rows", "Eager torch with Adam", 40, ours / STEPS, theirs / STEPS
    )


def epoch_seconds(resources, overrides, epochs=4):
    """The median epoch of a real repair, with its validation, but for the first and the last."""
    overrides = {"repair.epochs": epochs, "estimate.samples": 1000, **overrides}
    with paper.Trial("adult", overrides, resources).finished() as run:
        rows, lines = run.read_report().rows["train"], run.read_history()[-epochs:]
    return statistics.median(rows / each.rows_per_second for each in lines[1:-1])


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
            lambda: epoch_seconds(Resources(device=device), {"repair.method": "ruler"}, 6),
            lambda: seconds(lambda: plain_of(later, device).algorithm_2(rows, labels)),
            repeats=3,
        )
    return line(
        "A `ruler` epoch", "Row by row in torch", "1,000", ours, theirs * len(training) / SLOW_ROWS
    )


def ruler_plus(device):
    ours, theirs = race(
        lambda: epoch_seconds(Resources(device=device), {}, 8),
        lambda: epoch_seconds(Resources(device=device), {"repair.engine": "torch"}),
        repeats=3,
    )
    return line("A `ruler-plus` epoch", "The torch engine", 8, ours, theirs)


def whole(device):
    """Ours includes both measurements and the report. SenSeI only trains."""
    from benchmarks import sensei

    trial = paper.Trial("adult", resources=Resources(device=device))
    times = race(
        timed(lambda: trial.run(0)), timed(lambda: sensei.train(sensei.SETTINGS[0], 0)), repeats=3
    )
    return line("A whole default repair", "inFairness SenSeI, 10 epochs", 10, *times)


def sharded(device, repeats):
    def command(draws, *more):
        return adult_command(
            "estimate", "--population", "domain", "--json", "--samples", draws, *more
        )

    def apart():
        halves = [command(SHARDED_DRAWS // 2, "--seed", seed) for seed in (0, 1)]
        with ThreadPoolExecutor(2) as pool:
            counts.append(sum(map(idis, pool.map(call, halves))))

    def idis(output):
        return json.loads(output)["unfairness"][-1]["count"]

    counts = []
    on_ray = timed(lambda: counts.append(idis(call(command(SHARDED_DRAWS, "--workers", 2)))))
    times = race(on_ray, timed(apart), repeats=repeats)
    np.testing.assert_allclose(counts, counts[0], rtol=1e-3)
    return line(
        f"{SHARDED_DRAWS:,} draws, two Ray workers", "Two independent processes", 0.85, *times
    )


def wide(device, repeats):
    """Validation is cut down to a few rows, since it shards perfectly and would flatter Ray."""
    with tempfile.TemporaryDirectory() as scratch:
        overrides = {
            "model.weights": None,
            "model.hidden": MILLION_WEIGHTS,
            "warmup.enabled": False,
        }
        overrides |= {"repair.method": "ruler", "repair.validation_draws": 256}
        for split, rows in (("train", 8192), ("validation", 256), ("test", 256)):
            overrides[f"data.{split}"] = path = f"{scratch}/{split}.parquet"
            pq.write_table(pq.read_table(paper.folder("adult") / f"{split}.parquet")[:rows], path)

        def alone():
            with one_core():
                return epoch_seconds(Resources(device=device), overrides)

        times = race(lambda: epoch_seconds(Resources(2, device), overrides), alone, repeats=repeats)
    work = "A `ruler` epoch of 8,192 rows, a million weights, two Ray workers"
    return line(work, "`--workers 0` on one core", 1.5, *times)


def fixed_costs():
    with tempfile.TemporaryDirectory() as cache:
        quick = adult_command("repair", "--epochs", 1, "--samples", 1000, "--out")
        cold, warm = (
            seconds(lambda name=name: call([*quick, f"{cache}/{name}"], NUMBA_CACHE_DIR=cache))
            for name in ("cold", "warm")
        )
    (asking,) = race(timed(lambda: call([COMMAND, "--help"])))
    rows = [["`--help`", asking], ["A repair of one epoch", warm], ["Compiling, once", cold - warm]]
    print_table("Fixed costs", ["Work", "Time"], [[work, shown(span)] for work, span in rows])


ONE_CORE = [original, repaired, forward, step, ruler, ruler_plus, whole]
ROWS = {row.__name__: row for row in (*ONE_CORE, sharded, wide)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"Of: {', '.join(ROWS)}, fixed.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ray-turns", type=int, default=3, help="The repeats of a row on Ray.")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    names, lines = arguments.rows or [*ROWS, "fixed"], []
    for row in (ROWS[name] for name in names if name != "fixed"):
        if row in ONE_CORE:
            with one_core():
                lines.append(row(arguments.device))
        else:
            lines.append(row(arguments.device, arguments.ray_turns))
        print(*lines[-1], sep=" | ", file=sys.stderr)
    header = ["Work", "ruler-dist", "Baseline", "Its figure", "Ratio", "Target"]
    print_table(f"On {arguments.device}", header, lines)
    if "fixed" in names:
        fixed_costs()


if __name__ == "__main__":
    main()
