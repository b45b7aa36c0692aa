"""From a model's margins to the logits that ruler-dist works with, and back."""

from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.domain.task import log_probabilities
from ruler_dist.models.margins.terms import MarginLink

_TINY = 1e-12


@dataclass(frozen=True)
class LinkFunction:
    """With ``gives_amounts``, logits are a regression's predictions, and else on the model's scale.

    ``order`` has the model's index for each class, where the config orders them differently.
    """

    scale: MarginLink
    gives_amounts: bool
    order: tuple[int, ...] | None = None

    def logits(self, margins: Doubles) -> Doubles:
        logits = self.scale.factor * margins
        if self.gives_amounts and self.scale.name == "log":
            return np.asarray(np.exp(logits))
        if self.gives_amounts and self.scale.name == "logit":
            return np.asarray(1 / (1 + np.exp(-logits)))
        if self.scale.name == "sqrt":
            return np.asarray(logits * abs(logits))
        if self.scale.name == "one_vs_rest":
            logits = -np.logaddexp(0, -logits)
        if self.order is None:
            return logits
        return -logits if logits.shape[-1] == 1 else logits[..., self.order]

    def margins(self, logits: Doubles) -> Doubles:
        if self.gives_amounts and self.scale.name == "log":
            logits = np.log(np.maximum(logits, _TINY))
        elif self.gives_amounts and self.scale.name == "logit":
            probabilities = np.clip(logits, _TINY, 1 - _TINY)
            logits = np.log(probabilities / (1 - probabilities))
        elif self.scale.name == "sqrt":
            logits = np.sign(logits) * np.sqrt(abs(logits))
        elif self.order is not None:
            logits = -logits if logits.shape[-1] == 1 else logits[..., np.argsort(self.order)]
        if self.scale.name == "one_vs_rest":
            # Logits do not tell the sum of the classes' probabilities, so it is taken to be one.
            probabilities = np.clip(np.exp(log_probabilities(logits)), _TINY, 1 - _TINY)
            logits = np.log(probabilities / (1 - probabilities))
        return logits / self.scale.factor
