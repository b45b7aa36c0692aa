"""A GLM that drops the columns which tell nothing, fitted without each fold of the rows.

Among many features and few rows, it is far less noisy than a network.
"""

import math

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.stats.folds import FOLDS
from ruler_dist.stats.glm import Link, Prior, fit_glm

# The time grows with the square of the columns, so only those nearest to the target are kept.
_MOST_COLUMNS = 200
# The first fit expects a standard score's coefficient to lie within about a half of zero.
_FIRST_PRECISION = 4.0
# That of a column which is not to be penalised only keeps the fit finite.
_WEAK_PRECISION = 0.04
# The rounds in which each column's own penalty is found. Most settle within five.
_ROUNDS = 12
# A penalty that holds a coefficient at zero, and still leaves the matrices well conditioned.
_MOST_PRECISION = 1e9


def sparse_glms(
    link: Link, penalised: Floats, free: Doubles, targets: Doubles, weights: Doubles, folds: Ints
) -> Doubles:
    """For each fold, the coefficients without it: (folds, penalised columns + free ones).

    Each penalised column has a ridge of its own, by automatic relevance determination (MacKay,
    1992). It is made stricter, so that the best of many useless columns does not get through.
    """
    weights = weights / weights[weights > 0].mean()
    kept = _screened(penalised, targets, weights)
    design = np.hstack([penalised[:, kept], free])
    is_penalised = np.arange(design.shape[1]) < len(kept)
    first = np.where(is_penalised, _FIRST_PRECISION, _WEAK_PRECISION)
    start, _ = fit_glm(link, design, targets, weights, Prior(np.zeros(len(first)), first))

    # Near that fit the loss is quadratic, so each fold adds a matrix and a vector to it.
    means = link.mean(design @ start)
    curvatures, residuals = weights * link.slope(means), weights * (targets - means)
    dispersion = (residuals * (targets - means)).sum() / curvatures.sum() or 1
    hessians, pulls = [], []
    for fold in range(FOLDS):
        own = design[folds == fold]
        hessians.append((own.T * curvatures[folds == fold]) @ own / dispersion)
        pulls.append(hessians[-1] @ start + residuals[folds == fold] @ own / dispersion)

    strictness = max(1, math.log(len(kept) or 1))
    coefficients = np.zeros((FOLDS, penalised.shape[1] + free.shape[1]))
    columns = np.append(kept, penalised.shape[1] + np.arange(free.shape[1]))
    for fold in range(FOLDS):
        hessian, pull, precision = sum(hessians) - hessians[fold], sum(pulls) - pulls[fold], first
        for _ in range(_ROUNDS):
            covariance = np.linalg.inv(hessian + np.diag(precision))
            found = covariance @ pull
            determined = np.maximum(1 - precision * np.diag(covariance), 1e-9)
            own = np.minimum(strictness * determined / (found**2 + 1e-300), _MOST_PRECISION)
            precision = np.where(is_penalised, np.maximum(own, _WEAK_PRECISION), first)
        coefficients[fold, columns] = found
    return coefficients


def _screened(columns: Floats, targets: Doubles, weights: Doubles) -> Ints:
    """The indices of those that are most correlated with the targets."""
    if columns.shape[1] <= _MOST_COLUMNS:
        return np.arange(columns.shape[1])
    centred = weights * (targets - np.average(targets, weights=weights))
    sizes = abs(centred.astype(np.float32) @ columns) / (columns.std(axis=0) + 1e-9)
    return np.sort(np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS])
