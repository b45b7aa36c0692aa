"""No row vanishes, and every cell that is not as declared is counted."""

import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.cases import LOANS, QUICK, loans_table, with_cell, write_linear, write_loans


def flaws(result):
    return {(each["kind"], each["column"]): each["rows"] for each in result["flaws"]}


def with_gaps(table, name, every):
    values = [None if row % every == 0 else v for row, v in enumerate(table[name].to_pylist())]
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def test_missing_values_and_labels(cli, tmp_path):
    table = with_gaps(with_gaps(with_gaps(loans_table(), "income", 7), "sex", 11), "approved", 100)
    config = write_loans(tmp_path, table)
    held_out = with_cell(with_cell(table[1:7], "sex", 0, "Other"), "income", 1, 500.0)
    pq.write_table(held_out, "held.parquet")
    splits = ("--set=data.test=held.parquet", "--set=data.validation=held.parquet")
    report = cli("repair", config, *QUICK, *splits, "--out=a", "--json").json
    labelled = table.filter(table["approved"].is_valid())
    assert report["rows"]["train"] == len(labelled) == 2970
    assert flaws(report) == {
        ("missing_label", "approved"): 30,
        ("missing_value", "income"): labelled["income"].null_count,
        ("missing_value", "sex"): labelled["sex"].null_count,
        ("unseen_category", "sex"): 2,
        ("out_of_range", "income"): 2,
    }
    assert {kind for kind, _ in flaws(report)} <= {each["code"] for each in report["warnings"]}
    features = tomllib.loads((tmp_path / "a/config.toml").read_text())["features"]
    assert features["income"]["fill"] == np.median(labelled["income"].drop_null())
    assert features["sex"]["values"] == ["Female", "Male", "(missing)"]

    pq.write_table(with_cell(held_out, "sex", 0, None), "blank.parquet")
    for name in ("held", "blank"):
        outcome = cli("predict", "a", f"--input={name}.parquet", f"--output={name}-out.parquet")
        assert "outside their declared range" in outcome.out
    answers = [
        pq.read_table(f"{name}-out.parquet")["probability_yes"] for name in ("held", "blank")
    ]
    assert answers[0] == answers[1]


def test_a_supplied_model_finds_its_fills_in_the_training_rows(cli, loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [0, 0, 0.01, 0], 0)
    rows = with_cell(with_cell(loans_table()[:2], "income", 0, None), "income", 1, 300.0)
    pq.write_table(rows, "new.parquet")
    predict = ("predict", loans, "--weights", weights, "--input=new.parquet", "--output=o.parquet")
    assert cli(*predict).status == 0
    chance = pq.read_table("o.parquet")["probability_yes"].to_numpy()
    np.testing.assert_allclose(100 * np.log(chance / (1 - chance)), [50, 300], atol=2)
    (tmp_path / "loans.parquet").unlink()
    outcome = cli(*predict, '--set=data.classes=["no","yes"]')
    assert outcome.status == 2
    assert "row 1: column 'income' has no value. Set features.income.fill" in outcome.err


def test_a_sensitive_number_beyond_its_range_is_still_its_own_variant(cli, loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [1, 0, 0, 0], -5)
    pq.write_table(with_cell(loans_table()[:10], "age", 0, 9), "new.parquet")
    options = ("--weights", weights, "--data=new.parquet", "--population=data", "--json")
    assert [e["count"] for e in cli("estimate", loans, *options).json["unfairness"]] == [0, 1, 1]


def test_an_attribute_that_is_no_input_has_no_rate(cli, loans, tmp_path):
    loans.write_text(LOANS.replace('"Male"] }', '"Male"], input = false }'))
    weights = write_linear(tmp_path / "w.safetensors", [0.4, 1 / 6, -1], -4.8)
    estimate = ("estimate", loans, "--weights", weights, "--population=domain", "--samples=2000")
    sex, age, both = cli(*estimate, "--json").json["unfairness"]
    assert (sex["rate"], sex["high"], sex["count"]) == (None, None, None)
    assert age["count"] == both["count"] > 0
    assert "not an input" in cli(*estimate).out
    link = '--set=linked=[{attribute="sex", feature="debts", values={Female=0, Male=9}}]'
    assert cli(*estimate, link, "--json").json["unfairness"][0]["rate"] > 0.05
    assert cli("repair", loans, *QUICK, "--json").json["after"]["unfairness"][0]["rate"] is None
    assert (
        "nothing to repair"
        in cli("repair", loans, '--set=data.sensitive=["sex"]', "--method=ruler-plus").err
    )
