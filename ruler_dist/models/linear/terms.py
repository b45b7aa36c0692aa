"""The terms of scikit-learn's linear models and GLMs: a coefficient for each column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.trees.forest import Replacement
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.adjusting.designs import ColumnDesign
from ruler_dist.models.margins.parameters import Adjustable, Directions, UnreadableError
from ruler_dist.models.margins.terms import MarginLink, Terms, Varied

# Sums that differ by this share of their terms differ only by the rounding of float64.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class LinearTerms(Terms):
    """``coefficients`` is (columns, outputs), and ``intercepts`` is (outputs,)."""

    coefficients: Doubles
    intercepts: Doubles
    scale: MarginLink
    #: Whether the fit held every coefficient at zero or above.
    are_positive: bool = False

    @classmethod
    def of(cls, estimator: Any) -> "LinearTerms":
        coefficients = np.atleast_2d(estimator.coef_).T.astype(np.float64)
        link = getattr(getattr(estimator, "_base_loss", None), "link", None)
        scale = MarginLink("log" if type(link).__name__ == "LogLink" else "amount")
        if hasattr(estimator, "classes_"):
            scale = MarginLink("logit")
        if coefficients.shape[1] > 2 and getattr(estimator, "loss", None) == "log_loss":
            scale = MarginLink("one_vs_rest")  # SGDClassifier fits each class by itself.
        intercepts = estimator.intercept_ + np.zeros(coefficients.shape[1])
        return cls(coefficients, intercepts, scale, bool(getattr(estimator, "positive", False)))

    def state(self) -> State:
        """As bytes, since a saved state narrows its numbers to float32."""
        numbers = np.vstack([self.coefficients, self.intercepts]).astype("<f8")
        return {"coefficients": np.frombuffer(numbers.tobytes(), np.uint8)}

    def loaded(self, state: State) -> Self:
        numbers = np.frombuffer(state["coefficients"].tobytes(), "<f8")
        numbers = numbers.reshape(-1, len(self.intercepts))
        return replace(self, coefficients=numbers[:-1], intercepts=numbers[-1])

    def put_into(self, estimator: Any) -> None:
        estimator.coef_ = self.coefficients.T.reshape(np.shape(estimator.coef_)).copy()
        is_single = np.ndim(estimator.intercept_) == 0 and len(self.intercepts) == 1
        estimator.intercept_ = self.intercepts[0] if is_single else self.intercepts.copy()

    def matrix(self, inputs: Any) -> Doubles:
        return np.asarray(inputs.toarray() if hasattr(inputs, "toarray") else inputs, np.float64)

    def slack(self, matrix: Doubles) -> float:
        """scikit-learn computes in float32 if both the rows and the coefficients are."""
        is_narrow = (self.coefficients.astype(np.float32) == self.coefficients).all()
        unit = float(np.finfo(np.float32 if is_narrow else np.float64).eps)
        largest = abs(matrix).max(0, initial=1) @ abs(self.coefficients) + abs(self.intercepts)
        return float(unit * (len(self.coefficients) + 8) * (largest.max() + 1))

    def margins(
        self, matrix: Doubles, replacements: Sequence[Replacement], *, only_ends: bool = False
    ) -> list[Doubles]:
        found = []
        for columns, values in replacements:
            kept = self.coefficients.copy()
            kept[columns] = 0
            parts = values @ self.coefficients[columns]
            if only_ends:
                parts = np.stack([parts.min(0), parts.max(0)])
            # Unlike a matrix product, einsum gives a row the same bits in any batch.
            found.append(np.einsum("rc,co->ro", matrix, kept) + self.intercepts + parts[:, None])
        return found

    def reads(self, columns: Ints) -> bool:
        return bool(self.coefficients[columns].any())

    def tells_apart(self, columns: Ints, values: Doubles) -> bool:
        own = self.coefficients[columns]
        sizes = (abs(values) @ abs(own)).max(0)
        return not (np.ptp(values @ own, axis=0) <= _ROUNDING * sizes).all()

    def averaged(self, features: Sequence[Varied], weights: Doubles) -> Self:
        coefficients, intercepts = self.coefficients.copy(), self.intercepts.copy()
        for columns, settings, values, moves in features:
            own = self.coefficients[columns]
            mean = np.average(settings @ own, axis=0, weights=weights)
            if values is None or moves is None or moves.all():
                coefficients[columns] = 0
                intercepts += mean
            else:
                wanted = np.where(moves[:, None], mean, values @ own)
                coefficients[columns], constant = _giving(wanted, values, own)
                intercepts += constant
        return replace(self, coefficients=coefficients, intercepts=intercepts)

    def monotone(self) -> dict[int, int]:
        return dict.fromkeys(range(len(self.coefficients)), 1) if self.are_positive else {}

    def adjustable(
        self, batches: Iterable[Any], output: int, monotone: Sequence[Directions]
    ) -> Adjustable:
        from scipy import sparse

        parts = (each if hasattr(each, "toarray") else self.matrix(each) for each in batches)
        design = ColumnDesign(sparse.vstack([*map(sparse.csr_array, parts)]))
        own, bounds = self.coefficients[:, output], Bounds.none(len(self.coefficients) + 1)
        for directions in monotone:
            # A feature whose terms are monotone only in their sum may only become more so.
            has_slack = all(sign * own[column] >= 0 for column, sign in directions)
            for column, sign in directions:
                limit = -own[column] if has_slack else 0
                if sign > 0:
                    bounds.lower[column] = max(bounds.lower[column], limit)
                else:
                    bounds.upper[column] = min(bounds.upper[column], limit)

        def changed(change: Doubles) -> LinearTerms:
            coefficients, intercepts = self.coefficients.copy(), self.intercepts.copy()
            coefficients[:, output] += change[:-1]
            intercepts[output] += design.intercept(change)
            return replace(self, coefficients=coefficients, intercepts=intercepts)

        return Adjustable(design, bounds, changed)


def _giving(wanted: Doubles, values: Doubles, own: Doubles) -> tuple[Doubles, Doubles]:
    """The coefficients nearest to its ``own``, and a constant, that give each value this term.

    The constant is needed only where a value has no column, as the one that an encoder drops.
    """
    for has_constant in (0, 1):
        design = np.column_stack([values, np.full(len(values), has_constant)])
        change = np.linalg.lstsq(design, wanted - values @ own)[0]
        if np.allclose(
            values @ own + design @ change, wanted, rtol=0, atol=1e-9 * abs(wanted).max()
        ):
            return own + change[:-1], change[-1]
    raise UnreadableError(
        "a linked feature reaches it as one number, so its values have no coefficients of their own"
    )
