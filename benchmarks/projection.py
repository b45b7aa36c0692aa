"""What more workers would give, worked out from costs that are measured here. Not a cluster run.

Roles overlap, so a repair takes as long as its slowest: the search, shared among the generators
that can be in flight; fusion; the trainers; or the driver's calls. A step of several trainers takes
its share of one trainer's, plus an all-reduce. The network between the nodes is left out.
"""

import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import torch

from benchmarks import paper
from benchmarks.tables import print_table
from benchmarks.timing import call, seconds
from ruler_dist.config.schema import Repair
from ruler_dist.core.progress import Progress
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.trainer_group import Group
from ruler_dist.measure.individual.counts import draw_starts
from ruler_dist.repairs.methods import METHODS
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources

WORKERS, BATCH_ROWS = (8, 64, 512), 1024
NETWORKS = {
    "1,600": ([30, 20, 15, 15, 10], 20, 10**6, [1]),
    "1 million": ([700] * 3, 1, 2000, [1, 8]),
}


def start_up():
    """What two workers add to a command that has next to no work."""
    with tempfile.TemporaryDirectory() as out:
        quick = paper.adult_command(
            "repair", "--method=ruler-plus", "--epochs=1", "--samples=100", "--out"
        )
        alone, on_ray = (
            seconds(lambda n=n: call([*quick, f"{out}/{n}", f"--workers={n}"])) for n in (0, 2)
        )
    return on_ray - alone


def call_seconds(tasks=4000):
    """The driver's processor time for a task on real actors."""
    with WorkerPool(
        Generator, Resources(2, "cpu"), Progress(), uses_gpus=False, trainers=0
    ) as pool:
        pool.setup({Generator: paper.replica_of(paper.config_of("adult")).spec})
        spent = time.process_time()
        sum(pool.map(Generator.perform, lambda _, task: task, range(tasks)))
        return (time.process_time() - spent) / tasks


def all_reduce_seconds(board, rank, repeats=100):
    """Of a million numbers between two members. A long ring takes about twice that."""
    group, numbers = Group(board, rank, 2, "127.0.0.1"), torch.zeros(10**6)
    return seconds(lambda: [group.add_up(numbers) for _ in range(repeats)]) / repeats


def measured(hidden, epochs, draws):
    """The seconds of each role for a row of `ruler-plus`, and those of a draw."""
    settings = paper.PLUS | {"model.weights": None, "model.hidden": hidden, "warmup.enabled": False}
    settings |= {
        "repair.epochs": epochs,
        "repair.batch_rows": BATCH_ROWS,
        "repair.validation_draws": 64,
    }
    settings |= {"estimate.samples": draws, "estimate.gap_parts": False}
    with tempfile.TemporaryDirectory() as scratch:  # Measuring is not what is timed.
        for split in ("validation", "test"):
            settings[f"data.{split}"] = path = f"{scratch}/{split}.parquet"
            pq.write_table(pq.read_table(paper.folder("adult") / f"{split}.parquet")[:64], path)
        report = paper.Trial("adult", settings).run(0)
    (work,), rows = report.generators, report.rows["train"] * epochs
    busy = {each.role: each.busy_seconds for each in report.time} | {
        "generator": work.search_seconds
    }
    return {
        role: each / rows for role, each in busy.items()
    }, work.measure_seconds / work.measured_rows


def rounded(number):
    return f"{round(number, 1 - math.floor(math.log10(number))):,.0f}"


def main():
    fixed, each_call, board, rows = start_up(), call_seconds(), {}, []
    with ThreadPoolExecutor(2) as pool:
        exchange = max(pool.map(all_reduce_seconds, [board] * 2, range(2)))
    print(
        f"Ray adds {fixed:.1f} s. A call: {1e3 * each_call:.2f} ms. "
        f"An all-reduce: {1e3 * exchange:.1f} ms."
    )
    large = METHODS["ruler-plus"].resolve(Repair(batch_rows=BATCH_ROWS), 10**7, 1)
    in_flight, originals = large.blocks_per_round * (large.lag + 1), BATCH_ROWS * (1 - large.eta)
    task_draws = draw_starts(Variants(paper.config_of("adult")), 10**9).step

    def add(weights, work, alone, shared, limits):
        spans = [max(shared / workers, *limits.values()) for workers in WORKERS]
        limit = max(limits, key=limits.get) if spans[-1] > shared / WORKERS[-1] else "generator"
        speeds = (f"{alone / each:.3g}" for each in spans)
        rows.append(
            [weights, work, rounded(1 / alone), *speeds, limit, rounded(fixed / (alone - spans[0]))]
        )

    for weights, (hidden, epochs, draws, counts) in NETWORKS.items():
        busy, draw = measured(hidden, epochs, draws)
        add(weights, "Estimate", draw, draw, {"driver": each_call / task_draws})
        for count in counts:
            limits = busy | {
                "generator": busy["generator"] / in_flight,
                "trainer": busy["trainer"] / count + 2 * (count - 1) / count * exchange / originals,
                "driver": each_call * (1 + (2 + count) / large.blocks_per_round) / large.block_rows,
            }
            work = f"`ruler-plus`, {count} trainer{'s' * (count > 1)}"
            add(weights, work, sum(busy.values()), busy["generator"], limits)
    header = ["Weights", "Work", "Rows/s, one core", *map(str, WORKERS), "Limit", "Break-even"]
    print_table("Projected speed, as a multiple of one core", header, rows)


if __name__ == "__main__":
    main()
