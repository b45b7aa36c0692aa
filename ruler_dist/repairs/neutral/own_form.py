"""The neutral score of a booster or a linear model, written as a model of the same kind.

The mean of the margins is exact. A correction becomes more trees, or the nearest coefficients.
Those are only near it, so they are scaled until they move each group as far as it does.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.domain.rows import Rows
from ruler_dist.models.margins.backend import MarginBackend
from ruler_dist.models.margins.terms import Terms
from ruler_dist.models.wrapper.score import NeutralScore
from ruler_dist.proxies.score_distribution import corrected

# From 0.5 to 2.5, those nearest to 1 first.
_FACTORS = 1 + np.array(sorted(np.arange(-20, 61) / 40, key=abs))
# A bisection of so many steps finds the constant to a millionth of its range.
_HALVINGS = 20


class ScalingTarget(NamedTuple):
    """The ``rows`` on which a correction's factor is chosen, and what to choose it for.

    That is a ``shortfall`` of zero, if one is given, which takes the rows' outcomes. Otherwise it
    is the correction's own gaps between the ``groups``, in the share that gets the
    ``positive_class``.
    """

    rows: Rows
    groups: Ints
    positive_class: int
    shortfall: Callable[[Doubles], float] | None = None


def rewritten(
    replica: MarginBackend, score: NeutralScore, training: Rows, target: ScalingTarget
) -> Terms:
    """``replica`` has the original's terms. Any correction is fitted on the ``training`` rows."""
    design, link = replica.model.design, replica.model.link
    variants, correction = score.variants, score.averaging.correction
    terms = replica.terms.averaged(design.varied(variants, score.table), score.weights)
    if correction is None:
        return terms

    def margins(rows: Rows) -> tuple[Doubles, Doubles, Doubles]:
        """A matrix that shows no attribute, and its margins without and with the correction."""
        matrix = design.matrix(variants.apply(rows.features, score.table[0]))
        own = terms.own_margins(matrix)
        logits = link.logits(own)
        shifted = corrected(logits, correction, rows.features, variants.domain.names)
        return matrix, own, own + link.margins(shifted) - link.margins(logits)

    matrix, own, wanted = margins(training)
    added = terms.fitted_to(matrix, wanted - own, training.weights_or_ones)
    # It has seen one value of each link, and must treat the link's others as that one.
    added = added.averaged(design.varied(variants, score.table[:1]), np.ones(1))

    def outcomes(margins: Doubles) -> Doubles:
        return score.task.outcomes(score.task.decide(link.logits(margins)), target.positive_class)

    matrix, own, wanted = margins(target.rows)
    scaling = _Scaling(outcomes, own, added.own_margins(matrix), wanted, target)
    factor = scaling.best_factor()
    return terms.plus(added, factor, scaling.constant_for(factor))


class _Scaling:
    """The ``own`` margins, plus a factor times the ``added`` ones, against the ``wanted`` ones."""

    def __init__(
        self,
        outcomes: Callable[[Doubles], Doubles],
        own: Doubles,
        added: Doubles,
        wanted: Doubles,
        target: ScalingTarget,
    ) -> None:
        self._outcomes, self._own, self._added, self._target = outcomes, own, added, target
        self._wanted = outcomes(wanted)
        self._weights = target.rows.weights_or_ones
        self._max_constant = float(abs(added).max() * _FACTORS.max() + abs(wanted - own).max())

    def best_factor(self) -> float:
        """Of those that do equally well, the nearest to 1."""
        misses = []
        for factor in _FACTORS:
            margins = self._own + factor * self._added + self.constant_for(factor)
            misses.append(self._miss(self._outcomes(margins)))
            if not misses[-1]:
                break
        return float(_FACTORS[np.argmin(misses)])

    def constant_for(self, factor: float) -> float:
        """That which keeps the mean outcome. Added to several margins, it would do nothing."""
        if self._own.shape[1] > 1:
            return 0
        margins = self._own + factor * self._added

        def is_above(constant: float) -> bool:
            return bool(self._weights @ (self._outcomes(margins + constant) - self._wanted) > 0)

        low, high = -self._max_constant, self._max_constant
        rises = is_above(high)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if is_above(middle) == rises else (middle, high)
        return low if rises else high

    def _miss(self, outcomes: Doubles) -> float:
        if self._target.shortfall is not None:
            return self._target.shortfall(outcomes)
        differences, miss = self._weights * (outcomes - self._wanted), 0.0
        for groups in self._target.groups.T + 1:  # A group that is not known is -1.
            sizes = np.bincount(groups, self._weights) + 1e-300
            miss += float((np.bincount(groups, differences) ** 2 / sizes).sum())
        return miss
