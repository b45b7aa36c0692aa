"""From the sums of groups to their rates, and to how each compares with a reference group."""

from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ruler_dist.core.arrays import Doubles
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.groups import recorded
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.measure.groups import group_sums
from ruler_dist.measure.groups.group_sums import DESERVING, LABELLED_SCORES, SCORES, UNDESERVING
from ruler_dist.measure.groups.reference import Grouping, Reference
from ruler_dist.results.measurement import Comparison, GroupRate, rounded
from ruler_dist.stats.disclosure import Disclosure, listed_intersections
from ruler_dist.stats.group_probabilities import Products
from ruler_dist.stats.intervals import Ratio, ratio_interval
from ruler_dist.stats.moments import Bounded, Moments
from ruler_dist.stats.two_samples import fisher_test, standardised_difference, welch_test


class Compared(NamedTuple):
    """The fields of these names in a ``Measurement``."""

    groups: tuple[GroupRate, ...] = ()
    intersections: tuple[GroupRate, ...] = ()
    comparisons: tuple[Comparison, ...] = ()


def compare_groups(
    variants: Variants,
    task: Task,
    grouping: Grouping,
    sums: dict[str, Doubles],
    disclosure: Disclosure,
) -> Compared:
    """The groups of each attribute, and the largest intersections.

    ``sums`` are the ``group_sums`` of the rows that the ``disclosure`` counts.
    """
    if not variants.sensitive:
        return Compared()
    everyone = Moments.of(sums[group_sums.EVERYONE])
    comparer = _Comparer(grouping, task.is_regression, everyone.variance if everyone.w else 0)
    groups, comparisons = list[GroupRate](), list[Comparison]()
    for index, attribute in zip(variants.sensitive, variants.names, strict=True):
        *known, not_known = group_sums.attribute_table(sums, attribute)
        axis = variants.domain.axes[index]
        tables = dict(zip(band_names(axis), known, strict=True))
        outcomes = {name: Moments.of(table[:SCORES]) for name, table in tables.items()}
        if axis.is_estimated:
            sizes = [round(Moments.of(each[:SCORES]).rows) for each in (*known, not_known)]
            shown = [size >= grouping.min_rows for size in sizes]
        else:
            attribute_index = recorded(variants).index(index)
            sizes, shown = (
                disclosure.sizes(attribute_index).tolist(),
                disclosure.groups[attribute_index].tolist(),
            )
        cells = dict(zip(outcomes, map(_Cell, outcomes.values(), sizes, shown), strict=True))
        rates, reference = comparer.rates(attribute, cells)
        if axis.is_estimated:
            both = _BothEstimates(comparer, outcomes, group_sums.products(sums, attribute))
            groups += [both.spanned(rate, reference) for rate in rates]
        else:
            against = None if reference is None else tables[reference.name]
            rates = [_with_details(rate, tables[rate.group], against) for rate in rates]
            for field, column in ("tpr_ratio", DESERVING), ("fpr_ratio", UNDESERVING):
                among = {name: Moments.of(table[column]) for name, table in tables.items()}
                rates = _with_ratios(rates, field, among, grouping)
            groups += rates
        comparisons.append(
            Comparison(
                attribute=attribute,
                reference=reference.name if reference else grouping.named.get(attribute),
                choice=reference.choice if reference else None,
                not_known=sizes[-1],
                estimated=axis.is_estimated,
            )
        )
    intersections = _intersections(variants, comparer, sums, disclosure)
    return Compared(tuple(groups), intersections, tuple(comparisons))


class _Cell(NamedTuple):
    """A group's ``rows``, and the ``outcomes`` of those of them that are counted."""

    outcomes: Moments
    rows: int
    is_shown: bool


