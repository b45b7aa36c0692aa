import pytest

from tests.cases import QUICK, loans_table, with_cell, write_linear, write_loans


@pytest.fixture(autouse=True)
def no_ray_and_no_gpu(monkeypatch):
    """Each fault must be found before Ray starts."""
    monkeypatch.setattr("ruler_dist.runtime.local.local_ray", lambda *_: pytest.fail("Ray started"))
    monkeypatch.setattr("ruler_dist.engines.placement.count_gpus", lambda: 0)


def assert_refused(outcome, code, words):
    assert outcome.status == 2
    assert outcome.json["error"]["code"] == code
    assert words in outcome.json["error"]["message"]
    assert words in outcome.err
    assert "Traceback" not in outcome.err


TABLE = loans_table()


@pytest.mark.parametrize(
    ("table", "code", "words"),
    [
        (TABLE.drop_columns("debts"), "missing_column", "no column 'debts'"),
        (TABLE.drop_columns("approved"), "missing_column", "no column 'approved'"),
        (TABLE.rename_columns({"age": "ages"}), "missing_column", "Did you mean 'ages'"),
        (with_cell(TABLE, "debts", 2999, 10), "out_of_range", "'debts' is 10"),
        (loans_table(classes=["yes"]), "single_class", "single class"),
        (TABLE.set_column(1, "age", TABLE["sex"]), "bad_column", "not a number"),
        (TABLE[:0], "no_rows", "has no rows"),
        (TABLE.set_column(5, "approved", TABLE["id"]), "too_large", "over 1,000 distinct"),
    ],
)
def test_bad_data(cli, tmp_path, table, code, words):
    outcome = cli("repair", write_loans(tmp_path, table), "--workers=2", "--json")
    assert_refused(outcome, code, words)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (["--set=warmup.enabled=false"], "bad_config", 'add method = "ruler-plus"'),
        (["--set=repair.search=authors"], "bad_config", "is for --method ruler"),
        (['--set=repair.without=["debt"]'], "bad_config", "Did you mean 'debts'"),
        (["--set=repair.min_ratio=0.8"], "bad_config", "set favourable"),
        (["--eta=1"], "bad_config", "repair.eta"),
        (["--eta=-0.1"], "bad_config", "[0, 1)"),
        (["--epochs=0"], "bad_config", "repair.epochs"),
        (["--samples=1.5"], "bad_config", "estimate.samples"),
        (["--device=cuda"], "no_gpu", "needs a GPU"),
        (["--weights=narrow.safetensors"], "bad_weights", "takes 3 inputs, but [features] gives 4"),
        (["--weights=gone.pt"], "missing_file", "gone.pt"),
        (["--weights=loans.toml"], "bad_weights", "state dict"),
        (["--set=data.test=gone.parquet"], "missing_file", "gone.parquet"),
        (["--set=data.test=narrow.safetensors"], "bad_file", "that kind's extension"),
        (["--set=data.favourable=yess"], "bad_config", "Did you mean 'yes'"),
        (["--set=repair.class_weight={a=2}"], "bad_config", "no class"),
        (
            ["--set=warmup.enabled=false", "--set=repair.max_accuracy_drop=0"],
            "bad_config",
            "trained",
        ),
        (["--set=eta"], "usage", "section.key=value"),
        (["--method=other"], "usage", "--method"),
        (["--demo"], "usage", "not both"),
        (["--out=."], "run_exists", "never overwritten"),
        (["--out=loans.toml"], "run_exists", "never overwritten"),
    ],
)
def test_bad_options(cli, loans, tmp_path, options, code, words):
    write_linear(tmp_path / "narrow.safetensors", [1, 1, 1], 0)
    files = set(tmp_path.iterdir())
    assert_refused(cli("repair", loans, "--workers=2", "--json", *options), code, words)
    assert set(tmp_path.iterdir()) == files


@pytest.mark.parametrize("option", ["gone.toml", "--out=a", "--set=repair.eta=0", "--weights=w.pt"])
def test_a_missing_config_is_not_the_demo(cli, option):
    assert_refused(cli("repair", option, "--json"), "missing_file", ".toml")


def test_ruler_toml_is_the_default(cli, loans):
    loans.rename("ruler.toml")
    assert cli("repair", *QUICK, "--json").json["synthetic"] is False


def test_estimate_checks_before_ray_too(cli, loans, tmp_path):
    assert_refused(cli("estimate", loans, "--workers=2", "--json"), "no_model", "--weights")
    assert_refused(cli("estimate", ".", "--json"), "missing_file", "not a finished run")
    weights = write_linear(tmp_path / "w.safetensors", [1, 1, 1, 1], 0)
    write_loans(tmp_path, TABLE.drop_columns("sex"))
    outcome = cli("estimate", loans, "--weights", weights, "--workers=2", "--json")
    assert_refused(outcome, "missing_column", "'sex'")


@pytest.mark.parametrize("blocks", [1, 8])
def test_divergence_is_a_failure_and_frees_the_folder(cli, loans, tmp_path, blocks):
    settings = ("learning_rate=1e30", "lag=0", f"blocks_per_round={blocks}")
    options = [f"--set=repair.{setting}" for setting in settings]
    outcome = cli("repair", loans, *QUICK, *options, "--out=a", "--json")
    assert (outcome.status, outcome.json["error"]["code"]) == (1, "diverged")
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("output", "words"), [("loans.parquet", "also the input"), ("out.txt", ".csv or a .parquet")]
)
def test_predict_refuses_a_bad_output(cli, loans, tmp_path, output, words):
    weights = write_linear(tmp_path / "w.safetensors", [1, 1, 1, 1], 0)
    outcome = cli(
        "predict", loans, "--weights", weights, "--input=loans.parquet", "--output", output
    )
    assert outcome.status == 2
    assert words in outcome.err
