import tomllib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from benchmarks.raw_files import ADULT
from tests.cases import QUICK, loans_table


@pytest.fixture
def people():
    frame, rng = loans_table().to_pandas(), np.random.default_rng(1)
    spouse = np.where(frame["sex"] == "Male", "Husband", "Wife")
    words = rng.choice(["late", "paid", "called", "about", "the", "loan", "again"], (3000, 6))
    return frame.assign(
        role=np.where(rng.random(3000) < 0.5, spouse, "Single"),
        paid_out=(frame["approved"] == "yes") * rng.integers(100, 900, 3000),
        email=[f"p{number}@example.org" for number in range(3000)],
        note=[" ".join(each) for each in words],
        applied=[f"{day}/03/2026" for day in rng.integers(1, 29, 3000)],
        salary=rng.choice(200_000, 3000, replace=False),
        country="SE",
    )


def init(cli, frame, *options, file="a.csv"):
    frame.to_csv(file, index=False) if file.endswith("csv") else frame.to_parquet(file)
    outcome = cli("init", file, "--label=approved", "--output=configs/a.toml", *options)
    if outcome.status:
        return outcome, None
    with open("configs/a.toml", "rb") as config:  # noqa: PTH123
        return outcome, tomllib.load(config)


def test_types_reasons_and_warnings(cli, people, tmp_path, monkeypatch):
    outcome, config = init(cli, people, "--sensitive=age, SEX")
    features = config["features"]
    assert list(features) == ["age", "SEX", "income", "debts", "role", "paid_out", "salary"]
    assert features["age"] == {"type": "integer", "min": 1, "max": 4}
    assert features["income"] == {"type": "real", "min": 0, "max": 100, "step": 1}
    assert features["salary"]["step"] == 2000
    text = (tmp_path / "configs/a.toml").read_text()
    for line in (
        "'id': it is an identifier",
        "'email': it is an identifier",
        "'note': it is free text",
        "'applied': it holds dates",
        "'country': it has one value",
        "'paid_out' gives away the label",
        "'role' restates the sensitive 'SEX'",
    ):
        assert line in outcome.out
        assert line in text
    assert outcome.out.count("Warning") == 2
    link = {"attribute": "SEX", "feature": "role", "values": {"Female": "Wife", "Male": "Husband"}}
    assert config["linked"] == [link]
    assert "not overwritten" in init(cli, people, "--sensitive=age")[0].err
    monkeypatch.chdir(tmp_path / "configs")
    assert cli("repair", "a.toml", *QUICK, "--json").json["rows"]["train"] > 1800


@pytest.mark.slow
@pytest.mark.parametrize(
    ("drop_first", "named", "values"),
    [
        (False, "sex", ["Female", "Male"]),
        (False, "sex_Male", ["Female", "Male"]),
        (False, "sex_Female,sex_Male", ["Female", "Male"]),
        (True, "sex", ["(other)", "Male"]),
    ],
)
def test_an_attribute_that_is_already_one_hot(cli, drop_first, named, values):
    frame = pd.get_dummies(loans_table().to_pandas(), columns=["sex"], drop_first=drop_first)
    _, config = init(cli, frame, f"--sensitive={named}")
    assert config["data"]["sensitive"] == ["sex"]
    assert config["features"]["sex"]["values"] == values
    report = cli("repair", "configs/a.toml", *QUICK, "--json").json
    assert report["widths"][0] == 3 + 2 - drop_first
    assert report["before"]["unfairness"][-1]["rate"] > 0.05


def test_awkward_names_categoricals_and_three_classes(cli):
    frame = loans_table(classes=["low", "mid", 'hi "gh"']).to_pandas()
    frame["debts"] = frame["debts"].astype("category")
    frame["a.b\n#c"] = ["rare"] + ["x", "y", None] * 999 + ["X ", "x"]
    _, config = init(cli, frame.set_index("id").sample(frac=1), "--sensitive=sex", file="a.parquet")
    assert config["features"]["debts"] == {"type": "category", "values": list(range(10))}
    assert config["features"]["a.b\n#c"]["values"] == ["x", "y", "(other)", "(missing)"]
    assert (
        len(cli("repair", "configs/a.toml", *QUICK, "--json").json["after"]["prediction_counts"])
        == 3
    )


