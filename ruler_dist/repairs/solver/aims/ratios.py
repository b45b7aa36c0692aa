"""Aims for a least ratio between groups: of selection rates, or of true or false positive rates."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Mask
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.groups import groups_of, probabilities_of
from ruler_dist.domain.rows import Rows
from ruler_dist.measure.groups.reference import LEAST_REFERENCE_SHARE, is_unstated
from ruler_dist.measure.spec import EvaluationSpec
from ruler_dist.repairs.solver.problem import Constraints
from ruler_dist.results.aims import AimResult

# A ratio is aimed so many standard errors above its limit: new rows then reach it 9 times in 10.
_MARGIN_Z = 1.28
# For small groups that would demand more than equality, so it stops at this share of the way to 1.
_MOST_MARGIN = 0.5
# A ratio may fall short by this share of its margin, which saves rounds that only chase noise.
_TOLERANCE = 0.25
# To steer a model by a rate with a larger relative standard error would be to steer it by luck.
_MOST_RELATIVE_ERROR = 0.25
# The same for a group of fewer rows, whatever its rate.
_LEAST_ROWS = 30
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


class _Pair(NamedTuple):
    """The mean of the group at ``lower`` must reach ``target`` times that at ``higher``."""

    lower: int
    higher: int
    target: float


class RatioAim(ABC):
    """Every group must reach the ratio against every group that could be its reference."""

    #: Its key in ``[repair]``.
    key: ClassVar[str]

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
        self._groups = [each for n in evaluation.variants.sensitive for each in self._groups_of(n)]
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
        margins = np.array([pair.target - self.least for pair in self._pairs])
        tolerances = _TOLERANCE * margins * self._mean
        return Constraints(self._means, combinations, np.zeros(len(margins)), tolerances)

    def result(self, outcomes: Doubles) -> AimResult:
        """It is met if every ratio keeps at least half of its margin."""
        means, rows = self._means @ outcomes, len(outcomes)
        small = tuple(
            f"{each.attribute} {each.name!r}"
            for each in self._groups
            if each.weights.nnz and not each.is_judged
        )
        if not self._pairs:
            return AimResult(key=self.key, least=self.least, rows=rows, not_judged=small)

        def ratio(pair: _Pair) -> float:
            return float(means[pair.lower] / means[pair.higher]) if means[pair.higher] > 0 else 1

        lowest = min(self._pairs, key=ratio)
        group = self._groups[lowest.higher if self._low_is_better else lowest.lower]
        return AimResult(
            key=self.key,
            least=self.least,
            rows=rows,
            not_judged=small,
            value=round(ratio(lowest), 6),
            group=f"{group.attribute} {group.name!r}",
            is_met=all(ratio(each) >= (self.least + each.target) / 2 for each in self._pairs),
        )

    @property
    def _low_is_better(self) -> bool:
        return self._evaluation.grouping.low_is_better

    def _groups_of(self, index: int) -> Iterator[_Group]:
        from scipy import sparse

        variants, rows = self._evaluation.variants, self._rows
        axis = variants.domain.axes[index]
        names = band_names(axis)
        if axis.is_estimated:
            members = probabilities_of(variants, index, rows).T
            means = _linear_estimator(members, self._weights)
        else:
            members = groups_of(variants, index, rows) == np.arange(len(names))[:, None]
            means = (each * self._weights / ((each * self._weights).sum() or 1) for each in members)
        named = self._evaluation.grouping.named.get(axis.name)
        for name, member, weights in zip(names, members, means, strict=True):
            squares = float((weights**2).sum())
            error = self._variation * math.sqrt(squares) if squares else math.inf
            is_judged = error <= _MOST_RELATIVE_ERROR and squares <= 1 / _LEAST_ROWS
            is_usual = member.mean() >= LEAST_REFERENCE_SHARE and not is_unstated(name)
            may_be_reference = is_usual if named is None else name == named
            own = sparse.csr_array(weights[None])
            yield _Group(axis.name, name, own, error, is_judged, may_be_reference)

    def _all_pairs(self) -> Iterator[_Pair]:
        judged = [(index, each) for index, each in enumerate(self._groups) if each.is_judged]
        for (own, group), (other, reference) in itertools.permutations(judged, 2):
            if group.attribute == reference.attribute and reference.may_be_reference:
                margin = _MARGIN_Z * self.least * math.hypot(group.error, reference.error)
                margin = min(max(margin, _LEAST_MARGIN), _MOST_MARGIN * (1 - self.least))
                sides = (other, own) if self._low_is_better else (own, other)
                yield _Pair(*sides, self.least + margin)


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
