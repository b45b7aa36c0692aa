"""The rules of the gates on proxies and on a fallen ratio, for measurements that are made up."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from ruler_dist.config.schema import Limits, Repair
from ruler_dist.measure.gates.limits import limit_gates
from ruler_dist.measure.gates.proxy_gate import ProxyVerdict
from ruler_dist.measure.gates.ratio_drop import ratio_drop_gate
from ruler_dist.reports import findings
from ruler_dist.results.measurement import (
    Comparison,
    Fingerprints,
    Gap,
    GroupRate,
    Measurement,
    Unfairness,
)

ROWS = {"a": 7000, "b": 2900, "c": 100}


def rate(group, ratio=1.0, reach=0.02, attribute="g", rows=None):
    reach = 0 if ratio == 1 else reach
    bounds = {"ratio": ratio, "ratio_low": ratio - reach, "ratio_high": ratio + reach}
    return GroupRate.of(attribute, group, rows or ROWS[group], selected=ratio / 2, **bounds)


def gap(group, part, reach, attribute="g", remaining=0.0):
    figures = {"proxy": part, "proxy_low": part - reach, "proxy_high": part + reach}
    return Gap(
        attribute=attribute, group=group, against="a", total=0, remaining=remaining, **figures
    )


def measurement(*gaps, idis=None, **fields):
    counts = dict.fromkeys(("rate", "low", "high", "count"), idis)
    entry = Unfairness(
        attributes=("g",), population="data", total=10_000, lower_bound=False, **counts
    )
    defaults = {
        "groups": (rate("a"), rate("b", 0.95), rate("c", 0.95)),
        "comparisons": (Comparison(attribute="g", reference="a", choice="most_selected"),),
        "prediction_counts": {"0": 5000, "1": 5000},
        "fingerprints": Fingerprints("", ""),
    }
    nothing = dict.fromkeys(("accuracy", "balanced_accuracy"))
    return Measurement(
        version="",
        seed=0,
        unfairness=(entry,),
        gaps=gaps,
        proxy_limit=0.05,
        warnings=(),
        **nothing | defaults | fields,
    )


def verdict(after, *, had_direct_effect=False, why_not=None, **settings):
    before = measurement(idis=1 if had_direct_effect else None)
    settings = Repair(**{"proxies": True} | settings)
    return ProxyVerdict(settings, before, after, 50_000, ["g 'd'"], why_not, None)


def statuses(after, **given):
    return [gate.status for gate in verdict(after, **given).gates()]


@pytest.mark.parametrize(
    ("part", "reach", "blind", "direct"),
    [
        (0.01, 0.03, ["pass"], ["pass"]),
        (0.01, 0.08, ["inconclusive"], []),
        (-0.08, 0.09, ["inconclusive"], ["inconclusive"]),
        (0.09, 0.03, ["fail"], ["fail"]),
        (-0.09, 0.03, ["fail"], ["fail"]),
    ],
)
def test_a_pass_needs_the_whole_interval(part, reach, blind, direct):
    after = measurement(gap("b", part, reach))
    assert (statuses(after), statuses(after, had_direct_effect=True)) == (blind, direct)


def test_a_wide_interval_says_how_many_rows_would_settle_it():
    after = measurement(gap("b", 0.01, 0.08))
    (gate,) = verdict(after).gates()
    assert (gate.needed, "200,000" in gate.message) == (200_000, True)
    (notice,) = verdict(after, had_direct_effect=True).notices()
    assert (notice.code, "200,000" in notice.message) == ("proxy_unsettled", True)


def test_a_correction_that_was_not_made_leaves_a_gate_with_its_reason():
    after = measurement(gap("b", 0.04, 0.03))
    (gate,) = verdict(after, had_direct_effect=True, why_not="it is monotone").gates()
    assert (gate.status, "it is monotone" in gate.message) == ("inconclusive", True)


def test_a_small_group_is_named_and_fails_only_if_it_is_clearly_beyond():
    (gate,) = verdict(measurement(gap("b", 0, 0.01), gap("c", 0.1, 0.2))).gates()
    assert (gate.status, gate.message.endswith("g 'd' and g 'c'.")) == ("pass", True)
    assert statuses(measurement(gap("b", 0, 0.01), gap("c", 0.3, 0.2))) == ["fail"]


@pytest.mark.parametrize(("rows", "status"), [(400, "pass"), (600, "inconclusive")])
def test_an_intersection_must_be_settled_if_it_has_a_twentieth_of_the_rows(rows, status):
    crossed = (rate("b + x", 0.9, attribute="g + h", rows=rows),)
    after = measurement(gap("b", 0, 0.01), gap("b + x", 0, 0.1, "g + h"), intersections=crossed)
    assert statuses(after) == [status]


def test_beside_an_aim_only_the_side_that_widens_a_gap_counts():
    narrowing, widening = (gap("b", each, 0.05, remaining=-0.2) for each in (0.01, -0.01))
    assert statuses(measurement(narrowing), min_ratio=0.8) == ["pass"]
    assert statuses(measurement(widening), min_ratio=0.8) == ["inconclusive"]


def test_proxies_that_were_to_be_left_earn_no_pass():
    assert statuses(measurement(gap("b", 0, 0.01)), proxies=False) == []


@pytest.mark.parametrize(("reach", "status"), [(0.1, "fail"), (0.5, "pass")])
def test_an_intersection_fails_a_minimum_ratio_only_if_it_is_clearly_below(reach, status):
    crossed = [rate("a + x", 1, 0, "g + h", 900), rate("b + x", 0.4, reach, "g + h", 900)]
    measured = measurement(intersections=tuple(crossed))
    (gate,) = limit_gates(measured, Limits(ratio=0.8))
    assert (gate.status, "b + x" in gate.message) == (status, status == "fail")
    assert any("b + x" in each for each in findings.groups(measured)) == (status == "fail")


@pytest.mark.parametrize(
    ("group", "was", "now", "status"),
    [
        ("b", 0.93, 0.35, "fail"),
        ("b", 0.99, 0.82, "pass"),
        ("b", 0.7, 0.62, "pass"),
        ("c", 0.9, 0.7, "pass"),
    ],
)
def test_a_ratio_must_fall_clearly_far_and_below_four_fifths(group, was, now, status):
    before, after = (
        replace(measurement(), groups=(rate("a"), rate(group, each))) for each in (was, now)
    )
    gate = ratio_drop_gate(before, after, SimpleNamespace(attributes=()), 0.1)
    assert (gate.status, "min_ratio" in gate.message) == (status, status == "fail")
