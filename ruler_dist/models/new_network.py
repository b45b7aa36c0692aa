"""The network that a repair starts from where the user gives no model."""

from msgspec.structs import replace

from ruler_dist.config import schema
from ruler_dist.config.resolved import with_defaults
from ruler_dist.config.schema import Config
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.encoding import Encoding, fit_encoding
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import default_tolerance
from ruler_dist.engines.networks.mlp import MLP, PAPER_HIDDEN, new_state, rescaled
from ruler_dist.models.base import Model
from ruler_dist.models.torch.stack import Stack


def new_network(config: Config, training: Rows, outputs: int) -> tuple[Config, Model]:
    hidden = PAPER_HIDDEN if config.model.hidden is None else config.model.hidden
    features = fit_encoding(config.features, training.features)
    widths = (Encoding.of(features).width, *hidden, outputs)
    state = new_state(widths, seeded(config.repair.seed, "network"))
    mlp = MLP.of(state, widths[0], "The network")
    model = replace(config.model, hidden=hidden, activation="relu")
    if model.is_regression:
        state = rescaled(state, mlp, training.labels.mean(), training.labels.std() or 1)
        # The network is untrained, so the labels stand in for its predictions.
        tolerance = None if model.cutoffs else default_tolerance(training.labels)
        model = with_defaults(schema.Model, model, tolerance=tolerance)
    config = replace(config, features=features, model=model)
    return config, Stack(mlp, state, model.output == "probabilities" and outputs > 1)
