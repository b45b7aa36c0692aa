"""The audit's figures, against pandas on what ``predict`` writes."""

import json

import numpy as np
import pandas as pd
import pytest

from ruler_dist.config.parsing import parse_config
from ruler_dist.config.schema import Feature
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.groups import group_of
from ruler_dist.domain.variants import Variants
from ruler_dist.measure.attribution.proxy_features import associations
from ruler_dist.measure.outcomes import groups
from tests.cases import QUICK, loans_table


@pytest.fixture
def audited(cli, loans, tmp_path):
    def repair(*options):
        cli("repair", loans, *QUICK, "--set=data.test=loans.parquet", "--out=run", *options)
        return json.loads((tmp_path / "run" / "audit.json").read_text())

    return repair


def answers(cli, rows):
    """Before and after."""
    for name in ("original", "model"):
        cli(
            "predict", "run", f"--weights=run/{name}.safetensors", "--input", rows, "--output=p.csv"
        )
        yield pd.read_csv("p.csv")["prediction"]


@pytest.mark.slow
def test_counts_by_group(cli, audited):
    audit, table = audited("--set=data.favourable=no"), loans_table().to_pandas()
    before, after = (each == "no" for each in answers(cli, "loans.parquet"))
    deserving = table["approved"] == "no"
    assert (before != after).any()
    for attribute in audit["attributes"]:
        values = table[attribute["name"]].astype(str)
        assert [group["name"] for group in attribute["groups"]] == sorted(set(values))
        for group in attribute["groups"]:
            own = values == group["name"]
            assert (group["rows"], group["deserving"]) == (own.sum(), deserving[own].sum())
            assert (group["towards"], group["away"]) == (
                (after & ~before)[own].sum(),
                (before & ~after)[own].sum(),
            )
            for counted, chosen in zip(group["outcomes"], (before, after), strict=True):
                masks = chosen, chosen != deserving, deserving & ~chosen, chosen & ~deserving
                assert [*counted.values()][:4] == [mask[own].sum() for mask in masks]


@pytest.mark.slow
@pytest.mark.parametrize("real", [False, True])
def test_examples_are_true_and_real_only_on_request(cli, audited, real):
    examples = audited(f"--set=report.real_examples={json.dumps(real)}")["examples"]
    rows = [
        row for each in examples for row in (each["features"], each["features"] | each["changes"])
    ]
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    expected = np.transpose(
        [each.to_numpy().reshape(-1, 2) for each in answers(cli, "rows.csv")], (1, 0, 2)
    )
    assert [each["answers"] for each in examples] == expected.tolist()
    assert all(any(own != other for own, other in each["answers"]) for each in examples)
    assert {each["real"] for each in examples} == {False, real}
    # A draw's income is a multiple of 5, and a real one seldom is.
    assert any(each["features"]["income"] % 5 for each in examples) == real


def test_a_number_with_many_values_is_banded():
    axis = Axis.of("age", Feature(type="integer", min=18, max=90))
    counts = np.bincount(group_of(axis, np.array([5, 30, 31, 90, 99], np.float32)))
    table = np.tile(np.append(counts, 0)[:, None], 32)
    named = {each.name: each.rows for each in groups(axis, table, table[:, 0], table[:, 0] > 0)}
    assert named == {"18 to 30": 2, "31 to 43": 1, "83 to 90": 2}


def test_a_proxy_is_found_and_chance_is_not():
    rng, number = np.random.default_rng(0), {"type": "real", "min": 0, "max": 9}
    codes = {"type": "category", "values": list(range(300))}
    features = {
        "sex": {"type": "integer", "min": 0, "max": 1},
        "half": number,
        "noise": number,
        "code": codes,
    }
    variants = Variants(parse_config({"data": {"sensitive": ["sex"]}, "features": features}))
    sex, telling = rng.integers(2, size=(2, 20_000))
    sample = np.column_stack(
        [sex, telling * (1 + sex), rng.random(20_000), rng.integers(300, size=20_000)]
    )
    (proxy,) = associations(variants, 0, sample.astype(np.float32))
    assert (proxy.feature, proxy.share) == ("half", pytest.approx(0.5, abs=0.01))
