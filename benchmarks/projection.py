"""What more workers would give, worked out from costs that are measured here. Not a cluster run.

Roles overlap, so an epoch takes as long as its slowest: the search, shared among the generators
that can be in flight; fusion; the trainer; or the driver's calls. Transfers and the
validation, which is small beside large data, are left out.
"""

import math
import time

from benchmarks import paper
from benchmarks.tables import print_table
from ruler_dist.config.schema import Repair
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.counts import draw_starts
from ruler_dist.runtime.cluster import Needs
from ruler_dist.runtime.local import local_ray
from ruler_dist.training.generator import Generator
from ruler_dist.training.methods import METHODS

WORKERS = (8, 64, 512)
NETWORKS = {"1,600": ([30, 20, 15, 15, 10], 20, 10**6), "1 million": ([1000, 1000], 1, 20_000)}


def ray_costs():
    """The seconds to start and end Ray with two generators, and of one small call."""
    start = time.perf_counter()
    with local_ray(2, 0) as cluster:
        actors = [cluster.spawn(Generator, Needs(1)) for _ in range(2)]
        for actor in actors:
            cluster.get(actor.place())
        ready, spent = time.perf_counter(), time.process_time()
        for _ in range(500):
            for answer in [actor.call(Generator.work) for actor in actors * 4]:
                cluster.get(answer)
        call, calling = (time.process_time() - spent) / 4000, time.perf_counter() - ready
    return time.perf_counter() - start - calling, call


def repair_row(method, hidden, epochs, call):
    settings = {"model.weights": None, "model.hidden": hidden, "warmup.enabled": False}
    settings |= {"repair.method": method, "repair.epochs": epochs, "estimate.samples": 64}
    report = paper.Trial("adult", settings | {"repair.validation_draws": 64}).run(0)
    rows, busy = report.rows["train"] * epochs, {t.role: t.busy_seconds for t in report.time}
    busy["generator"] = report.generators[0].search_seconds
    large = METHODS[method].resolve(Repair(), 10**7, 1)
    calls = rows / large.block_rows * (1 + 3 / large.blocks_per_round) * call
    in_flight = large.blocks_per_round * (large.lag + 1)
    limits = {**busy, "generator": busy["generator"] / in_flight, "driver": calls}
    alone = sum(busy.values())

    def seconds(workers):
        return max(busy["generator"] / workers, *limits.values())

    speeds = [f"{alone / seconds(workers):.1f}" for workers in WORKERS]
    return rows / alone, speeds, max(limits, key=limits.get), (alone - seconds(8)) / rows


def estimate_row(hidden, draws, call):
    settings = {"model.weights": None, "model.hidden": hidden, "warmup.enabled": False}
    settings |= {"repair.method": "blind", "repair.epochs": 1, "estimate.samples": draws}
    (work,) = paper.Trial("adult", settings | {"repair.validation_draws": 64}).run(0).generators
    each = work.measure_seconds / work.measured_rows
    calling = call / draw_starts(Variants(paper.config_of("adult")), 10**9).step
    speeds = [f"{each / max(each / workers, calling):.0f}" for workers in WORKERS]
    limit = "driver" if calling > each / WORKERS[-1] else "generator"
    return 1 / each, speeds, limit, each - max(each / 8, calling)


def rounded(number):
    return f"{round(number, 1 - math.floor(math.log10(number))):,.0f}"


def main():
    (start_up, call), rows = ray_costs(), []
    print(f"Ray starts and ends in {start_up:.1f} s. A call costs the driver {1e3 * call:.2f} ms.")
    for weights, (hidden, epochs, draws) in NETWORKS.items():
        works = {f"`{m}`": repair_row(m, hidden, epochs, call) for m in ("ruler-plus", "ruler")}
        works["Estimate"] = estimate_row(hidden, draws, call)
        for work, (speed, speeds, limit, saved) in works.items():
            even = rounded(start_up / saved) if saved > 0 else "never"
            rows.append([weights, work, rounded(speed), *speeds, limit, even])
    header = ["Weights", "Work", "Rows/s, one process", *map(str, WORKERS), "Limit", "Break-even"]
    print_table("Projected speed, as a multiple of one process", header, rows)


if __name__ == "__main__":
    main()
