"""Sharded estimation: hand out draws and shards, and add up the counts."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.groups import recorded
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.sampling import Sampling
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spans import span_share
from ruler_dist.measure.describing import Shown, describe
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.groups.group_sums import cell_sizes, sliced_cells, summed_cell_sizes
from ruler_dist.measure.individual import exact
from ruler_dist.measure.individual.counts import Counts, CountTask, draw_starts, draw_tasks
from ruler_dist.measure.row_counts import (
    CountDisclosed,
    CountLog,
    CountRows,
    DecisionCounter,
)
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.results.measurement import Measurement, Population
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.stats.intervals import pilot_size, size_for_width
from ruler_dist.stats.slice_disclosure import LEFT_OUT, Disclosed

if TYPE_CHECKING:
    from ruler_dist.data.parts import Part

# A proof is checked against so many draws, as well as against every real row.
_CHECKED_DRAWS = 2048
# The rows that come to the driver, for examples and for the parts of gaps.
_SAMPLE_ROWS = 20_000
# A wide table gets fewer rows, which bounds the memory.
_SAMPLE_CELLS = 5_000_000


@dataclass
class EstimateState:
    """The sum of the first ``done`` tasks of each population. ``changed`` is told of each step."""

    tallies: dict[Population, Counts] = field(default_factory=dict)
    done: dict[Population, int] = field(default_factory=dict)
    changed: Callable[["EstimateState"], None] = lambda _: None


class Sample(NamedTuple):
    """Some measured ``rows``, and what may be shown of all that were measured.

    ``by_group`` has more rows of the small groups, and weights. It ``is_whole`` if it has all rows.
    """

    rows: Rows
    by_group: Rows
    is_whole: bool
    disclosed: Disclosed


class Estimation:
    """Runs one evaluation, for any weights, on the generators."""

    def __init__(self, evaluation: EvaluationSpec, pool: WorkerPool, progress: Progress) -> None:
        self._evaluation, self._pool, self._progress = evaluation, pool, progress
        self._slices = len(evaluation.grouping.slices)

    def measure(
        self, state: State, title: str, counted: EstimateState | None = None
    ) -> Measurement:
        """Go on from what has been ``counted``, if anything."""
        evaluation, counted = self._evaluation, counted or EstimateState()
        weights, proven = self._pool.cluster.share(state), evaluation.prove(state)
        variants, stream = evaluation.variants, seeded(evaluation.seed, "measure")
        if not variants.reach_the_model(variants.sensitive):
            # There is no rate to estimate. A few draws still show which answers the model gives.
            evaluation = replace(evaluation, samples=min(_CHECKED_DRAWS, evaluation.samples))
        draws = functools.partial(draw_tasks, variants, stream)
        checked = None
        if proven[-1] and evaluation.samples:
            checks = draws(min(_CHECKED_DRAWS, evaluation.samples))
            checked = functools.reduce(add, self._pool.map(Evaluator.tally, weights, checks))
            proven = () if checked.idis.any() else proven
        is_proven = any(proven[-1:])
        points: Callable[[int], Iterable[CountTask]]
        if evaluation.exact:
            starts, points = exact.slab_starts(variants), functools.partial(exact.slabs, variants)
        else:
            starts = draw_starts(variants, evaluation.samples)
            points = functools.partial(draws, evaluation.samples, proven=is_proven)
        # Beside real rows, the draws of a proven model would tell nothing.
        skips = (
            is_proven and bool(len(evaluation.rows) and evaluation.samples) and not evaluation.exact
        )
        tasks = len(evaluation.rows) + len(starts) * (not skips)
        self._progress.stage(title, max(0, tasks - sum(counted.done.values())))

        share = span_share(variants, sum(map(_expected_rows, evaluation.rows.parts)))

        def rows(done: int) -> Iterator[CountTask]:
            return (
                CountRows(each, evaluation.positive_class, self._slices, is_proven, share)
                for each in evaluation.rows.after(done)
            )

        # Rows go first, so that a bad one is reported before the long wait for the draws.
        data = self._add_up(weights, "data", rows, counted)
        if data is not None and not data.total:
            raise InputError("no_rows", "The test split has no rows. Set data.test, or add rows.")
        if data is not None and skips and not data.idis.any():
            domain = checked
        else:
            points = functools.partial(draws, evaluation.samples) if skips else points
            domain = self._add_up(weights, "domain", points, counted)
        shown = None
        if data is not None:
            recount = functools.partial(CountDisclosed, state, evaluation.positive_class)
            shown = self._shown(data, Evaluator.perform, recount)
        return describe(evaluation, state, domain, data, shown, proven)

    def measure_log(self, counted: EstimateState) -> Measurement:
        """The rows' own decisions, with no model."""
        evaluation, task = self._evaluation, self._evaluation.task
        classes = task.classes(len(evaluation.classes))
        counter = DecisionCounter(
            evaluation.variants, task, classes, evaluation.positive_class, self._slices
        )
        self._progress.stage("Measuring", len(evaluation.rows) - counted.done.get("data", 0))
        count = self._pool.cluster.share(CountLog(counter))
        data = self._add_up(count, "data", evaluation.rows.after, counted, Evaluator.tally_log)
        assert data is not None
        shown = self._shown(data, Evaluator.tally_log, functools.partial(CountLog, counter))
        return describe(evaluation, None, None, data, shown, ())

    def sample(self, measurement: Measurement) -> Sample | None:
        """Some of the rows in a measurement's selection figures, or all if they are few."""
        if not (entries := measurement.entries("data")):
            return None
        evaluation, variants = self._evaluation, self._evaluation.variants
        most = min(_SAMPLE_ROWS, _SAMPLE_CELLS / len(variants.domain.axes))
        sampling = Sampling.of(
            variants, _stratum_sizes(evaluation, measurement), entries[0].total, most
        )
        work = self._pool.cluster.share(functools.partial(_sample_of, sampling, self._slices))
        parts, are_uniform, sizes = list[Rows](), list[Mask](), np.zeros((), np.int64)
        for some, marks, more in self._pool.map(Evaluator.apply, work, evaluation.rows.after(0)):
            parts, are_uniform, sizes = parts + some, are_uniform + marks, sizes + more
        disclosed, rows = Disclosed.of(sizes, evaluation.grouping.min_rows), Rows.join(parts)
        is_counted = disclosed.places_of(sliced_cells(variants, rows)) != LEFT_OUT
        by_group = sampling.weighted(rows[is_counted])
        if by_group.sampling_weights is None:
            return Sample(by_group, by_group, sampling.base == 1, disclosed)
        return Sample(rows[is_counted & np.concatenate(are_uniform)], by_group, False, disclosed)

    def draws_for(self, state: State, width: float) -> int:
        """As many as give each interval this width, judged from a pilot with draws of its own.

        Drawing until the interval looks narrow would stop more often on a lucky streak.
        """
        variants, size = self._evaluation.variants, pilot_size(width)
        self._progress.stage("Sizing the sample", len(draw_starts(variants, size)))
        pilot = functools.partial(
            draw_tasks, variants, seeded(self._evaluation.seed, "pilot"), size
        )
        counted = EstimateState()
        self._add_up(self._pool.cluster.share(state), "domain", pilot, counted)
        draws = size_for_width(width, counted.tallies["domain"].idis.tolist(), size)
        self._progress.note(f"An interval {100 * width:g} points wide needs {draws:,} draws.")
        return draws

    def _shown(
        self, data: Counts, method: Callable[..., Counts], recount: Callable[[Disclosed], object]
    ) -> Shown:
        """Who is left out is known only once all are counted, so the rest are counted again."""
        evaluation = self._evaluation
        sizes = summed_cell_sizes(evaluation.variants, data.sums)
        disclosed = Disclosed.of(sizes, evaluation.grouping.min_rows)
        if not disclosed.moves_anyone:
            return Shown(data, disclosed)
        work = self._pool.cluster.share(recount(disclosed))
        counts = self._pool.map(method, work, evaluation.rows.after(0))
        return Shown(functools.reduce(add, counts), disclosed)

    def _add_up(
        self,
        shared: object,
        population: Population,
        tasks_after: Callable[[int], Iterable[object]],
        counted: EstimateState,
        method: Callable[..., Counts] = Evaluator.tally,
    ) -> Counts | None:
        """Each task goes to the ``method`` with what is ``shared``: by default, the weights."""
        start, rows = time.perf_counter(), 0
        tasks = tasks_after(counted.done.get(population, 0))
        for tally in self._pool.map(method, shared, tasks):
            total = counted.tallies[population] + tally if population in counted.tallies else tally
            counted.tallies[population] = total
            counted.done[population] = counted.done.get(population, 0) + 1
            counted.changed(counted)
            rows += tally.total
            speed, rate = rows / (time.perf_counter() - start), total.idis[-1] / max(1, total.total)
            if method is Evaluator.tally_log:
                self._pool.publish(speed)
                self._progress.advance(f"{speed:,.0f} rows/s")
            else:
                self._pool.publish(speed, **{population: float(rate)})
                self._progress.advance(f"unfairness {rate:.3%} {population}, {speed:,.0f} rows/s")
        return counted.tallies.get(population)


