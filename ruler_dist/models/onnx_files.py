"""An ONNX classifier, as torch or skl2onnx writes one, run by onnxruntime."""

import hashlib
from functools import cached_property
from typing import Any

import numpy as np

from ruler_dist.data.cells import find_column
from ruler_dist.errors import InputError
from ruler_dist.models.opaque import Box
from ruler_dist.storage import Location

_TYPES = {"float": np.float32, "double": np.float64, "string": object}
_STANDALONE = ["prediction", "probabilities"]


def open_onnx(path: Location) -> Box:
    """One input takes the encoded matrix. Several take the columns of their names."""
    import onnx

    if not path.is_file():
        raise InputError("missing_file", f"There is no model file at {path}. Check the path.")
    try:
        # Loading by path also takes in weights that lie in a file beside it.
        content = path.read() if path.is_remote else onnx.load(path.text).SerializeToString()
        runner = _Runner(content)
        inputs, outputs = runner.session.get_inputs(), runner.session.get_outputs()
    except Exception as error:  # Each library has errors of its own.
        raise InputError("bad_model", f"Cannot read {path} as an ONNX model: {error}") from error
    labels = [
        tuple(text.decode() for text in attribute.strings) or tuple(attribute.ints)
        for node in onnx.load_from_string(content).graph.node
        for attribute in node.attribute
        if attribute.name.startswith("classlabels")
    ]
    return Box(
        runner,
        reads_columns=len(inputs) > 1,
        gives_probabilities="probabilit" in runner.output,
        classes=labels[0] if labels else None,
        encodes_itself=[each.name for each in outputs] == _STANDALONE,
        digest=hashlib.sha256(content).digest(),
    )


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

    @cached_property
    def output(self) -> str:
        """The first that holds scores or, where none does, the answer."""
        outputs = self.session.get_outputs()
        scores = (each for each in outputs if "float" in each.type or "double" in each.type)
        return str(next(scores, outputs[0]).name)

    def __call__(self, rows: Any) -> Any:
        inputs, feeds = self.session.get_inputs(), {}
        for each in inputs:
            values = rows
            if len(inputs) > 1:
                column = rows[find_column(rows.schema, each.name, "[features]")]
                values = column.to_numpy().reshape(-1, *[1] * (len(each.shape) - 1))
            kind = each.type.removeprefix("tensor(").removesuffix(")")
            feeds[each.name] = values.astype(_TYPES.get(kind, kind))
        fixed = inputs[0].shape[0]
        if not isinstance(fixed, int):
            return self._run(feeds)
        # The file was exported for one batch size, so the last batch is filled up with repeats.
        batches = np.resize(np.arange(len(rows)), (-(-len(rows) // fixed), fixed))
        scores = [self._run({k: v[batch] for k, v in feeds.items()}) for batch in batches]
        return np.concatenate(scores)[: len(rows)]

    def _run(self, feeds: dict[str, Any]) -> Any:
        (scores,) = self.session.run([self.output], feeds)
        if isinstance(scores, list):  # A ZipMap gives each row a dict, by class.
            return np.array([list(row.values()) for row in scores])
        return np.atleast_1d(scores)
