"""The terms of an objective in torch. Each takes a part's logits, targets and weights."""

from torch import Tensor
from torch.nn import functional

from ruler_dist.domain.task import per_class
from ruler_dist.engines.objectives import Loss


def _cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (
        functional.cross_entropy(per_class(logits), targets[:, 0].long(), reduction="none")
        @ weights
    )


def _pair_gap(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    differences: Tensor = per_class(logits[::2] - logits[1::2])
    return (differences.amax(1) - differences.amin(1)) @ weights[::2]


def _trades(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    own, copy = (per_class(logits)[first::2].log_softmax(1) for first in (0, 1))
    entropies = functional.nll_loss(own, targets[::2, 0].long(), reduction="none")
    divergences: Tensor = (own.exp() * (own - copy)).sum(1)
    return entropies @ weights[::2] + divergences @ weights[1::2]


def _soft_targets(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return functional.cross_entropy(per_class(logits), targets, reduction="none") @ weights


def _squared_error(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (outputs - targets).square().sum(1) @ weights / 2


LOSSES = {
    Loss.CROSS_ENTROPY: _cross_entropy,
    Loss.PAIR_GAP: _pair_gap,
    Loss.TRADES: _trades,
    Loss.SOFT_TARGETS: _soft_targets,
    Loss.SQUARED_ERROR: _squared_error,
}
