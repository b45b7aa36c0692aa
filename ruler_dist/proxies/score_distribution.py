"""A model's neutral scores for some rows, and what shifting them would do."""

import copy
import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.correction import Correction
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import LogRegression, Scores, Task, per_class
from ruler_dist.stats.glm import Link
from ruler_dist.stats.selection import Cut, cut_for, selection

# A tree's probabilities of 0 and 1 have logits of hundreds, which would outweigh all others.
_LOGIT_LIMIT = 30.0
# Beyond this logit a decision is certain, so more should not count towards the scores' spread.
_TYPICAL_LIMIT = 8.0
# The standard errors by which a model must follow the residuals to count as having memorised.
_MEMORISED_Z = 3
# At most so many times its errors are taken back, since that share is a ratio of two noisy sums.
_MOST_TAKEN_BACK = 3
# Scores that keep under this share of their standard deviation are in effect one constant.
_LEAST_SPREAD = 0.1
_TINY = 1e-300
_CELLS_AT_ONCE = 1 << 18


class Rescaling(NamedTuple):
    """What gives some amounts another mean."""

    factor: float = 1
    shift: float = 0

    def __call__(self, amounts: Doubles) -> Doubles:
        return amounts * self.factor + self.shift


#: From a score to an outcome. It is settled on a sample, and then serves any rows.
OutcomeRule = Cut | Rescaling


class Smoothing(NamedTuple):
    """From some rows' shifts to their outcomes without an offset, and those outcomes' derivatives.

    With a ``temperature``, the ``values`` are distances from the cut, and a decision is smoothed by
    a sigmoid, over about so much to each side. A factor is linearised, or a fit would meet its aims
    by vast factors for a few rows.
    """

    values: Doubles
    temperature: float | None
    are_factors: bool

    def __call__(self, shifts: Doubles) -> tuple[Doubles, Doubles]:
        if self.are_factors:
            return self.values * (1 + shifts), self.values
        if self.temperature is None:
            return self.values + shifts, np.ones(len(shifts))
        outcomes = Link.LOGIT.mean((self.values + shifts) / self.temperature)
        return outcomes, Link.LOGIT.slope(outcomes) / self.temperature


