"""Sharded estimation: hand out draws and shards, and add up the counts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import ruler_dist
from ruler_dist.cluster.base import Actor, Cluster, Ref
from ruler_dist.config.schema import Value, spell
from ruler_dist.data.rows import Rows
from ruler_dist.data.variants import Variants
from ruler_dist.errors import InputError
from ruler_dist.measure import flaws
from ruler_dist.measure.measurement import (
    Fingerprints,
    Measurement,
    Notice,
    Population,
    Unfairness,
    interval,
)
from ruler_dist.measure.tally import Tally, draw_tasks, task_starts
from ruler_dist.models.stack import State
from ruler_dist.models.weights import fingerprint
from ruler_dist.progress import Progress
from ruler_dist.randomness import seeded
from ruler_dist.training.generator import Generator


@dataclass(frozen=True)
class Survey:
    """What to measure: ``samples`` draws, which may be 0, and the rows of ``parts``, if any."""

    variants: Variants
    classes: tuple[Value, ...]
    seed: int
    samples: int
    parts: Sequence[Iterable[Rows]]


def default_samples(variants: Variants) -> int:
    """A million, or as many as need 200 million predictions, but at least 10,000."""
    return max(10_000, min(1_000_000, 200_000 // variants.combinations * 1000))


class Estimator:
    """Runs one survey, for any weights, on the generators."""

    def __init__(
        self, survey: Survey, cluster: Cluster, generators: Sequence[Actor], progress: Progress
    ) -> None:
        self._survey = survey
        self._cluster = cluster
        self._generators = generators
        self._progress = progress

    def measure(self, state: State, title: str) -> Measurement:
        survey = self._survey
        weights = self._cluster.share(state)
        draw_count = len(task_starts(survey.variants, survey.samples))
        self._progress.stage(title, len(survey.parts) + draw_count)
        # Rows go first, so that a bad one is reported before the long wait for the draws.
        data = self._add_up(weights, survey.parts)
        if data is not None and not data.total:
            raise InputError("no_rows", "The test split has no rows. Set data.test, or add rows.")
        draws = draw_tasks(survey.variants, seeded(survey.seed, "measure"), survey.samples)
        return _describe(survey, state, self._add_up(weights, draws), data)

    def _add_up(self, weights: Ref[State], tasks: Iterable[Iterable[Rows]]) -> Tally | None:
        total = None
        for tally in self._tallies(weights, tasks):
            total = tally if total is None else total + tally
            self._progress.advance()
        return total

    def _tallies(self, weights: Ref[State], tasks: Iterable[Iterable[Rows]]) -> Iterator[Tally]:
        # Two tasks for each generator, so that none waits for the driver.
        free = [*self._generators, *self._generators]
        busy: dict[Ref[Tally], Actor] = {}
        for task in tasks:
            if not free:
                done = self._cluster.first_done(list(busy))
                free.append(busy.pop(done))
                yield self._cluster.get(done)
            generator = free.pop()
            busy[generator.call(Generator.tally, weights, task)] = generator
        yield from map(self._cluster.get, busy)


def _describe(
    survey: Survey, state: State, domain: Tally | None, data: Tally | None
) -> Measurement:
    answered = data or domain
    assert answered is not None
    judged = data if data is not None and data.labelled.any() else None
    unfairness = (
        *_entries(survey.variants, "domain", domain),
        *_entries(survey.variants, "data", data),
    )
    return Measurement(
        version=ruler_dist.__version__,
        seed=survey.seed,
        fingerprints=Fingerprints(fingerprint(state), f"{data.digest:016x}" if data else None),
        accuracy=judged.accuracy if judged else None,
        balanced_accuracy=judged.balanced_accuracy if judged else None,
        prediction_counts=dict(
            zip(map(spell, survey.classes), answered.predicted.tolist(), strict=True)
        ),
        unfairness=unfairness,
        flaws=flaws.counts(answered.flaws),
        warnings=(*flaws.notices(answered.flaws), *_notices(survey.variants, answered)),
    )


def _entries(
    variants: Variants, population: Population, tally: Tally | None
) -> Iterator[Unfairness]:
    if tally is None:
        return
    for attributes, count in zip(variants.attribute_sets, tally.idis.tolist(), strict=True):
        axes = [variants.domain.axes[place] for place in attributes]
        is_measured = variants.reach_the_model(attributes)
        low, high = interval(count, tally.total) if is_measured else (None, None)
        yield Unfairness(
            attributes=tuple(axis.name for axis in axes),
            population=population,
            rate=count / tally.total if is_measured else None,
            low=low,
            high=high,
            count=count if is_measured else None,
            total=tally.total,
            lower_bound=not all(axis.grid_is_complete for axis in axes),
        )


def _notices(variants: Variants, tally: Tally) -> Iterator[Notice]:
    for place in variants.sensitive:
        axis = variants.domain.axes[place]
        if not variants.reach_the_model([place]):
            yield Notice(
                "not_an_input",
                f"The model is not given {axis.name!r}, so it has no rate. The model may still "
                "discriminate through features that restate it: tie them with [[linked]].",
            )
        elif not axis.grid_is_complete:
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
        yield Notice(
            "below_majority",
            f"Accuracy is {tally.accuracy:.2%}, and always answering the commonest class scores "
            f"{tally.labelled.max() / tally.labelled.sum():.2%}. For a supplied model, check that "
            "the order and encoding of [features], and data.classes, are what it expects.",
        )
