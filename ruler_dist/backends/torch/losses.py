"""The terms of an objective in torch. Each takes a part's logits, targets and weights."""

from torch import Tensor
from torch.nn import functional

from ruler_dist.backends.objectives import Loss


def _cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return functional.cross_entropy(logits, targets[:, 0].long(), reduction="none") @ weights


def _pair_gap(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    differences = logits[::2] - logits[1::2]
    return (differences.amax(1) - differences.amin(1)) @ weights[::2]


def _trades(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    own, copy = logits[::2].log_softmax(1), logits[1::2].log_softmax(1)
    entropies = functional.nll_loss(own, targets[::2, 0].long(), reduction="none")
    return entropies @ weights[::2] + (own.exp() * (own - copy)).sum(1) @ weights[1::2]


LOSSES = {Loss.CROSS_ENTROPY: _cross_entropy, Loss.PAIR_GAP: _pair_gap, Loss.TRADES: _trades}
