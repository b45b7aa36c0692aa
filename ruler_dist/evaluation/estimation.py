"""Sharded estimation: hand out draws and shards, and add up the counts."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

import ruler_dist
from ruler_dist.config.schema import Value, spell
from ruler_dist.core.errors import InputError
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.data.splits import Tasks
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation import exact, flaws
from ruler_dist.evaluation.counts import Counts, CountTask, draw_starts, draw_tasks
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.evaluation.intervals import interval, pilot_size, size_for_width
from ruler_dist.evaluation.measurement import (
    ClassErrors,
    Fingerprints,
    Measurement,
    Population,
    Unfairness,
)
from ruler_dist.models.mlp import State
from ruler_dist.models.weights import fingerprint
from ruler_dist.runtime.cluster import Ref
from ruler_dist.runtime.pool import WorkerPool

# A proof is checked against so many draws, as well as against every real row.
_CHECKED_DRAWS = 2048


@dataclass(frozen=True)
class EvaluationSpec:
    """What to measure: ``samples`` draws, if any, or the ``exact`` domain, and any ``rows``.

    ``prove`` tells, for each attribute set, whether some weights can have no IDI.
    """

    variants: Variants
    classes: tuple[Value, ...]
    seed: int
    samples: int
    rows: Tasks
    prove: Callable[[State], tuple[bool, ...]]
    exact: bool = False
    attacks: bool = False
    supplied: bool = True


def default_samples(variants: Variants) -> int:
    """A million, or as many as need 200 million predictions, but at least 10,000."""
    return max(10_000, min(1_000_000, 200_000 // variants.combinations * 1000))


@dataclass
class EstimateState:
    """The sum of the first ``done`` tasks of each population. ``changed`` is told of each step."""

    tallies: dict[Population, Counts] = field(default_factory=dict)
    done: dict[Population, int] = field(default_factory=dict)
    changed: Callable[["EstimateState"], None] = lambda _: None


class Estimator:
    """Runs one evaluation, for any weights, on the generators."""

    def __init__(self, evaluation: EvaluationSpec, pool: WorkerPool, progress: Progress) -> None:
        self._evaluation, self._pool, self._progress = evaluation, pool, progress

    def measure(
        self, state: State, title: str, counted: EstimateState | None = None
    ) -> Measurement:
        """Go on from what has been ``counted``, if anything."""
        evaluation, counted = self._evaluation, counted or EstimateState()
        weights, proven = self._pool.cluster.share(state), evaluation.prove(state)
        variants, stream = evaluation.variants, seeded(evaluation.seed, "measure")
        draws = functools.partial(draw_tasks, variants, stream)
        if proven[-1] and evaluation.samples:
            checks = draws(min(_CHECKED_DRAWS, evaluation.samples))
            checked = self._pool.map(Evaluator.tally, weights, checks)
            proven = () if sum(each.idis.sum() for each in checked) else proven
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
        # Rows go first, so that a bad one is reported before the long wait for the draws.
        data = self._add_up(weights, "data", evaluation.rows.after, counted)
        if data is not None and not data.total:
            raise InputError("no_rows", "The test split has no rows. Set data.test, or add rows.")
        if data is not None and skips and not data.idis.any():
            domain: Counts | None = replace(data, predicted=np.array([evaluation.samples]))
        else:
            points = functools.partial(draws, evaluation.samples) if skips else points
            domain = self._add_up(weights, "domain", points, counted)
        return _describe(evaluation, state, domain, data, proven)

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

    def _add_up(
        self,
        weights: Ref[State],
        population: Population,
        tasks_after: Callable[[int], Iterable[CountTask]],
        counted: EstimateState,
    ) -> Counts | None:
        start, rows = time.perf_counter(), 0
        tasks = tasks_after(counted.done.get(population, 0))
        for tally in self._pool.map(Evaluator.tally, weights, tasks):
            total = counted.tallies[population] + tally if population in counted.tallies else tally
            counted.tallies[population] = total
            counted.done[population] = counted.done.get(population, 0) + 1
            counted.changed(counted)
            rows += tally.total
            speed, rate = rows / (time.perf_counter() - start), total.idis[-1] / max(1, total.total)
            self._pool.publish(speed, **{population: float(rate)})
            self._progress.advance(f"unfairness {rate:.3%} {population}, {speed:,.0f} rows/s")
        return counted.tallies.get(population)


def _describe(
    evaluation: EvaluationSpec,
    state: State,
    domain: Counts | None,
    data: Counts | None,
    proven: tuple[bool, ...],
) -> Measurement:
    answered = data or domain
    assert answered is not None
    judged = data if data is not None and data.labelled.any() else None
    # What was measured overrules a proof.
    found = sum(each.idis for each in (domain, data) if each is not None)
    proven = tuple(np.logical_and(proven or False, np.equal(found, 0)).tolist())
    unfairness = (
        *_entries(evaluation.variants, "domain", domain, proven, is_whole=evaluation.exact),
        *_entries(evaluation.variants, "data", data, proven, is_whole=False),
    )
    return Measurement(
        version=ruler_dist.__version__,
        seed=evaluation.seed,
        fingerprints=Fingerprints(fingerprint(state), f"{data.digest:016x}" if data else None),
        accuracy=judged.accuracy if judged else None,
        balanced_accuracy=judged.balanced_accuracy if judged else None,
        robust_error=judged.broken.sum().item() / judged.labelled.sum().item()
        if judged and evaluation.attacks
        else None,
        classes=tuple(_classes(evaluation, judged)) if judged else (),
        prediction_counts=dict(
            zip(map(spell, evaluation.classes), answered.predicted.tolist(), strict=True)
        ),
        unfairness=unfairness,
        flaws=flaws.counts(answered.flaws),
        warnings=(*flaws.notices(answered.flaws), *_notices(evaluation, answered, proven)),
    )


def _classes(evaluation: EvaluationSpec, tally: Counts) -> Iterator[ClassErrors]:
    attacked = (tally.crossed, tally.broken) if evaluation.attacks else (None, None)
    for place, (label, rows) in enumerate(
        zip(evaluation.classes, tally.labelled.tolist(), strict=True)
    ):
        counts = (tally.labelled - tally.correct, *attacked)
        rates = (None if each is None or not rows else int(each[place]) / rows for each in counts)
        yield ClassErrors(label, rows, *rates)


def _entries(
    variants: Variants,
    population: Population,
    tally: Counts | None,
    proven: tuple[bool, ...],
    *,
    is_whole: bool,
) -> Iterator[Unfairness]:
    if tally is None:
        return
    for attributes, count, is_proven in zip(
        variants.attribute_sets, tally.idis.tolist(), proven, strict=True
    ):
        axes = [variants.domain.axes[place] for place in attributes]
        is_measured = variants.reach_the_model(attributes)
        bounds = (
            (count / tally.total,) * 2 if is_whole or is_proven else interval(count, tally.total)
        )
        low, high = bounds if is_measured else (None, None)
        yield Unfairness(
            attributes=tuple(axis.name for axis in axes),
            population=population,
            rate=count / tally.total if is_measured else None,
            low=low,
            high=high,
            count=count if is_measured else None,
            total=tally.total,
            exact=is_whole,
            lower_bound=not (is_proven or all(axis.grid_is_complete for axis in axes)),
            proven=is_proven,
        )


def _notices(
    evaluation: EvaluationSpec, tally: Counts, proven: tuple[bool, ...]
) -> Iterator[Notice]:
    variants = evaluation.variants
    for place, is_proven in zip(variants.sensitive, proven, strict=False):
        axis = variants.domain.axes[place]
        if not variants.reach_the_model([place]):
            yield Notice(
                "not_an_input",
                f"The model is not given {axis.name!r}, so it has no rate. The model may still "
                "discriminate through features that restate it: tie them with [[linked]].",
            )
        elif not (axis.grid_is_complete or is_proven):
            yield Notice(
                "lower_bound",
                f"{axis.name!r} was tried in steps of {axis.step:g} only, so its rates are "
                "lower bounds.",
            )
    if tally.collapsed:
        yield Notice(
            "one_answer",
            f"The model gives one answer for all {tally.total:,} rows. A model that never "
            "changes its answer looks fair whatever it is worth.",
        )
    if tally.correct.sum() < tally.labelled.max():
        advice = (
            "For a supplied model, check that the order and encoding of [features], and "
            "data.classes, are what it expects."
            if evaluation.supplied
            else "Class weights or constraints can cause that, so read the balanced accuracy."
        )
        yield Notice(
            "below_majority",
            f"Accuracy is {tally.accuracy:.2%}, and always answering the commonest class scores "
            f"{tally.majority:.2%}. {advice}",
        )