class _Comparer(NamedTuple):
    """``variance`` is the variance of the outcome over all rows."""

    grouping: Grouping
    is_regression: bool
    variance: float

    def rates(
        self, attribute: str, cells: dict[str, _Cell]
    ) -> tuple[list[GroupRate], Reference | None]:
        """Of the groups that have rows. One that is hidden has nothing but its count."""
        rows = {name: each.rows for name, each in cells.items() if each.rows}
        outcomes = {name: each.outcomes for name, each in cells.items() if each.is_shown}
        means = {name: each.mean for name, each in outcomes.items() if each.w}
        reference, rates = self.grouping.reference(attribute, rows, means), []
        for name, count in rows.items():
            figures = self._own(outcomes[name]) if name in means else {}
            if figures and reference is not None:
                figures |= self._against(outcomes[name], outcomes[reference.name], reference.tail)
            if figures:
                figures["left_out"] = count - round(outcomes[name].rows)
            rates.append(GroupRate.of(attribute, name, count, **figures))
        return rates, reference

    def _own(self, own: Moments) -> dict[str, Any]:
        if self.is_regression:
            # One row shows no spread of its own.
            selected, low, high = own.amount(least_variance=self.variance if own.size < 2 else 0)
        else:
            selected, low, high = own.share()
        return {"selected": selected, "low": low, "high": high}

    def side(self, own: Moments, tail: float) -> Bounded:
        """A group's mean with its interval, as one side of a ratio."""
        # Amounts are often skewed. A group that chanced to miss the few large ones has a low
        # mean and a small spread too, so none is taken to vary less than all rows do.
        return own.amount(tail, self.variance) if self.is_regression else own.share(tail)

    def ratio(self, own: Bounded, other: Bounded, correlation: float = 0) -> Ratio:
        if self.grouping.low_is_better:
            return ratio_interval(other, own, correlation)
        return ratio_interval(own, other, correlation)

    def _against(self, own: Moments, other: Moments, tail: float) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        if self.is_regression:
            figures["p_value"] = welch_test(own, other)
        else:
            figures["p_value"] = fisher_test(own.counts, other.counts)
            if own.mean > 0 and other.mean < 1:
                figures["odds_ratio"] = (1 - own.mean) / own.mean * other.mean / (1 - other.mean)
        ratio, low, high = self.ratio(self.side(own, tail), self.side(other, tail))
        if own is other and ratio is not None:
            low = high = 1.0
        return figures | {"ratio": ratio, "ratio_low": low, "ratio_high": high}


class _BothEstimates:
    """For an attribute that is known only as probabilities. ``outcomes`` are weighted by them."""

    def __init__(
        self, comparer: _Comparer, outcomes: dict[str, Moments], products: Products
    ) -> None:
        self._comparer = comparer
        self._outcomes = outcomes
        self._indices = {name: index for index, name in enumerate(outcomes)}
        self._weighted = products.weighted()
        self._linear = products.linear()

    def spanned(self, rate: GroupRate, reference: Reference | None) -> GroupRate:
        """A weighted rate with its linear estimates, and with intervals that span both."""
        if rate.selected is None or rate.low is None or rate.high is None:
            return rate
        linear = self._side(rate.group, 0.025)
        figures: dict[str, Any] = {"selected": rate.selected}
        if linear is not None:
            low, high = min(rate.low, linear[1]), max(rate.high, linear[2])
            if not self._comparer.is_regression:
                low, high = max(0, low), min(1, high)
            figures |= {"selected_linear": linear[0], "low": low, "high": high}
        if reference is not None and rate.ratio is not None:
            figures |= {"ratio": rate.ratio, **self._ratios(rate.group, reference)}
        figures = {name: each and rounded(each) for name, each in figures.items()}
        return GroupRate.of(rate.attribute, rate.group, rate.rows, **figures)

    def _ratios(self, group: str, reference: Reference) -> dict[str, float | None]:
        if group == reference.name:
            return {"ratio_linear": 1.0, "ratio_low": 1.0, "ratio_high": 1.0}
        comparer, names = self._comparer, (group, reference.name)
        indices = [self._indices[name] for name in names]
        # Every row counts for both groups, so the two means' errors are not independent.
        own, other = (comparer.side(self._outcomes[name], reference.tail) for name in names)
        _, low, high = comparer.ratio(own, other, self._weighted.correlation(*indices))
        own_linear, other_linear = (self._side(name, reference.tail) for name in names)
        if own_linear is None or other_linear is None:
            return {"ratio_low": 0.0}
        ratio, linear_low, linear_high = comparer.ratio(
            own_linear, other_linear, self._linear.correlation(*indices)
        )
        return {
            "ratio_linear": ratio,
            "ratio_low": min(low or 0, linear_low or 0),
            "ratio_high": None if high is None or linear_high is None else max(high, linear_high),
        }

    def _side(self, group: str, tail: float) -> Bounded | None:
        is_share = not self._comparer.is_regression
        return self._linear.bounded(self._indices[group], tail, is_share=is_share)


