"""A wrapper as a scikit-learn estimator, for the user's own program."""

from collections.abc import Callable
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.parsing import parse_config
from ruler_dist.domain.task import log_probabilities
from ruler_dist.models.wrapper.score import Averaging
from ruler_dist.models.wrapper.serving import Server
from ruler_dist.runs.migrations import migrate_estimator


class NeutralEstimator:
    """The neutral score of a ``model``. It pickles if that does, and needs no Ray.

    It takes the rows that the model does, and answers with the model's own labels. A sensitive
    attribute may be left out of a frame. Like scikit-learn's ``FrozenEstimator`` it is fitted
    already: ``fit`` changes nothing, and ``clone`` returns it as it is.
    """

    def __init__(
        self, model: object, config: dict[str, Any], averaging: bytes, prepare: object = None
    ) -> None:
        """``config`` and ``averaging`` are plain data, so that a pickle outlasts a release."""
        self.model = model
        self.prepare = prepare
        self.ruler_dist_config = config
        self._averaging = averaging
        self._server: Server | None = None
        #: What it calls each of the config's classes.
        self._answers = np.array(self.averaging.answers or config["data"].get("classes", ()))
        if len(self._answers):
            self.classes_ = np.asarray(getattr(model, "classes_", self._answers))

    @property
    def averaging(self) -> Averaging:
        return msgspec.json.decode(self._averaging, type=Averaging)

    def predict(self, rows: Any) -> NDArray[Any]:
        predictions = self._serving().predict(rows)
        return np.asarray(self._answers[predictions] if len(self._answers) else predictions)

    @property
    def predict_proba(self) -> Callable[[Any], NDArray[Any]]:
        """From rows to a column for each of ``classes_``."""
        if not len(self._answers):
            raise AttributeError("A regression has no predict_proba. Use predict.")
        return self._predict_proba

    def _predict_proba(self, rows: Any) -> NDArray[Any]:
        probabilities = np.exp(log_probabilities(self._serving().logits(rows)))
        answers = self._answers.tolist()
        return np.asarray(probabilities[:, [answers.index(c) for c in self.classes_.tolist()]])

    # scikit-learn tells what a method returns by its name.
    _predict_proba.__name__ = "predict_proba"

    def score(self, rows: Any, labels: Any, sample_weight: Any = None) -> float:
        """Accuracy or, in a regression, R squared."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if len(self._answers) else r2_score
        return float(metric(labels, self.predict(rows), sample_weight=sample_weight))

    def fit(self, rows: Any = None, labels: Any = None, **_: Any) -> Self:
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def set_params(self, **params: Any) -> Self:
        if params:
            raise ValueError(
                "A repaired model has no parameters to set. Repair the original again."
            )
        return self

    @property
    def feature_names_in_(self) -> Any:
        return self.model.feature_names_in_  # type: ignore[attr-defined]

    @property
    def n_features_in_(self) -> Any:
        return self.model.n_features_in_  # type: ignore[attr-defined]

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        target = TargetTags(required=False)
        if len(self._answers):
            return Tags("classifier", target, classifier_tags=ClassifierTags())
        return Tags("regressor", target, regressor_tags=RegressorTags())

    def __repr__(self) -> str:
        return f"NeutralEstimator({getattr(self.model, '__name__', type(self.model).__name__)})"

    def __getstate__(self) -> dict[str, Any]:
        """The server holds a few of the rows that it was called with, which no pickle may."""
        return {**vars(self), "_server": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate_estimator(state))

    def _serving(self) -> Server:
        if self._server is None:
            config = parse_config(self.ruler_dist_config)
            self._server = Server(self.model, self.prepare, config, self.averaging)
        return self._server
