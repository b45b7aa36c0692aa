"""How near a repair came to a minimum ratio, and the words for each kind of ratio."""

from msgspec import Struct

#: By the field of a ``GroupRate``, which is also a key of ``[gate]``.
RATIO_NOUNS = {
    "ratio": "ratio",
    "tpr_ratio": "ratio of true positive rates",
    "fpr_ratio": "ratio of false positive rates",
}


class AimResult(Struct, frozen=True, kw_only=True):
    """The lowest ratio, out of fold on so many ``rows``. It has no ``value`` without two groups.

    ``key`` is the aim's in ``[repair]``. The groups that are ``not_judged`` had too few rows.
    """

    key: str
    least: float
    rows: int
    not_judged: tuple[str, ...]
    value: float | None = None
    group: str | None = None
    is_met: bool = False

    @property
    def field(self) -> str:
        """The figure of a group that it bears on."""
        return self.key.removeprefix("min_")
