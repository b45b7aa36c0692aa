"""A step of Algorithm 1, as kernels."""

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import kernel
from ruler_dist.engines.ascent_step import AscentStep, Paths


@kernel
def _step(ends: Floats, active: Ints, gradient: Floats, bounds: tuple[Floats, ...]) -> Floats:
    unit, low, high = bounds
    moved = np.empty(gradient.shape, ends.dtype)
    for index in range(len(active)):
        row = np.uint64(active[index])
        for feature in range(len(unit)):
            slope = gradient[index, feature]
            value = ends[row, feature] + unit[feature] * np.float32(int(slope > 0) - int(slope < 0))
            moved[index, feature] = min(max(value, low[row, feature]), high[row, feature])
    return moved


@kernel
def _advance(paths: Paths, moved: Floats, active: Ints, steps_left: int) -> None:
    ends, earlier, done = paths
    for index in range(len(active)):
        row, has_moved, is_new = np.uint64(active[index]), False, False
        for feature in range(moved.shape[1]):
            has_moved |= moved[index, feature] != ends[row, feature]
            is_new |= moved[index, feature] != earlier[row, feature]
        moves = not done[row] and has_moved and (is_new or steps_left % 2 == 0)
        for feature in range(moved.shape[1] if moves else 0):
            earlier[row, feature], ends[row, feature] = ends[row, feature], moved[index, feature]
        done[row] = not (moves and is_new)


class FusedAscentStep(AscentStep):
    step, advance = staticmethod(_step), staticmethod(_advance)
