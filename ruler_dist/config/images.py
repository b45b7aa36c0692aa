"""An image is one feature with a shape. While a command runs, each of its pixels is a feature."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ruler_dist.config.checks import MAX_FEATURES
from ruler_dist.config.schema import Feature
from ruler_dist.core.errors import InputError, refuse

#: The columns of a table that is made of images and their labels.
IMAGES, LABELS = "x", "y"


class Image(NamedTuple):
    name: str
    shape: tuple[int, ...]
    feature: Feature


def image_of(features: Mapping[str, Feature]) -> Image | None:
    """The image whose pixels these features are, if they are."""
    name, feature = next(iter(features.items()), ("", None))
    if feature is None or feature.shape is None:
        return None
    return Image(name.removesuffix("[0]"), feature.shape, feature)


def with_pixels(features: Mapping[str, Feature]) -> dict[str, Feature]:
    """The features as they are declared, with those of any image's pixels in its place."""
    for name, feature in features.items():
        if feature.shape is None:
            continue
        if len(features) > 1:
            refuse(f"features.{name} has a shape, and an image must be the only feature.")
        if feature.type == "category" or feature.fill is not None or feature.transform:
            refuse(
                f"features.{name} has a shape, so it must be a number, with no fill or transform."
            )
        check_size(feature.shape)
        return {f"{name}[{index}]": feature for index in range(math.prod(feature.shape))}
    return dict(features)


def check_size(shape: Sequence[int]) -> None:
    if (values := math.prod(shape)) > MAX_FEATURES:
        raise InputError(
            "too_large",
            f"An image of {' by '.join(map(str, shape))} has {values:,} values; the limit is "
            f"{MAX_FEATURES:,}, which takes 3 by 40 by 40. Scale the images down.",
        )
