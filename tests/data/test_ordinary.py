"""Tables as other programs write them give the same result as a clean one."""

from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ruler_dist
from tests.cases import loans_table


def rule(rows):
    return rows.income.astype(float) + 10 * (rows.sex == "Male") > 50


def measure(data, **settings):
    options = {"label": "approved", "sensitive": ["sex"], "population": "data"}
    result = ruler_dist.estimate(data, model=rule, **options, **settings)
    return result.unfairness, result.accuracy


@pytest.fixture(scope="module")
def frame():
    return loans_table(400).to_pandas()[["sex", "income", "approved"]]


def test_files_that_polars_wrote(frame, tmp_path):
    table = pl.from_pandas(frame).with_columns(pl.col("sex").cast(pl.Categorical))
    table.write_ipc(tmp_path / "rows.arrow")
    table.write_parquet(tmp_path / "rows.parquet")
    assert measure(tmp_path / "rows.arrow") == measure(tmp_path / "rows.parquet") == measure(frame)


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/**/*.parquet", "/sex=*/*"])
@pytest.mark.parametrize("as_uri", [False, True])
@pytest.mark.parametrize("key_in_files", [False, True])
def test_partitions(frame, tmp_path, pattern, as_uri, key_in_files):
    for sex, rows in frame.groupby("sex"):
        (tmp_path / f"sex={sex}").mkdir()
        rows = rows.astype({"sex": "category"}) if key_in_files else rows.drop(columns="sex")
        rows.to_parquet(tmp_path / f"sex={sex}/rows.parquet", index=False)
    assert measure(f"{tmp_path.as_uri() if as_uri else tmp_path}{pattern}") == measure(frame)


def test_a_star_in_a_uri_stays_in_its_folder(frame, tmp_path):
    (tmp_path / "old").mkdir()
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_parquet(tmp_path / "old/rows.parquet")
    assert measure(f"{tmp_path.as_uri()}/*.parquet") == measure(frame)


@pytest.mark.parametrize("pattern", ["", "/*.parquet"])
def test_a_delta_table_is_refused_by_name(frame, tmp_path, pattern):
    (tmp_path / "_delta_log").mkdir()
    frame.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ruler_dist.InputError, match="Delta table"):
        measure(f"{tmp_path}{pattern}")


def test_a_dictionary_in_one_file_does_not_stop_other_types_from_widening(frame, tmp_path):
    frame = pd.concat([frame[:200].round(), frame[200:]])
    frame[:200].astype({"sex": "category", "income": int}).to_parquet(tmp_path / "a.parquet")
    frame[200:].to_parquet(tmp_path / "b.parquet")
    assert measure(tmp_path) == measure(frame)


def test_a_decimal_label(frame, tmp_path):
    labels = pa.array([Decimal("1.0" if each == "yes" else "0.0") for each in frame.approved])
    table = pa.table({"sex": frame.sex, "income": frame.income, "approved": labels})
    pq.write_table(table, tmp_path / "rows.parquet")
    assert measure(tmp_path / "rows.parquet") == measure(frame)


def test_a_row_of_codes_above_the_header(frame, tmp_path):
    (tmp_path / "rows.csv").write_text("X1,X2,Y\n" + frame.to_csv(index=False))
    assert measure(tmp_path / "rows.csv") == measure(frame)


def test_what_a_reader_cannot_know_has_a_message_and_an_option(frame, tmp_path):
    file = tmp_path / "rows.csv"
    frame.assign(note='a "b", c').to_csv(file, index=False, doublequote=False, escapechar="\\")
    with pytest.raises(ruler_dist.InputError, match=r"data\.csv\.escape"):
        measure(file)
    assert measure(file, csv={"escape": "\\"}) == measure(frame)
    frame.assign(debt=[f"{23_160.3 + n:,}" for n in frame.index]).to_csv(file, index=False)
    with pytest.raises(ruler_dist.InputError, match=r"data\.csv\.thousands"):
        measure(file)
    assert measure(file, csv={"thousands": ","}) == measure(frame)
