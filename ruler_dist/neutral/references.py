"""The references: small networks that learn the labels with the sensitive attributes at hand.

They have no need to read an attribute from other features, so their neutral score shows which gap
those features explain. There is one for each fold of the rows, and none judges a row that it
learnt from. They learn whether a row has the class that counts as selected or, in a regression,
its amount.
"""

import math

import numpy as np

from ruler_dist.core.arrays import Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.neutral.cross_fitting import Spread
from ruler_dist.neutral.memberships import Memberships
from ruler_dist.neutral.propensity import auc
from ruler_dist.neutral.reference_fit import Opinion, Question, ReferenceFit, learning_weights

#: The rows that are enough to learn from.
TRAINING_ROWS = 50_000
_LEAST_ROWS, _LEAST_EVENTS = 200, 30
_SURE = 2.33  # Standard errors: chance gets so far one time in a hundred.
# On few rows, which of them share a fold moves the result. So the folds are dealt anew, as often
# as the rows go into this number, and the fits are averaged. A fit's time grows with the features,
# so those have such a number too.
_DEALT_ROWS, _DEALT_FEATURES, _MOST_DEALS = 30_000, 600, 3


def why_not(rows: Rows, groups: Ints, focus: int | None) -> str | None:
    """Why these rows cannot teach references, if they cannot."""
    labels = rows.labels[learning_weights(rows, groups) > 0]
    if len(labels) < _LEAST_ROWS:
        return (
            f"only {len(labels)} rows have a label and known attributes, and it takes "
            f"{_LEAST_ROWS} to learn from"
        )
    is_usual = labels == (np.median(labels) if focus is None else focus)
    events = np.count_nonzero(~is_usual)
    if focus is not None:
        events = min(events, np.count_nonzero(is_usual))
    if events < _LEAST_EVENTS:
        return (
            f"only {events} rows have the rarer outcome, and it takes {_LEAST_EVENTS} to learn from"
        )
    if not len(Memberships.of(groups[learning_weights(rows, groups) > 0])):
        return "all groups but one have too few rows to learn from"
    return None


class References:
    """``held_out`` is their opinion of the ``rows`` that they were fitted to, each by its fold.

    ``effects`` and ``covariance`` are as in a ``LastFit``.
    """

    def __init__(
        self,
        variants: Variants,
        rows: Rows,
        groups: Ints,
        focus: int | None,
        stream: Stream,
        spread: Spread,
    ) -> None:
        """Fit them, on rows of which ``why_not`` finds nothing to say."""
        self.rows, self.groups = rows, groups
        self._aucs: dict[tuple[int, int, int | None], float] = {}
        weights = learning_weights(rows, groups)
        is_used = weights > 0
        self.question = Question.of(focus, rows.labels[is_used], weights[is_used])
        self.memberships = Memberships.of(groups[is_used])
        features = len(variants.domain.axes)
        deals = min(_MOST_DEALS, _DEALT_ROWS // len(rows), _DEALT_FEATURES // features)
        self._fits = [
            ReferenceFit(variants, rows, groups, self.question, self.memberships, each, spread)
            for each in [stream, *map(stream.child, range(1, deals))]
        ]
        self.inputs = self._fits[0].inputs  # Those of new rows do not depend on the folds.
        self.held_out = Opinion.mean([each.held_out for each in self._fits])
        self.effects = np.mean([each.last_fit.effects for each in self._fits], axis=0)
        self.covariance = np.mean([each.last_fit.covariance for each in self._fits], axis=0)

    def opinion(self, rows: Rows, groups: Ints) -> Opinion:
        """Of their own ``rows``, fold by fold. Of any others, by all networks together."""
        if rows is self.rows:
            return self.held_out
        return Opinion.mean([each.opinion(rows, groups) for each in self._fits])

    def auc(self, slot: int, group: int, against: int | None = None) -> float:
        """How well the other features tell a group from another, or from everyone else."""
        if (slot, group, against) not in self._aucs:
            self._aucs[slot, group, against] = self._auc(slot, group, against)
        return self._aucs[slot, group, against]

    def tells_apart(self, slot: int, group: int, against: int) -> bool:
        """Whether the other features tell two groups apart clearly better than chance does."""
        own, other = (np.count_nonzero(self.groups[:, slot] == each) for each in (group, against))
        # The standard error of an AUC between groups that do not differ (Mann and Whitney).
        error = math.sqrt((own + other + 1) / (12 * own * other))
        return self.auc(slot, group, against) > 0.5 + _SURE * error

    def predictability(self, slot: int) -> float | None:
        """How well they tell an attribute: the mean AUC of the groups that were learnt of."""
        groups = np.unique(self.groups[:, slot]).tolist()
        learnt = [group for group in groups if self.memberships.has(slot, group)]
        if len(learnt) < 2:
            return None
        return float(np.mean([self.auc(slot, group) for group in learnt]))

    def _auc(self, slot: int, group: int, against: int | None) -> float:
        own, chances = self.groups[:, slot], self.held_out.chances
        scores = np.maximum(self.memberships.chance(chances, slot, group), 1e-9)
        if against is None:
            return auc(scores[own >= 0], own[own >= 0] == group)
        scores = scores / np.maximum(self.memberships.chance(chances, slot, against), 1e-9)
        is_either = (own == group) | (own == against)
        return auc(scores[is_either], own[is_either] == group)
