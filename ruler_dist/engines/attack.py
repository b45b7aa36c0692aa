"""The attack of Fair Robust Learning: projected gradient steps within a small radius."""

import numpy as np

from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.core.randomness import Stream
from ruler_dist.engines.base import Differentiable

# The values attacked at once. A convolution's activations for more would outgrow the cache.
_CELLS_AT_ONCE = 1 << 17
_LEAST_ROWS = 128


def perturbed(
    replica: Differentiable, rows: Floats, own: Ints, radii: Floats, steps: int
) -> Floats:
    """Each row, pushed away from its ``own`` prediction.

    A radius, one for each row, is a share of each number's range. Categories and linked features
    stay. The steps add up to 2.5 radii, so that a row can turn after reaching the edge.
    """
    parts = (
        _ascend(replica, rows[each], own[each], radii[each], steps, None)[0]
        for each in _chunks(rows)
    )
    return np.concatenate(list(parts))


def crosses(
    replica: Differentiable, rows: Floats, own: Ints, radii: Floats, steps: int, stream: Stream
) -> Mask:
    """Whether that attack ever changes a row's prediction, from a random start within its radius.

    A model that was trained against the attack may have learnt to flatten the gradient at the rows
    themselves, which would hide its errors from one that starts there.
    """
    crossed = np.zeros(len(rows), np.bool_)
    for each in _chunks(rows):
        start = stream.child(each.start)
        points, on_the_way = _ascend(replica, rows[each], own[each], radii[each], steps, start)
        crossed[each] = on_the_way | (replica.predict(points) != own[each])
    return crossed


def _chunks(rows: Floats) -> list[slice]:
    size = max(_LEAST_ROWS, _CELLS_AT_ONCE // rows.shape[1])
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def _ascend(
    replica: Differentiable,
    rows: Floats,
    own: Ints,
    radii: Floats,
    steps: int,
    start: Stream | None,
) -> tuple[Floats, Mask]:
    """Where the steps end, and whether the prediction changed at any point before that."""
    domain = replica.domain
    spans = np.where(domain.is_number, domain.high - domain.low, 0).astype(domain.dtype)
    spans[[link.feature for link in replica.variants.links]] = 0
    radius = radii[:, None] * spans
    low, high = domain.box(rows, radius)
    stride, points = radius * np.float32(2.5 / steps), rows
    if start is not None:
        uniforms = start.uniform(0, rows.size).reshape(rows.shape)
        points = np.clip(low + (high - low) * uniforms.astype(rows.dtype), low, high)
    crossed = np.zeros(len(rows), np.bool_)
    for _ in range(steps):
        logits, gradient = replica.loss_gradient(points, own)
        crossed |= replica.decide(logits) != own
        points = np.minimum(np.maximum(points + np.sign(gradient) * stride, low), high)
    return points, crossed
