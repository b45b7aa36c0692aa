"""Reference networks: small MLPs that learn the labels with the sensitive attributes as inputs.

Averaged over the attributes, such a network has no need to read them from other features.
"""

import itertools
import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.base import Learner, Predictor, require
from ruler_dist.backends.objectives import Adam, Batches, Loss, Objective
from ruler_dist.backends.placement import build_replica
from ruler_dist.config.schema import Feature
from ruler_dist.core.arrays import Doubles, Floats, take
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.networks.encoding import NOT_HOT, Encoding, fit_encoding
from ruler_dist.networks.mlp import MLP, Layer, State, new_state, rescaled
from ruler_dist.networks.spec import ModelSpec, Placement
from ruler_dist.neutral.weighting import representative_settings

_HIDDEN = (40, 15)
_BATCH_ROWS, _MOST_STEPS, _MOST_EPOCHS, _RATES = 128, 2400, 30, 20
_RATE, _DECAY_BY_ROWS = 0.01, 4
# A rarer value of a category gets no column, unless it is sensitive.
_LEAST_SHARE = 0.002
#: The rows that are enough to train on.
TRAINING_ROWS = 50_000


@dataclass(frozen=True)
class SmallNetwork:
    """An MLP with an encoding of its own, on the fused backend whatever the model's is."""

    spec: ModelSpec

    @classmethod
    def of(
        cls, variants: Variants, task: Task, rows: Floats, outputs: int, *, blind: bool = False
    ) -> "SmallNetwork":
        """It is given every feature. If ``blind``, only the model's own that do not vary."""
        domain, plain = (
            variants.domain,
            dict.fromkeys(("mean", "scale", "encode", "drop", "transform")),
        )
        given = {} if blind else {"input": None}
        features = {name: replace(each, **plain, **given) for name, each in domain.features.items()}
        features = fit_encoding(features, rows := bounded(rows, domain))
        encoding = Encoding.of(features, np.float64)
        shares = [
            np.mean(rows[:, place] == hot) if hot != NOT_HOT else 1
            for place, hot in zip(*encoding[:2], strict=True)
        ]
        is_kept = (np.array(shares) >= _LEAST_SHARE) | np.isin(encoding.source, variants.sensitive)
        if blind:
            is_kept &= ~np.isin(encoding.source, variants.sensitive)
            for link in variants.links:
                is_kept &= (encoding.source != link.feature) | ~np.isin(
                    encoding.hot, [NOT_HOT, *link.effects]
                )
        encoding = encoding.take(np.flatnonzero(is_kept))
        if not encoding.width:  # A network needs an input, so it gets one that is always 0.
            encoding = Encoding.of({"none": Feature(type="category", values=(0,), encode="onehot")})
            encoding = encoding._replace(hot=np.array([-2.0]))
        widths = itertools.pairwise((encoding.width, *_HIDDEN, outputs))
        mlp = MLP(
            tuple(Layer(f"{2 * n}.weight", f"{2 * n}.bias", *each) for n, each in enumerate(widths))
        )
        own = Variants.of(features, variants.names, variants.linked, double=domain.is_double)
        return cls(ModelSpec(mlp, encoding, own, task, Placement("fused", "cpu")))

    def replica(self, state: State) -> Predictor:
        """It takes rows and settings that are ``bounded``."""
        replica = build_replica(self.spec)
        replica.load(state)
        return replica

    def train(
        self, rows: Rows, targets: Floats, loss: Loss, stream: Stream, share: float = 1
    ) -> State:
        """From new weights, at a rate that falls on a cosine, for a ``share`` of the steps."""
        widths = cast(MLP, self.spec.architecture).widths
        learner = require(self.replica(new_state(widths, stream)), Learner)
        learner.start_training(Objective(loss, loss), Adam(_DECAY_BY_ROWS / len(rows)), {})
        features = bounded(rows.features, self.spec.variants.domain)
        weights = rows.weights_or_ones / (rows.weights_or_ones.mean() or 1)
        weights, targets = (weights / _BATCH_ROWS).astype(np.float32), targets.astype(np.float32)
        steps = -(
            -min(round(share * _MOST_STEPS), _MOST_EPOCHS * len(rows) // _BATCH_ROWS + 1) // _RATES
        )
        size, starts = steps * _BATCH_ROWS, np.arange(steps + 1) * _BATCH_ROWS
        epochs = range(-(-size * _RATES // len(rows)))
        order = np.concatenate(
            [stream.child("epoch", n).shuffled(len(rows), 0, len(rows)) for n in epochs]
        )
        for turn in range(_RATES):
            own = order[turn * size :][:size]
            batches = Batches(
                take(features, own), take(targets, own), weights[own], starts, 0 * starts[1:]
            )
            learner.train(batches, _RATE * (1 + math.cos(math.pi * turn / _RATES)) / 2)
        return learner.state()


def reference_for(replica: Predictor, rows: Rows, *, blind: bool = False) -> SmallNetwork:
    outputs = replica.classes if replica.classes > 2 and not replica.task.is_regression else 1
    return SmallNetwork.of(replica.variants, replica.task, rows.features, outputs, blind=blind)


def train_reference(network: SmallNetwork, rows: Rows, stream: Stream) -> State:
    """On the rows that have a label."""
    rows = rows[rows.labelled]
    if not network.spec.task.is_regression:
        return network.train(rows, rows.labels[:, None], Loss.CROSS_ENTROPY, stream)
    mean, scale = rows.labels.mean(), rows.labels.std() or 1
    state = network.train(rows, (rows.labels[:, None] - mean) / scale, Loss.SQUARED_ERROR, stream)
    return rescaled(state, cast(MLP, network.spec.architecture), mean, scale)


def neutral_table(variants: Variants, rows: Rows) -> tuple[Floats, Doubles]:
    """The ``bounded`` values that a reference is averaged over, and their shares of the rows."""
    values, shares = representative_settings(variants, rows)
    return np.minimum(
        values, (variants.domain.high + variants.domain.step)[list(variants.sensitive)]
    ), shares


def bounded(rows: Floats, domain: Domain) -> Floats:
    """Within the domain. A missing number lies a step above its range."""
    return np.clip(rows, domain.low, domain.high + domain.step).astype(rows.dtype)
