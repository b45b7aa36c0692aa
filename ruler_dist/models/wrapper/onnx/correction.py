"""A wrapper's correction as ONNX nodes. They compute what ``Correction.apply`` does."""

from collections.abc import Mapping

import numpy as np

from ruler_dist.core.arrays import Array
from ruler_dist.domain.correction import LARGEST_LOG_ODDS, Correction, halvings
from ruler_dist.domain.encoding import NOT_HOT
from ruler_dist.models.wrapper.onnx.nodes import DOUBLE, INT64, Graph
from ruler_dist.models.wrapper.score import NeutralScore

Arrays = Mapping[str, Array]


def corrected(graph: Graph, score: NeutralScore, rows: str, logits: str) -> str:
    """From the averaged ``logits``, (rows, outputs), and the ``rows``, (rows, features).

    Both are float64. A missing number is ABSENT, and an unseen category comes after the last.
    """
    correction = score.averaging.correction
    if correction is None:
        return logits
    shift = _shift(graph, correction, score.correction, rows)
    logits = _within(graph, logits, correction.limit)
    if correction.multiplies:
        return graph("Mul", logits, graph("Exp", shift))
    return graph("Add", logits, shift)


def _shift(graph: Graph, correction: Correction, arrays: Arrays, rows: str) -> str:
    tables = [_look_up(graph, arrays, number, rows) for number in range(len(correction.tables))]
    inputs = graph("Concat", _columns(graph, arrays, rows), *tables, axis=1)
    amounts = _through(graph, inputs, arrays, "", len(correction.layers))
    if not correction.propensity:
        return amounts
    amounts = graph("Add", _within(graph, amounts, correction.bound), arrays["steps"])
    log_odds = _through(graph, inputs, arrays, "propensity_", len(correction.propensity))
    odds_against = graph("Exp", graph("Neg", _within(graph, log_odds, LARGEST_LOG_ODDS)))
    propensities = graph("Div", 1.0, graph("Add", odds_against, 1.0))
    terms = graph("Mul", amounts, graph("Sub", propensities, arrays["shares"]))
    total = graph("MatMul", terms, np.ones((len(correction.steps), 1)))
    return graph("Mul", graph("Add", total, float(correction.offset)), arrays["direction"])


def _columns(graph: Graph, arrays: Arrays, rows: str) -> str:
    values = graph("Gather", rows, arrays["source"], axis=1)
    values = graph("Min", graph("Max", values, arrays["low"]), arrays["high"])
    logs = graph.signed(lambda x: graph("Log", graph("Add", x, 1.0)), values)
    numbers = graph("Where", arrays["logged"] > 0, logs, values)
    scaled = graph("Div", graph("Sub", numbers, arrays["mean"]), arrays["scale"])
    hot = graph("Cast", graph("Equal", values, arrays["hot"]), to=DOUBLE)
    return graph("Where", arrays["hot"] == NOT_HOT, scaled, hot)


def _look_up(graph: Graph, arrays: Arrays, number: int, rows: str) -> str:
    """What a table gives each row, by a binary search among its keys."""
    keys = graph("Identity", arrays[f"table{number}_keys"])
    own = graph("Gather", rows, arrays[f"table{number}_source"][0], axis=1)
    index = graph("Expand", np.int64(0), graph("Shape", own))
    for step in halvings(len(arrays[f"table{number}_keys"])):
        further = graph("Add", index, np.int64(step))
        is_beyond = graph("Less", own, graph("Gather", keys, further))
        index = graph.where(is_beyond, index, further, INT64)
    is_found = graph("Cast", graph("Equal", graph("Gather", keys, index), own), to=DOUBLE)
    values = graph("Gather", arrays[f"table{number}_values"], index)
    return graph("Mul", values, graph.column(is_found))


def _through(graph: Graph, values: str, arrays: Arrays, prefix: str, layers: int) -> str:
    for depth in range(layers):
        if depth:
            values = graph("Max", values, 0.0)
        values = graph("MatMul", values, arrays[f"{prefix}weight{depth}"])
        values = graph("Add", values, arrays[f"{prefix}bias{depth}"])
    return values


def _within(graph: Graph, values: str, limit: float) -> str:
    return graph("Min", graph("Max", values, -float(limit)), float(limit))
