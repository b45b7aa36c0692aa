"""What names a person is no feature, and what people share is one."""

import numpy as np
import pandas as pd
import pytest

from ruler_dist.config.parsing import parse_config
from ruler_dist.data.inference.features import infer_features
from ruler_dist.data.sources import Source

ROWS = 3000
RNG = np.random.default_rng(0)
PERSON = RNG.integers(0, 300, ROWS)
IS_RARE = RNG.random(ROWS) < 0.02


def each(text, numbers=PERSON):
    return np.array([text.format(number) for number in numbers])


PERSONAL = {
    "contact": each("p{}@example.org"),
    "backup": np.where(IS_RARE, each("p{}@example.org"), "none"),
    "reach": each("(202) 555-{:04}"),
    "lastName": each("Name{}"),
    "who": each("Person {}", np.minimum(np.arange(ROWS), 1000)),
    "customer": each("C{:05}"),
    "account_no": 40_000_000 + 977 * PERSON,
    "member_id": PERSON,
    "reference": RNG.integers(10**9, 10**10, ROWS),
    "notes": np.where(IS_RARE, each("ill{}"), "ok"),
    "said": np.where(IS_RARE, each("called about loan {} again", range(ROWS)), "-"),
    "voucher": np.where(IS_RARE, each("V{}x", range(ROWS)), None),
}
SHARED = {
    "postcode": each("AB{} 1CD", RNG.integers(0, 2500, ROWS)),
    "home": each("P{}", RNG.integers(0, 800, ROWS)),
    "region_id": RNG.integers(0, 800, ROWS),
    "county_name": each("County {}"),
    "phone": RNG.choice(["yes", "no"], ROWS),
    "address": RNG.integers(0, 35, ROWS),
    "claim": RNG.integers(50, 90_000, ROWS),
    "charge": each("theft of kind {}", RNG.integers(0, 60, ROWS)),
}


def inferred(table):
    config = parse_config({"data": {"sensitive": ["sex"]}})
    table = table.assign(sex=np.resize(["F", "M"], len(table)))
    return infer_features(config, Source.of_table(table, "rows"), supplied=False)


def test_personal_columns_are_left_out_and_shared_ones_are_kept():
    result = inferred(pd.DataFrame(PERSONAL | SHARED))
    assert list(result.left_out) == list(PERSONAL)
    assert len(result.config.features["postcode"].values) == len(set(SHARED["postcode"]))


@pytest.mark.parametrize("name", ["contact", "reach", "lastName", "customer"])
def test_a_few_rows_are_enough(name):
    assert list(inferred(pd.DataFrame({name: PERSONAL[name][:12]})).left_out) == [name]
