"""The feature of a column of images."""

import numpy as np

from ruler_dist.config.schema import Feature
from ruler_dist.data.shards import Stretch
from ruler_dist.data.sources import Source

# Pixels come scaled to one of these ranges, unless they have been normalised.
_USUAL_RANGES = (0, 1), (-1, 1), (0, 255)


def image_feature(source: Source, name: str) -> Feature:
    """One range serves all pixels, so a corner that is always dark gets the same radius."""
    lows, highs = zip(*source.parallel_map(_range, source.stretches([name])), strict=True)
    low, high = min(lows), max(highs)
    # Images that reach only a small part of a usual range, such as 0 to 16, are not of that range.
    fitting = (e for e in _USUAL_RANGES if e[0] <= low and high <= e[1] < 2 * max(high, 0.51))
    low, high = next(fitting, (low, high))
    return Feature(
        type="real", min=low, max=high, shape=tuple(source.schema.field(name).type.shape)
    )


def _range(stretch: Stretch) -> tuple[float, float]:
    """A pixel that is no number is refused later, with its row."""
    low, high = np.inf, -np.inf
    for batch, _ in stretch:
        pixels = batch.column(0).storage.flatten().to_numpy(zero_copy_only=False)
        if len(pixels := pixels[np.isfinite(pixels)]):
            low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
    return low, high
