"""A wrapper around an ONNX file, as one ONNX file with the same inputs and outputs.

The original graph is the body of a Scan over the settings, so it keeps its own batch size.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import onnx
from onnx import TensorProto, helper

from ruler_dist.config.schema import Feature, Value
from ruler_dist.core.arrays import Array
from ruler_dist.core.errors import InputError
from ruler_dist.domain.axes import Lookup
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.variants import trial_rows
from ruler_dist.models.functions.caller import Caller
from ruler_dist.models.onnx.files import outputs_of
from ruler_dist.models.onnx.layout import Notes
from ruler_dist.models.wrapper.onnx.correction import corrected
from ruler_dist.models.wrapper.onnx.inputs import Loop, vary_columns, vary_matrix
from ruler_dist.models.wrapper.onnx.nodes import DOUBLE, INT64, STRING, Graph, array_of, kind_of
from ruler_dist.models.wrapper.onnx.original import Original
from ruler_dist.models.wrapper.score import NeutralScore


def wrap_onnx(
    caller: Caller, score: NeutralScore, encoding: Encoding, classes: Sequence[Value]
) -> bytes:
    """The content of the file. A regression has no ``classes``."""
    return _Writer(caller, score, classes).write(encoding)


def described_outputs(caller: Caller, threshold: object) -> dict[str, object]:
    """The file's outputs, for its JSON. Where one is a label, the threshold is built in."""
    content = cast(bytes, caller.box.file)
    names = [each.name for each in onnx.load_from_string(content).graph.output]
    return {"outputs": names, "threshold": None if outputs_of(content)[0] else threshold}


