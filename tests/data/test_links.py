"""Features that restate an attribute are linked, and those that only go with it are not."""

import numpy as np
import pandas as pd
import pytest

import ruler_dist
from ruler_dist.config.parsing import parse_config
from ruler_dist.data.inference.features import infer_features
from ruler_dist.data.inference.findings import find
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection

ROWS = 4000
RNG = np.random.default_rng(0)
SEX = RNG.choice(["F", "M"], ROWS)
AGE = RNG.integers(18, 80, ROWS)
LOT = RNG.random(ROWS)


def by_sex(women, men):
    rng = np.random.default_rng(1)
    return np.where(SEX == "F", rng.choice(women, ROWS), rng.choice(men, ROWS))


def found(columns, **tables):
    source = Source.of_table(pd.DataFrame({"sex": SEX, "age": AGE, **columns}), "rows")
    config = parse_config({"data": {"sensitive": ["sex", "age"]}, **tables})
    return find(infer_features(config, source, supplied=False).config, Selection(source))


def codes(findings):
    return [notice.code for notice in findings.notices]


def mixed_areas(count, pure):
    """Of so many areas, ``pure`` hold only women, and as many only men."""
    shared = [f"a{n}" for n in range(count - 2 * pure)]
    return by_sex(*([*shared, *(f"{s}{n}" for n in range(pure))] for s in "xy"))


@pytest.mark.parametrize(
    ("column", "values", "also"),
    [
        (by_sex(["Ms"], ["Mr"]), {"F": "Ms", "M": "Mr"}, None),
        (
            np.where(LOT < 0.06, by_sex(["Wife"], ["Husband"]), "Other"),
            {"F": "Wife", "M": "Husband"},
            None,
        ),
        (
            by_sex(["Mrs", "Mrs", "Miss", "Dr"], ["Mr", "Dr"]),
            {"F": "Mrs", "M": "Mr"},
            {"F": ("Miss",)},
        ),
        (by_sex(["fru", "barn"], ["make", "barn"]), {"F": "fru", "M": "make"}, None),
    ],
)
def test_values_that_name_a_group_are_linked(column, values, also):
    findings = found({"role": column})
    (link,) = findings.links
    assert (link.attribute, link.feature, link.values, link.also) == ("sex", "role", values, also)
    assert codes(findings) == ["linked"]


def test_a_band_of_ages_follows_the_age():
    (link,) = found({"stage": np.where(AGE < 25, "young", np.where(AGE < 65, "mid", "old"))}).links
    assert len(link.values) == 62
    assert [link.values[age] for age in ("24", "25", "65")] == ["young", "mid", "old"]


@pytest.mark.parametrize(
    "columns",
    [
        {"postcode": mixed_areas(4, 1)},
        {"home": mixed_areas(30, 1)},
        {"home": mixed_areas(10, 1)},
        {"home": by_sex(["N101", "N102", "N103"], ["N102", "N103", "N104"])},
    ],
)
def test_a_place_that_holds_one_group_is_no_link(columns):
    findings = found(columns)
    assert (findings.links, findings.notices) == ((), [])


def test_what_is_not_linked_is_warned_of():
    number, title = (
        found({"male": 1 * (SEX == "M")}),
        found({"t": by_sex(["Ms"], ["Mr"])}, linked=[]),
    )
    for findings in (number, title):
        assert (findings.links, codes(findings)) == ((), ["restates_sensitive"])
        assert len(findings.offered) == 1


def test_declared_features_are_linked_and_checked_too():
    table = pd.DataFrame({"sex": SEX, "title": by_sex(["Ms", "Ms", "Mrs"], ["Mr"]), "pay": LOT})
    features = {
        "sex": {"type": "category", "values": ["F", "M"]},
        "title": {"type": "category", "values": ["Mr", "Mrs", "Ms"]},
        "pay": {"type": "real", "min": 0, "max": 1},
    }

    def by_title(rows):
        return 1 * (rows.pay + 0.3 * (rows.title == "Mr") > 0.6)

    asked = {"label": "y", "sensitive": ["sex"], "features": features, "population": "data"}
    table = table.assign(y=1 * (LOT > 0.5))
    result = ruler_dist.estimate(table, model=by_title, **asked)
    assert result.unfairness[0].count == ((LOT + 0.3 > 0.6) & (LOT <= 0.6)).sum()
    assert {"linked", "label_leak"} <= {notice.code for notice in result.warnings}
    unlinked = ruler_dist.estimate(table, model=by_title, linked=[], **asked)
    assert unlinked.unfairness[0].count == 0
    assert "restates_sensitive" in {notice.code for notice in unlinked.warnings}
