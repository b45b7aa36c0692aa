"""``eidig``: ADF with momentum, gradients of the output, and fewer of them."""

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.domain.task import log_probabilities
from ruler_dist.engines.idis import Pairs
from ruler_dist.search.strategies.adf import Adf


class Eidig(Adf):
    momentum = 0.5
    steps_per_renewal = 5

    def gradients(self, pairs: Pairs) -> Floats:
        return np.stack([self._fall(*pairs[:2]), self._fall(*pairs[2:])])

    def _fall(self, rows: Floats, predictions: Ints) -> Floats:
        """How the answer's probability p falls. The loss is -log p, so that is p times its rise."""
        logits, gradient = self.replica.loss_gradient(rows, predictions)
        confidence = np.exp(log_probabilities(logits)[np.arange(len(rows)), predictions, None])
        return np.asarray(gradient * confidence.astype(np.float32))
