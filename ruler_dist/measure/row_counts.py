"""All that an estimate counts of real rows: their IDIs, groups, spans and quality of scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import log_probabilities, margin
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spans import judge
from ruler_dist.measure.groups.group_sums import ScoredRows, cells_of, group_sums
from ruler_dist.measure.individual.counts import Counts, count_found
from ruler_dist.stats.auc import ScoreSketch
from ruler_dist.stats.disclosure import Disclosure

#: The usual number for the expected calibration error.
CALIBRATION_BINS = 10
# The AUC's bins are shared among the classes, and with more they would be too coarse.
_MOST_RANKED_CLASSES = 20
# The scores that are held at once.
_MOST_SCORES = 1 << 21


@dataclass(frozen=True)
class CountRows:
    """A task of some ``rows``. ``positive_class`` is the class that counts as selected."""

    rows: Iterable[Rows]
    positive_class: int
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
        counts = _count_decisions(
            replica, ScoredRows(rows, own, logits), found, self.positive_class
        )
        sums = {
            "without_span": np.array([len(rows) - len(spans.T)], np.float64),
            "spans": spans.sum(axis=1),
            "max_span": spans.max(axis=1, initial=0),
        }
        return replace(counts, sums=counts.sums | sums)


@dataclass(frozen=True)
class CountDisclosed:
    """Counts the decisions of the rows that a ``disclosure`` counts, and tries no variants."""

    state: State
    positive_class: int
    disclosure: Disclosure

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> Counts:
        replica.load(self.state)
        total, variants = Counts.zero(replica), replica.variants
        for rows in pieces(disclosed(task, variants, self.disclosure), replica.classes):
            logits, own = replica.outputs(rows.features)
            found = np.zeros((len(variants.attribute_sets), len(rows)), np.bool_)
            total += _count_decisions(
                replica, ScoredRows(rows, own, logits), found, self.positive_class
            )
        return total


def disclosed(task: Iterable[Rows], variants: Variants, disclosure: Disclosure) -> Iterator[Rows]:
    """The rows that are in the selection figures."""
    for rows in task:
        counted = rows[disclosure.counts(cells_of(variants, rows))] if disclosure.left_out else rows
        if len(counted):
            yield counted


def _count_decisions(
    replica: Predictor, judged: ScoredRows, found: Mask, positive_class: int
) -> Counts:
    rows, own, logits = judged
    counts = count_found(replica, rows, own, found)
    if not replica.has_scores:
        judged = judged._replace(logits=None)
    sums = counts.sums | group_sums(replica.variants, replica.task, positive_class, judged)
    if replica.task.is_regression:
        return replace(counts, sums=sums)
    labelled = rows.labelled
    labels, weights = rows.labels[labelled], rows.weights_or_ones[labelled]
    for name, which in (("labelled", 1), ("correct", own[labelled] == labels)):
        sums[name] = np.bincount(labels, weights * which, replica.classes).astype(np.float64)
    if logits is None or not replica.has_scores:
        return replace(counts, sums=sums)
    more, sketch = _quality(logits[labelled], labels, weights, positive_class)
    return replace(counts, sums=sums | more, sketch=sketch)


def pieces(task: Iterable[Rows], classes: int) -> Iterator[Rows]:
    """The rows in pieces whose scores take little memory, however many the classes."""
    size = _MOST_SCORES // classes
    for rows in task:
        yield replace(rows[:size], flaws=rows.flaws)
        yield from (rows[start : start + size] for start in range(size, len(rows), size))


def _quality(
    logits: Floats, labels: Ints, weights: Doubles, positive_class: int
) -> tuple[dict[str, Doubles], ScoreSketch]:
    """Two classes are judged by the positive class's score. More are calibrated by the top one."""
    logs = log_probabilities(logits)
    scores, truth = np.exp(logs), labels[:, None] == np.arange(logs.shape[1])
    if logs.shape[1] == 2:
        scores, truth = scores[:, [positive_class]], truth[:, [positive_class]]
        logs = margin(logits)[:, None] * (2 * positive_class - 1)
    top = np.arange(len(labels)), scores.argmax(axis=1)
    bins = np.minimum((scores[top] * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    parts = (
        np.bincount(bins, weights * each, CALIBRATION_BINS) for each in (1, scores[top], truth[top])
    )
    sums = {
        "brier": np.array([weights @ np.square(scores - truth).sum(axis=1)]),
        "calibration": np.concatenate(list(parts)).astype(np.float64),
    }
    is_ranked = logs.shape[1] <= _MOST_RANKED_CLASSES
    return sums, ScoreSketch.of(logs, truth, weights) if is_ranked else ScoreSketch()
