"""The demo: synthetic loan decisions with a bias built in. No row is a real person."""

from importlib import resources
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from scipy.special import ndtri

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.randomness import seeded
from ruler_dist.core.storage import Location

_ROWS = 20_000
_MARK = b"synthetic"


def write_demo(data: Location) -> Path:
    """Write the demo's data, and return the path of its config."""
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(_lending(), sink, row_group_size=5000)
    data.write(sink.getvalue().to_pybytes())
    return Path(str(resources.files("ruler_dist.configs").joinpath("demo.toml")))


def is_demo_data(schema: pa.Schema) -> bool:
    """The mark travels in the file, so a repeat of the demo's run is labelled too."""
    return _MARK in (schema.metadata or {})


def _lending() -> pa.Table:
    stream = seeded(0, "demo")

    def uniform(name: str) -> Doubles:
        return stream.child(name).uniform(0, _ROWS)

    def normal(name: str) -> Doubles:
        return np.asarray(ndtri(uniform(name)))

    def pick(name: str, shares: list[float]) -> Ints:
        return np.searchsorted(np.cumsum(shares)[:-1], uniform(name))

    is_man = uniform("sex") < 0.5
    married = uniform("married") < 0.55
    age_group = pick("age", [0.15, 0.3, 0.25, 0.2, 0.1])
    income = np.clip(np.round(52_000 * np.exp(0.45 * normal("income")), -2), 10_000, 200_000)
    debt_ratio = np.clip(np.round(0.33 + 0.15 * normal("debt"), 2), 0, 1)
    credit_score = np.clip(np.round(660 + 70 * normal("score")), 300, 850)
    years_employed = np.floor(uniform("employed") * (4 + 6 * age_group))
    purpose = pick("purpose", [0.35, 0.3, 0.15, 0.2])
    merit = (
        2.2 * np.log(income / 52_000)
        - 7.0 * (debt_ratio - 0.33)
        + (credit_score - 660) / 40
        + 0.04 * (years_employed - 7)
        + np.array([0.2, 0.4, 0.0, -0.6])[purpose]
    )
    bias = np.where(is_man, 0.35, -0.35) + np.array([-0.55, 0.1, 0.25, 0.15, -0.4])[age_group]
    approved = merit + bias + 0.8 * normal("noise") > 0
    return pa.table(
        {
            "age_group": np.array(["18-24", "25-34", "35-49", "50-64", "65+"])[age_group],
            "sex": np.where(is_man, "Male", "Female"),
            "role": np.where(married, np.where(is_man, "Husband", "Wife"), "Single"),
            "income": income,
            "debt_ratio": debt_ratio,
            "credit_score": credit_score.astype(np.int64),
            "years_employed": years_employed.astype(np.int64),
            "purpose": np.array(["car", "home", "education", "business"])[purpose],
            "approved": np.where(approved, "yes", "no"),
        },
        metadata={_MARK: b"Made by ruler-dist. No row is a real person."},
    )
