"""The gates of a repair's minimum ratios: met out of fold, and not denied by the test rows."""

from collections.abc import Iterator

from ruler_dist.jobs.repair.checkpointer import Notes
from ruler_dist.jobs.repair.plan import RepairPlan
from ruler_dist.measure.gates.judging import MOST_SMALL_GROUPS, Finding, Status, judge, named
from ruler_dist.results import wording
from ruler_dist.results.aims import RATIO_NOUNS, AimResult
from ruler_dist.results.measurement import Gate, Measurement


def aim_gates(plan: RepairPlan, notes: Notes, after: Measurement) -> Iterator[Gate]:
    results = {each.key: each for each in notes.aims}
    for key, least in plan.config.repair.min_ratios.items():
        # A run that an earlier release corrected has no result.
        result = results.get(key) or AimResult(key=key, least=least, rows=0, not_judged=())
        status, message = _judged(result, _obstacles(plan, notes, key), after)
        if result.not_judged:
            message += f" Too few rows to judge: {named([*result.not_judged], MOST_SMALL_GROUPS)}."
        yield Gate(name=key, limit=least, value=result.value or 0, status=status, message=message)


def _judged(result: AimResult, obstacles: str, after: Measurement) -> tuple[Status, str]:
    noun = RATIO_NOUNS[result.field]
    if result.value is None:
        return "inconclusive", f"repair.{result.key} cannot be judged: no two groups have a {noun}."
    reached = f"Out of fold on {result.rows:,} rows, the lowest {noun} is {result.value:.3f}"
    reached += f", of {result.group}."
    if not result.is_met:
        aim = f"repair.{result.key} = {result.least:g}"
        margin = " with a margin for chance" if result.value >= result.least else ""
        return "fail", f"{aim} is out of reach{margin}{obstacles}. {reached}"
    bounds = (
        (e.name, getattr(e, f"{result.field}_high")) for e in after.groups + after.intersections
    )
    findings = [
        Finding(name, f"On the test rows that of {name} is at most {high:.3f}.", -high, 0)
        for name, high in bounds
        if high is not None
    ]
    if (denial := judge(findings, -result.least)).status == "fail":
        return "fail", f"{reached} {denial.deciding[0].text}{denial.others}"
    return "pass", reached


def _obstacles(plan: RepairPlan, notes: Notes, key: str) -> str:
    """What else bound the solver, as the end of a sentence."""
    if notes.why_uncorrected is not None:
        return f": {notes.why_uncorrected}"
    others = [f"repair.{each}" for each in plan.config.repair.min_ratios if each != key]
    if plan.constraints.constrained:
        others.append("the model's monotone constraints")
    return f" beside {wording.listed(others, 'and')}" if others else " by the other features"
