"""Fair Robust Learning's constraints: no class's error may exceed the overall one by over tau.

The multipliers are a dict of arrays with one number for each class: ``natural`` and ``boundary``
are the two sets of phi, and ``margin`` is mu.
"""

from dataclasses import dataclass

import numpy as np

from ruler_dist.config.resolved import ResolvedFrl
from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.measure.individual.counts import Counts

Multipliers = dict[str, Doubles]

# The multipliers' sum stays within this, so that no class's weight falls to nothing.
_MOST_PHI = 0.5
_MARGIN_RATE = 0.2
_RADIUS_RANGE = (0.98, 3)


@dataclass(frozen=True)
class Constraints:
    """``counts`` are the training rows of each class. Boundary errors count if ``robust``."""

    settings: ResolvedFrl
    counts: Ints
    robust: bool

    def violations(self, tally: Counts) -> tuple[Doubles, Doubles]:
        """Natural and boundary. A class with no rows gives no evidence, so its violation is 0."""

        def beyond(errors: Ints, tau: float) -> Doubles:
            rates = errors / np.maximum(tally.labelled, 1)
            return np.where(tally.labelled, rates - errors.sum() / tally.labelled.sum() - tau, 0)

        natural = beyond(tally.labelled - tally.correct, self.settings.tau1)
        if not self.robust:
            return natural, np.zeros_like(natural)
        return natural, beyond(tally.crossed, self.settings.tau2)

    def excess(self, tally: Counts) -> float:
        """The largest violation, or 0 where the constraints are met."""
        return max(0.0, round(float(np.max(self.violations(tally))), 12))

    def update(self, old: Multipliers, tally: Counts) -> Multipliers:
        """One step of dual ascent. An empty ``old`` stands for all zeros."""
        settings, (natural, boundary) = self.settings, self.violations(tally)
        steps = {
            "natural": settings.alpha1 * natural,
            "boundary": settings.alpha2 * boundary * (settings.mode != "remargin"),
            "margin": _MARGIN_RATE * boundary * (settings.mode != "reweight"),
        }
        new = {name: np.maximum(0, old.get(name, 0) + step) for name, step in steps.items()}
        for name in ("natural", "boundary"):
            new[name] /= max(1, new[name].sum() / _MOST_PHI)
        return new

    def weights(self, phi: Doubles) -> Doubles:
        """A row's weight in the Lagrangian, by class. Over all rows, their mean is 1."""
        shares = np.maximum(self.counts, 1) / self.counts.sum()
        return np.asarray(1 - phi.sum() + phi / shares)

    def radii(self, multipliers: Multipliers) -> Doubles:
        growth = np.clip(np.exp(np.minimum(2 * multipliers["margin"], 10)), *_RADIUS_RANGE)
        return np.asarray(self.settings.epsilon * growth)
