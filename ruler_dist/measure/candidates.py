"""A less discriminatory alternative's figures: its lowest ratio, and how well it predicts."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from ruler_dist.core.arrays import Array, Doubles
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task, log_probabilities
from ruler_dist.domain.variants import Variants
from ruler_dist.measure.groups.comparing import compare_groups
from ruler_dist.measure.groups.group_sums import (
    EVERYONE,
    ScoredRows,
    cell_sizes,
    group_sums,
    sliced_cells,
)
from ruler_dist.measure.groups.reference import Grouping
from ruler_dist.results.alternatives import Candidate
from ruler_dist.results.measurement import rounded
from ruler_dist.stats.auc import auc_interval
from ruler_dist.stats.intervals import Z_95
from ruler_dist.stats.moments import Moments
from ruler_dist.stats.slice_disclosure import LEFT_OUT, Disclosed


class CandidateScorer(NamedTuple):
    variants: Variants
    task: Task
    positive_class: int
    grouping: Grouping

    def figures(self, rows: Rows, logits: Doubles, predictions: Array) -> Candidate:
        weights, labelled = rows.weights_or_ones, rows.labelled
        found = self.ratio(rows, predictions)
        if self.task.is_regression:
            errors = (predictions - rows.labels)[labelled]
            rmse, low, high = _rmse(errors, weights[labelled])
            return replace(found, rmse=rmse, rmse_low=low, rmse_high=high)
        scores = log_probabilities(logits[labelled])[:, self.positive_class]
        are_right = rows.labels[labelled] == self.positive_class
        if are_right.all() or not are_right.any():
            return found
        auc, low, high = map(rounded, auc_interval(scores, are_right, weights[labelled]))
        return replace(found, auc=auc, auc_low=low, auc_high=high)

    def ratio(self, rows: Rows, predictions: Array) -> Candidate:
        """The selection rate, and the lowest ratio of the groups that are not small, if any are."""
        disclosed = Disclosed.of(cell_sizes(self.variants, rows), self.grouping.min_rows)
        if disclosed.moves_anyone:
            counted = disclosed.places_of(sliced_cells(self.variants, rows)) != LEFT_OUT
            rows, predictions = rows[counted], predictions[counted]
        sums = group_sums(
            self.variants, self.task, self.positive_class, ScoredRows(rows, predictions)
        )
        compared = compare_groups(self.variants, self.task, self.grouping, sums, disclosed.whole)
        selected = rounded(Moments.of(sums[EVERYONE]).mean)
        references = {(each.attribute, each.reference) for each in compared.comparisons}
        rates = [
            each
            for each in compared.groups
            if each.ratio is not None and (each.attribute, each.group) not in references
        ]
        if not rates:
            return Candidate(selected=selected)
        lowest = min(rates, key=lambda each: (each.small, each.least_ratio))
        names: tuple[str, ...] = (
            "attribute",
            "group",
            "ratio",
            "ratio_low",
            "ratio_high",
            "ratio_linear",
        )
        figures = {name: getattr(lowest, name) for name in names}
        if with_tpr := [each for each in compared.groups if each.tpr_ratio is not None]:
            lowest = min(with_tpr, key=lambda each: (each.small, each.tpr_ratio))
            names = "tpr_ratio", "tpr_ratio_low", "tpr_ratio_high"
            figures |= {name: getattr(lowest, name) for name in names}
        return Candidate(selected=selected, **figures)


def ranked(candidates: list[Candidate], original: Candidate) -> tuple[Candidate, ...]:
    """With each one's share of the gap, and its place on the frontier."""
    gap, marked = 1 - (original.ratio or 0), []
    for own in candidates:
        ratio = own.ratio or 0
        is_beaten = any(
            (other.ratio or 0) >= ratio
            and other.quality >= own.quality
            and (other.ratio, other.quality) != (own.ratio, own.quality)
            for other in candidates
        )
        closed = round((ratio - (original.ratio or 0)) / gap, 4) if gap > 0 else None
        marked.append(replace(own, gap_closed=closed, on_frontier=not is_beaten))
    return tuple(marked)


def _rmse(errors: Doubles, weights: Doubles) -> tuple[float, float, float]:
    shares = weights / weights.sum()
    mean = float(shares @ errors**2)
    half_width = Z_95 * math.sqrt(shares**2 @ (errors**2 - mean) ** 2)
    rmse, low, high = (
        rounded(math.sqrt(max(0, each))) for each in (mean, mean - half_width, mean + half_width)
    )
    return rmse, low, high
