"""All that an estimate counts of real rows: their IDIs, groups, spans and quality of scores."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task, log_probabilities, margin
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spans import judge
from ruler_dist.measure.groups.group_sums import ScoredRows, group_sums, sliced_cells
from ruler_dist.measure.individual.counts import Counts, count_answers, count_found
from ruler_dist.stats.auc import ScoreSketch
from ruler_dist.stats.slice_disclosure import LEFT_OUT, Disclosed

#: The usual number for the expected calibration error.
CALIBRATION_BINS = 10
# The AUC's bins are shared among the classes, and with more they would be too coarse.
_MOST_RANKED_CLASSES = 20
# The scores that are held at once.
_MOST_SCORES = 1 << 21


class Scores(NamedTuple):
    """Each is (rows, classes) or, with two classes, (rows, 1) for the positive one.

    ``ranks`` order the rows as the ``probabilities`` do, and may tell apart those near 0 or 1.
    """

    probabilities: Doubles
    ranks: Floats

    @classmethod
    def of_logits(cls, logits: Floats, positive_class: int) -> "Scores":
        logs = log_probabilities(logits)
        if logs.shape[1] > 2:
            return cls(np.exp(logs), logs)
        ranks = margin(logits)[:, None] * (2 * positive_class - 1)
        return cls(np.exp(logs[:, [positive_class]]), ranks)


@dataclass(frozen=True)
class DecisionCounter:
    """Counts decisions by group, in so many ``slices`` too, and against their labels.

    ``positive_class`` is the class that counts as selected.
    """

    variants: Variants
    task: Task
    classes: int
    positive_class: int
    slices: int

    def of_model(
        self, replica: Predictor, rows: Rows, logits: Floats, own: Ints, found: Mask
    ) -> Counts:
        scores = None
        if replica.has_scores and not self.task.is_regression:
            scores = Scores.of_logits(logits, self.positive_class)
        return self._with_sums(count_found(replica, rows, own, found), rows, own, scores)

    def of_log(self, rows: Rows) -> Counts:
        own, scores = rows.decisions, None
        assert own is not None
        if rows.scores is not None:
            positive = (rows.scores if self.positive_class else 1 - rows.scores)[:, None]
            scores = Scores(positive, positive)
        counts = count_answers(self.task, self.classes, rows, own, np.zeros(1, np.int64))
        return self._with_sums(counts, rows, own, scores)

    def _with_sums(self, counts: Counts, rows: Rows, own: Ints, scores: Scores | None) -> Counts:
        positive = None
        if scores is not None:
            positive = scores.probabilities[:, self.positive_class if self.classes > 2 else 0]
        sums = counts.sums | group_sums(
            self.variants,
            self.task,
            self.positive_class,
            ScoredRows(rows, own, positive),
            self.slices,
        )
        if self.task.is_regression:
            return replace(counts, sums=sums)
        labelled = slice(None) if rows.labelled.all() else rows.labelled
        labels, weights = rows.labels[labelled], rows.weights_or_ones[labelled]
        for name, which in (("labelled", 1), ("correct", own[labelled] == labels)):
            if rows.weights is None:
                sums[name] = getattr(counts, name).astype(np.float64)
            else:
                sums[name] = np.bincount(labels, weights * which, self.classes).astype(np.float64)
        if scores is None:
            return replace(counts, sums=sums)
        scores = Scores(*(each[labelled] for each in scores))
        more, sketch = _quality(scores, labels, weights, self.positive_class)
        return replace(counts, sums=sums | more, sketch=sketch)


@dataclass(frozen=True)
class CountRows:
    """A task of some ``rows``, for a model."""

    rows: Iterable[Rows]
    positive_class: int
    slices: int
    proven: bool
    span_share: float = 1

    def __call__(self, replica: Predictor) -> Counts:
        counted = (self._count(replica, rows) for rows in pieces(self.rows, replica.classes))
        return sum(counted, Counts.zero(replica))

    def _count(self, replica: Predictor, rows: Rows) -> Counts:
        if self.proven:
            # The variants are still tried, as a check of the proof.
            (own, found), logits = find_idis(replica, rows.features), replica.logits(rows.features)
            spans = np.zeros(found.shape)
        else:
            logits, own, found, spans = judge(replica, rows.features, self.span_share)
        counter = _counter(replica, self.positive_class, self.slices)
        counts = counter.of_model(replica, rows, logits, own, found)
        sums = {
            "without_span": np.array([len(rows) - len(spans.T)], np.float64),
            "spans": spans.sum(axis=1),
            "max_span": spans.max(axis=1, initial=0),
        }
        return replace(counts, sums=counts.sums | sums)


@dataclass(frozen=True)
class CountDisclosed:
    """Counts the decisions of the rows that are ``disclosed``, and tries no variants."""

    state: State
    positive_class: int
    disclosed: Disclosed

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> Counts:
        replica.load(self.state)
        total, variants = Counts.zero(replica), replica.variants
        counter = _counter(replica, self.positive_class, len(self.disclosed.slices))
        for rows in pieces(counted_rows(task, variants, self.disclosed), replica.classes):
            logits, own = replica.outputs(rows.features)
            found = np.zeros((len(variants.attribute_sets), len(rows)), np.bool_)
            total += counter.of_model(replica, rows, logits, own, found)
        return total


@dataclass(frozen=True)
class CountLog:
    """Counts a log's rows: all of them, or those that are ``disclosed``."""

    counter: DecisionCounter
    disclosed: Disclosed | None = None

    def __call__(self, task: Iterable[Rows]) -> Counts:
        if self.disclosed is not None:
            task = counted_rows(task, self.counter.variants, self.disclosed)
        by_class = np.zeros(self.counter.classes, np.int64)
        nothing = Counts(np.zeros(1, np.int64), by_class, by_class, by_class, 0)
        return functools.reduce(add, map(self.counter.of_log, task), nothing)


