"""The span of a row's scores: the most that any class's score changes among its variants.

A span needs every variant, where a count can do without most. So with many variants, spans are
taken of a sample of the rows.
"""

import itertools

import numpy as np

from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.randomness import row_hashes
from ruler_dist.domain.task import margin
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Findings, Predictor
from ruler_dist.engines.idis import call_shape, find_idis

# With up to so many variants, every row's span is cheap enough to take.
_FEW_VARIANTS = 64
# With more, so many rows give the mean span to about 3% of its standard deviation.
_SAMPLED_ROWS = 1000


def span_share(variants: Variants, rows: float) -> float:
    """The share of so many rows whose spans are taken."""
    if variants.combinations <= _FEW_VARIANTS or rows <= 2 * _SAMPLED_ROWS:
        return 1
    return _SAMPLED_ROWS / rows


def judge(replica: Predictor, rows: Floats, share: float) -> Findings:
    """A row is sampled by its values, so that it does not matter how the rows lie in files."""
    if (findings := replica.own_findings(rows)) is not None:
        return findings
    if share == 1:
        return _try_all(replica, rows)
    uniforms = row_hashes(rows, np.arange(rows.shape[1])) / 2.0**64
    own, found = find_idis(replica, rows)
    return Findings(
        replica.logits(rows), own, found, _try_all(replica, rows[uniforms < share]).spans
    )


def _try_all(replica: Predictor, rows: Floats) -> Findings:
    variants = replica.variants
    tables = [variants.table([]), *variants.single_tables, variants.full_table]
    table = np.concatenate(tables)
    cuts = list(itertools.pairwise(itertools.accumulate(map(len, tables))))
    cuts[-1] = 0, len(table)  # All attributes together may also change one at a time.
    size, settings = call_shape(replica, len(table))
    starts = range(0, max(1, len(rows)), size)
    blocks = [_try_block(replica, rows[at : at + size], table, cuts, settings) for at in starts]
    logits, own, found, spans = zip(*blocks, strict=True)
    return Findings(np.concatenate(logits), np.concatenate(own), np.hstack(found), np.hstack(spans))


def _try_block(
    replica: Predictor, rows: Floats, table: Floats, cuts: list[tuple[int, int]], settings: int
) -> Findings:
    """Under so many ``settings`` at a time. The table opens with the one that changes nothing."""
    task = replica.task
    for at in range(0, len(table), settings):
        logits, answers = replica.variant_outputs(rows, table[at : at + settings])
        # With two classes the score rises with the margin, so only the two ends need one.
        has_margin = logits.shape[-1] <= 2
        scores = margin(logits)[..., None] if has_margin else task.shown(logits)
        if at == 0:
            own_logits, own = logits[0].copy(), answers[0]
            answer_ends = [_Ends(own) for _ in cuts]
            score_ends = [_Ends(scores[0]) for _ in cuts]
        for index, (start, stop) in enumerate(cuts):
            part = slice(max(0, start - at), max(0, stop - at))
            answer_ends[index].take_in(answers[part])
            score_ends[index].take_in(scores[part])
    found = [task.differ(own, each.both) for each in answer_ends]
    ends = (task.shown(each.both) if has_margin else each.both for each in score_ends)
    spans = [(high - low).max(axis=-1) for low, high in ends]
    own = own if task.is_regression else own.astype(np.int64)
    return Findings(own_logits, own, np.array(found), np.array(spans))


class _Ends:
    """``both`` has the least and the greatest of what has been taken in so far."""

    def __init__(self, own: Array) -> None:
        self.both = np.stack([own, own])

    def take_in(self, variants: Array) -> None:
        if len(variants):
            np.minimum(self.both[0], variants.min(axis=0), out=self.both[0])
            np.maximum(self.both[1], variants.max(axis=0), out=self.both[1])