def _expected_rows(part: "Part") -> float:
    share = part.share.high - part.share.low if part.share else 1
    return share * sum(map(len, part.spans))


def _stratum_sizes(evaluation: EvaluationSpec, measurement: Measurement) -> list[Doubles]:
    """The rows of each recorded attribute's groups. Labels need no more rows of their own."""
    variants = evaluation.variants
    known = {(each.attribute, each.group): each.rows for each in measurement.groups}
    axes = [variants.domain.axes[index] for index in recorded(variants)]
    sizes = [[known.get((axis.name, name), 0) for name in band_names(axis)] for axis in axes]
    by_label = np.full(len(evaluation.classes), float(measurement.real_rows))
    return [*(np.array(each, np.float64) for each in sizes), by_label]


def _sample_of(
    sampling: Sampling, slices: int, task: Iterable[Rows]
) -> tuple[list[Rows], list[Mask], Ints]:
    """Some of a task's rows, those of them that a uniform sample has, and each cell's size."""
    sample, are_uniform, sizes = [], [], []
    for rows in task:
        uniforms = Stream(rows.digest).uniform(0, len(rows))
        is_drawn = uniforms < sampling.probability_of(rows)
        sample.append(rows[is_drawn])
        are_uniform.append(uniforms[is_drawn] < sampling.base)
        sizes.append(cell_sizes(sampling.variants, rows, slices))
    return sample, are_uniform, np.sum(sizes, axis=0)
