"""What an estimate says of groups: the reference, the tables, and what it keeps to itself."""

import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, true_positive_rate
from msgspec.structs import asdict
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score
from torch import nn

import ruler_dist
from ruler_dist.reports import findings, headlines


def people(rows=4000):
    rng = np.random.default_rng(0)
    race = rng.choice(["A", "B", "C"], rows, p=[0.6, 0.3, 0.1])
    income = (rng.normal(size=rows) - 0.7 * (race == "B") + 0.3 * (race == "C")).round(2)
    noise = rng.normal(size=rows).round(2)
    return pd.DataFrame({"race": race, "income": income, "noise": noise})


def decide(rows):
    return np.where(rows.income > 0.8, "approved", "denied")


def price(rows):
    return 500 - 60 * rows.income + 300 * (rows.race == "B")


def measure(table, model=decide, **settings):
    settings.setdefault("sensitive", ["race"])
    return ruler_dist.estimate(table, model=model, population="data", **settings)


def by_name(result):
    return {each.group: each for each in result.groups}


@pytest.mark.parametrize("weighted", [False, True])
def test_error_rates_are_fairlearns_and_tests_are_scipys(weighted):
    table, rng = people(), np.random.default_rng(1)
    x = table[["income", "noise"]]
    table["y"] = np.where(table.income + rng.normal(size=len(x)) > 0.5, "approved", "denied")
    model = LogisticRegression().fit(x, table.y)
    weights = rng.exponential(size=len(x)) if weighted else np.ones(len(x))
    settings = {"label": "y", "favourable": "approved", "reference": {"race": "A"}}
    groups = by_name(measure(table.assign(w=weights), model, sample_weight="w", **settings))
    scores = model.predict_proba(x)[:, 0]
    metrics = {
        "true_positive_rate": true_positive_rate,
        "false_positive_rate": false_positive_rate,
        "precision": precision_score,
    }
    theirs = MetricFrame(
        metrics=metrics,
        y_true=1 * (table.y == "approved"),
        y_pred=1 * (scores > 0.5),
        sensitive_features=table.race,
        sample_params={name: {"sample_weight": weights} for name in metrics},
    ).by_group
    for name, rate in groups.items():
        for key in metrics:
            low, own, high = (getattr(rate, key + end) for end in ("_low", "", "_high"))
            assert low < own == pytest.approx(theirs[key][name])
            assert own < high
    for name in () if weighted else ("B", "C"):
        own, other = scores[table.race == name], scores[table.race == "A"]
        test = stats.fisher_exact([[sum(s <= 0.5), sum(s > 0.5)] for s in (own, other)])
        assert (groups[name].odds_ratio, groups[name].p_value) == pytest.approx(tuple(test))
        d = stats.ttest_ind(own, other).statistic * np.sqrt(1 / len(own) + 1 / len(other))
        assert groups[name].score_difference == pytest.approx(d, rel=1e-5)
    assert groups["C"].ratio > groups["C"].ratio_low > 1 == groups["A"].ratio


def test_without_a_favourable_outcome_no_one_is_worse_off():
    table = people().assign(y=decide)
    result = measure(table, label="y")
    assert (result.favourable, result.selected_class) == (None, "denied")
    told = " ".join([findings.groups_heading(result), *findings.groups(result)])
    assert "“denied”" in told
    assert "worse" not in told
    with pytest.raises(ruler_dist.InputError, match="favourable"):
        measure(table, label="y", gate={"ratio": 0.8})
    wanted = measure(table, label="y", favourable="approved", gate={"ratio": 0.8})
    assert wanted.gates[0].status == "fail"


def test_close_rates_of_denial_do_not_hide_a_wide_gap():
    def seldom(rows):
        return np.where(rows.income > 1.3, "approved", "denied")

    result = measure(people().assign(y=seldom), seldom, label="y", fail_above=0.01)
    assert min(each.ratio for each in result.groups) > 0.8
    assert (result.passed, headlines.of_measurement(result).tone) == (True, "caution")


def test_a_price_that_people_want_low():
    table = people().assign(w=lambda rows: np.exp(rows.income))
    settings = {"task": "regression", "sample_weight": "w", "gate": {"ratio": 0.8}}
    result = measure(table, price, favourable="low", **settings)
    means = {n: np.average(price(own), weights=own.w) for n, own in table.groupby("race")}
    assert {n: each.selected for n, each in by_name(result).items()} == pytest.approx(means)
    assert by_name(result)["B"].ratio == pytest.approx(means["C"] / means["B"])
    assert result.gates[0].status == "fail"
    assert "'B'" in result.gates[0].message


def test_a_regressions_test_is_welchs_and_one_row_is_not_certain():
    table = people(500)
    table.loc[0, "race"] = "D"
    settings = {"task": "regression", "reference": {"race": "A"}, "min_group_rows": 1}
    groups = by_name(measure(table, price, **settings))
    own, other = (price(table[table.race == name]) for name in "CA")
    assert groups["C"].p_value == pytest.approx(stats.ttest_ind(own, other, equal_var=False).pvalue)
    assert groups["D"].high - groups["D"].low > price(table).std()


def test_a_few_people_are_no_reference_and_fewer_show_nothing(tmp_path):
    table = people()
    best = table.income.nlargest(43).index
    table.loc[best, "race"] = ["few"] * 3 + ["some"] * 40
    table = table.assign(y=decide, sex=np.arange(len(table)) % 2)
    result = measure(table, label="y", favourable="approved", sensitive=["race", "sex"])
    assert result.comparisons[0].reference == "C"
    hidden = [each for each in (*result.groups, *result.intersections) if each.rows < 10]
    assert len(hidden) >= 2
    for each in hidden:
        shown = {key for key, value in asdict(each).items() if value is not None}
        assert shown == {"attribute", "group", "rows", "small", "left_out"}


