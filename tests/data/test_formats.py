"""A table gives the same rows in each format that is read, and any other is named."""

import errno
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ruler_dist.config.parsing import parse_config
from ruler_dist.core.errors import InputError, RunError
from ruler_dist.data.inference.features import infer_features
from ruler_dist.data.sources import Source

ROWS = pd.DataFrame({"age": [31, 45, 27, 45], "sex": ["F", "M", "F", "M"], "pay": [1.5, 2, 3, 2]})


def read(path):
    batches = [batch for batch, _ in Source(str(path)).batches(None)]
    return pa.Table.from_batches(batches).to_pydict()


def inferred(path, **data):
    config = parse_config({"data": {"sensitive": ["sex"], **data}})
    return infer_features(config, Source(str(path)), supplied=False)


def write_stream(path):
    table = pa.Table.from_pandas(ROWS)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=1)


WRITERS = {
    "a.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "a.dta": lambda path: ROWS.to_stata(path, write_index=False),
    "a.orc": ROWS.to_orc,
    "a.arrow": write_stream,
    "a.CSV.xz": lambda path: ROWS.to_csv(path, index=False),
    "a.zip": lambda path: ROWS.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_is_read_and_a_file_that_is_cut_short_is_refused(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    assert read(path) == ROWS.to_dict("list")
    assert len(Source(str(path)).shards) == 1
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 3])
    with pytest.raises(InputError, match="Cannot read"):
        read(path)


@pytest.mark.parametrize(
    ("name", "kind"), [("a.xlsx", "Excel"), ("a.sas7bdat", "SAS"), ("a.json.gz", "JSON")]
)
def test_another_format_is_named(name, kind, tmp_path):
    (tmp_path / name).write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(InputError, match=f"is an? {kind}"):
        read(tmp_path / name)


def test_a_zip_of_several_tables_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("train.csv", "test.csv"):
            archive.writestr(name, ROWS.to_csv())
    with pytest.raises(InputError, match=r"train\.csv, test\.csv.*Unpack"):
        read(tmp_path / "a.zip")


def test_documents_are_passed_over_and_other_tables_are_not(tmp_path):
    ROWS.to_parquet(tmp_path / "train.parquet")
    for name in ("README.md", "LICENSE", "dataset_info.json"):
        (tmp_path / name).write_text("About the rows")
    assert read(tmp_path) == read(tmp_path / "*") == ROWS.to_dict("list")
    ROWS.to_csv(tmp_path / "more.csv")
    with pytest.raises(InputError, match=r"train\.parquet is Parquet"):
        read(tmp_path)


@pytest.mark.parametrize("part", ["", "t", "t/data", "t/data/sex=F", "t/data/**/*.parquet"])
def test_an_iceberg_table_is_refused(part, tmp_path):
    for folder in ("t/data/sex=F", "t/metadata"):
        (tmp_path / folder).mkdir(parents=True)
    ROWS.to_parquet(tmp_path / "t/data/sex=F/0.parquet")
    (tmp_path / "t/metadata/v3.metadata.json").write_text("{}")
    with pytest.raises(InputError, match="t is an Iceberg table"):
        read(tmp_path / part)


def test_a_frames_index_is_no_feature_unless_it_is_named(tmp_path):
    ROWS.to_csv(tmp_path / "a.csv")
    (tmp_path / "parts").mkdir()
    ROWS.to_parquet(tmp_path / "parts/0.parquet")
    ROWS.sort_values("age").to_parquet(tmp_path / "parts/1.parquet")
    ROWS.set_index(["sex", "age"]).to_parquet(tmp_path / "b.parquet")
    for name, index in (("a.csv", "column1"), ("parts", "__index_level_0__"), ("b.parquet", "age")):
        result = inferred(tmp_path / name)
        assert result.left_out == {index: "it is the frame's index"}
        assert result.config.features["sex"].values == ("F", "M")


def test_a_nested_column_can_be_ignored(tmp_path):
    ROWS.assign(tags=[["a"]] * 4).to_parquet(tmp_path / "a.parquet")
    assert list(inferred(tmp_path / "a.parquet", ignore=["tags"]).config.features) == list(ROWS)


@pytest.mark.parametrize("step", ["shutil.copyfileobj", "pyarrow.parquet.ParquetWriter.close"])
def test_a_full_disk_is_named(step, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    ROWS.to_csv(tmp_path / "a.csv")
    monkeypatch.setattr(pq.ParquetWriter, "__del__", lambda _: None)
    monkeypatch.setattr(step, full)
    with pytest.raises(RunError, match=r"no space left.*TMPDIR"):
        read(tmp_path / "a.csv")
