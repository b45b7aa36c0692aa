import gzip

import pyarrow as pa
import pytest

from ruler_dist.config.schema import Csv, Feature
from ruler_dist.core.errors import InputError
from ruler_dist.data.files.csv_files import CsvRequest
from ruler_dist.data.reader import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.domain.axes import Domain
from tests.cases import read_all

LINES = ["age,sex,income,ok", "31,Féminin,10.5,yes", "45,Male,-2.25,no", "27,Male,,yes"]
CLEAN = "\n".join(LINES) + "\n"
FEATURES = {
    "age": Feature(type="integer", min=18, max=90),
    "sex": Feature(type="category", values=("Féminin", "Male")),
    "income": Feature(type="real", min=-5, max=20, fill=7),
}


def source(folder, content, name="a.csv", **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Source(str(path), CsvRequest(Csv(**options), "ok"))


def read(source):
    rows = read_all(Selection(source), Reader(Domain(FEATURES), "ok", ("no", "yes")))
    return rows.features.tolist(), rows.labels.tolist()


RIGHT = [[31, 0, 10.5], [45, 1, -2.25], [27, 1, 7]], [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        *((CLEAN.replace(",", mark), {}) for mark in (";", "\t", "|", " , ", ", ")),
        (CLEAN.encode("utf-8-sig"), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"), {}),
        ("Loans, 2026\n\n" + CLEAN, {}),
        ("Loans,,,\n,,,\n" + CLEAN, {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.upper(), {}),
        (CLEAN.replace("é", "e\u0301"), {}),
        (CLEAN.replace("45,Male", "45, male").replace("no\n", "No.\n"), {}),
        (CLEAN.replace(",,", ", NA,"), {}),
        (CLEAN.replace(",,", ",-999,"), {"missing": (-999,)}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", " "), {"delimiter": " "}),
        ("|note\n" + "\n".join(LINES[1:]), {"columns": ("age", "sex", "income", "ok")}),
        (CLEAN, {"columns": ("age", "sex", "income", "ok")}),
    ],
)
def test_a_file_as_people_save_it(tmp_path, content, options):
    assert read(source(tmp_path, content, **options)) == RIGHT


def test_a_compressed_file(tmp_path):
    assert read(source(tmp_path, gzip.compress(CLEAN.encode()), "a.csv.gz")) == RIGHT


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN.encode("cp1252"), {}, "data.csv.encoding"),
        (CLEAN, {"encoding": "klingon"}, "unknown encoding"),
        (CLEAN.replace(",", ";").replace(".", ","), {}, "row 1.*'10,5'.*data.csv.decimal"),
        (CLEAN.replace(",", ";"), {"decimal": ","}, "'10.5'.*data.csv.decimal"),
        (CLEAN.replace("-2.25", "unknown"), {}, "row 2.*'unknown'.*data.csv.missing"),
        (CLEAN.replace(",", " "), {}, "one column.*data.csv.delimiter"),
        (CLEAN + "50,Male\n", {}, "row 4 has 2 cells"),
        (CLEAN + "50,Male,1,000,no\n", {}, "row 4 has 5 cells"),
        ("\n".join(LINES[1:]), {}, "no header.*data.csv.columns"),
        ("\n".join(LINES[1:]), {"columns": ("a", "b")}, "4 columns.*names 2"),
        (CLEAN.replace("\n", ",1\n").replace("ok,1", "ok,age"), {}, "two columns named 'age'"),
        ("", {}, "no rows"),
        (LINES[0], {}, "no rows"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(source(tmp_path, content, **options))


def table_of(source):
    return pa.Table.from_batches(batch for batch, _ in source.batches(None))


def test_cells_keep_their_text_and_no_row_is_a_comment(tmp_path):
    text = 'id,zip,land,note\n12345678901234567890,01234,NA,"a,\n\n""b"""\n#2,99999,DE,\n'
    assert table_of(source(tmp_path, text)).to_pydict() == {
        "id": ["12345678901234567890", "#2"],
        "zip": ["01234", "99999"],
        "land": ["NA", "DE"],
        "note": ['a,\n\n"b"', None],
    }


def test_a_type_that_shows_late(tmp_path):
    table = table_of(source(tmp_path, "a,b,c\n" + "1,,1\n" * 70_000 + "1.5,2,x\n"))
    assert table.schema.types == [pa.float64(), pa.int64(), pa.string()]
    assert table[-1:].to_pylist() == [{"a": 1.5, "b": 2, "c": "x"}]


def test_a_file_without_a_header_may_lack_the_label(tmp_path):
    opened = source(tmp_path, "31,Male\n", columns=("age", "ok", "sex"))
    assert table_of(opened).to_pylist() == [{"age": 31, "sex": "Male"}]


def test_a_folder_of_files_with_partitions(tmp_path):
    for sex, text in {"F": "x,y\n1,2\n", "M": "Y;X\n3;2.5\n"}.items():
        (tmp_path / f"sex={sex}").mkdir()
        (tmp_path / f"sex={sex}" / "part.csv").write_text(text)
    assert table_of(Source(str(tmp_path))).to_pydict() == {
        "x": [1, 2.5],
        "y": [2, 3],
        "sex": ["F", "M"],
    }


def test_spaces_part_cells_where_the_names_of_the_columns_show_it(cli, tmp_path):
    lines = (f"A{n % 3} {n % 2} {n % 5 > 2:d}\n" for n in range(60))
    (tmp_path / "rows.data").write_text("".join(lines))
    outcome = cli("init", "rows.data", "--columns=kind,sex,y", "--label=y", "--sensitive=sex")
    assert (outcome.status, '"A0", "A1", "A2"' in (tmp_path / "ruler.toml").read_text()) == (
        0,
        True,
    )
