"""The attack of Fair Robust Learning: projected gradient steps within a small radius."""

import numpy as np

from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.engines.base import Differentiable


def attack(
    replica: Differentiable, rows: Floats, own: Ints, radii: Floats, steps: int
) -> tuple[Floats, Mask]:
    """Push each row away from its ``own`` prediction: where it ends, and whether that ever changed.

    A radius, one for each row, is a share of each number's range. Categories and linked features
    stay. The steps add up to 2.5 radii, so that a row can turn after reaching the edge.
    """
    domain = replica.domain
    spans = np.where(domain.is_number, domain.high - domain.low, 0).astype(domain.dtype)
    spans[[link.feature for link in replica.variants.links]] = 0
    radius = radii[:, None] * spans
    low, high = domain.box(rows, radius)
    stride, points = radius * np.float32(2.5 / steps), rows
    _, gradient = replica.loss_gradient(rows, own)
    crossed = np.zeros(len(rows), np.bool_)
    for _ in range(steps):
        points = np.minimum(np.maximum(points + np.sign(gradient) * stride, low), high)
        logits, gradient = replica.loss_gradient(points, own)
        crossed |= replica.decide(logits) != own
    return points, crossed
