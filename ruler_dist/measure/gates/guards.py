"""The verdict on a repair, from its measurements before and after."""

from collections.abc import Iterable, Iterator

from ruler_dist.core.notices import Notice
from ruler_dist.core.spelling import spell
from ruler_dist.results.measurement import POPULATIONS, Gate, Measurement, Population, improvement
from ruler_dist.results.wording import percent

# A model is unfair where its interval lies above this rate. Below it, a handful of draws would
# decide whether a repair had worked.
UNFAIR_ABOVE = 1e-4
#: A repair that does not halve a rate has not worked.
LEAST_FALL = 0.5
#: A fall of two points in a score is one that the model's owner would ask about.
NOTABLE_FALL = 0.02


def answers_gate(after: Measurement) -> Gate:
    """A model must give at least two answers."""
    given = [label for label, count in after.prediction_counts.items() if count]
    if not given and after.prediction_range is not None:
        given = [*map(spell, dict.fromkeys(after.prediction_range))]
    collapsed = len(given) < 2
    return Gate(
        name="not_collapsed",
        limit=2,
        value=len(given),
        status="fail" if collapsed else "pass",
        message=f"The model has collapsed: it answers {given[0]!r} for every test row, so its low "
        "unfairness means nothing. Try another method, or repair.class_weight = 'balanced'."
        if collapsed
        else f"The model gives {'many' if after.is_regression else len(given)} different answers.",
    )


def fairer_gate(before: Measurement, after: Measurement, aims: Iterable[Population]) -> Gate:
    """Unfairness must clearly halve, on each population that the method aims at and was unfair.

    The value is the worst of those falls, for all attributes together.
    """
    pairs = [(before.entries(name)[-1], after.entries(name)[-1]) for name in aims]
    unfair = [(old, new) for old, new in pairs if (old.low or 0) > UNFAIR_ABOVE]
    falls = [improvement(old, new) for old, new in unfair]
    misses = [
        f"on {POPULATIONS[old.population]} it went from {percent(old.rate or 0)} to "
        f"{percent(new.rate or 0)}{', which may be chance' if fall >= LEAST_FALL else ''}"
        for (old, new), fall in zip(unfair, falls, strict=True)
        if fall < LEAST_FALL or (new.count and (new.high or 0) >= (old.low or 0))
    ]
    if misses:
        failure = (
            "did not clearly halve the unfairness" if max(falls) > 0 else "left the model no fairer"
        )
        message = (
            f"The repair {failure}: {'; '.join(misses)}. "
            "Try another method, more epochs or a larger eta."
        )
    elif unfair:
        where = " and on ".join(POPULATIONS[old.population] for old, _ in unfair)
        message = f"Unfairness fell by at least half on {where}."
    else:
        message = "Too few decisions changed with an attribute alone to ask for a fall."
    return Gate(
        name="fairer",
        limit=LEAST_FALL,
        value=min(falls, default=0.0),
        status="fail" if misses else "pass",
        message=message,
    )


def budget_gate(drop: float, limit: float, met: bool) -> Gate:
    """``drop`` is the kept epoch's loss of validation accuracy."""
    kept = f"The kept epoch changes validation accuracy by {-100 * drop:+.2f} points"
    return Gate(
        name="max_accuracy_drop",
        limit=limit,
        value=drop,
        status="pass" if met else "fail",
        message=f"{kept}, within the budget of {100 * limit:g}."
        if met
        else f"No epoch with more than one answer stayed within the accuracy budget of "
        f"{100 * limit:g} points. {kept}. Raise repair.max_accuracy_drop, or train for longer.",
    )


def majority_gate(accuracy: float, majority: float) -> Gate:
    """The pre-trained model of ``frl`` must be worth starting from. Both are on validation rows."""
    scores = f"The pre-trained model scores {accuracy:.2%}, and the commonest class {majority:.2%}."
    return Gate(
        name="beats_majority",
        limit=majority,
        value=accuracy,
        status="pass" if accuracy > majority else "fail",
        message=scores if accuracy > majority else f"{scores} Lower frl.epsilon or frl.beta.",
    )


def constraints_gate(excess: float) -> Gate:
    """``excess`` is the kept epoch's largest violation."""
    return Gate(
        name="class_constraints",
        limit=0,
        value=excess,
        status="fail" if excess else "pass",
        message=f"The class constraints were not met: on validation rows, a class's error is "
        f"{100 * excess:.2f} points too high. Raise repair.epochs, frl.tau1 or frl.tau2."
        if excess
        else "The class constraints were met, on validation rows.",
    )


def comparison_notices(before: Measurement, after: Measurement) -> Iterator[Notice]:
    for population, name in POPULATIONS.items():
        rises = [
            f"{' + '.join(old.attributes)} from {100 * was:.3g}% to {100 * now:.3g}%"
            for old, new in zip(before.entries(population), after.entries(population), strict=True)
            if (now := new.rate or 0) > (was := old.rate or 0)
        ]
        if rises:
            yield Notice("unfairness_rose", f"Unfairness rose on {name}: {'; '.join(rises)}.")
    scores = {
        "accuracy": (before.accuracy, after.accuracy),
        "balanced accuracy": (before.balanced_accuracy, after.balanced_accuracy),
    }
    falls = [
        f"{name} from {old:.2%} to {new:.2%}"
        for name, (old, new) in scores.items()
        if old is not None and new is not None and round(old - new, 12) > NOTABLE_FALL
    ]
    if falls:
        yield Notice(
            "accuracy_fell",
            f"Against the labels, the repair cost more than two points: {'; '.join(falls)}.",
        )
