"""How often gate.ratio fails: for equal groups, and where one group's true ratio is a half.

python -m benchmarks.ratios [RUNS]
"""

import sys
from typing import NamedTuple

import numpy as np

from ruler_dist.config.schema import Feature, Limits
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Regression, Task
from ruler_dist.domain.variants import Variants
from ruler_dist.measure.gates.limits import limit_gates
from ruler_dist.measure.groups.comparing import compare_groups
from ruler_dist.measure.groups.group_sums import ScoredRows, group_sums, summed_cell_sizes
from ruler_dist.measure.groups.reference import Grouping
from ruler_dist.results.measurement import Fingerprints, Measurement, Unfairness
from ruler_dist.stats.disclosure import Disclosure


class World(NamedTuple):
    """Groups of so many ``rows``. The first has ``extra`` rows, and this true ``ratio``.

    Of ``classes``, a fifth is selected. ``prices`` are log-normal, and so strongly skewed.
    """

    kind: str
    groups: int
    rows: int
    ratio: float = 1
    extra: int = 0


def gate_status(world: World, seed: int, limit: float = 0.8) -> str:
    """That of one sample, by the code that an estimate runs on a model's predictions."""
    rng = np.random.default_rng(seed)
    groups = np.concatenate([np.zeros(world.extra), np.arange(world.groups).repeat(world.rows)])
    factors = np.where(groups == 0, world.ratio, 1)
    if world.kind == "prices":
        task, predictions = Regression(), factors * rng.lognormal(size=len(groups))
    else:
        task, predictions = Task(), 1 * (rng.random(len(groups)) < 0.2 * factors)
    feature = Feature(type="category", values=tuple(range(world.groups)))
    variants = Variants.of(Domain({"group": feature}), ["group"], ())
    rows = Rows.unlabelled(groups[:, None].astype(np.float32))
    sums = group_sums(variants, task, 1, ScoredRows(rows, predictions))
    counted = dict.fromkeys(("rate", "low", "high", "count"))
    entry = Unfairness(
        attributes=("group",), population="data", total=len(rows), lower_bound=False, **counted
    )
    disclosure = Disclosure.of(summed_cell_sizes(variants, sums)[0], Grouping().min_rows)
    measurement = Measurement(
        version="",
        seed=seed,
        fingerprints=Fingerprints("", None),
        accuracy=None,
        balanced_accuracy=None,
        prediction_counts={"no": 1, "yes": 1},
        unfairness=(entry,),
        warnings=(),
        **compare_groups(variants, task, Grouping(), sums, disclosure)._asdict(),
    )
    (gate,) = limit_gates(measurement, Limits(ratio=limit))
    return gate.status


def main(runs: int) -> None:
    def failed(world: World, limit: float) -> str:
        return f"{np.mean([gate_status(world, seed, limit) == 'fail' for seed in range(runs)]):.1%}"

    print("| Model | Groups | Equal, of 30 | Equal, of 200 | Limit of 1 | A half, of 1,000 |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind in ("classes", "prices"):
        for groups in (2, 5, 20, 50, 200):
            cells = [
                failed(World(kind, groups, 30), 0.8),
                failed(World(kind, groups, 200), 0.8),
                failed(World(kind, groups, 200), 1),
                failed(World(kind, groups, 1000, ratio=0.5), 0.8),
            ]
            print(f"| {kind.capitalize()} | {groups} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
