"""From the counts of an estimate to its measurement."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ruler_dist.core.notices import Notice
from ruler_dist.core.spelling import spell, words
from ruler_dist.core.version import VERSION
from ruler_dist.domain.task import Regression
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.weights import fingerprint
from ruler_dist.measure import flaws
from ruler_dist.measure.groups.comparing import Compared, compare_groups
from ruler_dist.measure.groups.group_sums import EVERYONE
from ruler_dist.measure.groups.slices import compare_slices
from ruler_dist.measure.individual.counts import Counts
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.results.measurement import (
    CalibrationBin,
    ClassErrors,
    Fingerprints,
    Measurement,
    Population,
    ScoreGap,
    Slice,
    Unfairness,
    rounded,
)
from ruler_dist.results.wording import amount
from ruler_dist.stats.intervals import interval
from ruler_dist.stats.moments import Moments
from ruler_dist.stats.slice_disclosure import Disclosed

# Above this, the scores rank people whatever the threshold makes of them.
_LEAST_AUC = 0.6
# Totals are far apart where one exceeds the other by this share.
_FAR_TOTAL = 0.5


class Shown(NamedTuple):
    """The ``counts`` of the rows that are ``disclosed`` in the selection figures."""

    counts: Counts
    disclosed: Disclosed


def describe(
    evaluation: EvaluationSpec,
    state: State | None,
    domain: Counts | None,
    data: Counts | None,
    disclosed: Shown | None,
    proven: tuple[bool, ...],
) -> Measurement:
    """IDIs and the overall errors are of all the ``data``. Decisions are of the ``disclosed``.

    A log has no ``state``, and so no IDIs.
    """
    answered, task, variants = data or domain, evaluation.task, evaluation.variants
    assert answered is not None
    shown = answered if disclosed is None else disclosed.counts
    # What was measured overrules a proof.
    found = sum(each.idis for each in (domain, data) if each is not None)
    if state is not None:
        proven = tuple(np.logical_and(proven or False, np.equal(found, 0)).tolist())
    compared, selection_rate, slices = Compared(), None, tuple[Slice, ...]()
    if disclosed is not None and variants.sensitive:
        grouping, disclosure = evaluation.grouping, disclosed.disclosed
        compared = compare_groups(variants, task, grouping, shown.sums, disclosure.whole)
        slices = compare_slices(variants, task, grouping, shown.sums, disclosure.slices, compared)
        everyone = Moments.of(shown.sums[EVERYONE])
        selection_rate = everyone.mean if everyone.w and not task.is_regression else None
    if isinstance(task, Regression):
        figures = _regression(task, answered, shown)
    else:
        figures = _classification(evaluation, answered, shown)
    if state is None:
        unfairness, warnings = [], _log_notices(answered, shown)
    else:
        unfairness = [
            *_entries(variants, "domain", domain, proven, is_whole=evaluation.exact),
            *_entries(variants, "data", data, proven, is_whole=False),
        ]
        warnings = [
            *flaws.notices(answered.flaws, answered.total),
            *_attribute_notices(variants, proven),
            *_quality_notices(evaluation, shown),
        ]
    return Measurement(
        version=VERSION,
        seed=evaluation.seed,
        fingerprints=Fingerprints(
            None if state is None else fingerprint(state), f"{data.digest:016x}" if data else None
        ),
        rows=data.total if data else None,
        **figures,
        unfairness=tuple(unfairness),
        linked={link.feature: link.attribute for link in variants.linked},
        favourable=evaluation.grouping.favourable,
        selected_class=evaluation.classes[evaluation.positive_class]
        if evaluation.classes
        else None,
        selection_rate=selection_rate,
        left_out=answered.total - shown.total,
        **compared._asdict(),
        by=evaluation.grouping.by,
        slices=slices,
        flaws=flaws.counts(answered.flaws, answered.total),
        warnings=tuple(warnings),
    )


def _classification(evaluation: EvaluationSpec, tally: Counts, shown: Counts) -> dict[str, Any]:
    counts = dict(zip(map(spell, evaluation.classes), shown.predicted.tolist(), strict=True))
    figures: dict[str, Any] = {
        "prediction_counts": counts,
        "accuracy": None,
        "balanced_accuracy": None,
    }
    if weight := tally.sums.get("labelled", np.zeros(1)).sum():
        figures["accuracy"] = float(tally.sums["correct"].sum() / weight)
        if "brier" in tally.sums:
            figures["auc"] = (auc := tally.sketch.auc) and rounded(auc)
            figures["brier"] = rounded(tally.sums["brier"][0] / weight)
    # Errors by class, and bins of scores, add up to the number who were selected.
    if not (labelled := shown.sums.get("labelled", np.zeros(1))).any():
        return figures
    correct, weight = shown.sums["correct"], labelled.sum()
    figures["balanced_accuracy"] = float(np.mean(correct[labelled > 0] / labelled[labelled > 0]))
    figures["classes"] = tuple(_classes(evaluation, shown))
    if evaluation.attacks:
        figures["robust_error"] = float(shown.broken.sum() / shown.labelled.sum())
    if "calibration" in shown.sums:
        bins = shown.sums["calibration"].reshape(3, -1).T
        figures["calibration_error"] = rounded(abs(bins[:, 1] - bins[:, 2]).sum() / weight)
        shares = (
            (rows / weight, scores / rows, right / rows) for rows, scores, right in bins if rows
        )
        figures["calibration"] = tuple(CalibrationBin(*map(rounded, each)) for each in shares)
    return figures


def _regression(task: Regression, tally: Counts, shown: Counts) -> dict[str, Any]:
    weight, errors, _ = tally.sums.get("errors", np.zeros(3))
    undefined, deviance, _ = tally.sums.get("deviance", np.ones(3))
    high, low = shown.sums["max_prediction"]
    rows, total = shown.sums["predictions"]
    ends = [f"{each:g}" for each in task.cutoffs]
    bands = [*(f"under {end}" for end in ends[:1]), *(f"from {end}" for end in ends)]
    return {
        "prediction_counts": dict(zip(bands, shown.predicted.tolist(), strict=False)),
        "accuracy": None,
        "balanced_accuracy": None,
        "rmse": tally.rmse and rounded(tally.rmse),
        "mae": rounded(errors / weight) if weight else None,
        "mean_prediction": rounded(total / rows) if rows else None,
        "deviance": rounded(deviance / weight) if weight and not undefined else None,
        "total_prediction": rounded(total) if "errors" in tally.sums else None,
        "total_label": rounded(shown.sums["deviance"][2]) if weight else None,
        "prediction_range": (-float(low), float(high)),
        "tolerance": None if task.cutoffs else task.tolerance,
    }


def _classes(evaluation: EvaluationSpec, tally: Counts) -> Iterator[ClassErrors]:
    attacked = (tally.crossed, tally.broken) if evaluation.attacks else (None, None)
    for index, (label, rows) in enumerate(
        zip(evaluation.classes, tally.labelled.tolist(), strict=True)
    ):
        counts = (tally.labelled - tally.correct, *attacked)
        rates = (None if each is None or not rows else int(each[index]) / rows for each in counts)
        yield ClassErrors(label, rows, *rates)


def _rows_with_span(tally: Counts) -> int:
    return tally.total - int(tally.sums.get("without_span", [0])[0])


def _score_gap(tally: Counts, index: int) -> ScoreGap | None:
    """None where answers change although no score was seen to."""
    rows = _rows_with_span(tally)
    widest = tally.sums["max_span"][index]
    if not rows or (tally.idis[index] and not widest):
        return None
    mean = tally.sums["spans"][index] / rows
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
    # No draw holds a rare value that a model which takes a frame would get as it is.
    is_pooled = any(axis.other in axis.reserved for axis in variants.domain.axes)
    covers_all = population == "data" or not is_pooled
    for index, attributes in enumerate(variants.attribute_sets):
        count, is_proven, span = int(tally.idis[index]), proven[index], None
        if population == "data" and variants.reach_the_model(attributes):
            span = _score_gap(tally, index)
        axes = [variants.domain.axes[index] for index in attributes]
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
            lower_bound=not (is_proven or (covers_all and all(a.tries_every_value for a in axes))),
            proven=is_proven,
            score_gap=span,
            score_gap_rows=sampled if span and sampled < tally.total else None,
        )


def _attribute_notices(variants: Variants, proven: tuple[bool, ...]) -> Iterator[Notice]:
    inputs = [axis.name for axis in variants.domain.axes if axis.feature.input is not False]
    for index, is_proven in zip(variants.sensitive, proven, strict=False):
        axis = variants.domain.axes[index]
        if not variants.reach_the_model([index]):
            # That is usual, unless the model has the attribute under another name.
            for name in (name for name in inputs if {*words(axis.name)} <= {*words(name)}):
                yield Notice(
                    "not_an_input",
                    f"The model is not given {axis.name!r}, so there is no rate of decisions that "
                    f"change with it. But it is given {name!r}. If that holds the attribute, name "
                    "it in data.sensitive, or link it.",
                )
        elif not (axis.tries_every_value or is_proven):
            yield Notice(
                "lower_bound",
                f"{axis.name!r} was tried at {axis.size:,} values only, so its rates are "
                "lower bounds.",
            )


def _log_notices(answered: Counts, shown: Counts) -> list[Notice]:
    notices = list(flaws.log_notices(answered.flaws))
    if shown.collapsed:
        message = f"All {shown.total:,} rows have one decision, so no groups can differ."
        notices.append(Notice("one_answer", message))
    return notices


def _quality_notices(evaluation: EvaluationSpec, tally: Counts) -> Iterator[Notice]:
    if tally.collapsed:
        advice = " Is model.threshold the one that it decides by?" if evaluation.supplied else ""
        yield Notice(
            "one_answer",
            f"The model gives one answer for all {tally.total:,} rows. A model that never "
            f"changes its answer looks fair whatever it is worth.{advice}",
        )
    if _is_no_better_than_a_guess(evaluation, tally):
        advice = (
            "Check that model.threshold is the one that the model decides by, and that the order "
            "and encoding of [features], and data.classes, are what it expects."
            if evaluation.supplied
            else "Its balanced accuracy is not clearly above chance either."
        )
        yield Notice(
            "below_majority",
            f"Accuracy is {tally.accuracy:.2%}, and always answering the commonest class scores "
            f"{tally.majority:.2%}. {advice}",
        )
    if evaluation.supplied and _misses_the_total(tally):
        predicted, labels = tally.sums["predictions"][1], tally.sums["deviance"][2]
        yield Notice(
            "total_differs",
            f"The predictions add up to {amount(predicted)}, and the labels to {amount(labels)}. "
            "Check that the model gets all that it was fitted with, such as an offset.",
        )


def _misses_the_total(tally: Counts) -> bool:
    """Whether a regression's total is far from that of the labels, and not by chance."""
    if tally.rmse is None:
        return False
    (weight, predicted), labels = tally.sums["predictions"], tally.sums["deviance"][2]
    if not math.isclose(weight, tally.sums["errors"][0]):  # Some rows have no label.
        return False
    standard_error = weight * tally.rmse / math.sqrt(tally.total)
    miss = abs(predicted - labels)
    return bool(miss > _FAR_TOTAL * min(abs(predicted), abs(labels)) and miss > 3 * standard_error)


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
