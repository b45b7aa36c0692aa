import dataclasses
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from ruler_dist.config.files import load_config
from ruler_dist.config.schema import Feature
from ruler_dist.core.errors import InputError
from ruler_dist.data.reader import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Catalog, Selection
from ruler_dist.domain.axes import Domain
from tests.cases import loans_table, read_all, with_cell


@pytest.fixture
def reader(loans):
    return Reader(Domain(load_config(loans).features), "approved", ("no", "yes"), strict=True)


def listed(selection, reader):
    rows = read_all(selection, reader)
    return sorted(np.column_stack([rows.features, rows.labels]).tolist())


def as_ipc(table, folder):
    pyarrow.feather.write_feather(table, folder / "rows.arrow", chunksize=400)
    return folder / "rows.arrow"


def as_partitions(table, folder):
    options = {"partitioning": ["sex", "age"], "partitioning_flavor": "hive"}
    ds.write_dataset(table, folder, format="parquet", **options)
    (folder / "_SUCCESS").touch()
    return folder


def as_glob(table, folder):
    for number, part in enumerate([table[:0], table[:1], table[1:]]):
        pq.write_table(part, folder / f"{number}.parquet")
    return folder / "*.parquet"


def as_other_types(table, folder):
    columns = {name: table[name] for name in reversed(table.column_names)}
    columns |= {
        "sex": table["sex"].dictionary_encode(),
        "approved": table["approved"].cast(pa.large_string()),
        "age": table["age"].cast(pa.float32()),
        "debts": table["debts"].cast(pa.uint8()),
    }
    pq.write_table(pa.table(columns), folder / "rows.PARQUET")
    return folder / "rows.PARQUET"


@pytest.mark.parametrize("write", [as_ipc, as_partitions, as_glob, as_other_types])
def test_every_layout_gives_the_same_rows(write, reader, tmp_path):
    (folder := tmp_path / "other").mkdir()
    source = Source(str(write(loans_table(), folder)))
    clean = Selection(Source(str(tmp_path / "loans.parquet")))
    assert listed(Selection(source), reader) == listed(clean, reader)
    assert source.labels("approved") == ("no", "yes")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("age", 5, "row 1,501: column 'age' is 5, outside its declared range 1 to 4"),
        ("income", float("inf"), "'income' is inf, outside"),
        ("debts", 1.5, "'debts' is 1.5, not whole"),
        ("income", float("nan"), "'income' has no value"),
        ("sex", None, "'sex' has no value"),
        ("sex", "Mael", "'Mael', which is not in features.sex.values. Did you mean 'Male'"),
        ("approved", "maybe", "'maybe', which is not in data.classes"),
    ],
)
def test_a_bad_value_is_named_with_its_row(reader, tmp_path, name, value, cause):
    path = tmp_path / "bad.parquet"
    pq.write_table(with_cell(loans_table(), name, 1500, value), path, row_group_size=700)
    with pytest.raises(InputError, match=f"bad.parquet.*{cause}"):
        read_all(Selection(Source(str(path))), reader)


def test_a_float32_column_may_hold_its_bounds(tmp_path):
    pq.write_table(pa.table({"x": np.array([0.1, 0.3], np.float32)}), tmp_path / "x.parquet")
    domain = Domain({"x": Feature(type="real", min=0.1, max=0.3, step=0.1)})
    rows = read_all(Selection(Source(str(tmp_path / "x.parquet"))), Reader(domain))
    assert rows.features[:, 0].tolist() == domain.at(np.array([[0], [2]]))[:, 0].tolist()


def test_splits_share_no_row_and_lose_none(loans, reader, tmp_path):
    data, names = load_config(loans).data, ("train", "validation", "test")
    splits = [listed(Catalog(data).select(name, 0), reader) for name in names]
    assert [len(split) / 3000 for split in splits] == pytest.approx([0.64, 0.16, 0.2], abs=0.03)
    together = sorted(row for split in splits for row in split)
    assert together == listed(Selection(Source(data.train)), reader)
    assert listed(Catalog(data).select("test", 1), reader) != splits[2]
    pq.write_table(loans_table(), tmp_path / "loans.parquet", row_group_size=123)
    assert listed(Catalog(data).select("test", 0), reader) == splits[2]


def test_a_shard_that_fails_midway_gives_each_row_once(monkeypatch):
    monkeypatch.setattr("ruler_dist.core.retrying._FIRST_PAUSE", 0)
    table, failures = pa.table({"id": range(9)}), [2, 1]

    def to_batches(**_):
        for number, batch in enumerate(table.to_batches(3)):
            if failures and number == failures[-1]:
                raise OSError(f"AWS Error SLOW_DOWN during GetObject {failures.pop()}")
            yield batch

    (shard,) = Source.of_table(table, "the rows").shards
    read = dataclasses.replace(shard, fragment=SimpleNamespace(to_batches=to_batches)).batches(None)
    assert [(b["id"][0].as_py(), origin.first_row) for b, origin in read] == [
        (0, 0),
        (3, 3),
        (6, 6),
    ]
