"""Telling the user which cells were not as declared, and what was done about them."""

from collections.abc import Iterator

from ruler_dist.core.notices import Notice
from ruler_dist.domain.rows import Flaw, Flaws
from ruler_dist.results.measurement import FlawCount

TREATMENTS: dict[Flaw, str] = {
    "missing_label": "Rows without a label play no part in training or in accuracy",
    "missing_value": "Missing values took their feature's fill",
    "unseen_category": "Categories that the model does not know took their feature's fill or other",
    "out_of_range": "Numbers outside their declared range went to the model as they are",
}
_IN_A_LOG: dict[Flaw, str] = {
    "missing_label": "Rows without a label play no part in accuracy or in error rates",
    "unseen_category": "Rows with a value that [features] does not list are in no group",
    "out_of_range": "Numbers outside their declared range join the nearest band, if there are any",
}
# New rows always reach a little beyond the range of the old ones: so many, and this share more.
_USUAL_ROWS_OUTSIDE = 5
_USUAL_SHARE_OUTSIDE = 0.01


def counts(flaws: Flaws, rows: int) -> tuple[FlawCount, ...]:
    """Those among so many ``rows``. Values that a feature pools are a flaw only in most rows."""
    shown = Flaws()
    for (kind, column), count in flaws.items():
        if kind in TREATMENTS:
            shown[kind, column] += count
        elif kind == "pooled" and 2 * count > rows:
            shown["unseen_category", column] += count
    return tuple(FlawCount(kind, column, count) for (kind, column), count in sorted(shown.items()))


def notices(flaws: Flaws, rows: int) -> Iterator[Notice]:
    amiss = [each for each in counts(flaws, rows) if not _is_usual(each, flaws, rows)]
    for kind, treatment in TREATMENTS.items():
        found = [f"{each.rows:,} in {each.column!r}" for each in amiss if each.kind == kind]
        if found:
            yield Notice(kind, f"{treatment}: {', '.join(found)}.")


def log_notices(flaws: Flaws) -> Iterator[Notice]:
    """A missing attribute needs none: those rows are counted apart, and their number is shown."""
    for kind, treatment in _IN_A_LOG.items():
        found = [f"{rows:,} in {name!r}" for (own, name), rows in flaws.items() if own == kind]
        if found:
            yield Notice(kind, f"{treatment}: {', '.join(found)}.")


def _is_usual(flaw: FlawCount, flaws: Flaws, rows: int) -> bool:
    if flaw.kind != "out_of_range" or flaws["far_out", flaw.column]:
        return False
    return flaw.rows <= min(rows / 2, _USUAL_ROWS_OUTSIDE + _USUAL_SHARE_OUTSIDE * rows)
