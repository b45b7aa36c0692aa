"""A log of decisions, with no model, and slices of a log or of a model's rows."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from sklearn.metrics import roc_auc_score

import ruler_dist
from ruler_dist import InputError
from ruler_dist.stats.disclosure import shown_sums
from ruler_dist.stats.slice_disclosure import LEFT_OUT, Disclosed

ASKED = {"sensitive": ["sex", "race"], "decision": "approved", "favourable": 1, "threads": 1}


def decisions(rows=12_000, seed=0):
    """Groups fare alike but in March, when women need a far higher score."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], rows),
            "race": rng.choice(["A", "B", "C"], rows),
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(0, 365, rows), "D"),
            "risk": rng.random(rows),
        }
    )
    is_harmed = (table.sex == "F") & (table.day.dt.month == 3)
    return table.assign(
        approved=1 * (table.risk > np.where(is_harmed, 0.85, 0.4)),
        repaid=1 * (rng.random(rows) < table.risk),
    )


@pytest.fixture(scope="module")
def log():
    return decisions()


@pytest.fixture(scope="module")
def by_month(log):
    return ruler_dist.estimate(log, label="repaid", score="risk", by="day", ratio=0.8, **ASKED)


def test_a_log_has_the_rates_that_pandas_finds(log, by_month):
    assert by_month.unfairness == ()
    assert by_month.accuracy == pytest.approx((log.approved == log.repaid).mean())
    assert by_month.auc == pytest.approx(roc_auc_score(log.repaid, log.risk), abs=1e-4)
    assert by_month.brier == pytest.approx(((log.risk - log.repaid) ** 2).mean())
    assert len(by_month.groups) == 5
    for rate in by_month.groups:
        own = log[log[rate.attribute] == rate.group]
        assert rate.rows == len(own)
        assert rate.selected == pytest.approx(own.approved.mean())
        assert rate.true_positive_rate == pytest.approx(own.approved[own.repaid == 1].mean())
        assert rate.mean_score == pytest.approx(own.risk.mean())


def test_each_month_has_its_own_rates_against_the_reference_of_the_whole(log, by_month):
    frame, months = by_month.to_pandas(), log.day.dt.strftime("%Y-%m")
    assert [(each.value, each.rows) for each in by_month.slices] == [
        *months.value_counts().sort_index().items()
    ]
    for comparison in by_month.comparisons:
        rates = log.groupby([months, comparison.attribute]).approved.mean().unstack()
        own = frame[frame.attribute == comparison.attribute]
        np.testing.assert_allclose(own.selected, rates.stack())
        ratios = rates.div(rates[comparison.reference], axis=0)
        np.testing.assert_allclose(own.ratio, ratios.stack())


def test_one_month_fails_a_gate_that_the_whole_passes(log, by_month):
    assert ruler_dist.estimate(log, ratio=0.8, **ASKED).passed
    (gate,) = by_month.gates
    assert gate.status == "fail"
    assert "sex 'F'" in gate.message
    assert "2026-03" in gate.message


def test_a_slice_in_which_the_reference_is_harmed_fails_too(log):
    cut = np.where(log.sex == "M", 0.35, 0.4)
    cut[(log.sex == "M") & (log.day.dt.month == 3)] = 0.8
    result = ruler_dist.estimate(
        log.assign(approved=1 * (log.risk > cut)), by="day", ratio=0.8, **ASKED
    )
    assert result.comparisons[0].reference == "M"
    assert result.gates[0].status == "fail"
    assert "2026-03" in result.gates[0].message


def test_many_equal_slices_seldom_fail_by_chance():
    failed = 0
    for seed in range(10):
        table = decisions(4000, seed).assign(branch=np.arange(4000) % 40)
        table["approved"] = 1 * (table.risk > 0.4)
        result = ruler_dist.estimate(table, by="branch", ratio=1, **ASKED | {"sensitive": "sex"})
        failed += "where branch" in result.gates[0].message
    assert failed <= 1


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y%m%d",
        "%FT23:59:00Z",
    ],
)
def test_a_date_falls_into_its_month_however_it_is_spelled(log, tmp_path, spelling):
    few, asked = log[:1500], ASKED | {"sensitive": "sex", "by": "day"}
    few.assign(day=few.day.dt.strftime(spelling)).to_csv(tmp_path / "log.csv", index=False)
    spelled = ruler_dist.estimate(tmp_path / "log.csv", **asked)
    assert spelled.slices == ruler_dist.estimate(few, **asked).slices


