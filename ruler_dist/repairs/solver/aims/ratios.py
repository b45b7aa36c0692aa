"""Aims for a minimum ratio of selection rates, or of true or false positive rates."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.domain.groups import attribute_name, group_names, probabilities_of, recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.measure.groups.reference import LEAST_REFERENCE_SHARE, is_unstated
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.repairs.solver.problem import Constraints
from ruler_dist.results.aims import AimResult

# A ratio is aimed so many standard errors above its limit: new rows then reach it 9 times in 10.
_MARGIN_Z = 1.28
# For small groups that would demand more than equality, so it stops at this share of the way to 1.
_MOST_MARGIN = 0.7
# A round may fall short by this share of the slack, which saves rounds that only chase noise.
_TOLERANCE = 0.5
# To steer a model by a rate with a larger relative standard error would be to steer it by luck.
_MOST_RELATIVE_ERROR = 0.25
# The same for a group of fewer rows, whatever its rate.
_LEAST_ROWS = 30
# So many of the largest intersections are steered. Each adds a constraint for every reference.
_MOST_INTERSECTIONS = 50
# The least margin, for very many rows: it covers the rounding of a saved model.
_LEAST_MARGIN = 0.002


class _Group(NamedTuple):
    """Its mean is ``weights`` times the outcomes. ``error`` is that mean's, relative to it."""

    attribute: str
    name: str
    weights: Any
    error: float
    is_judged: bool
    may_be_reference: bool
    is_intersection: bool


class _Pair(NamedTuple):
    """The mean of the group at ``lower`` must reach ``target`` times that at ``higher``.

    The aim counts as met down to a ratio that is lower by the ``slack``.
    """

    lower: int
    higher: int
    target: float
    slack: float


