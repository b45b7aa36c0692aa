"""An ONNX wrapper's inputs: read back into rows, and replaced by each setting's values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ruler_dist.config.schema import Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.spelling import spell
from ruler_dist.data.frames.building import Frames
from ruler_dist.domain.axes import ABSENT, Axis, Domain
from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.domain.fills import MISSING
from ruler_dist.models.onnx.files import input_column
from ruler_dist.models.wrapper.onnx.nodes import DOUBLE, STRING, Graph, array_of, kind_of
from ruler_dist.models.wrapper.score import NeutralScore, encoded_settings

# A tensor of text has no missing value. These are what Python's marks for one become in it.
_MISSING_TEXTS = "", "None", "nan", "<NA>"


@dataclass(frozen=True)
class Loop:
    """The ``outer`` graph runs once, and the ``body`` once for each setting, numbered ``step``."""

    outer: Graph
    body: Graph
    step: str


@dataclass(frozen=True)
class Inputs:
    """The ``rows`` in the outer graph, and what the original gets for each input in the body."""

    rows: str
    varied: dict[str, str]


def vary_matrix(
    loop: Loop,
    ports: Sequence[onnx.ValueInfoProto],
    columns: dict[str, list[int]],
    encoding: Encoding,
    score: NeutralScore,
) -> Inputs:
    """For a file that takes the encoded matrix: whole, or some ``columns`` in each input."""
    outer, body, domain = loop.outer, loop.body, score.variants.domain
    columns = columns or {ports[0].name: list(range(encoding.width))}
    given = [column for port in ports for column in columns[port.name]]
    parts = [outer("Cast", port.name, to=DOUBLE) for port in ports]
    matrix = outer("Concat", *parts, axis=1)
    matrix = outer("Gather", matrix, [*map(given.index, range(encoding.width))], axis=1)

    rows, gaps = _decoded(outer, matrix, encoding, domain)
    rows = outer("Where", gaps, np.array([*map(_stand_in, domain.axes)], np.float64), rows)
    has_fill = np.array([axis.fill is not None for axis in domain.axes])
    fills = encoding.encode(np.array([[axis.fill or 0 for axis in domain.axes]], np.float64))
    is_filled = outer("Gather", outer("And", gaps, has_fill), encoding.source, axis=1)
    matrix = outer("Where", is_filled, fills, matrix)

    settings, masks = encoded_settings(score, encoding)
    moves = outer("Identity", masks[0])
    for link, mask in zip(score.variants.links, masks[1:], strict=True):
        moves = outer("Or", moves, outer("And", _follows(outer, rows, link), mask))
    matrix = body("Where", moves, body("Gather", settings.astype(np.float64), loop.step), matrix)
    varied = {
        port.name: body(
            "Cast", body("Gather", matrix, columns[port.name], axis=1), to=kind_of(port)
        )
        for port in ports
    }
    return Inputs(rows, varied)


def _decoded(graph: Graph, matrix: str, encoding: Encoding, domain: Domain) -> tuple[str, str]:
    """The rows that an encoded matrix stands for, and where they are missing or unseen."""
    factors, offset, logged, whole = encoding.inverse(domain)
    is_nan = graph.is_nan(matrix)
    known = graph("Where", is_nan, 0.0, matrix)
    rows = graph("Add", graph("MatMul", known, factors), offset)
    rows = graph(
        "Where", logged, graph.signed(lambda x: graph("Sub", graph("Exp", x), 1.0), rows), rows
    )
    # Scaling in float32 leaves a whole number slightly off. A real fraction must stay.
    rounded = graph("Round", rows)
    is_near = graph("Less", graph("Abs", graph("Sub", rows, rounded)), 0.01)
    rows = graph("Where", graph("And", is_near, whole), rounded, rows)

    belongs = (encoding.source[:, None] == np.arange(len(domain.axes))).astype(np.float64)
    has_nan = graph("Greater", graph("MatMul", graph("Cast", is_nan, to=DOUBLE), belongs), 0.0)
    # All zeros is an unseen value only where each value has a column.
    is_complete = (encoding.hot != NOT_HOT) @ belongs == domain.sizes
    none_hot = graph("And", graph("Equal", graph("MatMul", known, belongs), 0.0), is_complete)
    outside = graph("Or", graph("Less", rows, domain.low), graph("Greater", rows, domain.high))
    unseen = graph("Or", none_hot, graph("And", outside, ~domain.is_number))
    return rows, graph("Or", has_nan, unseen)


def vary_columns(
    loop: Loop, ports: Sequence[onnx.ValueInfoProto], frames: Frames, score: NeutralScore
) -> Inputs:
    """For a file that has an input for each column."""
    outer, body = loop.outer, loop.body
    variants, domain = score.variants, score.variants.domain
    usual = [axis.low if axis.fill is None else axis.fill for axis in domain.axes]
    table = np.tile(np.array(usual, np.float64), (len(score.table), 1))
    fills = frames(table[:1])
    table[:, variants.varying] = score.table
    settings = frames(table)
    by_column = {str(input_column(settings, port.name)): port for port in ports}
    ports_of = [
        [by_column[name] for name in axis.feature.columns or [axis.name] if name in by_column]
        for axis in domain.axes
    ]

    def values_for(frame: Any, port: onnx.ValueInfoProto) -> Any:
        return array_of(frame[input_column(frame, port.name)].to_numpy(), kind_of(port))

    def replace(graph: Graph, port: onnx.ValueInfoProto, which: str, value: Any) -> None:
        which = graph("Reshape", which, graph("Shape", port.name))
        varied[port.name] = graph.where(which, value, varied[port.name], kind_of(port))

    varied = {port.name: port.name for port in ports}
    shape = outer("Shape", outer.column(ports[0].name))
    columns = []
    for axis, axis_ports in zip(domain.axes, ports_of, strict=True):
        if len(axis_ports) < len(axis.feature.columns or [axis.name]):
            _check_unread(axis, score)
            columns.append(outer("Expand", float(axis.low), shape))
            continue
        column, gaps = _read_feature(outer, axis, axis_ports)
        # Without a fill, a value that is missing or unseen reaches the model as it is.
        is_filled = axis.feature.fill not in (None, MISSING)
        if is_filled:
            for port in axis_ports:
                replace(outer, port, gaps, values_for(fills, port))
        stand_in = _stand_in(axis) if is_filled or axis.categories is None else axis.high + 1
        columns.append(outer("Where", gaps, float(stand_in), column))
    rows = outer("Concat", *columns, axis=1)

    links = {link.feature: link for link in variants.links}
    for index in variants.varying:
        for port in ports_of[index]:
            value = body("Gather", values_for(settings, port), loop.step)
            if index in links:
                replace(body, port, _follows(outer, rows, links[index]), value)
            else:
                varied[port.name] = body("Expand", value, body("Shape", port.name))
    return Inputs(rows, varied)


def _read_feature(
    graph: Graph, axis: Axis, ports: Sequence[onnx.ValueInfoProto]
) -> tuple[str, str]:
    """A feature's column of the rows, and which of its values are missing or unseen."""
    if axis.feature.columns is not None:
        parts = [graph("Cast", graph.column(port.name), to=DOUBLE) for port in ports]
        from_one = np.array(axis.stored_indices, np.float64)[:, None] + 1
        indices = graph("Sub", graph("MatMul", graph("Concat", *parts, axis=1), from_one), 1.0)
        dropped = min({*range(axis.size)} - {*axis.stored_indices}, default=-1)
        indices = graph("Where", graph("Less", indices, 0.0), float(dropped), indices)
        return indices, graph("Less", indices, 0.0)
    name, kind, values = ports[0].name, kind_of(ports[0]), axis.feature.values
    if values is None:
        numbers = graph("Cast", graph.column(name), to=DOUBLE)
        return numbers, graph.is_nan(numbers)
    if kind == STRING:
        indices = graph.index_of(name, kind, _spellings(axis, values))
    else:
        indices = graph.index_of(name, kind, _numbers(values))
        if MISSING in values:
            is_missing = graph.is_nan(graph.column(name))
            indices = graph("Where", is_missing, float(values.index(MISSING)), indices)
    return indices, graph("Less", indices, 0.0)


