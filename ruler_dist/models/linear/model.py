"""scikit-learn's linear and logistic models and its GLMs, alone or at the end of a pipeline."""

from typing import Any

import numpy as np

from ruler_dist.models.linear.terms import LinearTerms
from ruler_dist.models.margins import shell
from ruler_dist.models.margins.model import MarginModel


class LinearModel(MarginModel):
    kind = "linear"

    @classmethod
    def parameters_of(cls, estimator: Any) -> LinearTerms | None:
        is_linear = type(estimator).__module__.startswith("sklearn.linear_model.")
        is_svm = shell.class_name(estimator) in ("sklearn.LinearSVC", "sklearn.LinearSVR")
        if (is_linear or is_svm) and isinstance(getattr(estimator, "coef_", None), np.ndarray):
            return LinearTerms.of(estimator)
        return None
