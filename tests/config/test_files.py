import pytest

from ruler_dist.config.files import load_config, parse_assignment, save_config
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.domain.variants import Variants
from tests.cases import LOANS


def test_paths_start_at_the_file_and_overrides_at_the_working_folder(loans, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    data = load_config(loans, {"data.test": "test.parquet"}).data
    assert data.train == str(tmp_path / "loans.parquet")
    assert data.test == str(tmp_path / "elsewhere" / "test.parquet")


def test_a_saved_config_reads_back_the_same(loans, tmp_path):
    link = {"attribute": "sex", "feature": "debts", "values": {"Female": 0, "Male": 1}}
    config = load_config(
        loans, {"linked": [link], "model.hidden": [], "repair.class_weight": {"no": 2}}
    )
    save_config(config, Location(tmp_path / "saved.toml"))
    saved = load_config(tmp_path / "saved.toml")
    assert saved == config
    assert list(saved.features) == ["age", "sex", "income", "debts"]


def test_a_bom_and_crlf_change_nothing(loans):
    clean = load_config(loans)
    loans.write_bytes(LOANS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(loans) == clean


@pytest.mark.parametrize(
    ("text", "value"),
    [("0.2", 0.2), ("ruler", "ruler"), ("false", False), ('["a"]', ["a"]), ("a=b", "a=b")],
)
def test_assignments(text, value):
    assert parse_assignment(f"repair.key={text}") == ("repair.key", value)


def test_links_can_be_assigned_but_a_bare_key_cannot(loans):
    text = 'linked=[{attribute="sex", feature="debts", values={Female=0, Male=1}}]'
    assert load_config(loans, dict([parse_assignment(text)])).linked[0].feature == "debts"
    with pytest.raises(InputError, match="must look like"):
        parse_assignment("eta=0.2")


def link(**changes):
    usual = {"attribute": "sex", "feature": "debts", "values": {"Female": 0, "Male": 1}}
    return {"linked": [usual | changes]}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"repair.etaa": 0.1}, r"unknown key repair.etaa. Did you mean 'eta'"),
        ({"Repair.eta": 0.1}, r"Did you mean 'repair'"),
        ({"features.age.maxx": 3}, r"features.age.maxx. Did you mean 'max'"),
        ({"repair.eta": 1}, r"repair.eta cannot be 1.*\[0, 1\)"),
        ({"repair.eta": float("nan")}, r"repair.eta cannot be nan"),
        ({"repair.method": "frl2"}, r"repair.method cannot be 'frl2'.*ruler-plus"),
        ({"features.age.max": float("inf")}, r"features.age.max cannot be inf"),
        ({"features.age.max": 0}, r"min = 1, above max = 0"),
        ({"features.age.max": 1}, r"'age' has one value"),
        ({"features.age.max": 10**7}, r"20,000,000 combinations.*limit is 100,000"),
        ({"features.age.step": 0.5}, r"must be whole"),
        ({"features.age.values": [1]}, r"features.age.values does not apply"),
        ({"features.sex.values": ["a", "a"]}, r"names 'a' twice"),
        ({"features.sex.drop": "Male"}, r"drop does not apply"),
        ({"features.extra": {"min": 0}}, r"features.extra.type is missing"),
        ({"data.sensitive": ["Sex"]}, r"Did you mean 'sex'"),
        ({"data.sensitive": "sex"}, r"list of names"),
        ({"data.label": "debts"}, r"also in \[features\]"),
        ({"data.classes": ["yes"]}, r"data.classes must list at least 2"),
        ({"format": 4}, r"reads up to format 3"),
        (link(attribute="income"), r"not in data.sensitive"),
        (link(feature="age"), r"sensitive itself"),
        (link(values={"Woman": 0, "Male": 1}), r"'Woman', which features.sex does not allow"),
        (link(values={"Female": 0, "Male": 10}), r"10, which features.debts does not allow"),
    ],
)
def test_a_bad_setting_is_named(loans, overrides, cause):
    with pytest.raises(InputError, match=cause):
        Variants(load_config(loans, overrides))
