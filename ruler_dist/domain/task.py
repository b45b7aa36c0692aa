"""From a model's outputs to its answer.

Logits have the model's outputs on their last axis. A single output stands for the second of two
classes, as if the first class's logit were zero.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Model
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.compiling import kernel
from ruler_dist.core.errors import InputError


def decide(logits: Floats, threshold: float) -> Ints:
    """The class that each vector of logits chooses."""
    return answers(logits, threshold).astype(np.int64)


def answers(logits: Floats, threshold: float) -> NDArray[np.integer]:
    """``decide``, in a type that is narrow and so quick to compare."""
    if logits.shape[-1] > 2:
        if not np.isfinite(logits).all():
            raise not_finite()
        return np.asarray(logits.argmax(axis=-1), np.int32)
    margins = margin(logits)
    chosen = np.empty(margins.shape, np.int8)
    if not _above(margins.ravel(), np.float32(cut(threshold)), chosen.ravel()):
        raise not_finite()
    return chosen


@kernel
def _above(margins: Floats, least: np.float32, chosen: NDArray[np.int8]) -> bool:
    """Returns whether every margin is finite."""
    finite = True
    for place in range(len(margins)):
        chosen[place] = margins[place] > least
        finite &= abs(margins[place]) < np.float32(np.inf)
    return finite


def cut(threshold: float) -> float:
    """The log-odds above which the second of two classes is chosen."""
    return math.log(threshold / (1 - threshold))


def not_finite() -> InputError:
    return InputError(
        "model_nan",
        "The model outputs NaN or infinity for some inputs, so it cannot be judged. "
        "Check its weights, and the mean and scale of each feature.",
    )


def margin(logits: Floats) -> Floats:
    """With two classes, the log-odds of the second."""
    return logits[..., 0] if logits.shape[-1] == 1 else logits[..., 1] - logits[..., 0]


def log_probabilities(logits: Floats) -> Doubles:
    """One for each class, on the last axis."""
    wide = logits.astype(np.float64)
    if wide.shape[-1] == 1:
        wide = np.concatenate([np.zeros_like(wide), wide], axis=-1)
    wide -= wide.max(axis=-1, keepdims=True)
    return np.asarray(wide - np.log(np.exp(wide).sum(axis=-1, keepdims=True)))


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
        raise InputError(
            "bad_config",
            f'model.output is "probabilities", but the model gives {outputs[outside][0]:g}. '
            'Set it to "logits".',
        )
    return settings.output == "probabilities"
