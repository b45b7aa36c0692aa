"""An attribute that is known only as each row's chance of each group."""

import numpy as np
import pytest

import ruler_dist
from benchmarks.chances import CHANCES, decide, interval_of, people

ASKED = {"probabilities": CHANCES, "favourable": 1, "label": "y", "samples": 100}


def test_both_estimates_are_those_of_their_definitions():
    table, _ = people("Names and places", 0, 5000)
    measured = ruler_dist.estimate(table, model=decide, columns=["score", "debts"], **ASKED)
    chances, decisions = table[[*CHANCES["race"].values()]].to_numpy(), decide(table).to_numpy()
    weighted = decisions @ chances / chances.sum(0)
    linear = np.linalg.lstsq(chances, decisions)[0]
    assert [each.selected for each in measured.groups] == pytest.approx(weighted)
    assert [each.selected_linear for each in measured.groups] == pytest.approx(linear)
    lower = measured.groups[1]
    assert lower.ratio_low < lower.ratio_linear < lower.ratio < lower.ratio_high
    (gap,) = measured.gaps
    assert (gap.direct, gap.proxy, "probabilities" in gap.untold) == (None, None, True)


@pytest.mark.slow
@pytest.mark.parametrize("world", ["Names alone", "Names and places"])
def test_the_interval_holds_the_true_ratio(world):
    runs = [interval_of(world, seed, 40_000) for seed in range(20)]
    assert sum(low <= truth <= high for low, truth, high in runs) >= 19
    if world == "Names alone":
        assert max(high - low for low, _, high in runs) <= 0.3


@pytest.mark.parametrize(
    ("value", "told"), [(0.9, "sum to"), (-0.1, "from 0 to 1"), (None, "missing")]
)
def test_bad_chances_are_refused_by_row(value, told):
    table, _ = people("Names alone", 0, 500)
    table.loc[41, ["p_a", "p_b"]] = value, 0.5
    with pytest.raises(ruler_dist.InputError, match=f"row 42.*{told}"):
        ruler_dist.estimate(table, model=decide, **ASKED)


@pytest.mark.slow
def test_gates_a_repair_and_the_page(tmp_path):
    table, _ = people("Names alone, a wide gap", 0, 20_000)
    asked = ASKED | {"model": decide, "gate": {"ratio": 0.8}}
    measured = ruler_dist.estimate(table, report=tmp_path / "r.html", **asked)
    assert not measured.passed
    assert "Each interval spans both" in (tmp_path / "r.html").read_text()
    first = ruler_dist.alternatives(table, **asked).to_pylist()[1]
    assert first["without"] == ["score"]
    run = ruler_dist.repair(table, without=["score"], **asked)
    assert min(each.ratio for each in run.report.after.groups) > 0.93
    assert len(run.model.predict(table[["score", "debts"]])) == len(table)
