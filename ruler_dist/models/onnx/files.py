"""An ONNX classifier, as torch or skl2onnx writes one, run by onnxruntime."""

import functools
import re
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ruler_dist.config.schema import Value
from ruler_dist.core.errors import InputError, RulerError, suggest
from ruler_dist.core.spelling import fold
from ruler_dist.core.storage import Location
from ruler_dist.models.functions.blackbox import BlackBoxModel
from ruler_dist.models.onnx.layout import Notes, classes_of, listed, parts_of, zip_map_of

_TYPES = {"float": np.float32, "double": np.float64, "string": object}
_STANDALONE = ["prediction", "probabilities"]


def open_onnx(path: Location) -> BlackBoxModel:
    """One input takes the encoded matrix. Several take the columns of their names."""
    path.existing("model")
    try:
        return read_onnx(_with_weights(path).SerializeToString())
    except RulerError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise InputError("bad_model", f"Cannot read {path} as an ONNX model: {error}") from error


def read_onnx(content: bytes) -> BlackBoxModel:
    """The same, from the content of a file that holds its own weights."""
    runner, graph = _Runner(content), onnx.load_from_string(content).graph
    inputs, outputs = runner.session.get_inputs(), runner.session.get_outputs()
    answers, scores = runner.answers_and_scores()
    by_name = len(inputs) > 1 and not runner.notes.columns
    return BlackBoxModel(
        functools.partial(runner, answers[:1] or scores),
        reads_columns=by_name,
        detail=functools.partial(runner, scores) if answers and scores else None,
        gives_probabilities=any("probabilit" in name for name in scores),
        classes=classes_of(graph, answers, scores),
        encodes_itself=[each.name for each in outputs] == _STANDALONE,
        file=content,
        is_regressor=any(node.op_type.endswith("Regressor") for node in graph.node) and not answers,
        columns=tuple(each.name for each in inputs) if by_name else None,
    )


def outputs_of(content: bytes) -> tuple[list[str], list[str]]:
    """The names of a file's outputs that are labels, and of those that are scores."""
    return _Runner(content).answers_and_scores()


def open_session(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _with_weights(path: Location) -> onnx.ModelProto:
    """The model, with the weights that lie in files beside it."""
    if not path.is_remote:
        return onnx.load(path.text)
    model = onnx.load_from_string(path.read())
    files: dict[str, bytes] = {}
    for tensor in filter(uses_external_data, parts_of(model, onnx.TensorProto)):
        where = ExternalDataInfo(tensor)
        name = PurePosixPath(where.location)
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"its weights, {where.location!r}, lie outside its folder.")
        if where.location not in files:
            files[where.location] = (path.parent / str(name)).existing("weights").read()
        start = where.offset or 0
        stop = start + where.length if where.length else None
        tensor.raw_data = files[where.location][start:stop]
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


class _Runner:
    """Users' pickles name this class, and hold the names of the outputs that it is called with."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[object, ...]:
        return _Runner, (self._content,)

    @cached_property
    def session(self) -> Any:
        return open_session(self._content)

    @cached_property
    def notes(self) -> Notes:
        return Notes.of(onnx.load_from_string(self._content))

    @cached_property
    def _keys(self) -> dict[str, tuple[Value, ...] | None]:
        """For each ZipMap output, its classes in the graph's order. onnxruntime sorts them."""
        graph = onnx.load_from_string(self._content).graph
        nodes = {each.name: zip_map_of(graph, each.name) for each in graph.output}
        return {name: listed(node, "classlabels") for name, node in nodes.items() if node}

    def answers_and_scores(self) -> tuple[list[str], list[str]]:
        if self.notes.scores is not None:
            return [], [self.notes.scores]
        outputs = self.session.get_outputs()
        scores = [each.name for each in outputs if re.search("float|double", each.type)]
        # skl2onnx gives a label of floats where the classes are floats.
        answers = [each.name for each in outputs if each.name not in scores or "label" in each.name]
        scores = [name for name in scores if name not in answers]
        if not answers and any(each.shape[1:] not in ([], [1]) for each in outputs):
            scores = scores[:1]
        return answers, scores

    def __call__(self, outputs: list[str], rows: Any) -> Any:
        """The named outputs, side by side."""
        inputs = self.session.get_inputs()
        feeds = {each.name: _cast(self._values(rows, each), each) for each in inputs}
        fixed = inputs[0].shape[0] if inputs[0].shape else None
        if not isinstance(fixed, int):
            return self._run(outputs, feeds)
        # The file was exported for one batch size, so the last batch is filled up with repeats.
        batches = np.resize(np.arange(len(rows)), (-(-len(rows) // fixed), fixed))
        results = [self._run(outputs, {k: v[batch] for k, v in feeds.items()}) for batch in batches]
        return np.concatenate(results)[: len(rows)]

    def _values(self, rows: Any, port: Any) -> Any:
        if self.notes.columns:
            return rows[:, self.notes.columns[port.name]]
        if len(self.session.get_inputs()) == 1:
            return rows
        column = rows[input_column(rows, port.name)].to_numpy()
        return column.reshape(-1, *[1] * (len(port.shape) - 1))

    def _run(self, outputs: list[str], feeds: dict[str, Any]) -> Any:
        columns = []
        for name, result in zip(outputs, self.session.run(outputs, feeds), strict=True):
            values = result
            if isinstance(result, list):  # A ZipMap gives each row a dictionary, by class.
                keys = self._keys.get(name)
                values = np.array([[row[key] for key in keys or row] for row in result])
            columns.append(values.reshape(len(np.atleast_1d(values)), -1))
        return np.column_stack(columns)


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
