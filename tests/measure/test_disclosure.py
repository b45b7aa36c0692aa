"""No few people's decisions follow from the figures that are shown."""

import itertools
import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space

import ruler_dist
from ruler_dist.stats.disclosure import Disclosure


def random_table(rng):
    """Few cells, so that every set of them can be tried. The last place of an axis is unknown."""
    shape = tuple(rng.integers(3, 5, rng.integers(1, 4)))
    sizes = rng.choice([0, 1, 2, 4, 7, 12, 30, 200], shape, p=rng.dirichlet(np.ones(8)))
    return sizes * (rng.random(shape) < min(1, 18 / np.prod(shape)))


def shown_sums(disclosure):
    """A row for each figure, with 1 for the cells whose people it counts."""
    places, is_counted = np.indices(disclosure.rows.shape), disclosure.counted > 0
    sums = [is_counted]
    for axis, groups in enumerate(disclosure.groups):
        sums += [is_counted & (places[axis] == group) for group in np.flatnonzero(groups)]
    cells = np.eye(disclosure.rows.size)[np.flatnonzero(disclosure.intersections)]
    return np.vstack([np.reshape(sums, (len(sums), -1)), cells])


def isolated_sets(disclosure, min_rows):
    """By brute force, the sets of under ``min_rows`` people that a sum of figures tells of."""
    people, sums = disclosure.rows.ravel(), shown_sums(disclosure)
    # These are the changes to the cells that leave every figure as it is.
    unseen = null_space(sums)
    small = np.flatnonzero((people > 0) & (people < min_rows))
    for size in range(1, 5):
        for cells in map(list, itertools.combinations(small, size)):
            if people[cells].sum() < min_rows and np.linalg.matrix_rank(unseen[cells], 1e-9) < size:
                yield cells


@pytest.mark.slow
@pytest.mark.parametrize("min_rows", [3, 10, 25])
def test_no_sum_of_figures_isolates_a_few_people(min_rows):
    rng, protected = np.random.default_rng(min_rows), 0
    for rows in (random_table(rng) for _ in range(150)):
        if rows.sum() < min_rows:
            continue
        disclosure = Disclosure.of(rows, min_rows)
        assert not list(isolated_sets(disclosure, min_rows)), rows
        # With every large cell shown, many of these tables would give someone away.
        naive = Disclosure(rows, rows, disclosure.groups, rows >= min_rows)
        protected += any(True for _ in isolated_sets(naive, min_rows))
    assert protected > 50


def test_no_group_of_a_hundred_rows_is_hidden():
    rng = np.random.default_rng(0)
    for rows in (random_table(rng) for _ in range(300)):
        disclosure = Disclosure.of(rows, 10)
        for axis, shown in enumerate(disclosure.groups):
            assert shown[:-1][disclosure.sizes(axis)[:-1] >= 100].all(), rows


def test_nothing_is_hidden_without_need():
    rows = np.array([[40, 12, 0], [10, 300, 0], [0, 0, 0]])
    disclosure = Disclosure.of(rows, 10)
    assert disclosure.left_out == 0
    assert (disclosure.intersections == (rows > 0)).all()


def test_many_tiny_groups_stay_in_the_figures_of_another_attribute():
    rows = np.zeros((3, 201), np.int64)
    rows[:2, :200] = 2
    disclosure = Disclosure.of(rows, 10)
    assert disclosure.left_out == 0
    assert disclosure.groups[0].tolist() == [True, True, False]
    assert not disclosure.groups[1].any()


def people():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], 1500),
            "origin": rng.choice(["North", "South"], 1500).astype(object),
            "hours": rng.integers(10, 60, 1500),
        }
    )
    return table.assign(y=1 * (table.hours + rng.normal(0, 5, 1500) > 35))


def by_hours(rows):
    return 1 / (1 + np.exp((35.5 - rows.hours - 3 * (rows.sex == "M")) / 5))


ASKED = {
    "label": "y",
    "sensitive": ["sex", "origin"],
    "favourable": 1,
    "model": by_hours,
    "output": "probabilities",
    "samples": 200,
}
# These are of all rows. They tell how often the model errs, and not what it decided.
OF_ALL_ROWS = {"accuracy", "auc", "brier", "unfairness", "fingerprints"}


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["East", None], ids=["a small group", "not known"])
def test_a_repairs_files_are_the_same_whatever_a_hidden_person_gets(tmp_path, origin):
    saved, table = [], people()
    for hours in (10, 59):
        test = table.copy()
        test.loc[7, ["origin", "hours"]] = origin, hours
        out = tmp_path / str(hours)
        ruler_dist.repair(table, test=test, out=out, proxies=False, gap_parts=False, **ASKED)
        report, audit = (json.loads((out / f"{n}.json").read_text()) for n in ("report", "audit"))
        figures = [
            {k: report[m][k] for k in report[m].keys() - OF_ALL_ROWS} for m in ("before", "after")
        ]
        saved.append((figures, report["changes"], audit["attributes"], audit["everyone"]))
        assert report["after"]["left_out"] == 1
        assert report["before"]["unfairness"][-1]["total"] == len(test)
        assert "leave out 1 row" in (out / "report.html").read_text()
    assert saved[0] == saved[1]


def test_the_figures_are_those_of_the_other_people():
    table = people()
    table.loc[:3, "origin"] = "East"
    result, others = ruler_dist.estimate(table, **ASKED), table[4:]
    selected = by_hours(others) > 0.5
    assert (result.left_out, result.prediction_counts["1"]) == (4, selected.sum())
    assert result.selection_rate == pytest.approx(selected.mean())
    assert result.accuracy == pytest.approx(((by_hours(table) > 0.5) == table.y).mean())
    women = result.rates("sex")[0]
    assert women.selected == pytest.approx(selected[others.sex == "F"].mean())
    assert (women.rows, women.left_out) == ((table.sex == "F").sum(), (table.sex[:4] == "F").sum())


def test_further_intersections_are_hidden_to_protect_a_small_one():
    table = people()
    table.loc[table.index[table.sex == "F"][:200], "origin"] = "East"
    table.loc[table.index[table.sex == "M"][0], "origin"] = "East"
    result = ruler_dist.estimate(table, **ASKED)
    assert result.left_out == 0
    assert all(each.selected is not None for each in result.groups)
    shown = [each.group for each in result.intersections if each.selected is not None]
    assert len(shown) == 2
    assert not any("East" in each for each in shown)


def test_alternatives_leave_the_same_people_out():
    listed, table = [], people()
    for hours in (10, 59):
        test = table.copy()
        test.loc[7, ["origin", "hours"]] = "East", hours
        found = ruler_dist.alternatives(table, test=test, proxies=False, **ASKED)
        listed.append(found.select(["ratio", "selected"]).to_pylist())
    assert listed[0] == listed[1]


def test_with_a_least_size_of_one_nothing_is_hidden():
    table = people()
    table.loc[0, "origin"] = "East"
    result = msgspec.to_builtins(ruler_dist.estimate(table, min_group_rows=1, **ASKED))
    assert result["left_out"] == 0
    assert all(each["selected"] is not None for each in result["groups"] + result["intersections"])
