"""The references' last step: a generalised linear fit of the labels, on held-out outputs.

A regularised network splits an effect between an attribute and whatever tracks it. A fit of a few
columns needs no regularising, so it settles how much is the groups' own, and how sure that is.
"""

from typing import NamedTuple

import numpy as np

from ruler_dist.backends.fused.small_network import Link
from ruler_dist.core.arrays import Doubles

_MOST_SETTINGS, _MOST_STEPS = 24, 25


class Evidence(NamedTuple):
    """What the fit reads of some rows.

    ``outputs`` are a network's: its neutral one, and then each group's effect. ``trackers`` are the
    columns that tell the groups best, such as their propensities. ``marks`` is (rows, groups), and
    has 1 for being in a group, less its share.
    """

    outputs: Doubles
    trackers: Doubles
    marks: Doubles

    @property
    def design(self) -> Doubles:
        """The columns that make up a neutral score."""
        return np.column_stack([np.ones(len(self.marks)), self.outputs[:, 0], self.trackers])


class LastFit:
    """``effects`` has each group's usual one. ``covariance`` is of the ``design``'s factors."""

    def __init__(self, link: Link, evidence: Evidence, answers: Doubles, weights: Doubles) -> None:
        self._link, weights = link, weights / weights[weights > 0].mean()
        self._usual = np.average(evidence.outputs[:, 1:], axis=0, weights=weights)
        self._settings, self._shares = _settings(evidence.marks, weights)
        # This column tells how far to trust the networks, where a row's effects are unusual.
        unusual = ((evidence.outputs[:, 1:] - self._usual) * evidence.marks).sum(axis=1)
        design = np.column_stack([evidence.design, evidence.marks, unusual])
        size = 2 + evidence.trackers.shape[1]
        start = np.concatenate([[0, 1], np.zeros(size - 2), self._usual, [0]])
        factors, covariance = _regress(link, design, answers, weights, start)
        self._factors, self.effects = factors[:size], factors[size:-1]
        self._trust = float(np.clip(factors[-1], 0, 1.5))
        self.covariance = covariance[:size, :size]

    def middle(self, evidence: Evidence) -> Doubles:
        """Each row's output, with its groups replaced by their shares."""
        return evidence.design @ self._factors

    def own_effects(self, evidence: Evidence) -> Doubles:
        """Shape (rows, groups)."""
        return np.asarray(self.effects + self._trust * (evidence.outputs[:, 1:] - self._usual))

    def expected(self, evidence: Evidence) -> Doubles:
        """Each row's mean answer, in its own groups."""
        effect = (self.own_effects(evidence) * evidence.marks).sum(axis=1)
        return self._link.mean(self.middle(evidence) + effect)

    def neutral(self, evidence: Evidence) -> Doubles:
        """Each row's mean answer, averaged over the groups as a model's score is."""
        varied = self.middle(evidence)[:, None] + self.own_effects(evidence) @ self._settings.T
        return self._link.mean(varied) @ self._shares


def _settings(marks: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
    """The commonest combinations of groups, and their shares."""
    packed = np.ascontiguousarray(np.packbits(marks > 0, axis=1))
    keys = packed.view(f"S{packed.shape[1]}").ravel()
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    sizes = np.bincount(places, weights)
    kept = np.argsort(-sizes, kind="stable")[:_MOST_SETTINGS]
    return marks[firsts[kept]], sizes[kept] / sizes[kept].sum()


def _regress(
    link: Link, design: Doubles, answers: Doubles, weights: Doubles, start: Doubles
) -> tuple[Doubles, Doubles]:
    """The factors by Newton's method, and their sandwich covariance.

    A weak prior holds them near the ``start``, where the rows say nothing. It is stronger for the
    two columns that are a network's.
    """
    prior = np.full(len(start), 0.04)
    prior[[1, -1]] = 1
    factors = start.copy()
    for _ in range(_MOST_STEPS):
        means = link.mean(design @ factors)
        pulls = weights * (answers - means)
        curvature = (design.T * (weights * link.slope(means))) @ design + np.diag(prior)
        step = np.linalg.solve(curvature, pulls @ design - prior * (factors - start))
        # A step that would move some row's output far is cut short.
        reach = np.abs(design @ step).max()
        factors += step * min(1, 3 / (reach or 1))
        if reach < 0.02:
            break
    inverse = np.linalg.inv(curvature)
    return factors, inverse @ ((design.T * pulls**2) @ design + np.diag(prior)) @ inverse
