"""What Ray costs and gives. Run it where only loopback exists. Name some rows to run only those."""

import dataclasses
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pyarrow as pa
import torch

from benchmarks import paper
from benchmarks.tables import print_table
from benchmarks.timing import RATIOS, call, chosen, line, one_core, race, seconds, timed
from ruler_dist.api.arguments import context_of
from ruler_dist.core.progress import Progress
from ruler_dist.data.splits import Tasks
from ruler_dist.jobs.pool import open_pool
from ruler_dist.jobs.repair.plan import plan_repair
from ruler_dist.measure.estimation import Estimation
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources

SLEEP, SLEEPERS, SHARDED_DRAWS = 0.25, 32, 100_000_000
BARE_RAY = """
from ruler_dist.runtime.cluster import Needs
from ruler_dist.runtime.local import local_ray
class Empty: pass
with local_ray({0}, 0) as cluster:
    actors = [cluster.spawn(Empty, Needs(1)) for _ in range({0})]
    list(map(cluster.get, [each.place() for each in actors]))
"""


def repairs():
    def repair(*options):
        with tempfile.TemporaryDirectory() as out:
            return seconds(
                lambda: call(
                    paper.adult_command("repair", "--method=ruler-plus", f"--out={out}", *options)
                )
            )

    def apart(workers):
        with one_core():
            alone = repair()
        return alone + seconds(lambda: call([sys.executable, "-c", BARE_RAY.format(workers + 2)]))

    for n in (2, 8):
        times = race(lambda n=n: repair(f"--workers={n}"), lambda n=n: apart(n), repeats=3)
        yield line(f"`ruler-plus` on Adult, {n} workers", "A bare Ray, plus one core", *times)


def sleeping_model(rows):
    time.sleep(SLEEP)
    return (rows["income"] + rows["sex"]).to_numpy(float)


def sleepers():
    """Each actor gets the same work, whatever their number, so 1 is perfect."""

    def times(workers):
        rng, count = np.random.default_rng(0), 1000
        table = pa.table({"sex": rng.integers(2, size=count), "income": rng.normal(size=count)})
        settings = {"train": table, "sensitive": "sex", "method": "neutral", "output": "logits"}
        context = context_of(None, sleeping_model, settings)
        with open_pool(context, Resources(workers, "cpu"), Progress(), "auto") as pool:
            plan = plan_repair(context, pool, Progress())
            (model := plan.loaded).setup(pool, Progress())
            method, sample = plan.methods["repair"], plan.data.train.stats.sample
            method.prepare(model.model, model.spec, model.state, RepairRows(sample, sample), pool)
            draws = dataclasses.replace(plan.evaluation, rows=Tasks(), samples=4 * 65_536 * workers)
            # An actor's first task loads its libraries, which is start-up.
            Estimation(draws, pool, Progress()).measure(model.state, "")
            rows = sample[np.arange(32 * 2048 * workers) % len(sample)]
            return (
                seconds(lambda: Estimation(draws, pool, Progress()).measure(model.state, "")),
                seconds(lambda: method.with_targets(rows, pool)),
            )

    works = "An estimate", "`neutral`'s scoring"
    for work, *both in zip(works, times(SLEEPERS), times(1), strict=True):
        yield line(
            f"{work}, {SLEEPERS} actors that wait", f"One, on 1/{SLEEPERS} of the work", *both
        )


class Simulated:
    """A worker that answers at once, which leaves only the driver's time."""

    def answer(self, first, task):
        return task


def scheduler():
    def per_task(workers, tasks=100_000):
        alone = Resources(0, "cpu", threads=1)
        with WorkerPool(Simulated, alone, Progress(), uses_gpus=False, trainers=0) as pool:
            pool.add(Simulated, workers - 1)
            return seconds(lambda: sum(pool.map(Simulated.answer, None, range(tasks)))) / tasks

    times = race(lambda: per_task(1024), lambda: per_task(8))
    yield line("Scheduling a task, 1,024 simulated workers", "8 of them", *times)


def trainers():
    """`blind`, whose generators have next to nothing to do."""
    settings = paper.PLUS | {
        "model.weights": None,
        "model.hidden": [700] * 3,
        "warmup.enabled": False,
    }
    settings |= {"data.sensitive": ["sex"], "estimate.samples": 64, "estimate.gap_parts": False}
    repair = {
        "method": "blind",
        "batch_rows": 1024,
        "epochs": 6,
        "learning_rate": 1e-3,
        "validation_draws": 64,
    }
    settings |= {f"repair.{key}": each for key, each in repair.items()}

    def epoch(resources, count=1):
        with paper.Trial(
            "adult", settings | {"repair.trainers": count}, resources
        ).finished() as run:
            report, lines = run.read_report(), run.read_history()[1:-1]
        span = statistics.median(report.rows["train"] / each.rows_per_second for each in lines)
        return span, f"accuracy {report.after.accuracy:.2%}"

    ours, accuracy = epoch(Resources(1, "cpu"), 2)
    for count in (1, 2):
        # The product keeps torch to one thread, for its rounding, so the second needs a patch.
        threads = mock.patch("ruler_dist.engines.torch.backend.use_exact_settings")
        with one_core() if count == 1 else nullcontext(), threads:
            torch.set_num_threads(count)
            theirs, its = epoch(Resources(0, "cpu", threads=1))
        work = f"An epoch, a million weights, two trainers ({accuracy})"
        yield line(
            work, f"One on {'one core' if count == 1 else 'two threads'} ({its})", ours, theirs
        )


def sharded():
    def idis(draws, *more):
        options = "--population=domain", "--json", f"--samples={draws}", *more
        return json.loads(call(paper.adult_command("estimate", *options)))["unfairness"][-1][
            "count"
        ]

    def apart():
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(
                lambda n: idis(SHARDED_DRAWS // 2, f"--seed={n}", "--threads=1"), (0, 1)
            )
            counts.append(sum(halves))

    counts = []
    times = race(
        timed(lambda: counts.append(idis(SHARDED_DRAWS, "--workers=2"))), timed(apart), repeats=1
    )
    np.testing.assert_allclose(*counts, rtol=2e-3)
    yield line(f"{SHARDED_DRAWS:,} draws, two workers", "Two independent processes", *times)


def main():
    rows = chosen(__doc__, [repairs, sleepers, scheduler, trainers, sharded]).rows
    print_table("On Ray", RATIOS, [each for row in rows for each in row()])


if __name__ == "__main__":
    main()
