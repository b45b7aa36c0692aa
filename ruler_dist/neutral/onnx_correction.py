"""A wrapper's correction as ONNX nodes. They compute what ``NeutralScore.logits`` does."""

from ruler_dist.networks.encoding import NOT_HOT
from ruler_dist.neutral.onnx_nodes import DOUBLE, Graph
from ruler_dist.neutral.score import NeutralScore


def corrected(graph: Graph, score: NeutralScore, rows: str, logits: str) -> str:
    """From the averaged ``logits``, (rows, outputs), and the ``rows``, (rows, features).

    Both are float64. A missing number is ABSENT, and an unseen category comes after the last.
    """
    correction = score.averaging.correction
    if correction is None:
        return logits
    arrays = score.correction
    values = graph("Gather", rows, arrays["source"], axis=1)
    values = graph("Min", graph("Max", values, arrays["low"]), arrays["high"])
    logs = graph.signed(lambda x: graph("Log", graph("Add", x, 1.0)), values)
    numbers = graph("Where", arrays["logged"] > 0, logs, values)
    scaled = graph("Div", graph("Sub", numbers, arrays["mean"]), arrays["scale"])
    hot = graph("Cast", graph("Equal", values, arrays["hot"]), to=DOUBLE)
    values = graph("Where", arrays["hot"] == NOT_HOT, scaled, hot)
    for depth in range(len(correction.layers)):
        if depth:
            values = graph("Max", values, 0.0)
        values = graph("MatMul", values, arrays[f"weight{depth}"])
        values = graph("Add", values, arrays[f"bias{depth}"])
    bounded = graph("Min", graph("Max", logits, -correction.limit), correction.limit)
    return graph("Add", bounded, values)
