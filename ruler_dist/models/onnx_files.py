"""An ONNX classifier, as torch or skl2onnx writes one, run by onnxruntime."""

import functools
import re
from functools import cached_property
from typing import Any

import numpy as np

from ruler_dist.core.errors import InputError, suggest
from ruler_dist.core.spelling import fold
from ruler_dist.core.storage import Location
from ruler_dist.models.blackbox import BlackBoxModel

_TYPES = {"float": np.float32, "double": np.float64, "string": object}
_STANDALONE = ["prediction", "probabilities"]


def open_onnx(path: Location) -> BlackBoxModel:
    """One input takes the encoded matrix. Several take the columns of their names."""
    import onnx

    path.existing("model")
    try:
        # Loading by path also takes in weights that lie in a file beside it.
        content = path.read() if path.is_remote else onnx.load(path.text).SerializeToString()
        runner = _Runner(content)
        inputs, outputs = runner.session.get_inputs(), runner.session.get_outputs()
    except Exception as error:  # Each library has errors of its own.
        raise InputError("bad_model", f"Cannot read {path} as an ONNX model: {error}") from error
    nodes = onnx.load_from_string(content).graph.node
    labels = [
        tuple(text.decode() for text in attribute.strings) or tuple(attribute.ints)
        for node in nodes
        for attribute in node.attribute
        if attribute.name.startswith("classlabels")
    ]
    answers, scores = _by_kind(outputs)
    detail = functools.partial(runner, scores) if scores else None
    return BlackBoxModel(
        functools.partial(runner, answers[:1] or scores),
        reads_columns=len(inputs) > 1,
        detail=detail if answers else None,
        gives_probabilities=any("probabilit" in name for name in scores),
        classes=labels[0] if labels else None,
        encodes_itself=[each.name for each in outputs] == _STANDALONE,
        file=content,
        is_regressor=any(node.op_type.endswith("Regressor") for node in nodes) and not answers,
        columns=tuple(each.name for each in inputs) if len(inputs) > 1 else None,
    )


def outputs_of(content: bytes) -> tuple[list[str], list[str]]:
    """The names of a file's outputs that are labels, and of those that are scores."""
    return _by_kind(_Runner(content).session.get_outputs())


def _by_kind(outputs: list[Any]) -> tuple[list[str], list[str]]:
    scores = [each.name for each in outputs if re.search("float|double", each.type)]
    # skl2onnx gives a label of floats where the classes are floats.
    answers = [each.name for each in outputs if each.name not in scores or "label" in each.name]
    scores = [name for name in scores if name not in answers]
    if not answers and len(scores) > 1 and any(each.shape[1:] not in ([], [1]) for each in outputs):
        scores = scores[:1]
    return answers, scores


class _Runner:
    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[object, ...]:
        return _Runner, (self._content,)

    @cached_property
    def session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])

    def __call__(self, outputs: list[str], rows: Any) -> Any:
        """The named outputs, side by side."""
        inputs, feeds = self.session.get_inputs(), {}
        for each in inputs:
            values = rows
            if len(inputs) > 1:
                values = (
                    rows[input_column(rows, each.name)]
                    .to_numpy()
                    .reshape(-1, *[1] * (len(each.shape) - 1))
                )
            feeds[each.name] = _cast(values, each)
        fixed = inputs[0].shape[0]
        if not isinstance(fixed, int):
            return self._run(outputs, feeds)
        # The file was exported for one batch size, so the last batch is filled up with repeats.
        batches = np.resize(np.arange(len(rows)), (-(-len(rows) // fixed), fixed))
        results = [self._run(outputs, {k: v[batch] for k, v in feeds.items()}) for batch in batches]
        return np.concatenate(results)[: len(rows)]

    def _run(self, outputs: list[str], feeds: dict[str, Any]) -> Any:
        columns = [
            # A ZipMap gives each row a dict, by class.
            np.array([list(row.values()) for row in each]) if isinstance(each, list) else each
            for each in self.session.run(outputs, feeds)
        ]
        return np.column_stack([each.reshape(len(np.atleast_1d(each)), -1) for each in columns])


def input_column(frame: Any, name: str) -> Any:
    """The name of an input's column. skl2onnx writes ``a_b`` for ``a-b``, and ``_1`` for ``1``."""
    names = {str(each): each for each in frame.columns}
    for respell in (str, lambda text: re.sub(r"[^\w+]|^(?=\d)", "_", text), fold):
        if (
            len(found := [own for text, own in names.items() if respell(text) == respell(name)])
            == 1
        ):
            return found[0]
    raise InputError(
        "missing_column",
        f"[features] has no one column for the input {name!r}. {suggest(name, names)}",
    )


def _cast(values: Any, port: Any) -> Any:
    """In the type of one of the file's inputs. Whole numbers must stay what they are."""
    kind = port.type.removeprefix("tensor(").removesuffix(")")
    with np.errstate(invalid="ignore"):
        cast = values.astype(_TYPES.get(kind, kind))
    if cast.dtype.kind in "biu" and not (cast == values).all():
        raise InputError(
            "bad_model",
            f"The file's input {port.name!r} is {kind}, unlike {values[cast != values][0]}.",
        )
    return cast
