import pytest
from msgspec.structs import replace

import ruler_dist
from ruler_dist.core.notices import Notice
from ruler_dist.reports import headlines
from ruler_dist.results.measurement import Gate
from ruler_dist.results.report import Changes
from ruler_dist.stats.intervals import interval


@pytest.fixture
def stored(request):
    return ruler_dist.load_run(request.config.rootpath / "tests" / "runs" / "format1").report


def counted(measurement, domain, data):
    """With so many IDIs in 10,000."""

    def entry(old):
        count = domain if old.population == "domain" else data
        low, high = interval(count, 10_000)
        return replace(old, count=count, total=10_000, rate=count / 10_000, low=low, high=high)

    return replace(measurement, unfairness=tuple(map(entry, measurement.unfairness)))


@pytest.mark.parametrize(
    ("after", "tone", "words"),
    [
        ((0, 5), "good", "removed most"),
        ((5, 700), "good", "removed some"),
        ((5, 990), "plain", "on possible applicants only"),
        ((990, 1010), "plain", "no clear change"),
        ((5, 1300), "bad", "added to individual discrimination on real rows"),
    ],
)
def test_a_repair_claims_only_what_its_intervals_show(stored, after, tone, words):
    before, after = counted(stored.before, 1000, 1000), counted(stored.after, *after)
    report = replace(stored, before=before, after=after, gates=(), warnings=(), method="ruler")
    verdict = headlines.of_repair(report)
    assert (verdict.tone, words in verdict.headline) == (tone, True)
    unmet = Gate(name="data", limit=0, value=1, status="inconclusive", message="")
    assert headlines.of_repair(replace(report, gates=(unmet,))).tone == "bad"


@pytest.mark.parametrize("code", ["label_leak", "restates_sensitive"])
def test_what_is_known_of_the_data_keeps_a_page_from_being_green(stored, code):
    before, after = counted(stored.before, 1000, 1000), counted(stored.after, 0, 0)
    warnings = (Notice(code, ""),)
    verdict = headlines.of_repair(
        replace(stored, before=before, after=after, gates=(), warnings=warnings)
    )
    assert (verdict.tone, "but a feature gives away" in verdict.headline) == ("caution", True)


def test_no_bias_was_removed_where_no_decision_changed(stored):
    fair = counted(stored.after, 0, 0)
    before = replace(fair, warnings=(Notice("proxy_gap", ""),))
    report = replace(stored, before=before, after=fair, gates=(), warnings=())
    verdict = headlines.of_repair(replace(report, changes=Changes(1000, 0, 0)))
    assert verdict[:2] == ("plain", "The repair changed no decision on the test rows.")


def test_none_found_is_not_called_zero(stored):
    verdict = headlines.of_measurement(counted(stored.after, 0, 0))
    assert "never seen" in verdict.headline
    assert "none (up to 0.037% cannot be ruled out)" in verdict.sentences[0]
