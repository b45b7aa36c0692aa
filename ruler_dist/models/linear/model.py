"""scikit-learn's linear and logistic models and its GLMs, alone or at the end of a pipeline."""

import numpy as np

from ruler_dist.models.base import Given
from ruler_dist.models.linear.terms import LinearTerms
from ruler_dist.models.margins import shell
from ruler_dist.models.margins.model import MarginModel


class LinearModel(MarginModel):
    kind = "linear"

    @classmethod
    def open(cls, given: Given) -> "LinearModel | None":
        estimator = shell.opened(given.source).estimator
        is_linear = type(estimator).__module__.startswith("sklearn.linear_model.")
        if not (
            is_linear or shell.class_name(estimator) in ("sklearn.LinearSVC", "sklearn.LinearSVR")
        ):
            return None
        if not isinstance(getattr(estimator, "coef_", None), np.ndarray):
            return None
        return cls(given, LinearTerms.of(estimator))
