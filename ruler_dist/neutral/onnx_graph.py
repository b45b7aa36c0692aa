"""A wrapper around an ONNX file, as one ONNX file with the same inputs.

The original graph is the body of a Scan over the settings, so it keeps its own batch size.
"""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, version_converter

from ruler_dist.config.schema import Feature, Value
from ruler_dist.core.errors import InputError
from ruler_dist.models.onnx_files import input_column, outputs_of
from ruler_dist.models.scorer import Scorer
from ruler_dist.networks.encoding import Encoding
from ruler_dist.neutral.onnx_correction import corrected
from ruler_dist.neutral.onnx_nodes import DOUBLE, INT64, STRING, Graph
from ruler_dist.neutral.score import PREFIX, NeutralScore, encoded_settings

_LEAST_OPSET = 13


def wrap_onnx(
    scorer: Scorer, score: NeutralScore, encoding: Encoding, classes: Sequence[Value]
) -> bytes:
    """Its outputs are ``label`` and ``probabilities`` or, without classes, ``prediction``."""
    model = onnx.load_from_string(cast(bytes, scorer.box.file))
    if max(each.version for each in model.opset_import if not each.domain) < _LEAST_OPSET:
        model = version_converter.convert_version(model, _LEAST_OPSET)
    constants = {each.name for each in model.graph.initializer}
    ports = [each for each in model.graph.input if each.name not in constants]
    outer, body = Graph("neutral."), Graph("setting.")
    if scorer.box.encodes_itself:
        encoding = Encoding.of({name: Feature(type="real") for name in score.variants.domain.names})
    vary = _vary_columns if len(ports) > 1 else _vary_matrix
    rows, varied = vary(outer, body, ports, scorer.own if len(ports) > 1 else encoding, score)
    for port in ports:
        body("Identity", varied.get(port.name, port.name), name=PREFIX + port.name)
    original = compose.add_prefix_graph(model.graph, PREFIX)
    body.nodes += original.node
    results = _read_outputs(body, original, scorer, len(classes))
    scanned = [f"neutral.{name}" for name in ("scores", "votes")]
    step = helper.make_tensor_value_info("setting", INT64, [])
    outputs = [helper.make_tensor_value_info(name, DOUBLE, None) for name in results]
    inner = helper.make_graph(body.nodes, "setting", [step], outputs, original.initializer)
    steps = outer("Identity", np.arange(len(score.table)))
    outer.nodes.append(helper.make_node("Scan", [steps], scanned, body=inner, num_scan_inputs=1))
    kind = _decide(outer, score, rows, scanned, classes, keeps_votes=scorer.places is not None)
    described = [
        helper.make_tensor_value_info("label", kind, [None]),
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, len(classes)]),
    ]
    if not classes:
        described = [helper.make_tensor_value_info("prediction", kind, [None, 1])]
    opsets = {"ai.onnx.ml": 1} | {each.domain: each.version for each in model.opset_import}
    wrapped = helper.make_model(
        helper.make_graph(outer.nodes, "neutral", ports, described),
        opset_imports=list(itertools.starmap(helper.make_opsetid, opsets.items())),
        ir_version=max(7, model.ir_version),
        functions=model.functions,
    )
    return cast(bytes, wrapped.SerializeToString())


def _moves(graph: Graph, rows: str, link: Any) -> str:
    """Which rows hold one of a link's values, as a column."""
    place = graph.place_in(
        graph("Gather", rows, [link.feature], axis=1), DOUBLE, np.unique(link.effects).tolist()
    )
    return graph("Greater", place, -0.5)


def _vary_matrix(
    outer: Graph, body: Graph, ports: list[Any], encoding: Any, score: NeutralScore
) -> tuple[str, dict[str, str]]:
    """The rows that the input stands for, and the input under the body's setting."""
    name, kind = ports[0].name, ports[0].type.tensor_type.elem_type
    matrix, offset, logged, whole = encoding.inverse(score.variants.domain)
    rows = outer("Cast", name, to=DOUBLE)
    rows = outer("Add", outer("MatMul", _absent_as_large(outer, rows), matrix), offset)
    rows = outer(
        "Where", logged, outer.signed(lambda x: outer("Sub", outer("Exp", x), 1.0), rows), rows
    )
    rows = outer("Where", whole, outer("Round", rows), rows)
    settings, masks = encoded_settings(score, encoding)
    moves = outer("Identity", masks[0])
    for link, mask in zip(score.variants.links, masks[1:], strict=True):
        moves = outer("Or", moves, outer("And", _moves(outer, rows, link), mask))
    setting = body("Cast", body("Gather", settings.astype(np.float64), "setting"), to=kind)
    return rows, {name: body("Where", moves, setting, name)}