def test_a_number_never_silently_becomes_a_category(cli):
    frame = loans_table().to_pandas().astype({"income": object, "debts": object})
    frame.loc[2999, "income"] = "unknown"
    frame.loc[frame["debts"] > 6, "debts"] = "7+"
    assert "row 3,000: column 'income' is 'unknown'" in init(cli, frame, "--sensitive=sex")[0].err
    outcome, config = init(cli, frame, "--sensitive=sex", "--missing=unknown")
    assert config["features"]["income"]["type"] == "real"
    assert "'debts' holds numbers and also '7+'" in outcome.out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sensitive=code"], "over 10,000 values.*Bin"),
        (["--sensitive=a,b,c"], "limit is 100,000. Bin"),
        (["--sensitive=sexx"], "no column 'sexx'"),
        (["--sensitive=approved"], "cannot be sensitive"),
    ],
)
def test_refusals(cli, options, cause):
    rows = np.arange(11_000)
    columns = {"code": [f"c{row}" for row in rows], **dict.fromkeys("abc", rows % 100)}
    outcome, _ = init(cli, pd.DataFrame({**columns, "approved": rows % 2}), *options)
    assert outcome.status == 2
    assert pd.Series([outcome.err]).str.contains(cause).item()


def test_a_row_of_totals_widens_no_range(cli):
    frame = loans_table().to_pandas()
    totals = frame[["age", "income"]].sum().to_frame().T
    _, config = init(cli, pd.concat([frame, totals]), "--sensitive=age")
    assert config["features"]["age"]["max"] == 4
    assert cli("repair", "configs/a.toml", *QUICK, "--json").json["flaws"][0]["rows"] == 1


def test_too_many_features(cli):
    frame = pd.DataFrame(np.eye(2, 5002), columns=["approved", *(f"c{n}" for n in range(5001))])
    assert "limit is 5,000. Drop" in init(cli, frame, "--sensitive=c0", file="a.parquet")[0].err


def test_a_parquet_folder_whose_types_show_late(cli, tmp_path):
    for number, (sex, amounts) in enumerate({"F": [1, 2], "M": [0.5, 3], "X": [None] * 2}.items()):
        (folder := tmp_path / "t" / f"sex={sex}").mkdir(parents=True)
        late = [None, None] if number < 2 else ["a", "b"]
        pq.write_table(pyarrow.table({"x": amounts * 10, "late": late * 10}), folder / "0.parquet")
    assert cli("init", "t", "--sensitive=sex").status == 0
    features = tomllib.loads((tmp_path / "ruler.toml").read_text())["features"]
    assert (features["x"]["type"], features["x"]["only"]) == ("real", [0.5, 1, 2, 3])
    assert features["late"]["values"] == ["a", "b", "(missing)"]
    assert features["sex"]["values"] == ["F", "M", "X"]


GERMAN = ",".join(f"c{number}" for number in range(1, 22))


@pytest.mark.parametrize(
    ("file", "rows", "options"),
    [
        ("adult.data", 32_561, ["--label=income", "--sensitive=sex", f"--columns={ADULT}"]),
        ("adult.test", 16_281, ["--label=income", "--sensitive=race", f"--columns={ADULT}"]),
        ("bank-full.csv", 45_211, ["--label=y", "--sensitive=marital"]),
        ("german.data", 1000, ["--label=c21", "--sensitive=c9", f"--columns={GERMAN}"]),
        ("compas-scores-two-years.csv", 7214, ["--label=two_year_recid", "--sensitive=race"]),
    ],
)
@pytest.mark.slow
def test_each_published_file_goes_all_the_way(cli, raw, file, rows, options):
    assert cli("init", raw / file, *options, *["--delimiter= "] * (rows == 1000)).status == 0
    report = cli("repair", *QUICK, "--set=warmup.max_epochs=3", "--out=a", "--json").json
    assert sum(report["rows"][each] for each in ("train", "validation", "test")) == rows
    assert cli("predict", "a", "--input", raw / file, "--output=o.csv").status == 0
    assert pyarrow.csv.read_csv("o.csv").num_rows == rows


def test_a_measure_that_tracks_an_attribute_is_offered_no_link(cli, tmp_path):
    rng = np.random.default_rng(0)
    man = rng.integers(2, size=3000)
    height = rng.normal(162 + 18 * man, 4).round()
    pq.write_table(pa.table({"sex": man, "height": height}), tmp_path / "rows.parquet")
    said = cli("init", "rows.parquet", "--sensitive=sex").out
    assert "'height' closely tracks" in said
    assert "linked" not in said + (tmp_path / "ruler.toml").read_text()