def _with_details(rate: GroupRate, table: Doubles, reference: Doubles | None) -> GroupRate:
    """With its error rates, where rows have labels, and its scores against the reference's."""
    if rate.selected is None:
        return rate
    right, wrong = Moments.of(table[DESERVING]), Moments.of(table[UNDESERVING])
    details: dict[str, Any] = {}
    shares = {"true_positive_rate": right, "false_positive_rate": wrong}
    for name, moments in {**shares, "precision": _precision(right, wrong)}.items():
        if moments.w:
            details |= zip((name, f"{name}_low", f"{name}_high"), moments.share(), strict=True)
    scores = Moments.of(table[SCORES])
    if reference is not None and scores.w:
        difference = standardised_difference(scores, Moments.of(reference[SCORES]))
        details["score_difference"] = difference and rounded(difference)
    if (labelled := Moments.of(table[LABELLED_SCORES])).w:
        details["mean_score"] = rounded(labelled.mean)
        details["label_rate"] = rounded(right.w / (right.w + wrong.w))
    return replace(rate, **details)


def _with_ratios(
    rates: list[GroupRate], field: str, outcomes: dict[str, Moments], grouping: Grouping
) -> list[GroupRate]:
    """With the ratio of an error rate, against the group whose rate is highest or the named one."""
    shown = [each.group for each in rates if each.selected is not None]
    means = {name: outcomes[name].mean for name in shown if outcomes[name].w}
    if not means:
        return rates
    rows = {each.group: each.rows for each in rates}
    reference = grouping.reference(rates[0].attribute, rows, means, field)
    if reference is None:
        return rates

    def with_ratio(rate: GroupRate) -> GroupRate:
        own, other = (outcomes[name].share(reference.tail) for name in (rate.group, reference.name))
        ratio = ratio_interval(own, other)
        if rate.group == reference.name and ratio[0] is not None:
            ratio = 1.0, 1.0, 1.0
        return replace(
            rate, **dict(zip((field, f"{field}_low", f"{field}_high"), ratio, strict=True))
        )

    return [with_ratio(rate) if rate.group in means else rate for rate in rates]


def _precision(right: Moments, wrong: Moments) -> Moments:
    """The moments, among the selected rows, of having the selected class as the label."""
    weight, squares = right.wy + wrong.wy, right.wwy + wrong.wwy
    return Moments(weight, weight, right.wy, right.wy, squares, right.wwy, right.wwy)


def _intersections(
    variants: Variants, comparer: _Comparer, sums: dict[str, Doubles], disclosure: Disclosure
) -> tuple[GroupRate, ...]:
    axes = [variants.domain.axes[index] for index in recorded(variants)]
    if len(axes) < 2 or comparer.grouping.references is not None:  # Slices have none.
        return ()
    table = group_sums.joint_table(sums, variants)
    names = [band_names(axis) for axis in axes]
    cells = {}
    for cell in zip(*np.nonzero(listed_intersections(disclosure.rows)), strict=True):
        name = " + ".join(each[n] for each, n in zip(names, cell, strict=True))
        rows, is_shown = int(disclosure.rows[cell]), bool(disclosure.intersections[cell])
        cells[name] = _Cell(Moments.of(table[cell]), rows, is_shown)
    attribute = " + ".join(axis.name for axis in axes)
    return tuple(comparer.rates(attribute, cells)[0])
