"""Loading a model that only answers, for the user's own columns."""

from dataclasses import replace

import numpy as np

from ruler_dist.core.errors import InputError
from ruler_dist.data.own_values import OwnColumns
from ruler_dist.domain.task import task_of
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.jobs.context import JobContext
from ruler_dist.models.blackbox import BlackBoxModel
from ruler_dist.models.loading import Network
from ruler_dist.models.scorer import Scorer, fit_scorer
from ruler_dist.networks.encoding import Encoding
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import BlackBoxSpec
from ruler_dist.neutral.score import Averaging


def load_blackbox(
    context: JobContext, box: BlackBoxModel, weights: State | None, averaging: Averaging | None
) -> Network:
    """``weights`` and ``averaging`` are those of a saved wrapper, which must be of this model."""
    config, source = context.config, context.rows
    if weights is not None and (averaging is None or averaging.trial is None):
        raise InputError("usage", "An ONNX file or a function has its own weights. Give no others.")
    variants, given = Variants(config, double=True), source and source.original
    scorer = Scorer(
        box,
        OwnColumns(variants.domain, context.own),
        Encoding.of(config.features, np.float64).encode,
    )
    if isinstance(given, np.ndarray) or type(given).__module__.startswith("polars"):
        scorer = replace(scorer, container="numpy" if isinstance(given, np.ndarray) else "polars")
    labels, rows = config.data.classes or context.labels_at_hand(source), trial_rows(variants)
    from_csv = source is not None and source.notation.is_csv
    scorer = fit_scorer(scorer, config.model, labels, rows, from_csv=from_csv)
    if averaging is not None and averaging.trial is not None:
        tried, scores = map(np.array, averaging.trial)
        if tried.shape[1] != rows.shape[1] or not np.allclose(
            task_of(config.model).scores(scorer.logits(tried)), scores, 1e-5, 1e-4
        ):
            raise InputError("bad_model", "This is not the model that the run has wrapped.")
    return Network(BlackBoxSpec(scorer, scorer.outputs), weights or scorer.identity(rows))