def test_a_time_is_of_its_own_zone_and_a_blank_is_a_slice(log):
    times = pd.Series(pd.Timestamp("2026-03-31 23:30", tz="America/New_York"), log.index)
    result = ruler_dist.estimate(log.assign(day=times.mask(log.index < 500)), by="day", **ASKED)
    assert [(each.value, each.rows) for each in result.slices] == [
        ("2026-03", 11_500),
        ("(missing)", 500),
    ]


def test_a_score_and_a_threshold_stand_for_the_decision(log):
    scores = log.risk.round(1).astype("float32")
    asked = ASKED | {"decision": None, "score": "risk", "threshold": 0.3}
    result = ruler_dist.estimate(log.assign(risk=scores), **asked)
    assert result.selection_rate == pytest.approx((log.risk.round(1) > 0.3).mean())


def test_true_and_false_are_decisions_beside_labels_of_one_and_zero(log, by_month):
    result = ruler_dist.estimate(log.astype({"approved": bool}), label="repaid", **ASKED)
    assert result.accuracy == by_month.accuracy


def test_a_log_of_prices_and_ages(log):
    table = log.assign(age=np.arange(len(log)) % 60 + 20.5, price=100 + 50 * log.risk)
    result = ruler_dist.estimate(
        table,
        sensitive="age",
        decision="price",
        task="regression",
        favourable="low",
        features={"age": {"type": "real", "min": 18, "max": 90, "bands": [40]}},
    )
    means = table.groupby(table.age >= 40).price.mean()
    assert [each.selected for each in result.groups] == pytest.approx(means.tolist())


def test_a_log_with_probabilities_for_an_attribute(log):
    table = log.assign(f=np.where(log.sex == "F", 0.9, 0.1), m=np.where(log.sex == "F", 0.1, 0.9))
    asked = ASKED | {"sensitive": None, "probabilities": {"gender": {"F": "f", "M": "m"}}}
    march = ruler_dist.estimate(table, by="day", **asked).slices[2]
    own = table[table.day.dt.month == 3]
    assert march.groups[0].selected == pytest.approx(np.average(own.approved, weights=own.f))


def test_a_model_is_measured_by_slices_too(log, tmp_path):
    def model(rows):
        return 1.0 * (rows.risk > np.where(rows.sex == "F", 0.6, 0.4))

    asked = ASKED | {"decision": None, "by": "day", "samples": 1000, "output": "probabilities"}
    table = log[["sex", "race", "risk", "day"]]
    result = ruler_dist.estimate(table, model=model, report=tmp_path / "page.html", **asked)
    logged = ruler_dist.estimate(table.assign(approved=model(log)), by="day", **ASKED)
    assert result.entries("data")[0].count
    np.testing.assert_allclose(result.to_pandas().ratio, logged.to_pandas().ratio)
    assert "Ratios by day" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"approved": "maybe"}, {"label": "repaid"}, "row 8: column 'approved' is 'maybe'"),
        ({"approved": 0.37}, {}, "'approved' holds 0.37"),
        ({"approved": None}, {}, "row 8: column 'approved' holds no decision"),
        ({"risk": 640}, {"score": "risk"}, "row 8: column 'risk' is 640"),
        ({}, {"decision": None, "score": "risk"}, "model.threshold"),
        ({}, {"fail_above": 0.01}, "--fail-above needs a model"),
        ({}, {"proxies": True}, "--proxies needs a model"),
        ({}, {"gate": {"data": 0.01}}, "gate.data needs a model"),
        ({}, {"model": len}, "not both"),
        ({}, {"by": "risk"}, "over 1,000 slices"),
        ({}, {"by": "month"}, "no column 'month'"),
        ({"day": "soon"}, {"by": "day"}, "'soon' cannot be read"),
    ],
)
def test_bad_input_is_named(log, tmp_path, change, settings, message):
    table = log[:1500].astype(object)
    for name, value in change.items():
        table.loc[7, name] = value
    table.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match=message):
        ruler_dist.estimate(tmp_path / "log.csv", **ASKED | settings)


