"""From a model's logits to its predictions, and when two predictions differ.

Logits have the model's outputs on their last axis. A single output stands for the second of two
classes, as if the first class's logit were zero.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ruler_dist.config.schema import Model
from ruler_dist.core.arrays import Array, Doubles, Floats, Ints, Mask, as_doubles, namespace
from ruler_dist.core.errors import InputError, refuse

# Its exponential still fits float32. A draw far from all real rows can make a model give more.
_LARGEST_LOG = 80.0


@dataclass(frozen=True)
class Task:
    """Classification. The second of two classes is chosen above the probability ``threshold``."""

    threshold: float = 0.5
    is_regression: ClassVar[bool] = False

    def classes(self, outputs: int) -> int:
        """The kinds of prediction that are counted."""
        return max(2, outputs)

    def count(self, predictions: Array, classes: int) -> Ints:
        return np.bincount(predictions.ravel(), minlength=classes)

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

    def counterparts(self, own: Array, variants: Array) -> Mask:
        """Which variants show that their row is an IDI: (variants, rows)."""
        return np.asarray(variants != own)

    def outcomes(self, predictions: Array, positive_class: int) -> Doubles:
        """What a group's mean is taken of: 1 for a row that gets the ``positive_class``."""
        return np.asarray(predictions == positive_class, np.float64)

    def scores(self, logits: Array) -> Array:
        """What is averaged over variants: the probability of each class."""
        xp = namespace(logits)
        if logits.shape[-1] > 2:
            return xp.exp(log_probabilities(logits))
        # Sums over so short an axis would take most of the time.
        odds = xp.exp(xp.clip(margin(as_doubles(logits)), -700, 700))
        return xp.stack([1 / (1 + odds), odds / (1 + odds)], -1)

    def shown(self, logits: Array) -> Array:
        """The scores in the units that a reader is shown."""
        return self.scores(logits)

    def logits_of(self, scores: Array) -> Array:
        """The inverse of ``scores``: one logit for two classes, and else centred ones."""
        xp = namespace(scores)
        logs = xp.log(xp.clip(scores, 1e-300, None))
        return (
            logs[..., 1:] - logs[..., :1]
            if scores.shape[-1] == 2
            else logs - logs.mean(-1)[..., None]
        )

    def mean_outcome(self, logits: Floats, weights: Floats | None = None) -> float:
        """What a repair should keep: the share of rows that get the second of two classes."""
        return float(np.average(self.decide(logits) == 1, weights=weights))

    def shift_to(self, mean_outcome: float, logits: Floats, weights: Floats | None = None) -> float:
        """What to add to a single logit so that it has this ``mean_outcome``."""
        if logits.shape[-1] > 1:
            return 0
        return (
            self.cut
            - float(
                np.quantile(logits[:, 0], 1 - mean_outcome, weights=weights, method="inverted_cdf")
            )
            - 1e-9
        )

    def uncertainty(self, logits: Array) -> Array:
        """Rows rank by how near they lie to another prediction: the nearest have the most."""
        if logits.shape[-1] <= 2:
            return -abs(margin(logits) - self.cut)
        xp = namespace(logits)
        top = xp.amax(logits, -1)
        return xp.amax(xp.where(logits < top[:, None], logits, -math.inf), -1) - top


@dataclass(frozen=True)
class Regression(Task):
    """The one output is the prediction. Two differ across a cutoff or, with none, a tolerance."""

    tolerance: float = 0
    cutoffs: tuple[float, ...] = ()
    is_regression: ClassVar[bool] = True

    def classes(self, outputs: int) -> int:
        return len(self.cutoffs) + 1

    def count(self, predictions: Array, classes: int) -> Ints:
        return super().count(self.band(predictions), classes)

    def band(self, predictions: Array) -> Array:
        xp = namespace(predictions)
        lowest = xp.zeros_like(predictions, dtype=xp.int64)
        return sum((predictions >= cutoff for cutoff in self.cutoffs), lowest)

    def decide(self, logits: Array) -> Array:
        return logits[..., 0]

    def differ(self, own: Array, variants: Array) -> Array:
        xp = namespace(variants)
        low, high = xp.minimum(xp.amin(variants, 0), own), xp.maximum(xp.amax(variants, 0), own)
        return self.band(low) != self.band(high) if self.cutoffs else high - low > self.tolerance

    def counterparts(self, own: Array, variants: Array) -> Mask:
        """The furthest, of those in another band if there are bands."""
        apart = abs(variants - own) * (self.band(variants) != self.band(own) if self.cutoffs else 1)
        return np.asarray((apart == apart.max(0)) & self.differ(own, variants))

    def outcomes(self, predictions: Array, positive_class: int) -> Doubles:
        return np.asarray(predictions, np.float64)

    def scores(self, logits: Array) -> Array:
        return as_doubles(logits)

    def logits_of(self, scores: Array) -> Array:
        return scores

    def mean_outcome(self, logits: Floats, weights: Floats | None = None) -> float:
        return float(np.average(logits[:, 0], weights=weights))

    def shift_to(self, mean_outcome: float, logits: Floats, weights: Floats | None = None) -> float:
        return mean_outcome - self.mean_outcome(logits, weights)

    def uncertainty(self, logits: Array) -> Array:
        return 0 * logits[:, 0]


@dataclass(frozen=True)
class LogRegression(Regression):
    """The one output is the logarithm of the prediction, as in a Poisson or a gamma model.

    Logits and scores are logarithms, so averages and corrections act as factors. Predictions,
    and so the tolerance and the cutoffs, are amounts.
    """

    def decide(self, logits: Array) -> Array:
        return self.shown(logits)[..., 0]

    def shown(self, logits: Array) -> Array:
        xp = namespace(logits)
        return xp.exp(xp.clip(logits, None, _LARGEST_LOG))

    def mean_outcome(self, logits: Floats, weights: Floats | None = None) -> float:
        """The mean amount."""
        return float(np.average(self.decide(self.scores(logits)), weights=weights))

    def shift_to(self, mean_outcome: float, logits: Floats, weights: Floats | None = None) -> float:
        return math.log(mean_outcome / self.mean_outcome(logits, weights))


def task_of(settings: Model) -> Task:
    if not settings.is_regression:
        return Task(settings.threshold or 0.5)
    kind = LogRegression if settings.output == "log" else Regression
    return kind(tolerance=settings.tolerance or 0, cutoffs=tuple(sorted(settings.cutoffs or ())))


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
    wide = per_class(as_doubles(logits))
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
    if settings.is_regression:
        if outputs.shape[1] > 1:
            refuse(f"A regression has one output, and the model has {outputs.shape[1]}.")
        return False
    outside = (outputs < 0) | (outputs > 1)
    if settings.output is None and ((outputs >= 0) & (outputs <= 1)).all():
        raise InputError(
            "output_unknown",
            "Every output of the model lies in [0, 1]. Probabilities read as logits would look "
            'perfectly fair, so say which: set model.output = "probabilities" or "logits". '
            'For a regressor, set model.task = "regression".',
        )
    if settings.output == "probabilities" and outside.any():
        refuse(
            f'model.output is "probabilities", but the model gives {outputs[outside][0]:g}. '
            'Set it to "logits".'
        )
    return settings.output == "probabilities"


def default_tolerance(predictions: Floats) -> float:
    return float(f"{np.std(predictions, dtype=np.float64) / 100:.4g}")


class Scores(NamedTuple):
    """For some rows, a model's ``own`` logits and ``predictions``, and its ``neutral`` logits."""

    own: Doubles
    predictions: Array
    neutral: Doubles
