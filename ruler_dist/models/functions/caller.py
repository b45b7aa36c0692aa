"""Calling a model that only answers. Its own answer is the decision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Array, Doubles, Floats, Ints
from ruler_dist.core.errors import InputError, RulerError, RunError
from ruler_dist.core.spelling import spell
from ruler_dist.domain.axes import ABSENT, Domain
from ruler_dist.domain.task import Task, not_finite
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec, OpaqueSpec
from ruler_dist.models.functions.blackbox import BlackBoxModel, Call

if TYPE_CHECKING:  # pandas is slow to import, and most workers need none.
    from ruler_dist.data.frames.building import Frames

# The logit of a model that gives only its answer.
_CERTAIN = 50
# So far from the cut, a logit stays on its side when a wrapper averages it with equal ones.
_CLEAR_OF_CUT = 1e-9
_USUAL = Task()
_CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Caller(OpaqueSpec):
    """From rows to decisions and to logits.

    ``class_indices`` has the class of each answer, by its spelling; it is None where ``scores``
    decide. A model's scores are read as probabilities or as logits, and their columns in that
    ``order``.
    """

    box: BlackBoxModel
    domain: Domain
    encode: Callable[[Floats], Floats]
    frames: "Frames | None" = None
    classes: tuple[Value, ...] = ()
    outputs: int = 2
    class_indices: Mapping[str, int] | None = None
    scores: Call | None = None
    probabilities: bool = False
    order: tuple[int, ...] | None = None
    #: The classes as the model spells them.
    answers: tuple[Value, ...] = ()
    #: With two classes, the second is chosen above this probability.
    threshold: float = 0.5
    #: Whether its results carry the index of their rows, and so may come in any order.
    keeps_index: bool = False

    @property
    def reads_one_logit(self) -> bool:
        """Whether its decision is taken from a single column, which is read as a logit."""
        return self.class_indices is None and self.outputs == 1 and not self.probabilities

    def with_box(self, box: BlackBoxModel) -> "Caller":
        """For a copy of the model that has other parameters."""
        return replace(
            self, box=box, scores=box.call if self.scores is self.box.call else box.detail
        )

    def replica(self, spec: ModelSpec) -> "CallingBackend":
        return CallingBackend(spec, self)

    def decide(self, rows: Floats, task: Task = _USUAL) -> Ints:
        if self.class_indices is None:
            if not np.isfinite(logits := self.logits(rows)).all():
                raise not_finite()
            return np.asarray(task.decide(logits))
        import pandas as pd

        codes, answers = pd.factorize(self.ask(self.box.call, rows)[:, 0], use_na_sentinel=False)
        for answer in answers.tolist():
            if answer is None or answer != answer:
                raise not_finite()
            if spell(answer) not in self.class_indices:
                raise unknown_answer(answer)
        return np.take(
            [self.class_indices[spell(each)] for each in answers.tolist()], np.asarray(codes)
        )

    def logits(self, rows: Floats) -> Doubles:
        """Shape (rows, outputs). A model without scores is sure of each answer."""
        if self.scores is None:
            return (
                np.where(self.decide(rows)[:, None] == np.arange(self.outputs), 1.0, -1) * _CERTAIN
            )
        scores = self.ask(self.scores, rows)
        if scores.dtype.kind != "f":
            scores = scores.astype(np.float64)
        if self.probabilities and scores.shape[1] == 1:
            scores = np.hstack([1 - scores, scores])
        if self.order is not None and scores.shape[1] > 1:
            scores = scores[:, self.order]
        elif self.order == (1, 0):
            scores = -scores
        if not self.probabilities:
            return np.asarray(scores, np.float64)
        logs = np.log(np.maximum(scores.astype(np.float64), 1e-30))
        if scores.shape[1] > 2:
            return np.asarray(logs)
        # Compared in the model's own type, as its user would. A logarithm would round some of the
        # probabilities that equal the threshold to the wrong side of it.
        log_odds, cut = logs[:, 1:] - logs[:, :1], Task(self.threshold).cut
        above = np.maximum(log_odds, cut + _CLEAR_OF_CUT)
        below = np.minimum(log_odds, cut - _CLEAR_OF_CUT)
        return np.asarray(np.where(scores[:, 1:] > self.threshold, above, below))

    def ask(self, call: Call, rows: Floats) -> NDArray[Any]:
        """What one of the model's calls gives: (rows, outputs)."""
        return np.asarray(self.result(call, rows)).reshape(len(rows), -1)

    def result(self, call: Call, rows: Floats) -> Any:
        """The same in the model's own container, in the order of the rows."""
        inputs = self._inputs(rows)
        try:
            if isinstance(result := call(inputs), tuple | dict):
                raise TypeError(f"it returns a {type(result).__name__}, not one array")
            if _echoes(result, inputs):
                raise TypeError("it returns the rows' columns beside its answer, not that alone")
            if not hasattr(result, "to_numpy"):
                result = np.atleast_1d(np.asarray(result))
            if len(result) != len(rows):
                raise ValueError(f"it gives {len(result)} results for {len(rows)} rows")
            indices = _places_by_index(result, inputs) if self.keeps_index else None
            return result if indices is None else result.iloc[indices]
        except RulerError:
            raise
        except Exception as error:  # The user's code may raise anything.
            cause = f"{type(error).__name__}: {str(error)[:300]}"
            raise RunError("model_failed", f"The model raised {cause}") from error

    def with_index_known(self, rows: Floats) -> "Caller":
        """Only many rows tell their index from one that a look-up in a small table left."""
        result = replace(self, keeps_index=False).result(self.box.call, rows)
        return replace(self, keeps_index=_places_by_index(result, self._inputs(rows)) is not None)

    def _inputs(self, rows: Floats) -> Any:
        if self.frames is not None:
            return self.frames(rows)
        rows = np.where(rows == ABSENT, np.nan, rows)
        return rows if self.box.encodes_itself else self.encode(rows)


