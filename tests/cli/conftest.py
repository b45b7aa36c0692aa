import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cases import write_linear

TINY = """
[data]
label = "y"
sensitive = ["a", "b"]
[model]
activation = "relu"
output = "logits"
[features]
a = { type = "integer", min = 0, max = 1 }
b = { type = "integer", min = 0, max = 2 }
x = { type = "integer", min = 0, max = 9 }
"""


@pytest.fixture
def tiny_model(tmp_path):
    """The model answers 1 where 2a + b + x > 6.5. Its domain has 60 points.

    a matters where b + x is 5 or 6: 6 such (b, x), times 2, is 12 points.
    b matters where 2a + x is 5 or 6: 4 such (a, x), times 3, is 12 points.
    Together they matter where x is 3 to 6: 24 points.
    The answer is 1 at 30 points. The label is x > 4, so each (a, b) has |2a + b - 2| wrong
    answers: 6 in all.
    """
    a, b, x = zip(*itertools.product(range(2), range(3), range(10)), strict=True)
    table = pa.table({"a": a, "b": b, "x": x, "y": [int(value > 4) for value in x]})
    pq.write_table(table, tmp_path / "all.parquet", row_group_size=7)
    pq.write_table(table.drop_columns("y"), tmp_path / "unlabelled.parquet")
    pq.write_table(table[:3], tmp_path / "zeros.parquet")
    (tmp_path / "tiny.toml").write_text(TINY)
    weights = write_linear(tmp_path / "tiny.safetensors", [2, 1, 1], -6.5)
    return tmp_path / "tiny.toml", "--weights", weights