class RatioAim(ABC):
    """Every group must reach the ratio against every group that could be its reference."""

    #: Its key in ``[repair]``.
    key: ClassVar[str]
    #: Whether it is measured for intersections, and so holds for them too.
    has_intersections: ClassVar[bool] = False

    def __init__(
        self, least: float, evaluation: EvaluationSpec, rows: Rows, outcomes: Doubles
    ) -> None:
        """``outcomes`` are the model's so far, which tell how sure each group's mean is."""
        from scipy import sparse

        self.least, self._evaluation, self._rows = least, evaluation, rows
        self._weights = rows.weights_or_ones * self.counts(rows, evaluation.positive_class)
        total = self._weights.sum() or 1
        self._mean = float((self._weights * outcomes).sum() / total)
        deviation = math.sqrt((self._weights * (outcomes - self._mean) ** 2).sum() / total)
        self._variation = deviation / self._mean if self._mean > 0 else math.inf
        groups = recorded_groups(evaluation.variants, rows).T
        columns = len(groups) if self.has_intersections else len(evaluation.variants.sensitive)
        self._groups = [each for n in range(columns) for each in self._groups_of(n, groups[n])]
        self._means = sparse.vstack([each.weights for each in self._groups], format="csr")
        self._pairs = list(self._all_pairs())

    @staticmethod
    @abstractmethod
    def counts(rows: Rows, positive_class: int) -> Mask:
        """The rows that its rates are taken over."""

    def constraints(self) -> Constraints:
        combinations = np.zeros((len(self._pairs), len(self._groups)))
        for row, pair in zip(combinations, self._pairs, strict=True):
            row[[pair.lower, pair.higher]] = 1, -pair.target
        tolerances = _TOLERANCE * self._mean * np.array([pair.slack for pair in self._pairs])
        return Constraints(self._means, combinations, np.zeros(len(tolerances)), tolerances)

    def result(self, outcomes: Doubles) -> AimResult:
        """It is met if every group keeps half of its margin, and no intersection is far below."""
        means, rows = self._means @ outcomes, len(outcomes)
        small = tuple(
            f"{each.attribute} {each.name!r}"
            for each in self._groups
            if each.weights.nnz and not (each.is_judged or each.is_intersection)
        )
        if not self._pairs:
            return AimResult(key=self.key, least=self.least, rows=rows, not_judged=small)

        def ratio(pair: _Pair) -> float:
            return float(means[pair.lower] / means[pair.higher]) if means[pair.higher] > 0 else 1

        missed = [each for each in self._pairs if ratio(each) < each.target - each.slack]
        plain = [each for each in self._pairs if not self._groups[each.lower].is_intersection]
        lowest = min(missed or plain or self._pairs, key=ratio)
        group = self._groups[lowest.higher if self._low_is_better else lowest.lower]
        return AimResult(
            key=self.key,
            least=self.least,
            rows=rows,
            not_judged=small,
            value=round(ratio(lowest), 6),
            group=f"{group.attribute} {group.name!r}",
            is_met=not missed,
        )

    @property
    def _low_is_better(self) -> bool:
        return self._evaluation.grouping.low_is_better

    def _groups_of(self, column: int, own: Ints) -> Iterator[_Group]:
        """Those in one column of ``recorded_groups``."""
        from scipy import sparse

        variants = self._evaluation.variants
        attribute = attribute_name(variants, column)
        is_intersection = column >= len(variants.sensitive)
        if not is_intersection and variants.domain.axes[variants.sensitive[column]].is_estimated:
            members = probabilities_of(variants, variants.sensitive[column], self._rows).T
            numbers, means = np.arange(len(members)), _linear_estimator(members, self._weights)
        else:
            numbers, sizes = np.unique(own[own >= 0], return_counts=True)
            if is_intersection:
                numbers = numbers[np.argsort(-sizes, kind="stable")[:_MOST_INTERSECTIONS]]
            members = own == numbers[:, None]
            means = (each * self._weights / ((each * self._weights).sum() or 1) for each in members)
        names = group_names(variants, column, numbers)
        named = self._evaluation.grouping.named_in(attribute)
        for name, member, weights in zip(names, members, means, strict=True):
            squares = float((weights**2).sum())
            error = self._variation * math.sqrt(squares) if squares else math.inf
            is_judged = error <= _MOST_RELATIVE_ERROR and squares <= 1 / _LEAST_ROWS
            share = np.average(member, weights=self._rows.people)
            is_usual = share >= LEAST_REFERENCE_SHARE and not is_unstated(name)
            may_be_reference = is_usual if named is None else name == named
            mean = sparse.csr_array(weights[None])
            yield _Group(attribute, name, mean, error, is_judged, may_be_reference, is_intersection)

    def _all_pairs(self) -> Iterator[_Pair]:
        """An intersection must only not be clearly below the limit, so its margin lies beneath."""
        judged = [(index, each) for index, each in enumerate(self._groups) if each.is_judged]
        for (own, group), (other, reference) in itertools.permutations(judged, 2):
            if group.attribute != reference.attribute or not reference.may_be_reference:
                continue
            sides = (other, own) if self._low_is_better else (own, other)
            margin = _MARGIN_Z * self.least * math.hypot(group.error, reference.error)
            margin = max(margin, _LEAST_MARGIN)
            if group.is_intersection:
                yield _Pair(*sides, self.least - margin / 2, margin)
            else:
                margin = min(margin, _MOST_MARGIN * (1 - self.least))
                yield _Pair(*sides, self.least + margin, margin / 2)


def _linear_estimator(probabilities: Doubles, weights: Doubles) -> Any:
    """The weights of the outcome's regression on some groups' probabilities: (groups, rows).

    A mean that is weighted by the probabilities understates a gap, and would stop too soon.
    """
    weighted = probabilities * weights
    products = np.einsum("gr,hr->gh", weighted, probabilities)
    inverse = np.linalg.pinv(products, 1e-10, hermitian=True)
    is_identified = np.diag(inverse @ products) > 1 - 1e-4
    return np.einsum("gh,hr->gr", inverse * is_identified[:, None], weighted)


class SelectionRatio(RatioAim):
    key = "min_ratio"
    has_intersections = True

    @staticmethod
    def counts(rows: Rows, positive_class: int) -> Mask:
        return np.ones(len(rows), np.bool_)


class TprRatio(RatioAim):
    key = "min_tpr_ratio"

    @staticmethod
    def counts(rows: Rows, positive_class: int) -> Mask:
        return np.asarray(rows.labels == positive_class)


class FprRatio(RatioAim):
    key = "min_fpr_ratio"

    @staticmethod
    def counts(rows: Rows, positive_class: int) -> Mask:
        return np.asarray(rows.labelled & (rows.labels != positive_class))
