"""What ``alternatives`` returns."""

from msgspec import Struct

from ruler_dist.config.schema import FORMAT
from ruler_dist.results.aims import RATIO_NOUNS
from ruler_dist.results.audit import Subject


class Candidate(Struct, frozen=True, kw_only=True):
    """A repair by ``neutral`` with this ``without`` or minimum ratio, on the test rows.

    ``ratio`` is the lowest, and is that of ``group``. ``selected`` is the share that gets the
    favourable class, or the mean prediction. ``gap_closed`` is the share of the way from the
    original's ratio to 1. It is ``on_frontier`` if no other has both a higher ratio and a better
    AUC or error. ``options`` are those that make ``repair`` produce it.
    """

    without: tuple[str, ...] = ()
    min_ratio: float | None = None
    min_tpr_ratio: float | None = None
    min_fpr_ratio: float | None = None
    attribute: str | None = None
    group: str | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    ratio_linear: float | None = None
    #: The lowest ratio of true positive rates, whichever group's that is.
    tpr_ratio: float | None = None
    tpr_ratio_low: float | None = None
    tpr_ratio_high: float | None = None
    auc: float | None = None
    auc_low: float | None = None
    auc_high: float | None = None
    rmse: float | None = None
    rmse_low: float | None = None
    rmse_high: float | None = None
    selected: float = 0
    gap_closed: float | None = None
    on_frontier: bool = False
    options: str = ""

    @property
    def min_ratios(self) -> dict[str, float]:
        """Its aims, by their keys in ``[repair]``."""
        aims = {f"min_{field}": getattr(self, f"min_{field}") for field in RATIO_NOUNS}
        return {key: least for key, least in aims.items() if least is not None}

    @property
    def quality(self) -> float:
        """Higher is better."""
        return -self.rmse if self.rmse is not None else self.auc or 0


class Alternatives(Struct, frozen=True, kw_only=True):
    """``rows`` counts those that the candidates were chosen on, and those that they were tested on.

    The plain repair ``removes_proxies`` if it lets an attribute steer a shift of the scores.
    """

    format: int = FORMAT
    version: str
    seed: int
    subject: Subject
    rows: dict[str, int]
    original: Candidate
    removes_proxies: bool
    candidates: tuple[Candidate, ...]