def counted_rows(task: Iterable[Rows], variants: Variants, disclosed: Disclosed) -> Iterator[Rows]:
    """The rows that are in the selection figures, each in the slice in which it counts."""
    for rows in task:
        if disclosed.moves_anyone:
            places = disclosed.places_of(sliced_cells(variants, rows))
            rows = replace(rows, slices=places if disclosed.slices else None)[places != LEFT_OUT]
        if len(rows):
            yield rows


def _counter(replica: Predictor, positive_class: int, slices: int) -> DecisionCounter:
    return DecisionCounter(replica.variants, replica.task, replica.classes, positive_class, slices)


def pieces(task: Iterable[Rows], classes: int) -> Iterator[Rows]:
    """The rows in pieces whose scores take little memory, however many the classes."""
    size = _MOST_SCORES // classes
    for rows in task:
        yield replace(rows[:size], flaws=rows.flaws)
        yield from (rows[start : start + size] for start in range(size, len(rows), size))


def _quality(
    scores: Scores, labels: Ints, weights: Doubles, positive_class: int
) -> tuple[dict[str, Doubles], ScoreSketch]:
    """Two classes are judged by the positive class's score. More are calibrated by the top one."""
    probabilities, ranks = scores
    if (classes := probabilities.shape[1]) == 1:
        truth = (labels == positive_class)[:, None]
        top_scores, top_truth = probabilities[:, 0], truth[:, 0]
    else:
        truth = labels[:, None] == np.arange(classes)
        top = np.arange(len(labels)), probabilities.argmax(axis=1)
        top_scores, top_truth = probabilities[top], truth[top]
    bins = np.minimum((top_scores * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    parts = (
        np.bincount(bins, weights * each, CALIBRATION_BINS) for each in (1, top_scores, top_truth)
    )
    sums = {
        "brier": np.array([np.sum(weights[:, None] * np.square(probabilities - truth))]),
        "calibration": np.concatenate(list(parts)).astype(np.float64),
    }
    is_ranked = classes <= _MOST_RANKED_CLASSES
    return sums, ScoreSketch.of(ranks, truth, weights) if is_ranked else ScoreSketch()
