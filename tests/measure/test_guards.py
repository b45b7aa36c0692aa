import pytest

from ruler_dist.measure.gates.guards import answers_gate, comparison_notices, fairer_gate
from ruler_dist.results.measurement import Fingerprints, Measurement, Unfairness
from ruler_dist.stats.intervals import interval


def measured(domain, data, accuracy=0.85, balanced=0.75, counts=(600, 400)):
    def entry(population, count, total):
        low, high = interval(count, total)
        return Unfairness(
            attributes=("sex",),
            population=population,
            rate=count / total,
            low=low,
            high=high,
            count=count,
            total=total,
            lower_bound=False,
        )

    return Measurement(
        version="",
        seed=0,
        fingerprints=Fingerprints("", ""),
        accuracy=accuracy,
        balanced_accuracy=balanced,
        prediction_counts=dict(zip("ab", counts, strict=True)),
        unfairness=(entry("domain", domain, 10**6), entry("data", data, 1000)),
        warnings=(),
    )


@pytest.mark.parametrize(
    ("before", "after", "status", "value"),
    [
        ((5000, 50), (500, 10), "pass", 0.8),
        ((5000, 500), (2500, 250), "pass", 0.5),
        ((5000, 500), (2501, 250), "fail", 0.4998),
        ((5000, 50), (500, 80), "fail", -0.6),
        ((5000, 50), (6000, 0), "fail", -0.2),
        ((998_000, 998), (959_000, 959), "fail", 39 / 998),
        ((5000, 4), (500, 1), "fail", 0.75),
        ((5000, 2), (500, 0), "pass", 0.9),
        ((5000, 0), (500, 1), "pass", 0.9),
        ((2, 0), (3, 0), "pass", 0),
    ],
)
def test_unfairness_must_clearly_halve_wherever_there_was_any(before, after, status, value):
    gate = fairer_gate(measured(*before), measured(*after), ("domain", "data"))
    assert (gate.status, gate.value) == (status, pytest.approx(value))


def test_a_method_is_held_to_the_populations_that_it_aims_at():
    gate = fairer_gate(measured(5000, 50), measured(500, 80), ("domain",))
    assert (gate.status, gate.value) == ("pass", pytest.approx(0.9))


def test_one_answer_for_all_fails():
    assert answers_gate(measured(0, 0, counts=(0, 1000))).status == "fail"
    assert answers_gate(measured(0, 0, counts=(1, 999))).status == "pass"


@pytest.mark.parametrize(
    ("after", "codes"),
    [
        (measured(10, 50, accuracy=0.83), []),
        (measured(10, 51), ["unfairness_rose"]),
        (measured(10, 5, accuracy=0.829), ["accuracy_fell"]),
        (measured(10, 5, balanced=0.7), ["accuracy_fell"]),
    ],
)
def test_warnings(after, codes):
    assert [notice.code for notice in comparison_notices(measured(5000, 50), after)] == codes
