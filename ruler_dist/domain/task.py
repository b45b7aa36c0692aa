"""From a model's logits to its predictions, and when two predictions differ.

Logits have the model's outputs on their last axis. A single output stands for the second of two
classes, as if the first class's logit were zero.
"""

import math
from dataclasses import dataclass

import numpy as np

from ruler_dist.config.schema import Model
from ruler_dist.core.arrays import Array, Floats, namespace
from ruler_dist.core.errors import InputError, refuse


@dataclass(frozen=True)
class Task:
    """Classification. The second of two classes is chosen above the probability ``threshold``."""

    threshold: float = 0.5

    @property
    def cut(self) -> float:
        """The threshold as log-odds."""
        return math.log(self.threshold / (1 - self.threshold))

    def decide(self, logits: Array) -> Array:
        """The class that each vector of logits chooses."""
        return logits.argmax(-1) if logits.shape[-1] > 2 else 1 * (margin(logits) > self.cut)

    def differ(self, own: Array, variants: Array) -> Array:
        """Definition 1: which rows are IDIs, from their predictions and their ``variants``'."""
        return (variants != own).any(0)

    def scores(self, logits: Array) -> Array:
        """What is averaged over variants: the probability of each class."""
        return namespace(logits).exp(log_probabilities(logits))

    def logits_of(self, scores: Array) -> Array:
        """The inverse of ``scores``: one logit for two classes, and else centred ones."""
        xp = namespace(scores)
        logs = xp.log(xp.clip(scores, 1e-300, None))
        return (
            logs[..., 1:] - logs[..., :1]
            if scores.shape[-1] == 2
            else logs - logs.mean(-1)[..., None]
        )

    def level(self, logits: Floats, weights: Floats | None = None) -> float:
        """What a repair should keep: the share of rows that get the second of two classes."""
        return float(np.average(self.decide(logits) == 1, weights=weights))

    def shift_to(self, level: float, logits: Floats, weights: Floats | None = None) -> float:
        """What to add to a single logit so that it has this ``level``."""
        if logits.shape[-1] > 1:
            return 0
        return (
            self.cut
            - float(np.quantile(logits[:, 0], 1 - level, weights=weights, method="inverted_cdf"))
            - 1e-9
        )

    def doubt(self, logits: Floats) -> Floats:
        """Rows rank by how near they lie to another prediction: the nearest have the most."""
        if logits.shape[-1] <= 2:
            return np.asarray(-abs(margin(logits) - self.cut))
        return np.asarray(-np.ptp(np.sort(logits)[:, -2:], axis=1))


def margin(logits: Array) -> Array:
    """With two classes, the log-odds of the second."""
    return logits[..., 0] if logits.shape[-1] == 1 else logits[..., 1] - logits[..., 0]


def per_class(logits: Array) -> Array:
    """A logit for each class, also where the model gives one for two."""
    xp = namespace(logits)
    return xp.concatenate([xp.zeros_like(logits), logits], -1) if logits.shape[-1] == 1 else logits


def log_probabilities(logits: Array) -> Array:
    """One for each class, in float64."""
    xp = namespace(logits)
    wide = per_class(xp.asarray(logits, dtype=xp.float64))
    wide = wide - xp.amax(wide, -1)[..., None]
    return wide - xp.log(xp.exp(wide).sum(-1))[..., None]


def not_finite() -> InputError:
    return InputError(
        "model_nan",
        "The model outputs NaN or infinity for some inputs, so it cannot be judged. "
        "Check its weights, and the mean and scale of each feature.",
    )


def gives_probabilities(outputs: Floats, settings: Model) -> bool:
    """Whether a model's outputs for some trial rows are probabilities, and not logits."""
    outside = (outputs < 0) | (outputs > 1)
    if settings.output is None and ((outputs >= 0) & (outputs <= 1)).all():
        raise InputError(
            "output_unknown",
            "Every output of the model lies in [0, 1]. Probabilities read as logits would look "
            'perfectly fair, so say which: set model.output = "probabilities" or "logits".',
        )
    if settings.output == "probabilities" and outside.any():
        refuse(
            f'model.output is "probabilities", but the model gives {outputs[outside][0]:g}. '
            'Set it to "logits".'
        )
    return settings.output == "probabilities"