def test_a_run_and_its_page_hold_no_outcome_of_a_small_group():
    table = people(600)
    table.loc[:20, "race"] = "few"
    table["y"] = decide(table)
    settings = {"epochs": 1, "samples": 100, "gap_parts": False, "warmup": {"max_epochs": 9}}
    run = ruler_dist.repair(table, label="y", sensitive=["race"], method="blind", **settings)
    (race,) = json.loads((run.path / "audit.json").read_text())["attributes"]
    few = next(each for each in race["groups"] if each["name"] == "few")
    assert [key for key, value in few.items() if value not in (None, [])] == ["name", "rows"]
    assert "few" not in [each.group for each in run.report.after.gaps]
    assert run.report.changes.rows == run.report.rows["test"] - run.report.after.left_out
    assert "too few rows to show" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(("lacking", "status"), [(400, "pass"), (3000, "inconclusive")])
def test_rows_that_lack_the_attribute_are_counted_apart(lacking, status):
    table = people()[["race", "income"]]
    table.loc[: lacking - 1, "race"] = [None, "new spelling"] * (lacking // 2)
    features = {
        "race": {"type": "category", "values": ["A", "B", "C"], "fill": "A"},
        "income": {"type": "real", "min": -5, "max": 5},
    }
    net = nn.Linear(2, 1)
    nn.init.constant_(net.weight, 0.1), nn.init.zeros_(net.bias)
    settings = {"output": "logits", "favourable": 1, "gate": {"ratio": 0.3}}
    result = measure(table, net, features=features, **settings)
    assert result.comparisons[0].not_known == lacking
    assert by_name(result)["A"].rows == (table.race == "A").sum()
    assert result.gates[0].status == status
    assert f"not known for {lacking:,} of 4,000 rows" in next(findings.groups(result))


def test_a_reference_must_be_a_group():
    with pytest.raises(ruler_dist.InputError, match="no group of 'race'"):
        measure(people(100).assign(y=decide), label="y", reference={"race": "Z"})


def test_the_first_screen_names_the_gap_and_its_feature(tmp_path):
    table = people().assign(y=lambda rows: decide(rows.assign(income=rows.noise + rows.income)))
    measure(table, label="y", favourable="approved", report=tmp_path / "page.html")
    first = (tmp_path / "page.html").read_text().partition("</section>")[0]
    for words in ("verdict caution", "of “B” got y “approved”", "clearly below four fifths"):
        assert words in first
    assert "widened most by income." in first
    assert "stand in for race was not measured" in first


def test_a_sound_model_with_a_low_threshold_is_not_blamed():
    table, rng = people(), np.random.default_rng(1)
    table["y"] = 1 * (table.income + 1.5 * rng.normal(size=len(table)) > 1.5)
    model = LogisticRegression().fit(table[["income", "noise"]], table.y)
    sound = measure(table, model, label="y", threshold=0.15)
    assert sound.accuracy < 1 - table.y.mean()
    assert "below_majority" not in [each.code for each in sound.warnings]
    unsound = measure(table, lambda rows: 1 * (rows.income < 0), label="y")
    assert "below_majority" in [each.code for each in unsound.warnings]


@pytest.mark.parametrize(
    ("changed", "statuses"),
    [
        ({}, ["pass", "pass"]),
        ({"job": "Clerk (grade 2)"}, ["pass", "inconclusive"]),
        ({"income": 30_000.0}, ["inconclusive", "pass"]),
    ],
)
def test_no_limit_is_met_on_rows_that_mostly_do_not_fit_the_features(changed, statuses):
    table = people(400)[["race", "income"]].assign(job="clerk")
    table = pd.concat([table[:300].assign(**changed), table[300:]])
    features = {
        "race": {"type": "category", "values": ["A", "B", "C"]},
        "income": {"type": "real", "min": -5, "max": 5},
        "job": {"type": "category", "values": ["clerk", "cook"], "fill": "cook"},
    }
    net = nn.Linear(3, 1)
    nn.init.constant_(net.weight, 0.1), nn.init.zeros_(net.bias)
    settings = {"sensitive": ["race"], "output": "logits", "samples": 500, "fail_above": 0.9}
    result = ruler_dist.estimate(table, model=net, features=features, **settings)
    assert [each.status for each in result.gates] == statuses


@pytest.mark.parametrize(
    "name", ["Unknown", "Not provided", "prefer_not_to_say", "Race Not Available", "DECLINED", "?"]
)
def test_people_who_gave_no_answer_are_the_reference_only_if_named(name):
    table = people()
    table.loc[(table.income > 0) | (table.index % 3 == 0), "race"] = name
    table.loc[table.index % 7 == 0, "race"] = "Other"
    result = measure(table, favourable="approved")
    assert by_name(result)[name].ratio > 1
    assert result.comparisons[0].reference == "Other"
    assert name not in [each.against for each in result.gaps]
    named = measure(table, favourable="approved", reference={"race": name})
    assert named.comparisons[0].reference == name


def test_a_last_chance_may_be_the_rest_but_for_rounding():
    table = people().assign(p=0.3, q=0.7, rest=1 - 0.7 - (0.1 + 0.2) - 1e-16)
    table.loc[::2, ["p", "rest"]] = 0.1, 0.2
    assert table.rest.min() < 0
    chances = {"origin": {"P": "p", "Q": "q", "R": "rest"}}
    result = measure(table, sensitive=[], probabilities=chances, favourable="approved")
    assert by_name(result)["R"].selected == pytest.approx((table.income[::2] > 0.8).mean())