def _vary_columns(
    outer: Graph, body: Graph, ports: list[Any], own: Any, score: NeutralScore
) -> tuple[str, dict[str, str]]:
    """The same, for a file that has an input for each column."""
    variants, domain = score.variants, score.variants.domain
    settings = np.tile(domain.low, (len(score.table), 1))
    settings[:, variants.varying] = score.table
    frame = own.frame(settings)
    by_name = {str(input_column(frame, port.name)): port for port in ports}
    zeros = outer(
        "Cast",
        outer("Mul", outer.place_in(ports[0].name, ports[0].type.tensor_type.elem_type, [0]), 0.0),
        to=DOUBLE,
    )
    columns = []
    for axis in domain.axes:
        if axis.feature.columns is not None and (score.correction or variants.links):
            raise InputError(
                "bad_model", f"A wrapper cannot read {axis.name!r} from several inputs."
            )
        if (port := by_name.get(axis.name)) is None:
            columns.append(zeros)
        elif axis.feature.values is None:
            columns.append(
                _absent_as_large(outer, outer("Cast", outer.column(port.name), to=DOUBLE))
            )
        else:
            columns.append(
                outer.place_in(port.name, port.type.tensor_type.elem_type, axis.feature.values)
            )
    rows, varied = outer("Concat", *columns, axis=1), {}
    links = {link.feature: link for link in variants.links}
    for place in variants.varying:
        for name in (
            n for n in domain.axes[place].feature.columns or [domain.names[place]] if n in by_name
        ):
            port, values = by_name[name], frame[input_column(frame, by_name[name].name)].to_numpy()
            kind = port.type.tensor_type.elem_type
            values = (
                values.astype(str).astype(object)
                if kind == STRING
                else values.astype(helper.tensor_dtype_to_np_dtype(kind))
            )
            setting = body("Expand", body("Gather", values, "setting"), body("Shape", port.name))
            if place in links:
                moves = body("Reshape", _moves(outer, rows, links[place]), body("Shape", port.name))
                setting = body("Where", moves, setting, port.name)
            varied[port.name] = setting
    return rows, varied


def _absent_as_large(graph: Graph, values: str) -> str:
    """A correction bounds its inputs, so this stands for a missing number as ABSENT does."""
    return graph("Where", graph("IsNaN", graph("Cast", values, to=TensorProto.FLOAT)), 1e30, values)


def _read_outputs(body: Graph, original: Any, scorer: Scorer, classes: int) -> list[str]:
    """Each class's probability, and the model's own vote for it, as (rows, classes)."""
    maps = {n.output[0]: n.input[0] for n in original.node if n.op_type == "ZipMap"}
    answers, scores = (
        [PREFIX + name for name in each] for each in outputs_of(cast(bytes, scorer.box.file))
    )
    kinds = {each.name: each.type.tensor_type.elem_type for each in original.output}
    if scorer.places is not None:
        is_text = kinds[answers[0]] == STRING
        known = [each for each in scorer.places if is_text or each not in ("false", "true")]
        answer = body.place_in(answers[0], kinds[answers[0]], known)
        votes = np.eye(classes)[[scorer.places[each] for each in known]]
        voted = body("Gather", votes, body("Cast", body("Reshape", answer, [-1]), to=INT64))
        if scorer.scores is None:
            return [body("Identity", voted), voted]
    parts = [body("Flatten", body("Cast", maps.get(name, name), to=DOUBLE)) for name in scores]
    found = body("Concat", *parts, axis=1)
    if not classes:
        return [found, body("Identity", found)]
    found = found if scorer.order is None else body("Gather", found, scorer.order, axis=1)
    # One column stands for the second of two classes, so a first goes before it.
    first = body("Sub", 1.0, found) if scorer.probabilities else body("Mul", found, 0.0)
    found = body("Slice", body("Concat", first, found, axis=1), [-classes], [2**62], [1])
    found = found if scorer.probabilities else body("Softmax", found, axis=1)
    return [found, body("Identity", found) if scorer.places is None else voted]


def _decide(
    graph: Graph,
    score: NeutralScore,
    rows: str,
    scanned: list[str],
    classes: Sequence[Value],
    *,
    keeps_votes: bool,
) -> int:
    """Add the outputs, and return the type of the label."""
    size = len(classes)
    mean, votes = (
        graph("MatMul", graph("Transpose", each, perm=[1, 2, 0]), score.weights) for each in scanned
    )
    logits = graph("Log", graph("Max", mean, 1e-300)) if size else mean
    if size:
        centring = np.array([[-1.0], [1]]) if size == 2 else np.eye(size) - 1 / size
        logits = graph("MatMul", logits, centring)
    logits = corrected(graph, score, rows, logits)
    if not size:
        graph("Cast", logits, to=TensorProto.FLOAT, name="prediction")
        return TensorProto.FLOAT
    if size == 2:
        logits = graph("MatMul", logits, np.array([[0.0, 1]]))
    graph("Cast", graph("Softmax", logits, axis=1), to=TensorProto.FLOAT, name="probabilities")
    ranks = graph("Add", logits, np.array([score.task.cut, 0.0])) if size == 2 else logits
    if keeps_votes and score.averaging.correction is None:
        agreed = graph("Greater", votes, 1 - score.weights.min() / 2)
        ranks = graph("Where", agreed, 1e300, ranks)
    is_text = isinstance(classes[0], str)
    labels = np.array(classes, object if is_text else None)
    graph("Gather", labels, graph("ArgMax", ranks, axis=1, keepdims=0), name="label")
    return STRING if is_text else helper.np_dtype_to_tensor_dtype(labels.dtype)