def _spellings(axis: Axis, values: Sequence[Value]) -> dict[str, int]:
    """The index of each value, also under its usual other spellings: ONNX cannot fold a text."""
    indices = dict.fromkeys(_MISSING_TEXTS, values.index(MISSING)) if MISSING in values else {}
    for value in values:
        text = spell(value).strip().removesuffix(".")
        for cased in (text, text.lower(), text.upper(), text.title()):
            for spelling in (spell(value), cased, f"{cased}.", f" {cased}", f"{cased} "):
                if (index := axis.number(spelling)) is not None:
                    indices[spelling] = int(index)
    return indices


def _numbers(values: Sequence[Value]) -> dict[float, int]:
    """The index of each value that an input of numbers can hold."""
    indices = {}
    for index, value in enumerate(values):
        with suppress(ValueError):
            indices[float({"false": 0, "true": 1}.get(spell(value).lower(), value))] = index
    return indices


def _stand_in(axis: Axis) -> float:
    """What a row holds for a value that is missing or unseen."""
    if axis.fill is not None:
        return axis.fill
    return ABSENT if axis.categories is None else axis.high + 1


def _follows(graph: Graph, rows: str, link: Any) -> str:
    """Which rows hold one of a link's values, as a column."""
    values = graph("Gather", rows, [link.feature], axis=1)
    index = graph.index_of(values, DOUBLE, dict.fromkeys(link.effects.tolist(), 0))
    return graph("Equal", index, 0.0)


def _check_unread(axis: Axis, score: NeutralScore) -> None:
    correction = score.averaging.correction
    if correction is not None and axis.name in correction.reads:
        raise InputError(
            "bad_model",
            f"The run's correction reads {axis.name!r}, which is no input of the ONNX file. "
            f"Repair it again with features.{axis.name}.input = false.",
        )