class _Writer:
    def __init__(self, caller: Caller, score: NeutralScore, classes: Sequence[Value]) -> None:
        content = cast(bytes, caller.box.file)
        self.caller, self.score, self.classes = caller, score, classes
        self.original = original = Original.of(content)
        self.outer = Graph(f"{original.prefix}outer.")
        self.body = Graph(f"{original.prefix}body.")
        self.kinds = {port.name: kind_of(port) or TensorProto.FLOAT for port in original.outputs}
        answers, scores = outputs_of(content)
        #: The output that holds the label, and those that hold the scores.
        self.label = answers[0] if answers and classes else None
        self.scores = scores if classes else answers[:1] or scores
        if caller.scores is None:
            self.scores = []
        self._returned: list[onnx.ValueInfoProto] = []
        self._after_loop = Graph(f"{original.prefix}mean.")

    def write(self, encoding: Encoding) -> bytes:
        original, model = self.original, self.original.model
        loop = Loop(self.outer, self.body, f"{original.prefix}step")
        if self.caller.box.encodes_itself:
            names = self.score.variants.domain.names
            encoding = Encoding.of({name: Feature(type="real") for name in names})
        if self.caller.frames is not None:
            inputs = vary_columns(loop, original.inputs, self.caller.frames, self.score)
        else:
            columns = Notes.of(model).columns
            inputs = vary_matrix(loop, original.inputs, columns, encoding, self.score)
        for name, varied in inputs.varied.items():
            self.body("Identity", varied, name=original.inner(name))
        self.body.nodes += model.graph.node
        self._add_outputs(inputs.rows)

        step = helper.make_tensor_value_info(loop.step, INT64, [])
        body = helper.make_graph(self.body.nodes, "setting", [step], self._returned)
        steps = self.outer("Identity", np.arange(len(self.score.table)))
        stacks = [f"{each.name}.stack" for each in self._returned]
        scan = helper.make_node("Scan", [steps], stacks, body=body, num_scan_inputs=1)
        graph = helper.make_graph(
            [*self.outer.nodes, scan, *self._after_loop.nodes],
            "neutral",
            original.inputs,
            original.outputs,
            model.graph.initializer,
            sparse_initializer=model.graph.sparse_initializer,
        )
        wrapped = helper.make_model(
            graph,
            opset_imports=model.opset_import,
            ir_version=max(7, model.ir_version),
            functions=model.functions,
        )
        wrapped.metadata_props.extend(model.metadata_props)
        return cast(bytes, wrapped.SerializeToString())

    def _stacked(self, value: str, kind: int, axes: int) -> str:
        """A value of the body under each setting, on a new first axis.

        onnxruntime must be told its number of ``axes``: it cannot infer those of a forest's.
        """
        returned = self.body("Identity", value)
        self._returned.append(helper.make_tensor_value_info(returned, kind, [None] * axes))
        return f"{returned}.stack"

    def _mean(self, value: str) -> str:
        """The weighted mean over the settings of a matrix of the body."""
        graph = self._after_loop
        by_setting = graph("Transpose", self._stacked(value, DOUBLE, 2), perm=[1, 2, 0])
        return graph("MatMul", by_setting, self.score.weights)

    def _add_outputs(self, rows: str) -> None:
        graph, size = self._after_loop, len(self.classes)
        votes = None if self.caller.class_indices is None else self._mean(self._votes())
        logits = self._mean(self._read_scores()) if self.scores else cast(str, votes)
        if size:
            centring = np.array([[-1.0], [1]]) if size == 2 else np.eye(size) - 1 / size
            logits = graph("MatMul", graph("Log", graph("Max", logits, 1e-300)), centring)
        logits = corrected(graph, self.score, rows, logits)
        if size == 2:
            logits = graph("MatMul", logits, np.array([[-0.5, 0.5]]))

        results = self._score_outputs(logits)
        if self.label is not None:
            results[self.label] = self._label_output(logits, votes)
        results = {name: self._like_original(name, each) for name, each in results.items()}
        repaired = {self.original.tensors[name]: each for name, each in results.items()}
        for port in self.original.outputs:
            result = results.get(port.name) or self._other_output(port, repaired)
            if (zip_map := self.original.zip_maps.get(port.name)) is None:
                graph("Identity", result, name=port.name)
            else:
                graph("ZipMap", result, name=port.name)
                graph.nodes[-1].attribute.extend(zip_map.attribute)

    def _votes(self) -> str:
        """In the body, 1 for the class that the original answers: (rows, classes)."""
        body, name = self.body, cast(str, self.label)
        indices = {label: index for index, label in enumerate(self._labels().tolist())}
        answer = body.index_of(self.original.tensors[name], self.kinds[name], indices)
        return body("Cast", body("Equal", answer, np.arange(len(indices), dtype=float)), to=DOUBLE)

    def _read_scores(self) -> str:
        """In the body, each class's probability or a regression's output: (rows, outputs)."""
        body, caller = self.body, self.caller
        parts = [body("Cast", self.original.tensors[name], to=DOUBLE) for name in self.scores]
        found = body("Concat", *(body("Flatten", part) for part in parts), axis=1)
        if not self.classes:
            return found
        if self._score_columns() == 1:  # It stands for the second of two classes.
            first = body("Sub", 1.0, found) if caller.probabilities else body("Mul", found, 0.0)
            found = body("Concat", first, found, axis=1)
        if caller.order is not None:
            found = body("Gather", found, caller.order, axis=1)
        # Caller.logits has the same floor.
        return body("Max", found, 1e-30) if caller.probabilities else body("Softmax", found, axis=1)

    def _score_outputs(self, logits: str) -> dict[str, str]:
        """The neutral score in the original's form: probabilities or logits, and in its order."""
        graph, caller, found = self._after_loop, self.caller, logits
        if not self.scores:
            return {}
        if self.classes and caller.probabilities:
            found = graph("Softmax", logits, axis=1)
        if caller.order is not None:
            found = graph("Gather", found, np.argsort(caller.order), axis=1)
        if self.classes and self._score_columns() == 1:
            second = [[0.0], [1]] if caller.probabilities else [[-1.0], [1]]
            found = graph("MatMul", found, second)
        if len(self.scores) == 1:
            return {self.scores[0]: found}
        results, start = {}, graph("Identity", [0])
        for name in self.scores:
            shape = graph("Shape", graph("Flatten", self._at_usual_setting(name)))
            stop = graph("Add", start, graph("Gather", shape, [1]))
            results[name] = graph("Slice", found, start, stop, [1])
            start = stop
        return results

    def _label_output(self, logits: str, votes: str | None) -> str:
        graph, ranks = self._after_loop, logits
        if len(self.classes) == 2:
            ranks = graph("Add", logits, np.array([self.score.task.cut, 0.0]))
        if votes is not None and self.score.averaging.correction is None:
            # Where all settings agree, the original's own answer stands.
            agreed = graph("Greater", votes, 1 - self.score.weights.min() / 2)
            ranks = graph("Where", agreed, 1e300, ranks)
        return graph("Gather", self._labels(), graph("ArgMax", ranks, axis=1, keepdims=0))

    def _like_original(self, name: str, value: str) -> str:
        """In the type and the shape of one of the original's outputs."""
        graph = self._after_loop
        shapes = self._stacked(self.body("Shape", self.original.tensors[name]), INT64, 1)
        if self.kinds[name] != STRING:
            value = graph("Cast", value, to=self.kinds[name])
        return graph("Reshape", value, graph("Gather", shapes, 0))

    def _other_output(self, port: onnx.ValueInfoProto, repaired: dict[str, str]) -> str:
        """One that follows from the label or the scores follows from the neutral ones.

        Any other, such as a hidden layer, is the original's under the setting of most weight.
        """
        graph, tensor = self._after_loop, self.original.tensors[port.name]
        nodes = self.original.nodes_behind(tensor, set(repaired))
        if nodes is None or any(a.HasField("g") for node in nodes for a in node.attribute):
            if not kind_of(port) and port.name not in self.original.zip_maps:
                raise InputError("bad_model", f"The file's output {port.name!r} is no tensor.")
            return self._at_usual_setting(port.name)
        names = dict(repaired)
        for node in nodes:
            names |= {name: f"{name}.for.{port.name}" for name in node.output if name}
            copy = onnx.NodeProto()
            copy.CopyFrom(node)
            copy.ClearField("name")
            copy.input[:] = [names.get(name, name) for name in node.input]
            copy.output[:] = [names.get(name, name) for name in node.output]
            graph.nodes.append(copy)
        return names.get(tensor, tensor)

    def _at_usual_setting(self, name: str) -> str:
        flat = self.body("Reshape", self.original.tensors[name], [-1])
        stack = self._stacked(flat, self.kinds[name], 1)
        usual = self._after_loop("Gather", stack, int(self.score.weights.argmax()))
        return self._like_original(name, usual)

    def _trial(self) -> Array:
        variants = self.score.variants
        return without_gaps(trial_rows(variants), variants.domain)

    def _score_columns(self) -> int:
        assert self.caller.scores is not None
        return int(self.caller.ask(self.caller.scores, self._trial()[:1]).shape[1])

    def _labels(self) -> Array:
        """What the original answers for each class, which the data may spell otherwise."""
        box, kind = self.caller.box, self.kinds[cast(str, self.label)]
        answers = box.classes or {*self.caller.ask(box.call, self._trial())[:, 0].tolist()}
        by_index = {Lookup(self.classes).find(answer): answer for answer in answers}
        if None in by_index:  # It answers 0, 1 and so on, and the data has the names.
            return array_of(range(len(self.classes)), kind)
        return array_of([by_index.get(n, each) for n, each in enumerate(self.classes)], kind)
