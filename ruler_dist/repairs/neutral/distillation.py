"""Whether a network's repaired weights stray from the neutral score that they were to learn."""

import math
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field

from ruler_dist.core.arrays import Array, Doubles
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task, log_probabilities
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.repairs.solver.aims import RATIO_AIMS
from ruler_dist.stats.auc import auc

# Weights may lose half a point of the neutral score's AUC. For more, a wrapper is worth its cost.
_MOST_AUC_LOSS = 0.005
# For a regression, their error may be 1% larger.
_MOST_ERROR_GROWTH = 0.01
# Without labels, they may decide this share of the rows otherwise.
_MOST_DISAGREEMENT = 0.02
# A ratio may be this much below both its aim and the teacher's, which an aim's margin covers.
_MOST_RATIO_LOSS = 0.01


class DistillationError(Struct, frozen=True):
    """A ``value`` that is beyond its ``limit`` on validation rows, and the same in words."""

    value: float
    limit: float
    message: str = field(name="told")


def distillation_error(
    task: Task, rows: Rows, weights: Doubles, neutral: Doubles
) -> DistillationError | None:
    """From the logits that the ``weights`` give some rows, and the ``neutral`` ones."""
    labelled = rows.labelled
    if task.is_regression and labelled.any():
        own, wanted = (_error(task, rows[labelled], each[labelled]) for each in (weights, neutral))
        message = f"their error is {own:.4g}, and that of the neutral score {wanted:.4g}"
        found = DistillationError(own / (wanted or 1e-300) - 1, _MOST_ERROR_GROWTH, message)
    elif not task.is_regression and len(np.unique(rows.labels[labelled])) > 1:
        own, wanted = (_auc(rows[labelled], each[labelled]) for each in (weights, neutral))
        message = f"their AUC is {own:.3f}, and that of the neutral score {wanted:.3f}"
        found = DistillationError(wanted - own, _MOST_AUC_LOSS, message)
    else:
        share = float(task.differ(task.decide(neutral), task.decide(weights)[None]).mean())
        message = f"they decide {share:.1%} of the rows otherwise than the neutral score"
        found = DistillationError(share, _MOST_DISAGREEMENT, message)
    return found if found.value > found.limit else None


def ratio_error(
    evaluation: EvaluationSpec,
    min_ratios: Mapping[str, float],
    rows: Rows,
    own: Array,
    wanted: Array,
) -> DistillationError | None:
    """From the predictions that the weights give some rows, and those of their teacher."""
    own, wanted = (
        evaluation.task.outcomes(each, evaluation.positive_class) for each in (own, wanted)
    )
    for key, least in min_ratios.items():
        aim = RATIO_AIMS[key](least, evaluation, rows, wanted)
        reached, taught = aim.result(own).value or 0, aim.result(wanted).value or 0
        if (loss := min(least, taught) - reached) > _MOST_RATIO_LOSS:
            message = f"for {key} they reach {reached:.3f}, and a wrapper {taught:.3f}"
            return DistillationError(loss, _MOST_RATIO_LOSS, message)
    return None


def _error(task: Task, rows: Rows, logits: Doubles) -> float:
    return math.sqrt(np.average((task.decide(logits) - rows.labels) ** 2, weights=rows.weights))


def _auc(rows: Rows, logits: Doubles) -> float:
    """The mean over the classes, each against the rest."""
    scores = log_probabilities(logits)
    return float(np.mean([auc(scores[:, n], rows.labels == n) for n in np.unique(rows.labels)]))
