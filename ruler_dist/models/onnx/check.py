"""Running a new ONNX file in onnxruntime, and comparing it with the model that it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import InputError
from ruler_dist.domain.task import Task
from ruler_dist.models.base import Served
from ruler_dist.models.functions.caller import Caller
from ruler_dist.models.onnx.files import open_session, outputs_of, read_onnx

# Of the largest output. The two runtimes add up float32 in different orders.
_TOLERANCE = 1e-3


def check_outputs(content: bytes, feeds: Mapping[str, Array], expected: Sequence[Array]) -> None:
    """The file gives the ``expected`` outputs for a batch, and runs on a single row."""
    with _running():
        session = open_session(content)
        feeds = {port.name: feeds[port.name] for port in session.get_inputs()}
        found = session.run(None, feeds)
        session.run(None, {name: values[:1] for name, values in feeds.items()})
    for ours, theirs in zip(found, expected, strict=True):
        _compare(ours, theirs)


def check_wrapper(
    content: bytes, caller: Caller, task: Task, rows: Floats, expected: tuple[Array, Array]
) -> None:
    """Read as its original's ``caller`` reads, the file gives these logits and predictions."""
    logits, predictions = expected
    with _running():
        box = read_onnx(content)
        scores = caller.scores and (box.detail or box.call)
        written = replace(caller, box=box, scores=scores)
        found, decisions = written.logits(rows), written.decide(rows, task)
    if scores is not None:
        _compare(task.scores(found), task.scores(logits))
    if not task.is_regression:
        is_clear = task.uncertainty(logits) < -_TOLERANCE
        _compare(decisions[is_clear], predictions[is_clear])


def serve_wrapper(
    content: bytes, caller: Caller, inputs: Any, description: Mapping[str, Any]
) -> Served:
    """A file with a label decides by itself. Any other leaves that to its description."""
    with _running():
        results = read_onnx(content).call(inputs)
    if not description["classes"]:
        return {"prediction": results}
    if outputs_of(content)[0]:
        return {"label": results}
    return {"probabilities" if caller.probabilities else "logits": results}


def _compare(found: Array, expected: Array) -> None:
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    margin = _TOLERANCE * np.abs(expected).max(initial=0)
    if found.shape != expected.shape or not np.allclose(found, expected, 0, margin):
        raise InputError(
            "bad_export",
            "Nothing was written: in onnxruntime, the file would not answer as the run does.",
        )


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no base of their own.
        raise InputError(
            "bad_export", f"Nothing was written: onnxruntime cannot run the file. {error}"
        ) from error
