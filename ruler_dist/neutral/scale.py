"""A model's own scale: its neutral scores for some rows, and what shifting them would do."""

import copy
import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.fused.small_network import Link
from ruler_dist.core.arrays import Array, Doubles, Floats
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import LogRegression, Task
from ruler_dist.neutral.correction import Correction
from ruler_dist.neutral.selecting import crossing_rates, cut_for, ranks_of, selection

# A tree's probabilities of 0 and 1 have logits of hundreds, which would outweigh all others.
_LOGIT_LIMIT, _TYPICAL_LIMIT = 30.0, 8.0
# A model has memorised labels if it follows their surprises by so many standard errors. At most
# so many times its errors are then taken back.
_SURE, _MOST_TAKEN_BACK = 3, 3
_CELLS_AT_ONCE = 1 << 18


class Scores(NamedTuple):
    """For some rows, a model's ``own`` logits and ``predictions``, and its ``neutral`` logits."""

    own: Doubles
    predictions: Array
    neutral: Doubles


class Scale:
    """A shift is added to the logit of the ``focus`` class, or to a regression's prediction.

    Where those predictions are all positive, it is added to their logarithms. Whatever the shifts,
    the model's ``level`` is kept: the share of the rows that get the focus class, or the mean
    prediction.
    """

    def __init__(self, task: Task, scores: Scores, rows: Rows, focus: int) -> None:
        self.task = task
        self.weights = rows.weights_or_ones
        self._scores = scores
        self._rows = rows
        self._focus = focus
        outcomes = task.outcomes(scores.predictions, focus)
        self.level = float(np.average(outcomes, weights=self.weights))
        self.values = self._values_of(scores.neutral)
        self._direction = [1.0]
        self._cut = 0.0
        self._multiplies = False
        if scores.neutral.shape[1] > 1:
            self._direction = np.eye(scores.neutral.shape[1])[focus].tolist()
        elif not task.is_regression:
            self._direction = [1.0 if focus == 1 else -1.0]
            self._cut = self._direction[0] * task.cut
        elif not isinstance(task, LogRegression):
            self._multiplies = bool(self.values.min() >= 0 and self.level > 0)
        self._are_factors = self._multiplies or isinstance(task, LogRegression)

    def as_on_new_rows(self, surprises: Doubles) -> "Scale":
        """The scores as they would be if the model had not learnt from these very rows.

        ``surprises`` are what the references did not expect of the rows' labels.
        """
        new = copy.copy(self)
        new.values = self._unmemorised(self._scores.neutral, surprises)
        if not self.task.is_regression:
            own = self._scores.own
            was = self._values_of(own) > self._cut
            now = self._unmemorised(own, surprises) > self._cut
            new.level += float(np.average(1.0 * now - was, weights=self.weights))
            new.level = float(np.clip(new.level, self.level / 4, 1 - (1 - self.level) / 4))
        return new

    def at_level(self, level: float) -> "Scale":
        new = copy.copy(self)
        new.level = level
        return new

    @property
    def deviation(self) -> float:
        """The standard deviation of the scores, in the units of a shift."""
        if self._are_factors:
            return float(np.log(np.maximum(self.values, self.level / 100)).std())
        if self.task.is_regression:
            return float(self.values.std())
        return float(np.clip(self.values - self._cut, -_TYPICAL_LIMIT, _TYPICAL_LIMIT).std())

    def outcomes(self, shifts: Doubles | float = 0) -> Doubles:
        """1 for each row that is selected, or its prediction."""
        if not self.task.is_regression:
            return selection(self.values + shifts, self.level, self.weights)
        shifts = shifts + self.offset(shifts)
        return self.values * np.exp(shifts) if self._are_factors else self.values + shifts

    def rates(self, shifts: Doubles) -> Doubles:
        """How fast each row's outcome grows with its shift, on average."""
        if not self.task.is_regression:
            return crossing_rates(self.values + shifts, self.level)
        return self.outcomes(shifts) if self._are_factors else np.ones(len(shifts))

    def offset(self, shifts: Doubles | float) -> float:
        """What to add to every shift, to keep the level."""
        if self._are_factors:
            mean = np.average(self.values * np.exp(shifts), weights=self.weights)
            return math.log(self.level / mean)
        if self.task.is_regression:
            return self.level - float(np.average(self.values + shifts, weights=self.weights))
        return self._cut - cut_for(self.values + shifts, self.level, self.weights) + 1e-4

    def levelled(self, correction: Correction, rows: Floats, names: tuple[str, ...]) -> Correction:
        """A correction on this scale, whose offset keeps the level on these, its own, rows."""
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
        """Each row's prediction, or by how much the focus class leads."""
        if self.task.is_regression:
            return np.asarray(self.task.decide(logits), np.float64)
        logits = np.asarray(logits, np.float64)
        return ranks_of(np.clip(logits, -_LOGIT_LIMIT, _LOGIT_LIMIT), self._focus)

    def _means_of(self, logits: Doubles) -> Doubles:
        """Each row's prediction, or its probability of the focus class."""
        if self.task.is_regression:
            return self._values_of(logits)
        return np.asarray(self.task.scores(logits)[:, self._focus])

    def _unmemorised(self, logits: Doubles, surprises: Doubles) -> Doubles:
        """A model that learnt from a row was pulled towards its label, by a share of its error.

        No other model can follow the surprises. So they tell that share, and it is taken back.
        """
        rows, values, means = self._rows, self._values_of(logits), self._means_of(logits)
        answers = rows.labels if self.task.is_regression else rows.labels == self._focus
        errors = np.where(rows.labelled, answers - self._means_of(self._scores.own), 0)
        surprises = self.weights * (surprises - np.average(surprises, weights=self.weights))
        followed = surprises * (means - means.mean())
        if followed.sum() <= _SURE * np.linalg.norm(followed):
            return values
        share = followed.sum() / max(surprises @ errors, followed.sum() / _MOST_TAKEN_BACK)
        unmemorised = np.asarray(means - share * errors)
        if self.task.is_regression:
            return unmemorised
        before, after = Link.LOGIT.output(np.clip([means, unmemorised], 1e-4, 1 - 1e-4))
        return np.asarray(values + after - before)


def shifts_of(correction: Correction, rows: Floats, names: tuple[str, ...]) -> Doubles:
    """Each row's shift, as a ``Scale`` takes it."""
    arrays = correction.arrays(names)
    size = max(1, _CELLS_AT_ONCE // len(correction.features))
    parts = [correction.shift(rows[at : at + size], arrays) for at in range(0, len(rows), size)]
    return np.asarray(np.concatenate(parts) @ np.array(correction.direction))


def corrected(
    logits: Doubles, correction: Correction | None, rows: Floats, names: tuple[str, ...]
) -> Doubles:
    """The neutral ``logits`` of some rows, with any correction applied."""
    if correction is None:
        return logits
    arrays = correction.arrays(names)
    size = max(1, _CELLS_AT_ONCE // len(correction.features))
    parts = [slice(start, start + size) for start in range(0, len(rows), size)]
    return np.concatenate([correction.apply(logits[each], rows[each], arrays) for each in parts])
