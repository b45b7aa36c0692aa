"""Generalised linear models: their links, and a fit with robust standard errors."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles

# Newton's method takes about five steps, unless the targets are separable.
_MOST_STEPS = 25
# A step that would move some row's output further is cut short, since it could overshoot.
_MAX_MOVE = 3
# Convergence is quadratic, so the error that is left is about the square of the last move.
_TOLERANCE = 0.02


class Prior(NamedTuple):
    """An independent normal prior on each coefficient, which acts as a ridge penalty."""

    mean: Doubles
    precision: Doubles


class Link(IntEnum):
    """How an output stands to the mean of its target. Each has its usual loss."""

    IDENTITY = 0
    LOGIT = 1
    LOG = 2

    def mean(self, outputs: Doubles) -> Doubles:
        if self == Link.IDENTITY:
            return outputs
        odds = np.exp(np.clip(outputs, -30, 30))
        return odds if self == Link.LOG else odds / (1 + odds)

    def output(self, means: Doubles) -> Doubles:
        """The inverse of ``mean``."""
        if self == Link.IDENTITY:
            return means
        return np.log(means if self == Link.LOG else means / np.maximum(1 - means, 1e-15))

    def loss(self, outputs: Doubles, targets: Doubles) -> Doubles:
        """The negative log-likelihood of each target, but for a constant."""
        if self == Link.IDENTITY:
            return (outputs - targets) ** 2 / 2
        normaliser = self.mean(outputs) if self == Link.LOG else np.logaddexp(0, outputs)
        return normaliser - targets * outputs

    def slope(self, means: Doubles) -> Doubles:
        """How fast a mean changes with its output."""
        if self == Link.IDENTITY:
            return np.ones_like(means)
        return means if self == Link.LOG else means * (1 - means)


def fit_glm(
    link: Link, design: Doubles, targets: Doubles, weights: Doubles, prior: Prior
) -> tuple[Doubles, Doubles]:
    """The coefficients by Newton's method, and their sandwich covariance.

    ``design`` is (rows, coefficients). ``targets`` and ``weights`` are (rows,).
    """
    coefficients, penalty = prior.mean.copy(), np.diag(prior.precision)
    for _ in range(_MOST_STEPS):
        means = link.mean(design @ coefficients)
        residuals = weights * (targets - means)
        hessian = (design.T * (weights * link.slope(means))) @ design + penalty
        gradient = residuals @ design - prior.precision * (coefficients - prior.mean)
        step = np.linalg.solve(hessian, gradient)
        largest_move = np.abs(design @ step).max()
        coefficients += step * min(1, _MAX_MOVE / (largest_move or 1))
        if largest_move < _TOLERANCE:
            break
    inverse = np.linalg.inv(hessian)
    return coefficients, inverse @ ((design.T * residuals**2) @ design + penalty) @ inverse
