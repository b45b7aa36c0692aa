"""What a run hands over, and the check that it decides as the model that was measured."""

import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from ruler_dist.config.files import to_tables
from ruler_dist.config.schema import FORMAT, Config
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import RulerError, RunError
from ruler_dist.domain.task import Task
from ruler_dist.engines.networks.mlp import State
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.earlier_run import open_source
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.models.wrapper.model import NeutralModel
from ruler_dist.runs.estimator import NeutralEstimator
from ruler_dist.runs.folder import RunFolder

# Two runtimes add up float32 in different orders, which moves a score by up to this share of the
# largest one.
_ROUNDING = 1e-4


class Decisions(NamedTuple):
    """The measured model's ``logits`` and ``predictions`` for some rows."""

    task: Task
    logits: Array
    predictions: Array

    @classmethod
    def of(cls, loaded: LoadedModel, state: State, rows: Floats) -> "Decisions":
        replica = loaded.on_cpu().replica()
        replica.load(state)
        return cls(loaded.spec.task, *map(np.asarray, replica.outputs(rows)))

    def count_differences(self, found: Array) -> int:
        """The rows on which other predictions differ by more than rounding explains."""
        if self.task.is_regression:
            slack = _ROUNDING * abs(self.predictions).max()
            return int(np.count_nonzero(~(abs(found - self.predictions) <= slack)))
        slack = _ROUNDING * max(1, abs(self.logits).max())
        is_clear = self.task.uncertainty(self.logits) < -slack
        return int(np.count_nonzero((found != self.predictions) & is_clear))


def described(config: Config) -> dict[str, Any]:
    """A config as the plain tables that a delivered model carries."""
    return {"format": FORMAT, **to_tables(config)}


def delivered_model(context: JobContext, template: Any) -> Any:
    """The model of a run's ``context`` as an object: like the user's ``template``, if any."""
    config, model = context.config, context.model
    assert model is not None
    if not isinstance(model, NeutralModel) or model.takes == "matrix":
        return model.native(config, template)
    bare = replace(config.model, model=None, weights=None)
    data = replace(config.data, train=None, validation=None, test=None)
    tables = described(replace(config, data=data, model=bare))
    averaging = msgspec.json.encode(model.averaging)
    inner = model.model.native(config, None)
    return NeutralEstimator(inner, tables, averaging, context.given.prepare)


def check_delivery(
    context: JobContext, run: RunFolder, loaded: LoadedModel, state: State, rows: Floats
) -> None:
    """Open a run's files as its user will, and hold the result to the measured ``state``.

    A run that fails loses its model, so that no one can take that for a result.
    """
    is_file = isinstance(context.given.source, str) and loaded.model.has_file
    template = None if is_file else loaded.model.source
    measured = Decisions.of(loaded, state, rows)
    try:
        config = open_source(run.location.text, {})
        reopened = JobContext.of(config, module=template, prepare=context.given.prepare)
        for name, delivered in _forms(delivered_model(reopened, template)):
            found = loaded.model.decisions_of(delivered, loaded.spec, rows)
            if count := measured.count_differences(found):
                message = f"{name} would decide {count} of {len(rows)} rows otherwise."
                raise RunError("not_as_measured", message)
    except RulerError as error:
        for file in (run.model, *run.kept.values()):
            file.remove()
        raise RunError(
            "not_as_measured",
            f"No model was saved, since it would not be the one that was measured. {error}",
        ) from error


def _forms(delivered: Any) -> Iterator[tuple[str, Any]]:
    yield "The repaired model", delivered
    try:
        unpickled = pickle.loads(pickle.dumps(delivered))
    except Exception:  # A lambda or a loaded program has no pickle, and so no wrong one.
        return
    yield "Its pickle", unpickled