def test_dates_that_may_be_read_both_ways_are_refused(log):
    table = log.assign(day=np.where(log.index % 2, "01/02/2026", "01/03/2026"))
    with pytest.raises(InputError, match="the day or the month first"):
        ruler_dist.estimate(table, by="day", **ASKED)


def test_a_spreadsheets_counts_of_days_are_refused(log):
    with pytest.raises(ruler_dist.InputError, match="46023, which looks like a spreadsheet"):
        ruler_dist.estimate(log.assign(day=46023), by="day", **ASKED)


def test_a_log_is_not_repaired(log):
    with pytest.raises(InputError, match="only estimate"):
        ruler_dist.repair(log, label="repaid", **ASKED)


def test_from_a_file_to_a_page(cli, log):
    log.replace({"race": {"C": "<u>C"}}).to_csv("log.csv", index=False)
    options = "--sensitive sex,race --decision approved --score risk --label repaid --favourable 1"
    assert cli("init", "log.csv", *options.split()).status == 0
    command = "estimate ruler.toml --by day --set gate.ratio=0.8 --report log.html --out audit"
    first = cli(*command.split())
    assert first.status == 3
    assert "A log cannot show" in first.out
    assert cli(*command.split(), "--resume").out == first.out
    page = Path("log.html").read_text()
    for expected in "12,000 rows", "Ratios by day", "2026-03", "A log cannot show", "&lt;u&gt;C":
        assert expected in page
    assert "<u>C" not in page
    assert "does not use" not in page


def test_a_group_that_is_small_in_every_slice_is_hidden_there_and_shown_overall(log):
    table = log.copy()
    table.loc[table.groupby(table.day.dt.month).head(6).index, "race"] = "D"
    result = ruler_dist.estimate(table, by="day", **ASKED)
    frame = result.to_pandas()
    assert frame[frame.group == "D"].selected.isna().sum() == 12
    assert result.groups[-1].selected == pytest.approx(table.approved[table.race == "D"].mean())


def published(disclosed, rows):
    """Each figure that is shown, as the cells of ``rows`` that it adds up."""
    places = disclosed.places.reshape(len(rows), -1)
    intersections = [{cell: 1} for cell in np.flatnonzero(disclosed.whole.intersections)]
    for figure in (*shown_sums(disclosed.whole), *intersections):
        yield (np.isin(range(places.shape[1]), list(figure)) & (places != LEFT_OUT)).ravel()
    groups = np.indices(rows.shape)[1:]
    for index, part in enumerate(disclosed.slices):
        for axis, shown in enumerate(part.groups):
            for group in np.flatnonzero(shown):
                yield ((groups[axis] == group) & (disclosed.places == index)).ravel()


def test_no_sum_of_slices_and_the_whole_isolates_a_few_people():
    rng, shown = np.random.default_rng(0), 0
    for _ in range(40):
        rows = np.zeros((4, 3, 4), np.int64)
        rows[:3, :2, :3] = rng.choice([0, 1, 4, 7, 15, 200], (3, 2, 3))
        disclosed, people = Disclosed.of(rows, 10), rows.ravel()
        shown += sum(each.sum() for part in disclosed.slices for each in part.groups)
        unseen = null_space(np.array([*published(disclosed, rows)]) * (people > 0))
        small = np.flatnonzero((people > 0) & (people < 10))
        for size in range(1, 4):
            for cells in map(list, itertools.combinations(small, size)):
                if people[cells].sum() < 10:
                    assert np.linalg.matrix_rank(unseen[cells], 1e-9) == size, rows
    assert shown > 300


@pytest.mark.ray
def test_workers_give_the_same_figures(log, by_month):
    asked = ASKED | {"label": "repaid", "score": "risk", "by": "day", "ratio": 0.8}
    assert ruler_dist.estimate(log, workers=2, **asked) == by_month
