"""The objects that scikit-learn puts around an estimator: pipelines, searches and thresholds.

A class is told by its exact name, since a subclass may predict in any way.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

_THRESHOLDS = "sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV"
_SEARCHES = "sklearn.GridSearchCV", "sklearn.RandomizedSearchCV"


class Shell(NamedTuple):
    """The ``estimator`` at the end of some ``steps``.

    With two classes, its second is chosen above the log-odds or the margin ``cut``.
    """

    steps: tuple[Any, ...]
    estimator: Any
    cut: float = 0.0


def class_name(model: Any) -> str:
    """Such as ``sklearn.Pipeline``."""
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"


def opened(model: Any) -> Shell:
    name = class_name(model)
    if name == "sklearn.Pipeline":
        inner = opened(model.steps[-1][1])
        steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        return inner._replace(steps=(*steps, *inner.steps))
    if name in _SEARCHES and hasattr(model, "best_estimator_"):
        return opened(model.best_estimator_)
    if name == "sklearn.FrozenEstimator":
        return opened(model.estimator)
    if name in _THRESHOLDS:
        inner = getattr(model, "estimator_", model.estimator)
        if hasattr(inner, "classes_"):
            return opened(inner)._replace(cut=_cut(model, inner))
    return Shell((), model)


def _cut(model: Any, inner: Any) -> float:
    threshold = model.best_threshold_ if hasattr(model, "best_threshold_") else model.threshold
    if threshold == "auto":
        return 0.0
    if model.response_method != "decision_function" and hasattr(inner, "predict_proba"):
        chance = np.clip(threshold, 1e-12, 1 - 1e-12)
        threshold = np.log(chance / (1 - chance))
    is_first = getattr(model, "pos_label", None) == inner.classes_[0]
    return float(-threshold if is_first else threshold)


def with_threshold(model: Any, threshold: float, selected: Any) -> Any:
    """A classifier that gives the class ``selected`` from this probability on.

    A model that has no probabilities is taken to give their log-odds.
    """
    from sklearn.model_selection import FixedThresholdClassifier

    method = "predict_proba"
    if not hasattr(model, method):
        method, threshold = "decision_function", math.log(threshold / (1 - threshold))
    deciding = FixedThresholdClassifier(
        model, threshold=threshold, pos_label=selected, response_method=method
    )
    deciding.estimator_ = model
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(model, name):
            setattr(deciding, name, copy.copy(getattr(model, name)))
    return deciding