class ScoreDistribution:
    """A shift is added to the logit of the ``positive_class``, or to a regression's prediction.

    Where those predictions are all positive, it is added to their logarithms. Whatever the shifts,
    the model's ``mean_outcome`` is kept: the share of the rows that get the positive class, or the
    mean prediction.
    """

    def __init__(
        self,
        task: Task,
        scores: Scores,
        rows: Rows,
        positive_class: int,
        *,
        is_additive: bool = False,
    ) -> None:
        """With ``is_additive``, a shift is added to the probability or the amount itself."""
        self.task = task
        self.weights = rows.weights_or_ones
        self._scores = scores
        self._rows = rows
        self._positive_class = positive_class
        outcomes = task.outcomes(scores.predictions, positive_class)
        self.mean_outcome = float(np.average(outcomes, weights=self.weights))
        self._are_probabilities = is_additive and not task.is_regression
        self.values = self._values_of(scores.neutral)
        self._direction = [1.0]
        self._cut = 0.0
        self._multiplies = False
        if scores.neutral.shape[1] > 1:
            self._direction = np.eye(scores.neutral.shape[1])[positive_class].tolist()
        elif not task.is_regression:
            self._direction = [1.0 if positive_class == 1 else -1.0]
            self._cut = float(self._values_of(np.array([[task.cut]]))[0])
        elif not (is_additive or isinstance(task, LogRegression)):
            self._multiplies = bool(self.values.min() >= 0 and self.mean_outcome > 0)
        self._are_factors = self._multiplies or isinstance(task, LogRegression)
        #: The standard deviation of the scores, in the units of a shift.
        self.deviation = self._deviation() or 1

    def as_on_new_rows(self, residuals: Doubles) -> "ScoreDistribution":
        """The scores as they would be if the model had not learnt from these very rows.

        ``residuals`` are what the references did not expect of the rows' labels.
        """
        new = copy.copy(self)
        new.values = self._without_memorising(self._scores.neutral, residuals)
        if not self.task.is_regression:
            own = self._scores.own
            was = self._values_of(own) > self._cut
            now = self._without_memorising(own, residuals) > self._cut
            new.mean_outcome += float(np.average(1.0 * now - was, weights=self.weights))
            new.mean_outcome = float(
                np.clip(new.mean_outcome, self.mean_outcome / 4, 1 - (1 - self.mean_outcome) / 4)
            )
        return new

    def with_mean_outcome(self, mean_outcome: float) -> "ScoreDistribution":
        new = copy.copy(self)
        new.mean_outcome = mean_outcome
        return new

    def _deviation(self) -> float:
        if self._are_factors:
            return float(np.log(np.maximum(self.values, self.mean_outcome / 100)).std())
        if self.task.is_regression:
            return float(self.values.std())
        return float(np.clip(self.values - self._cut, -_TYPICAL_LIMIT, _TYPICAL_LIMIT).std())

    def outcomes(self, shifts: Doubles | float = 0) -> Doubles:
        """1 for each row that is selected, or its prediction."""
        if not self.task.is_regression:
            return selection(self.values + shifts, self.mean_outcome, self.weights)
        shifts = shifts + self.offset(shifts)
        return self.values * np.exp(shifts) if self._are_factors else self.values + shifts

    def outcome_rule(self) -> OutcomeRule:
        """What ``outcomes`` does to the ``values``, without shifts."""
        if not self.task.is_regression:
            return Cut.of(self.values, self.mean_outcome, self.weights)
        offset = self.offset(0)
        return Rescaling(factor=math.exp(offset)) if self._are_factors else Rescaling(shift=offset)

    def smoothing(self, indices: Ints | slice, temperature: float) -> Smoothing:
        if self.task.is_regression:
            return Smoothing(self.values[indices], None, self._are_factors)
        return Smoothing(self.values[indices] - self._cut, temperature, False)

    def is_flattened(self, shifts: Doubles) -> bool:
        """Whether the shifts all but cancel the scores, which leaves no cut to decide by."""
        if self.task.is_regression:
            return False
        return bool((self.values + shifts).std() < _LEAST_SPREAD * self.deviation)

    def shifts_between(self, old_logits: Doubles, new_logits: Doubles) -> Doubles:
        old, new = self._values_of(old_logits), self._values_of(new_logits)
        if self._are_factors:
            return np.asarray(np.log(np.maximum(new, _TINY) / np.maximum(old, _TINY)))
        return new - old

    def offset(self, shifts: Doubles | float) -> float:
        """What to add to every shift, to keep the mean outcome."""
        if self._are_factors:
            mean = np.average(self.values * np.exp(shifts), weights=self.weights)
            return math.log(self.mean_outcome / mean)
        if self.task.is_regression:
            return self.mean_outcome - float(np.average(self.values + shifts, weights=self.weights))
        return self._cut - cut_for(self.values + shifts, self.mean_outcome, self.weights) + 1e-4

    def with_offset(
        self, correction: Correction, rows: Floats, names: tuple[str, ...]
    ) -> Correction:
        """The correction, with an offset that keeps the mean outcome of these scores' rows."""
        correction = replace(
            correction,
            limit=1e300 if self.task.is_regression else _LOGIT_LIMIT,
            offset=0,
            direction=self._direction,
            multiplies=self._multiplies,
        )
        offset = self.offset(shifts_of(correction, rows, names))
        return replace(correction, offset=float(f"{offset:.9g}"))

    def _values_of(self, logits: Doubles) -> Doubles:
        if self._are_probabilities:
            return self._means_of(np.asarray(logits, np.float64))
        return values_of(self.task, logits, self._positive_class)

    def _means_of(self, logits: Doubles) -> Doubles:
        """Each row's prediction, or its probability of the positive class."""
        if self.task.is_regression:
            return self._values_of(logits)
        return np.asarray(self.task.scores(logits)[:, self._positive_class])

    def _without_memorising(self, logits: Doubles, residuals: Doubles) -> Doubles:
        """A model that learnt from a row was pulled towards its label, by a share of its error.

        No other model can follow the residuals. So they tell that share, and it is taken back.
        """
        rows, values, means = self._rows, self._values_of(logits), self._means_of(logits)
        observed = rows.labels if self.task.is_regression else rows.labels == self._positive_class
        errors = np.where(rows.labelled, observed - self._means_of(self._scores.own), 0)
        residuals = self.weights * (residuals - np.average(residuals, weights=self.weights))
        followed = residuals * (means - means.mean())
        if followed.sum() <= _MEMORISED_Z * math.sqrt(np.square(followed).sum()):
            return values
        # Not a dot product, since BLAS rounds a long one by its number of threads.
        explained = (residuals * errors).sum()
        share = followed.sum() / max(explained, followed.sum() / _MOST_TAKEN_BACK)
        unmemorised = np.asarray(means - share * errors)
        if self.task.is_regression or self._are_probabilities:
            return unmemorised
        before, after = Link.LOGIT.output(np.clip([means, unmemorised], 1e-4, 1 - 1e-4))
        return np.asarray(values + after - before)


def values_of(task: Task, logits: Doubles, positive_class: int) -> Doubles:
    """Each row's prediction, or by how much the positive class leads."""
    if task.is_regression:
        return np.asarray(task.decide(logits), np.float64)
    logits = np.clip(np.asarray(logits, np.float64), -_LOGIT_LIMIT, _LOGIT_LIMIT)
    return ranks_of(logits, positive_class)


def shifts_of(correction: Correction, rows: Floats, names: tuple[str, ...]) -> Doubles:
    """Each row's shift, as a ``ScoreDistribution`` takes it."""
    arrays = correction.arrays(names)
    size = max(1, _CELLS_AT_ONCE // len(correction.features))
    parts = [correction.shift(rows[at : at + size], arrays) for at in range(0, len(rows), size)]
    return np.asarray(np.concatenate(parts) @ np.array(correction.direction))


def corrected_logits(
    logits: Doubles, correction: Correction | None, rows: Floats, names: tuple[str, ...]
) -> Doubles:
    """The neutral ``logits`` of some rows, with any correction applied."""
    if correction is None:
        return logits
    arrays = correction.arrays(names)
    size = max(1, _CELLS_AT_ONCE // len(correction.features))
    parts = [slice(start, start + size) for start in range(0, len(rows), size)]
    return np.concatenate([correction.apply(logits[each], rows[each], arrays) for each in parts])


def ranks_of(logits: Doubles, positive_class: int) -> Doubles:
    """By how much the positive class's logit leads the next highest."""
    logits = per_class(logits)
    return np.asarray(
        logits[:, positive_class] - np.delete(logits, positive_class, axis=1).max(axis=1)
    )
