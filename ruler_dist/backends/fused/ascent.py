"""A step of Algorithm 1, as kernels."""

import numpy as np

from ruler_dist.backends.ascent import AscentStep, Paths
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import kernel


@kernel
def _step(ends: Floats, active: Ints, gradient: Floats, bounds: tuple[Floats, ...]) -> Floats:
    unit, low, high = bounds
    moved = np.empty(gradient.shape, ends.dtype)
    for place in range(len(active)):
        row = np.uint64(active[place])
        for feature in range(len(unit)):
            slope = gradient[place, feature]
            value = ends[row, feature] + unit[feature] * np.float32(int(slope > 0) - int(slope < 0))
            moved[place, feature] = min(max(value, low[row, feature]), high[row, feature])
    return moved


@kernel
def _advance(paths: Paths, moved: Floats, active: Ints, steps_left: int) -> None:
    ends, earlier, done = paths
    for place in range(len(active)):
        row, has_moved, is_new = np.uint64(active[place]), False, False
        for feature in range(moved.shape[1]):
            has_moved |= moved[place, feature] != ends[row, feature]
            is_new |= moved[place, feature] != earlier[row, feature]
        moves = not done[row] and has_moved and (is_new or steps_left % 2 == 0)
        for feature in range(moved.shape[1] if moves else 0):
            earlier[row, feature], ends[row, feature] = ends[row, feature], moved[place, feature]
        done[row] = not (moves and is_new)


class FusedAscentStep(AscentStep):
    step, advance = staticmethod(_step), staticmethod(_advance)
