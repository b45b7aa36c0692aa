"""From the counts of an estimate to its measurement."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import ruler_dist
from ruler_dist.core.notices import Notice
from ruler_dist.core.spelling import spell
from ruler_dist.domain.task import Regression
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation import flaws
from ruler_dist.evaluation.comparing import Compared, compare_groups
from ruler_dist.evaluation.counts import Counts
from ruler_dist.evaluation.group_sums import EVERYONE
from ruler_dist.evaluation.intervals import interval
from ruler_dist.evaluation.measurement import (
    CalibrationBin,
    ClassErrors,
    Fingerprints,
    Measurement,
    Population,
    ScoreGap,
    Unfairness,
    rounded,
)
from ruler_dist.evaluation.moments import Moments
from ruler_dist.evaluation.spec import EvaluationSpec
from ruler_dist.networks.mlp import State
from ruler_dist.networks.weights import fingerprint

# Above this, the scores rank people whatever the threshold makes of them.
_LEAST_AUC = 0.6


def describe(
    evaluation: EvaluationSpec,
    state: State,
    domain: Counts | None,
    data: Counts | None,
    proven: tuple[bool, ...],
) -> Measurement:
    answered, task = data or domain, evaluation.task
    assert answered is not None
    # What was measured overrules a proof.
    found = sum(each.idis for each in (domain, data) if each is not None)
    proven = tuple(np.logical_and(proven or False, np.equal(found, 0)).tolist())
    compared, selection_rate = Compared(), None
    if data is not None and evaluation.variants.sensitive:
        compared = compare_groups(evaluation.variants, task, evaluation.grouping, data.sums)
        everyone = Moments.of(data.sums[EVERYONE])
        selection_rate = everyone.mean if everyone.w and not task.is_regression else None
    return Measurement(
        version=ruler_dist.__version__,
        seed=evaluation.seed,
        fingerprints=Fingerprints(fingerprint(state), f"{data.digest:016x}" if data else None),
        **_regression(task, answered)
        if isinstance(task, Regression)
        else _classification(evaluation, answered),
        unfairness=(
            *_entries(evaluation.variants, "domain", domain, proven, is_whole=evaluation.exact),
            *_entries(evaluation.variants, "data", data, proven, is_whole=False),
        ),
        linked={link.feature: link.attribute for link in evaluation.variants.linked},
        favourable=evaluation.grouping.favourable,
        selected_class=evaluation.classes[evaluation.focus] if evaluation.classes else None,
        selection_rate=selection_rate,
        **compared._asdict(),
        flaws=flaws.counts(answered.flaws),
        warnings=(*flaws.notices(answered.flaws), *_notices(evaluation, answered, proven)),
    )


def _classification(evaluation: EvaluationSpec, tally: Counts) -> dict[str, Any]:
    counts = dict(zip(map(spell, evaluation.classes), tally.predicted.tolist(), strict=True))
    figures: dict[str, Any] = {
        "prediction_counts": counts,
        "accuracy": None,
        "balanced_accuracy": None,
    }
    if not (labelled := tally.sums.get("labelled", np.zeros(1))).any():
        return figures
    correct, weight = tally.sums["correct"], labelled.sum()
    figures["accuracy"] = float(correct.sum() / weight)
    figures["balanced_accuracy"] = float(np.mean(correct[labelled > 0] / labelled[labelled > 0]))
    figures["classes"] = tuple(_classes(evaluation, tally))
    if evaluation.attacks:
        figures["robust_error"] = float(tally.broken.sum() / tally.labelled.sum())
    if "brier" in tally.sums:
        bins = tally.sums["calibration"].reshape(3, -1).T
        figures["auc"] = (auc := tally.sketch.auc) and rounded(auc)
        figures["brier"] = rounded(tally.sums["brier"][0] / weight)
        figures["calibration_error"] = rounded(abs(bins[:, 1] - bins[:, 2]).sum() / weight)
        shares = (
            (rows / weight, scores / rows, right / rows) for rows, scores, right in bins if rows
        )
        figures["calibration"] = tuple(CalibrationBin(*map(rounded, each)) for each in shares)
    return figures


def _regression(task: Regression, tally: Counts) -> dict[str, Any]:
    (weight, errors, _), (high, low) = (
        tally.sums.get("errors", np.zeros(3)),
        tally.sums["max_prediction"],
    )
    ends = [f"{each:g}" for each in task.cutoffs]
    bands = [*(f"under {end}" for end in ends[:1]), *(f"from {end}" for end in ends)]
    rows, total = tally.sums["predictions"]
    undefined, deviance, labels = tally.sums.get("deviance", np.ones(3))
    return {
        "prediction_counts": dict(zip(bands, tally.predicted.tolist(), strict=False)),
        "accuracy": None,
        "balanced_accuracy": None,
        "rmse": tally.rmse and rounded(tally.rmse),
        "mae": rounded(errors / weight) if weight else None,
        "mean_prediction": rounded(total / rows) if rows else None,
        "deviance": rounded(deviance / weight) if weight and not undefined else None,
        "total_prediction": rounded(total) if "errors" in tally.sums else None,
        "total_label": rounded(labels) if weight else None,
        "prediction_range": (-float(low), float(high)),
        "tolerance": None if task.cutoffs else task.tolerance,
    }


def _classes(evaluation: EvaluationSpec, tally: Counts) -> Iterator[ClassErrors]:
    attacked = (tally.crossed, tally.broken) if evaluation.attacks else (None, None)
    for place, (label, rows) in enumerate(
        zip(evaluation.classes, tally.labelled.tolist(), strict=True)
    ):
        counts = (tally.labelled - tally.correct, *attacked)
        rates = (None if each is None or not rows else int(each[place]) / rows for each in counts)
        yield ClassErrors(label, rows, *rates)


def _rows_with_span(tally: Counts) -> int:
    return tally.total - int(tally.sums.get("without_span", [0])[0])


def _score_gap(tally: Counts, place: int) -> ScoreGap | None:
    """None where answers change although no score was seen to."""
    rows = _rows_with_span(tally)
    widest = tally.sums["max_span"][place]
    if not rows or (tally.idis[place] and not widest):
        return None
    mean = tally.sums["spans"][place] / rows
    return ScoreGap(rounded(mean), rounded(widest))


def _entries(
    variants: Variants,
    population: Population,
    tally: Counts | None,
    proven: tuple[bool, ...],
    *,
    is_whole: bool,
) -> Iterator[Unfairness]:
    if tally is None or not variants.sensitive:
        return
    sampled = _rows_with_span(tally)
    for place, attributes in enumerate(variants.attribute_sets):
        count, is_proven, span = int(tally.idis[place]), proven[place], None
        if population == "data" and variants.reach_the_model(attributes):
            span = _score_gap(tally, place)
        axes = [variants.domain.axes[place] for place in attributes]
        is_measured = variants.reach_the_model(attributes)
        bounds = (
            (count / tally.total,) * 2 if is_whole or is_proven else interval(count, tally.total)
        )
        low, high = bounds if is_measured else (None, None)
        yield Unfairness(
            attributes=tuple(axis.name for axis in axes),
            population=population,
            rate=count / tally.total if is_measured else None,
            low=low,
            high=high,
            count=count if is_measured else None,
            total=tally.total,
            exact=is_whole,
            lower_bound=not (is_proven or all(axis.tries_every_value for axis in axes)),
            proven=is_proven,
            score_gap=span,
            score_gap_rows=sampled if span and sampled < tally.total else None,
        )


def _notices(
    evaluation: EvaluationSpec, tally: Counts, proven: tuple[bool, ...]
) -> Iterator[Notice]:
    variants = evaluation.variants
    for place, is_proven in zip(variants.sensitive, proven, strict=False):
        axis = variants.domain.axes[place]
        if not variants.reach_the_model([place]):
            yield Notice(
                "not_an_input",
                f"The model is not given {axis.name!r}, so there is no rate of decisions that "
                "change with it.",
            )
        elif not (axis.tries_every_value or is_proven):
            yield Notice(
                "lower_bound",
                f"{axis.name!r} was tried at {axis.size:,} values only, so its rates are "
                "lower bounds.",
            )
    if tally.collapsed:
        yield Notice(
            "one_answer",
            f"The model gives one answer for all {tally.total:,} rows. A model that never "
            "changes its answer looks fair whatever it is worth.",
        )
    if _is_no_better_than_a_guess(evaluation, tally):
        advice = (
            "For a supplied model, check that the order and encoding of [features], and "
            "data.classes, are what it expects."
            if evaluation.supplied
            else "Its balanced accuracy is not clearly above chance either."
        )
        yield Notice(
            "below_majority",
            f"Accuracy is {tally.accuracy:.2%}, and always answering the commonest class scores "
            f"{tally.majority:.2%}. {advice}",
        )


def _is_no_better_than_a_guess(evaluation: EvaluationSpec, tally: Counts) -> bool:
    """A sound model with a low threshold, or with class weights, trades accuracy for recall."""
    if tally.correct.sum() >= tally.labelled.max():
        return False
    if evaluation.task.threshold != 0.5 and (tally.sketch.auc or 0) > _LEAST_AUC:
        return False
    sizes = tally.labelled[tally.labelled > 0]
    chance = 1 / len(sizes)
    error = chance * math.sqrt(np.sum(chance * (1 - chance) / sizes))
    return len(sizes) > 1 and tally.balanced_accuracy <= chance + 2 * error
