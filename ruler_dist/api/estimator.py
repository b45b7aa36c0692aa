"""A wrapper around a model that only answers, as an estimator for the user's own program."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ruler_dist.backends.placement import BackendOptions
from ruler_dist.backends.torch_threads import callers_threads
from ruler_dist.config.parsing import parse_config
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.spelling import fold
from ruler_dist.data.sources import Source
from ruler_dist.domain.task import log_probabilities
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.predict import Predictions
from ruler_dist.neutral.score import Averaging


class NeutralEstimator:
    """The neutral score of a ``model``. It pickles if that does, and needs no Ray.

    It takes the rows that the model does. A sensitive attribute may be left out of a frame.
    """

    def __init__(
        self, model: object, config: dict[str, Any], averaging: bytes, prepare: object = None
    ) -> None:
        """``config`` and ``averaging`` are plain data, so that a pickle outlasts a release."""
        self.prepare = prepare
        self.model, self.ruler_dist_config, self._averaging = model, config, averaging
        self.classes_ = np.array(config["data"].get("classes", ()))

    @property
    def averaging(self) -> Averaging:
        return msgspec.json.decode(self._averaging, type=Averaging)

    def predict(self, rows: Any) -> NDArray[Any]:
        predicted = self._outputs(rows)[1]
        return self.classes_[predicted] if len(self.classes_) else predicted

    def predict_proba(self, rows: Any) -> NDArray[Any]:
        """A column for each of ``classes_``."""
        if not len(self.classes_):
            raise InputError("usage", "A regression has no probabilities. Use predict.")
        return np.asarray(np.exp(log_probabilities(self._outputs(rows)[0])))

    def _outputs(self, rows: Any) -> tuple[Floats, Ints]:
        config, averaging = parse_config(self.ruler_dist_config), self.averaging
        if hasattr(rows, "iloc"):
            given = {fold(str(name)) for name in rows.columns}
            lacking = {
                name: value
                for name, value in zip(averaging.sensitive, averaging.settings[0], strict=True)
                if fold(name) not in given and config.features[name].columns is None
            }
            rows = rows.assign(**lacking)
        source = Source.of_table(rows, "The rows")
        context = replace(
            JobContext.of(config, module=self.model, prepare=self.prepare), averaging=averaging
        )
        with callers_threads():
            predictions = Predictions(context, source, BackendOptions(), Progress())
            logits, predicted = zip(*(each[1:] for each in predictions.outputs()), strict=True)
        return np.concatenate(logits), np.concatenate(predicted)
