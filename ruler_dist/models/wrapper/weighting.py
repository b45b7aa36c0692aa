"""Choosing the settings and the weights of a model's neutral score, from training rows."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.axes import ABSENT, Axis, Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores, Task
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.models.margins.backend import MarginBackend
from ruler_dist.models.wrapper.score import Averaging

# A wrapper calls the model once for each setting, so this bounds its cost.
_MOST_SETTINGS = 48
#: The rows that are enough to choose the weights.
SAMPLE_ROWS = 20_000
# A tilt is in standard deviations of the settings' mean scores. At the bound, one has all weight.
_TILTS = np.geomspace(0.05, 50, 19)


class FittedScore(NamedTuple):
    """An averaging, the ``scores`` that the model and it give some rows, and how it decides."""

    averaging: Averaging
    scores: Scores
    task: Task


class Mean:
    """What is averaged over the settings of some ``variants``: a model's scores."""

    def __init__(self, replica: Predictor, variants: Variants) -> None:
        self.replica = replica
        self.variants = variants

    def values(self, rows: Floats, table: Floats) -> Doubles:
        """Shape (settings, rows, values)."""
        logits = self.replica.logits_under(self.variants, rows, table)
        return np.asarray(self.replica.task.scores(logits))

    def logits_of(self, mean: Doubles) -> Doubles:
        return np.asarray(self.replica.task.logits_of(mean))

    def own_threshold(self, logits: Doubles, predictions: Ints) -> float:
        """Where to cut the mean, for a model of two classes that has a rule of its own."""
        return _own_threshold(self.replica.task.scores(logits)[:, 1], predictions)

    def logits(self, rows: Floats, table: Floats, shares: Doubles) -> Doubles:
        means = (np.tensordot(shares, each, 1) for each in self.pieces(rows, table))
        return np.concatenate([*map(self.logits_of, means)])

    def pieces(self, rows: Floats, table: Floats) -> Iterator[Doubles]:
        """The ``values`` of some of the rows at a time."""
        size = self.replica.rows_per_call(len(table))
        for start in range(0, len(rows), size):
            yield self.values(rows[start : start + size], table)


class MarginMean(Mean):
    """The mean of a booster's or a linear model's margins, which is again such a model."""

    replica: MarginBackend

    def values(self, rows: Floats, table: Floats) -> Doubles:
        return self.replica.margins_under(self.variants, rows, table)

    def logits_of(self, mean: Doubles) -> Doubles:
        return self.replica.model.link.logits(mean)

    def own_threshold(self, logits: Doubles, predictions: Ints) -> float:
        return self.replica.rule.threshold


def fit_averaging(mean: Mean, rows: Rows) -> FittedScore:
    """Weigh the settings by their shares of the rows, tilted to keep the model's selection rate."""
    replica, variants = mean.replica, mean.variants
    values, shares = representative_settings(variants, rows)
    axes = [replica.domain.axes[index] for index in variants.sensitive]
    own, predictions = replica.outputs(rows.features)
    task, threshold = replica.task, None
    mean_outcome = task.mean_outcome(own, rows.weights)
    if replica.has_own_rule and replica.classes == 2:
        mean_outcome = float(np.average(predictions, weights=rows.weights))
        task = Task(threshold := mean.own_threshold(own, predictions))
    settings = [[*map(_value, axes, setting)] for setting in values.tolist()]
    table = variants.completed(variants.settings(variants.sensitive, values))
    if own.shape[1] <= 2 and len(table) > 1:
        varied = np.hstack(list(mean.pieces(rows.features, table)))

        def excess(weights: Doubles) -> float:
            logits = mean.logits_of(np.tensordot(weights, varied, 1))
            return task.mean_outcome(logits, rows.weights) - mean_outcome

        means = mean.logits_of(np.average(varied, axis=1, weights=rows.weights))
        shares = _tilted(shares, task.scores(means)[:, -1], excess)
        logits = mean.logits_of(np.tensordot(shares, varied, 1))
    else:
        logits = mean.logits(rows.features, table, shares)
    averaging = Averaging(variants.names, variants.linked, settings, shares.tolist(), threshold)
    return FittedScore(averaging, Scores(own, predictions, logits), task)


def representative_settings(variants: Variants, rows: Rows) -> tuple[Floats, Doubles]:
    """Values of the sensitive attributes, (settings, attributes), and their shares of the rows.

    Where the rows hold many, evenly spaced ones are taken from the rows in sorted order.
    """
    features = {name: variants.domain.features[name] for name in variants.names}
    attributes = Domain(features, double=variants.domain.is_double)
    values = attributes.snap(rows.features[:, variants.sensitive])
    for attribute_index, index in enumerate(variants.sensitive):
        if not variants.reach_the_model([index]):
            values[:, attribute_index] = variants.domain.low[index]
    coarsest_first = np.argsort(variants.domain.sizes[list(variants.sensitive)], kind="stable")
    order = np.lexsort(values.T[coarsest_first[::-1]])
    values, weights = (
        values[order],
        rows.weights_or_ones[order],
    )
    starts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]).any(axis=1)))
    shares = np.add.reduceat(weights, starts) / weights.sum()
    if len(starts) > _MOST_SETTINGS:
        taken = np.searchsorted(shares.cumsum(), (np.arange(_MOST_SETTINGS) + 0.5) / _MOST_SETTINGS)
        shares = np.bincount(taken, minlength=len(starts)) / _MOST_SETTINGS
    return values[starts[shares > 0]], shares[shares > 0]


def _tilted(shares: Doubles, means: Doubles, excess: Callable[[Doubles], float]) -> Doubles:
    """The least tilt towards high or low ``means`` that leaves no ``excess`` over the mean outcome.

    The mean outcome need not be monotone in the tilt, or within reach.
    """
    leaning = (means - means @ shares) / (np.sqrt(np.square(means - means @ shares) @ shares) or 1)

    def tilt(by: float) -> Doubles:
        tilted = shares * np.exp(np.maximum(by * leaning - (by * leaning).max(), -30))
        return np.asarray(tilted / tilted.sum())

    @functools.cache
    def miss(by: float) -> float:
        return excess(tilt(by))

    tried = [0.0, *(-np.sign(miss(0)) * _TILTS)]
    for near, far in itertools.pairwise(tried if miss(0) else ()):
        if miss(far) * miss(0) <= 0:
            for _ in range(12):
                middle = (near + far) / 2
                near, far = (middle, far) if miss(middle) * miss(0) > 0 else (near, middle)
            tried = [near, far]
            break
    return tilt(min(tried, key=lambda by: abs(miss(by))))


def _own_threshold(scores: Doubles, predictions: Ints) -> float:
    """The probability that parts a model's own answers best: one half, if that does as well."""
    order = np.argsort(scores, kind="stable")
    ranked = np.concatenate([[0], scores[order], [1]])
    errors = np.append(0, np.cumsum(2 * predictions[order] - 1)) + np.count_nonzero(
        predictions == 0
    )
    best = int(np.argmin(np.where(np.diff(ranked) > 0, errors, len(scores) + 1)))
    if np.count_nonzero((scores > 0.5) != predictions) <= errors[best]:
        return 0.5
    return float(np.clip(ranked[best : best + 2].mean(), 1e-12, 1 - 1e-12))


def _value(axis: Axis, number: float) -> Value | None:
    if axis.feature.values is not None:
        return axis.feature.values[int(number)]
    return None if number == ABSENT else number
