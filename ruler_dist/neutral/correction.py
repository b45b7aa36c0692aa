"""The correction that takes from a model's scores what reaches them through proxies.

Reference networks tell how much each attribute adds to each row's label. A small network predicts
that effect from the other inputs, as a model without the attribute learns to. A multiple of it is
taken off the model's logits: as much as leaves its decisions no more aligned with the effect than
those of the references' neutral score are.
"""

from typing import cast

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.objectives import Loss
from ruler_dist.core.arrays import Doubles
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import per_class
from ruler_dist.networks.encoding import Encoding
from ruler_dist.networks.mlp import MLP
from ruler_dist.neutral.references import (
    SmallNetwork,
    bounded,
    neutral_table,
    reference_for,
    train_reference,
)
from ruler_dist.neutral.score import Averaging, Correction, NeutralScore, complete
from ruler_dist.neutral.weighting import FittedScore, averaged

_REFERENCES = 4
# A tree's probabilities of 0 and 1 would put its rows beyond any correction.
_LOGIT_LIMIT = 6.0
_MULTIPLES = np.arange(161) / 20


def fit_correction(
    replica: Predictor, fitted: FittedScore, judged: Rows, training: Rows, stream: Stream
) -> Averaging:
    """``fitted`` is the model's neutral score for the ``judged`` rows. ``training`` has labels."""
    task = NeutralScore(fitted.averaging, replica.domain, replica.task).task
    wanted, effects = _references(replica, judged, training, stream)
    attributes, outputs = effects.shape[1:]
    network = SmallNetwork.of(
        replica.variants, task, judged.features, attributes * outputs, blind=True
    )
    scale = float(effects.std()) or 1
    state = network.train(
        judged, effects.reshape(len(judged), -1) / scale, Loss.SQUARED_ERROR, stream
    )
    predicted = network.replica(state).logits(bounded(judged.features, replica.domain))
    predicted = scale * predicted.reshape(effects.shape)
    limit = 1e300 if task.is_regression else _LOGIT_LIMIT
    own = np.clip(fitted.logits, -limit, limit)

    def levelled(logits: Doubles) -> Doubles:
        return logits + task.shift_to(fitted.level, logits, judged.weights)

    def gains(logits: Doubles, attribute: int) -> Doubles:
        """What each row gets from the attribute towards its decision."""
        chosen = task.decide(levelled(logits))
        if task.is_regression:
            return np.asarray(effects[:, attribute, 0] * chosen)
        return np.asarray(per_class(effects[:, attribute])[np.arange(len(judged)), chosen])

    multiples = np.zeros(attributes)
    for attribute in [*range(attributes)] * min(attributes, 2):
        multiples[attribute], aim = 0, gains(wanted, attribute)
        rest = own - np.einsum("a,rao->ro", multiples, predicted)
        way, misses = np.sign((gains(rest, attribute) - aim).sum()), []
        for multiple in way * _MULTIPLES:
            excess = gains(rest - multiple * predicted[:, attribute], attribute) - aim
            misses.append(way * excess.sum())
            # Within chance is near enough, so a model that leans on no proxy is left alone.
            if misses[-1] <= np.linalg.norm(excess) / 2:
                break
        multiples[attribute] = way * _MULTIPLES[np.argmin(np.abs(misses))]

    shift = task.shift_to(
        fitted.level, own - np.einsum("a,rao->ro", multiples, predicted), judged.weights
    )
    mixing = -scale * np.kron(multiples[:, None], np.eye(outputs))
    layers = [
        (state[each.weight].T, state[str(each.bias)])
        for each in cast(MLP, network.spec.architecture).layers
    ]
    layers[-1] = layers[-1][0] @ mixing, layers[-1][1] @ mixing + shift
    domain, (source, *encoding) = replica.domain, network.spec.encoding
    bounds = domain.low[source], (domain.high + domain.step)[source]
    names = *Encoding._fields[1:], "low", "high"
    correction = Correction(
        features=[domain.names[place] for place in source],
        columns={
            name: each.astype(float).tolist()
            for name, each in zip(names, (*encoding, *bounds), strict=True)
        },
        layers=[(weight.tolist(), bias.tolist()) for weight, bias in layers],
        limit=limit,
    )
    return replace(fitted.averaging, correction=correction)


def _references(
    replica: Predictor, judged: Rows, training: Rows, stream: Stream
) -> tuple[Doubles, Doubles]:
    """The references' neutral logits, and each attribute's effect: (rows, attributes, outputs)."""
    network, task = reference_for(replica, training), replica.task
    variants, rows = network.spec.variants, bounded(judged.features, replica.domain)
    (values, shares), neutral, effects = neutral_table(variants, judged), [], []
    together = complete(variants, variants.settings(variants.sensitive, values))
    alone = [
        variants.settings([place], values[:, [n]]) for n, place in enumerate(variants.sensitive)
    ]
    for number in range(_REFERENCES):
        reference = network.replica(train_reference(network, training, stream.child(number)))
        own = task.logits_of(task.scores(reference.logits(rows)))
        neutral.append(averaged(reference, rows, together, shares))
        effects.append(
            np.stack([own - averaged(reference, rows, each, shares) for each in alone], 1)
        )
    effect = np.mean(effects, axis=0)
    return np.mean(neutral, axis=0), effect - effect.mean(axis=0)
