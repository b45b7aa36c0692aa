"""How to call a model that only answers. Users' pickles name this class, so it stays here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ruler_dist.config.schema import Value

Call = Callable[[Any], Any]


@dataclass(frozen=True)
class BlackBoxModel:
    """Its calls take a frame of the user's values if it ``reads_columns``, else a matrix.

    ``call`` gives its answers or, where it has none, scores. ``detail`` gives the scores behind
    answers. The rest is what the model says of itself, if anything.
    """

    call: Call
    reads_columns: bool
    detail: Call | None = None
    gives_probabilities: bool = False
    classes: tuple[Value, ...] | None = None
    encodes_itself: bool = False
    file: bytes | None = None
    is_regressor: bool = False
    columns: tuple[str, ...] | None = None
