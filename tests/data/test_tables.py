import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ruler_dist.data.files.writing import write_table

TEXT = ["=1+1", "@SUM(A1)", "-2+3", "+a", "\t=1", "-5", "a=b", None]
TABLE = pa.table(
    {"=name": TEXT, "coded": pa.array(TEXT).dictionary_encode(), "number": [-1] * len(TEXT)}
)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_table(tmp_path / "out.csv", TABLE.schema, TABLE.to_batches())
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    inert = ["'=1+1", "'@SUM(A1)", "'-2+3", "'+a", "'\t=1", "-5", "a=b", ""]
    assert header == ["'=name", "coded", "number"]
    assert rows == [[text, text, "-1"] for text in inert]


def test_parquet_keeps_text_as_it_is(tmp_path):
    write_table(tmp_path / "out.parquet", TABLE.schema, TABLE.to_batches())
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == TABLE.to_pylist()


def test_a_failure_keeps_the_old_file(tmp_path):
    def failing():
        yield from TABLE.to_batches()
        raise KeyError

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyError):
        write_table(tmp_path / "out.csv", TABLE.schema, failing())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
