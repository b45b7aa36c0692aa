"""The references: small models that learn the labels with the sensitive attributes at hand.

They have no need to read an attribute from other features, so their neutral score shows which gap
those features explain. There is one for each fold of the rows, and none judges a row that it
learnt from. They learn whether a row has the class that counts as selected or, in a regression,
its amount.
"""

import copy
import math

import numpy as np

from ruler_dist.core.arrays import Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.groups import recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.proxies import copies
from ruler_dist.proxies.cross_fitting import ParallelMap
from ruler_dist.proxies.memberships import Memberships
from ruler_dist.proxies.reference_fit import (
    ReferenceFit,
    ReferencePredictions,
    Sample,
    TargetTransform,
    learning_weights,
)
from ruler_dist.stats.auc import auc

#: The rows that are enough to learn from.
TRAINING_ROWS = 50_000
# With fewer, a fold has too few rows to tell anything.
_LEAST_ROWS = 200
# The same for the rows that have the rarer outcome.
_LEAST_EVENTS = 30
# A one-sided test at 1%, since several pairs of groups are tested.
_Z_99 = 2.33
# On few rows, the choice of folds moves the result. So cross-validation is repeated as often as the
# rows go into this number, and the predictions are averaged.
_CV_ROWS = 30_000
# A fit's time grows with the features, so those have such a number too.
_CV_FEATURES = 600
# Three repeats remove two thirds of that variance, and more add little.
_MOST_CV_REPEATS = 3


def why_not(variants: Variants, rows: Rows, groups: Ints, positive_class: int | None) -> str | None:
    """Why these rows cannot teach references, if they cannot."""
    labels = rows.labels[learning_weights(rows, groups) > 0]
    if len(labels) < _LEAST_ROWS:
        return (
            f"only {len(labels)} rows have a label and known attributes, and it takes "
            f"{_LEAST_ROWS} to learn from"
        )
    is_usual = labels == (np.median(labels) if positive_class is None else positive_class)
    events = np.count_nonzero(~is_usual)
    if positive_class is not None:
        events = min(events, np.count_nonzero(is_usual))
    if events < _LEAST_EVENTS:
        return (
            f"only {events} rows have the rarer outcome, and it takes {_LEAST_EVENTS} to learn from"
        )
    if not len(Memberships.of(groups[learning_weights(rows, groups) > 0], len(variants.sensitive))):
        return "all groups but one have too few rows to learn from"
    return None


class References:
    """``held_out`` has their predictions for their own ``rows``, each by its fold.

    ``effects`` and ``covariance`` are as in a ``CalibrationGlm``.
    """

    def __init__(
        self,
        variants: Variants,
        rows: Rows,
        groups: Ints,
        positive_class: int | None,
        stream: Stream,
        parallel_map: ParallelMap,
    ) -> None:
        """Fit them, on rows of which ``why_not`` finds nothing to say."""
        self.rows, self.groups = rows, groups
        self._aucs: dict[tuple[int, int, int | None], float] = {}
        weights = learning_weights(rows, groups)
        is_used = weights > 0
        self.transform = TargetTransform.of(positive_class, rows.labels[is_used], weights[is_used])
        self.memberships = Memberships.of(groups[is_used], len(variants.sensitive))
        features = len(variants.domain.axes)
        cv_repeats = min(_MOST_CV_REPEATS, _CV_ROWS // len(rows), _CV_FEATURES // features)
        sample = Sample(rows, groups, self.transform, self.memberships)
        self.fits = [
            ReferenceFit(variants, sample, each, parallel_map, with_trees=each is stream)
            for each in [stream, *map(stream.child, range(1, cv_repeats))]
        ]
        self.inputs = self.fits[0].inputs  # Those of new rows do not depend on the folds.
        self.held_out = ReferencePredictions.mean([each.held_out for each in self.fits])
        self.effects = np.mean([each.glm.effects for each in self.fits], axis=0)
        self.covariance = np.mean([each.glm.covariance for each in self.fits], axis=0)

    def auc(self, attribute_index: int, group: int, against: int | None = None) -> float:
        """How well the other features tell a group from another, or from everyone else."""
        if (attribute_index, group, against) not in self._aucs:
            self._aucs[attribute_index, group, against] = self._auc(attribute_index, group, against)
        return self._aucs[attribute_index, group, against]

    def can_distinguish(self, attribute_index: int, group: int, against: int) -> bool:
        """Whether the other features tell two groups apart clearly better than chance does."""
        own, other = (
            np.count_nonzero(self.groups[:, attribute_index] == each) for each in (group, against)
        )
        # The standard error of an AUC between groups that do not differ (Mann and Whitney).
        error = math.sqrt((own + other + 1) / (12 * own * other))
        return self.auc(attribute_index, group, against) > 0.5 + _Z_99 * error

    def predictability(self, attribute_index: int) -> float | None:
        """How well they tell an attribute: the mean AUC of the groups that were learnt of."""
        groups = np.unique(self.groups[:, attribute_index]).tolist()
        learnt = [group for group in groups if self.memberships.has(attribute_index, group)]
        if len(learnt) < 2:
            return None
        return float(np.mean([self.auc(attribute_index, group) for group in learnt]))

    def _auc(self, attribute_index: int, group: int, against: int | None) -> float:
        own, propensities = self.groups[:, attribute_index], self.held_out.propensities
        scores = np.maximum(
            self.memberships.propensity_of(propensities, attribute_index, group), 1e-9
        )
        if against is None:
            return auc(scores[own >= 0], own[own >= 0] == group)
        scores = scores / np.maximum(
            self.memberships.propensity_of(propensities, attribute_index, against), 1e-9
        )
        is_either = (own == group) | (own == against)
        return auc(scores[is_either], own[is_either] == group)


class ReferencePredictor:
    """The references without their rows, as workers get them to predict other rows with.

    If the table ``has_copies``, a copy of one of their own rows is predicted out of fold.
    """

    def __init__(self, variants: Variants, references: References, *, has_copies: bool) -> None:
        self.transform = references.transform
        self._variants = variants
        self._fits = [*map(copy.copy, references.fits)]
        for fit in self._fits:
            del fit.held_out
        self._own = None
        if has_copies:
            keys = copies.keys_of(variants, references.rows)
            order = np.argsort(keys)
            self._own = keys[order], references.held_out.take(order)

    def __call__(self, rows: Rows) -> ReferencePredictions:
        groups = recorded_groups(self._variants, rows)
        predictions = ReferencePredictions.mean([each.predict(rows, groups) for each in self._fits])
        if self._own is not None:
            (own, held_out), keys = self._own, copies.keys_of(self._variants, rows)
            nearest = np.minimum(np.searchsorted(own, keys), len(own) - 1)
            is_copy = own[nearest] == keys
            for field, out_of_fold in zip(predictions, held_out, strict=True):
                field[is_copy] = out_of_fold[nearest[is_copy]]
        return predictions
