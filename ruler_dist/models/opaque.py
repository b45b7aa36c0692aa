"""Models that only answer: a function, a scikit-learn classifier or an ONNX file."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ruler_dist.arrays import Floats, Ints
from ruler_dist.config.schema import Value
from ruler_dist.data.decoding import columns_of
from ruler_dist.data.domain import Domain, Lookup
from ruler_dist.errors import InputError, RulerError, RunError
from ruler_dist.models.engine import Adam, Batches, Blueprint, Engine, Opaque
from ruler_dist.models.stack import State
from ruler_dist.storage import Location

_CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Box:
    """``call`` takes an Arrow table of the user's values if it ``reads_columns``, else a matrix.

    The rest is what the model says of itself, if anything.
    """

    call: Callable[[Any], Any]
    reads_columns: bool
    gives_probabilities: bool = False
    classes: tuple[Value, ...] | None = None
    encodes_itself: bool = False
    digest: bytes | None = None


def open_box(model: object) -> Box | None:
    """None for anything that is torch's to load."""
    if isinstance(model, str) and Location(model).suffix == ".onnx":
        from ruler_dist.models.onnx_files import open_onnx

        return open_onnx(Location(model))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        return None
    function = getattr(model, "predict_proba", model)
    if not callable(function):
        return None
    classes = getattr(getattr(function, "__self__", None), "classes_", None)
    return Box(
        _OnFrames(function),
        reads_columns=True,
        gives_probabilities=getattr(function, "__name__", "") == "predict_proba",
        classes=None if classes is None else tuple(np.asarray(classes).tolist()),
    )


@dataclass(frozen=True)
class _OnFrames:
    function: Callable[[Any], Any]

    def __call__(self, table: pa.Table) -> Any:
        return self.function(table.to_pandas())


@dataclass(frozen=True)
class Scorer:
    """From rows to logits. Scores that are text or booleans, or a single 0 or 1, are answers."""

    box: Box
    domain: Domain
    encode: Callable[[Floats], Floats]
    classes: tuple[Value, ...] | None
    probabilities: bool = False

    def __call__(self, rows: Floats) -> Floats:
        scores = self.scores(rows)
        if scores.dtype.kind != "f":
            return self._from_answers(scores[:, 0])
        if self.probabilities:
            logs = np.log(np.maximum(scores.astype(np.float64), 1e-30))
            if scores.shape[1] <= 2:
                first = (
                    logs[:, :1] if scores.shape[1] == 2 else np.log(np.maximum(1 - scores, 1e-30))
                )
                logs = logs[:, -1:] - first
            scores = logs
        return scores.astype(np.float32)

    def scores(self, rows: Floats) -> NDArray[Any]:
        """What the model gives: (rows, outputs)."""
        try:
            scores = np.asarray(self.box.call(self._inputs(rows)))
            if len(scores) != len(rows):
                raise ValueError(f"it gives {len(scores)} results for {len(rows)} rows")
            scores = scores.reshape(len(rows), -1)
            return scores.astype(np.float64) if scores.shape[1] > 1 else scores
        except RulerError:
            raise
        except Exception as error:  # The user's code may raise anything.
            cause = f"{type(error).__name__}: {str(error)[:300]}"
            raise RunError("model_failed", f"The model raised {cause}") from error

    def identity(self, rows: Floats) -> State:
        """It stands in for weights: a checksum of the file, or of the scores of these rows."""
        digest = self.box.digest or hashlib.sha256(self(rows).tobytes()).digest()
        return {"checksum": np.frombuffer(digest, np.uint8).astype(np.float32)}

    def _inputs(self, rows: Floats) -> Any:
        if not self.box.reads_columns:
            return rows if self.box.encodes_itself else self.encode(rows)
        columns: dict[str, pa.Array] = {}
        for axis, numbers in zip(self.domain.axes, rows.T, strict=True):
            if axis.feature.input is not False:
                columns |= columns_of(axis, numbers)
        return pa.table(columns)

    def _from_answers(self, answers: NDArray[Any]) -> Floats:
        classes = self.classes or (0, 1)
        lookup, (distinct, places) = Lookup(classes), np.unique(answers, return_inverse=True)

        def place(answer: Any) -> int:
            found = lookup.find(answer)
            if found is None and answer not in range(len(classes)):
                raise InputError(
                    "bad_model",
                    f"The model answers {answer!r}, which is not in data.classes. List its "
                    "answers there, or have it return scores as floats.",
                )
            return int(answer) if found is None else found

        chosen = np.array([place(answer) for answer in distinct.tolist()])[places]
        return np.where(chosen[:, None] == np.arange(len(classes)), 50, -50).astype(np.float32)


class OpaqueEngine(Engine):
    def __init__(self, blueprint: Blueprint) -> None:
        assert isinstance(blueprint.architecture, Opaque)
        self._model, self._variants = blueprint.architecture, blueprint.variants
        self._chunk = blueprint.placement.chunk_rows or _CHUNK_ROWS

    def load(self, state: State) -> None:
        self._state = state

    def state(self) -> State:
        return self._state

    def logits(self, rows: Floats) -> Floats:
        chunks = (rows[at : at + self._chunk] for at in range(0, len(rows), self._chunk))
        none = np.empty((0, self._model.outputs), np.float32)
        return np.concatenate([none, *map(self._model.scorer, chunks)])

    def variant_logits(self, rows: Floats, table: Floats) -> Floats:
        size = max(1, self._chunk // max(1, len(rows)))
        logits = []
        for settings in (table[at : at + size] for at in range(0, len(table), size)):
            copies = np.tile(rows, (len(settings), 1))
            logits.append(self.logits(self._variants.apply(copies, settings.repeat(len(rows), 0))))
        return np.concatenate(logits).reshape(len(table), len(rows), self._model.outputs)

    def loss_gradient(self, rows: Floats, labels: Ints) -> NoReturn:
        raise no_gradient()

    def start_training(self, adam: Adam, saved: State) -> NoReturn:
        raise no_gradient()

    def optimiser(self) -> NoReturn:
        raise no_gradient()

    def train(self, batches: Batches, rate: float) -> NoReturn:
        raise no_gradient()


def no_gradient() -> InputError:
    return InputError(
        "no_gradient",
        "This needs a torch model. An ONNX file or a function has no gradient: it can be measured, "
        "and searched with --strategy random, aequitas or data, but not repaired or attacked.",
    )
