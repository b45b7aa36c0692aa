"""--exact, --precision and the limits, on the model whose counts are known on paper."""

import pytest

from tests.cases import QUICK, write_linear


@pytest.fixture
def domain(tiny_model):
    return "estimate", *tiny_model, "--population=domain", "--json"


def test_an_exact_count(cli, domain):
    entries = cli(*domain, "--exact").json["unfairness"]
    assert [(each["count"], each["total"]) for each in entries] == [(12, 60), (12, 60), (24, 60)]
    assert all(each["exact"] and each["low"] == each["rate"] == each["high"] for each in entries)


@pytest.mark.slow
def test_the_known_count_of_bank(cli, paper):
    bank = paper / "bank"
    source = bank / "config.toml", "--weights", bank / "original.safetensors", "--activation=relu"
    (entry,) = cli("estimate", *source, "--exact", "--population=domain", "--json").json[
        "unfairness"
    ]
    assert entry["total"] == 233_570_304
    assert entry["count"] == pytest.approx(24_259_172, abs=300)


@pytest.mark.parametrize(
    ("setting", "code", "size"),
    [
        ("features.x.type=real", "not_discrete", "606"),
        ("features.x.max=9999999999", "too_large", "60,000,000,000"),
    ],
)
def test_a_domain_that_cannot_be_counted_is_refused(cli, domain, setting, code, size):
    error = cli(*domain, "--exact", "--set", setting).json["error"]
    assert error["code"] == code
    assert size in error["message"]
    assert "--samples" in error["message"]


def test_precision(cli, domain):
    entries = cli(*domain, "--precision=0.01").json["unfairness"]
    assert 0.009 < max(each["high"] - each["low"] for each in entries) <= 0.01


@pytest.mark.parametrize(
    "options",
    [
        ("--exact", "--samples=5"),
        ("--precision=0",),
        ("--fail-above=5",),
        ("--fail-above=nan",),
        ("--robust",),
        ("--report=a.csv",),
        ("--report=s3://bucket/a.html", "--samples=1e12"),
    ],
)
def test_options_that_make_no_sense(cli, domain, options):
    outcome = cli(*domain, *options)
    assert (outcome.status, outcome.json["error"]["code"]) == (2, "usage")


@pytest.mark.parametrize(("limit", "status"), [(0.39, "fail"), (0.4, "pass")])
def test_a_gate_on_an_exact_count(cli, domain, limit, status):
    for _ in range(2):  # A finished estimate repeats its exit status.
        outcome = cli(*domain, "--exact", "--fail-above", limit, "--out=e", "--resume")
        assert [(gate["name"], gate["status"]) for gate in outcome.json["gates"]] == [
            ("domain", status)
        ]
        assert outcome.status == (0 if status == "pass" else 3)


def test_a_sample_that_is_too_small_says_how_large_it_must_be(cli, domain, tmp_path):
    write_linear(tmp_path / "tiny.safetensors", [1e-3, 1e-3, 1], -4.5)  # Fair, but not provably so.
    small = cli(*domain, "--fail-above=0.001", "--samples=3687")
    (gate,) = small.json["gates"]
    assert (small.status, gate["status"], gate["needed"]) == (3, "inconclusive", 3688)
    assert "needs 3,688" in cli(*domain[:-1], "--fail-above=0.001", "--samples=100").out
    assert cli(*domain, "--fail-above=0.001", "--samples=3688").status == 0


def test_one_answer_for_all_passes_no_gate(cli, domain, tmp_path):
    write_linear(tmp_path / "tiny.safetensors", [0, 0, 0], 1)
    assert cli(*domain, "--fail-above=0.5", "--samples=1000").status == 3


def test_a_limit_that_was_not_checked_is_told(cli, domain):
    warnings = cli(*domain, "--samples=100", "--set=gate.data=0.1").json["warnings"]
    assert [each["code"] for each in warnings] == ["gate_skipped"]


@pytest.mark.slow
def test_a_repair_is_held_to_the_configs_limits(cli, loans):
    outcome = cli(
        "repair", loans, *QUICK, "--set=gate.data=1e-6", "--set=gate.domain=0.9", "--json"
    )
    statuses = {gate["name"]: gate["status"] for gate in outcome.json["gates"]}
    assert (outcome.status, statuses["domain"]) == (3, "pass")
    assert statuses["data"] != "pass"
