"""The voters of ``augment``: small MLPs that learn the labels without the sensitive attributes."""

import itertools
import math
from typing import cast

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.schema import Feature
from ruler_dist.core.arrays import Floats, Ints, take
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.encoding import NOT_HOT, Encoding, fit_encoding
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Learner, Predictor, require
from ruler_dist.engines.networks.mlp import MLP, Layer, new_state
from ruler_dist.engines.objectives import Adam, Batches, Loss, Objective
from ruler_dist.engines.placement import build_replica
from ruler_dist.engines.spec import ModelSpec, Placement

_HIDDEN = (40, 15)
# The rows of one step.
_BATCH_ROWS = 128
# Bounds a voter's time on many rows.
_MOST_STEPS = 2400
# Keeps a voter from memorising few rows.
_MOST_EPOCHS = 30
# The learning rate falls along a cosine, in so many stages.
_RATES = 20
# Its first value.
_RATE = 0.01
# The weight decay, times the number of rows, as a Gaussian prior would have it.
_DECAY_BY_ROWS = 4
# A rarer value of a category gets no column.
_LEAST_SHARE = 0.002


def vote(training: Rows, idis: Floats, replica: Predictor, stream: Stream) -> Ints:
    """The class that a new voter gives each of the IDIs."""
    spec = _voter_for(replica, training.features)
    voter = build_replica(spec)
    voter.load(new_state(cast(MLP, spec.architecture).widths, stream))
    _train(require(voter, Learner), training[training.labelled], stream)
    return np.asarray(voter.predict(replica.domain.bounded(idis)))


def _voter_for(replica: Predictor, rows: Floats) -> ModelSpec:
    """An MLP with an encoding of its own, on the fused backend whatever the model's is."""
    variants, domain = replica.variants, replica.domain
    rows = domain.bounded(rows)
    plain = dict.fromkeys(("mean", "scale", "encode", "drop", "transform"))
    features = {name: replace(each, **plain) for name, each in domain.features.items()}
    features = fit_encoding(features, rows)
    encoding = Encoding.of(features, np.float64)
    shares = [
        np.mean(rows[:, index] == hot) if hot != NOT_HOT else 1
        for index, hot in zip(encoding.source, encoding.hot, strict=True)
    ]
    is_kept = (np.array(shares) >= _LEAST_SHARE) & ~np.isin(encoding.source, variants.sensitive)
    for link in variants.links:
        is_linked = np.isin(encoding.hot, [NOT_HOT, *link.effects])
        is_kept &= ~((encoding.source == link.feature) & is_linked)
    encoding = encoding.take(np.flatnonzero(is_kept))
    if not encoding.width:  # A network needs an input, so it gets one that is always 0.
        encoding = Encoding.of({"none": Feature(type="category", values=(0,), encode="onehot")})
        encoding = encoding._replace(hot=np.array([-2.0]))
    outputs = replica.classes if replica.classes > 2 else 1
    widths = itertools.pairwise((encoding.width, *_HIDDEN, outputs))
    layers = (Layer(f"{2 * n}.weight", f"{2 * n}.bias", *each) for n, each in enumerate(widths))
    own = Variants.of(Domain(features, double=domain.is_double), variants.names, variants.linked)
    return ModelSpec(MLP(tuple(layers)), encoding, own, replica.task, Placement("fused", "cpu"))


def _train(voter: Learner, rows: Rows, stream: Stream) -> None:
    """At a rate that falls on a cosine."""
    objective = Objective(Loss.CROSS_ENTROPY, Loss.CROSS_ENTROPY)
    voter.start_training(objective, Adam(_DECAY_BY_ROWS / len(rows)), {})
    features = voter.domain.bounded(rows.features)
    targets = rows.labels[:, None].astype(np.float32)
    weights = rows.weights_or_ones / (rows.weights_or_ones.mean() or 1)
    weights = (weights / _BATCH_ROWS).astype(np.float32)
    steps = math.ceil(min(_MOST_STEPS, _MOST_EPOCHS * len(rows) // _BATCH_ROWS + 1) / _RATES)
    size = steps * _BATCH_ROWS
    starts = np.arange(steps + 1) * _BATCH_ROWS
    epochs = range(math.ceil(size * _RATES / len(rows)))
    order = np.concatenate(
        [stream.child("epoch", n).shuffled(len(rows), 0, len(rows)) for n in epochs]
    )
    for turn in range(_RATES):
        own = order[turn * size :][:size]
        batches = Batches(
            take(features, own), take(targets, own), weights[own], starts, 0 * starts[1:]
        )
        voter.train(batches, _RATE * (1 + math.cos(math.pi * turn / _RATES)) / 2)
