"""Telling the user which cells were not as declared, and what was done about them."""

from collections.abc import Iterator

from ruler_dist.core.notices import Notice
from ruler_dist.domain.rows import Flaw, Flaws
from ruler_dist.evaluation.measurement import FlawCount

TREATMENTS: dict[Flaw, str] = {
    "missing_label": "Rows without a label play no part in training or in accuracy",
    "missing_value": "Missing values took their feature's fill",
    "unseen_category": "Categories that the model does not know took their feature's fill",
    "out_of_range": "Numbers outside their declared range went to the model as they are",
}


def counts(flaws: Flaws) -> tuple[FlawCount, ...]:
    return tuple(FlawCount(kind, column, rows) for (kind, column), rows in sorted(flaws.items()))


def notices(flaws: Flaws) -> Iterator[Notice]:
    for kind, treatment in TREATMENTS.items():
        found = [f"{each.rows:,} in {each.column!r}" for each in counts(flaws) if each.kind == kind]
        if found:
            yield Notice(kind, f"{treatment}: {', '.join(found)}.")