def _places_by_index(result: Any, inputs: Any) -> Ints | None:
    """Where each row lies in a pandas result, if that has the rows' index in some order."""
    if not (hasattr(result, "iloc") and hasattr(inputs, "iloc")):
        return None
    # groupby puts its keys before the rows' own index.
    labels = result.index.get_level_values(-1)
    if not labels.is_unique:
        return None
    indices = labels.get_indexer(inputs.index)
    return None if indices.min() < 0 else np.asarray(indices)


def _echoes(result: Any, inputs: Any) -> bool:
    """Numbers do not count, since a frame of scores may be numbered as the rows are."""
    returned = {name for name in getattr(result, "columns", ()) if isinstance(name, str)}
    return len(returned) > 1 and bool(returned & {*getattr(inputs, "columns", ())})


def unknown_answer(answer: object) -> InputError:
    return InputError(
        "bad_model",
        f"The model answers {answer!r}, which is not in data.classes. List its answers there or, "
        "if it returns scores, set model.output.",
    )


class CallingBackend(Predictor):
    """The backend for a model that only answers."""

    def __init__(self, spec: ModelSpec, model: Caller) -> None:
        super().__init__(spec)
        self._model, self._chunk = model, spec.placement.chunk_rows or _CHUNK_ROWS
        self.has_own_rule = model.class_indices is not None
        self.has_scores = model.scores is not None

    def load(self, state: State) -> None:
        """The model holds its own weights."""

    def logits(self, rows: Floats) -> Floats:
        none = np.empty((0, self._model.outputs))
        return np.concatenate([none, *map(self._model.logits, self._chunks(rows))])

    def predict(self, rows: Floats) -> Ints:
        decided = (self._model.decide(each, self.task) for each in self._chunks(rows))
        return np.concatenate([np.empty(0, np.int64), *decided])

    def variant_logits(self, rows: Floats, table: Floats) -> Array:
        return self.varied(self.logits, rows, table, self._chunk)

    def variant_predictions(self, rows: Floats, table: Floats) -> Array:
        return self.varied(self.predict, rows, table, self._chunk)

    def _chunks(self, rows: Floats) -> list[Floats]:
        return [rows[at : at + self._chunk] for at in range(0, len(rows), self._chunk)]
