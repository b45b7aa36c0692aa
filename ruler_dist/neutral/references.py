"""The references: small networks that learn the labels with the sensitive attributes at hand.

They have no need to read an attribute from other features, so their neutral score shows which gap
those features explain. There is one for each fold of the rows, and none judges a row that it
learnt from. They learn whether a row has the class that counts as selected or, in a regression,
its amount.
"""

from typing import NamedTuple

import numpy as np

from ruler_dist.backends.fused.small_network import Lesson, Link, SmallNetwork
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.neutral.cross_fitting import Spread, cross_fit, folds_of
from ruler_dist.neutral.inputs import Inputs, Sight
from ruler_dist.neutral.last_fit import Evidence, LastFit
from ruler_dist.neutral.memberships import Memberships
from ruler_dist.neutral.propensity import auc, chance_lesson
from ruler_dist.neutral.tables import Targets

#: The rows that are enough to learn from.
TRAINING_ROWS = 50_000
_LEAST_ROWS, _LEAST_EVENTS = 200, 30
# Amounts whose standard deviation is over this share of their mean are learnt as logarithms.
_SKEWED = 0.5
_MOST_MIXES, _FEW_HOLDERS = 3, 200


class Opinion(NamedTuple):
    """What the references make of some rows, in the units of their ``Link``.

    ``neutral`` is their score, (rows,), and ``members`` has each network's own. ``design`` is what
    the last fit made it of. ``chances`` and ``effects`` are (rows, listed groups): a row's chance
    of being in each, and what that would add. ``surprises`` are the answers less the expected ones.
    """

    neutral: Doubles
    members: Doubles
    design: Doubles
    chances: Doubles
    effects: Doubles
    surprises: Doubles

    def take(self, rows: Ints) -> "Opinion":
        return Opinion(*(each[rows] for each in self))


class Question(NamedTuple):
    """What is learnt of a label: whether it is the class ``focus`` or, with None, its amount."""

    focus: int | None
    link: Link = Link.LOGIT
    centre: float = 0
    unit: float = 1

    @classmethod
    def of(cls, focus: int | None, labels: Floats, weights: Doubles) -> "Question":
        if focus is not None:
            return cls(focus)
        mean = float(np.average(labels, weights=weights))
        spread = float(np.sqrt(np.average((labels - mean) ** 2, weights=weights)))
        if labels.min() >= 0 and spread > _SKEWED * mean:
            return cls(None, Link.LOG, 0, mean)
        return cls(None, Link.IDENTITY, mean, spread or 1)

    def answers(self, rows: Rows) -> Doubles:
        """A row without a label has 0."""
        if self.focus is not None:
            return np.asarray(rows.labels == self.focus, np.float64)
        return np.asarray(np.nan_to_num((rows.labels - self.centre) / self.unit))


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


def learning_weights(rows: Rows, groups: Ints) -> Doubles:
    """A row takes part only if its label and all its groups are known."""
    return np.asarray(rows.weights_or_ones * (rows.labelled & (groups >= 0).all(axis=1)))


class References:
    """``held_out`` is their opinion of the ``rows`` that they were fitted to, each by its fold."""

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
        weights, folds = learning_weights(rows, groups), folds_of(len(rows), stream)
        is_used = weights > 0
        self.question = Question.of(focus, rows.labels[is_used], weights[is_used])
        self.memberships = Memberships.of(groups[is_used])
        link, answers = self.question.link, self.question.answers(rows)
        marks = self.memberships.marks(groups)
        self._shares = np.average(marks, axis=0, weights=weights)
        targets = Targets(np.column_stack([marks, answers]), weights, folds)
        self.inputs, matrix = Inputs.fit(variants, rows.features, targets, Sight())

        lesson = chance_lesson(matrix, marks, weights)
        self._propensities, log_odds = cross_fit(lesson, folds, stream.child("groups"), spread)
        chances = Link.LOGIT.mean(log_odds)
        matrix = self._with_chances(matrix, chances)
        lesson = Lesson.of(matrix, answers[:, None], [link], weights, marks - self._shares)
        self._networks, outputs = cross_fit(lesson, folds, stream.child("labels"), spread)

        evidence = self._evidence(rows, groups, outputs, chances, are_new=False)
        self.last_fit = LastFit(link, evidence, answers, weights)
        members = [network(matrix) for network in self._networks]
        self.held_out = self._opinion(rows, groups, evidence, members)

        # A model is no worse for lacking a feature. So where it does, it is held to as much of
        # the references' score as its own features can tell.
        self._narrowed: tuple[Inputs, list[SmallNetwork]] | None = None
        if any(variants.domain.features[name].input is False for name in self.inputs.sources):
            neutral = link.mean(self.held_out.neutral)[:, None]
            targets = Targets(neutral, weights, folds)
            inputs, matrix = Inputs.fit(variants, rows.features, targets, Sight(as_the_model=True))
            lesson = Lesson.of(matrix, neutral, [link], weights)
            networks, outputs = cross_fit(lesson, folds, stream.child("narrowed"), spread)
            self._narrowed = inputs, networks
            self.held_out = self.held_out._replace(neutral=outputs[:, 0])

    def opinion(self, rows: Rows, groups: Ints) -> Opinion:
        """Of their own ``rows``, fold by fold. Of any others, by all networks together."""
        if rows is self.rows:
            return self.held_out
        matrix = self.inputs.of(rows.features)
        chances = Link.LOGIT.mean(np.mean([each(matrix) for each in self._propensities], axis=0))
        matrix = self._with_chances(matrix, chances)
        members = [network(matrix) for network in self._networks]
        evidence = self._evidence(rows, groups, np.mean(members, axis=0), chances, are_new=True)
        opinion = self._opinion(rows, groups, evidence, members)
        if self._narrowed is None:
            return opinion
        inputs, networks = self._narrowed
        matrix = inputs.of(rows.features)
        return opinion._replace(neutral=np.mean([each(matrix)[:, 0] for each in networks], axis=0))

    def auc(self, slot: int, group: int, against: int | None = None) -> float:
        """How well the other features tell a group from another, or from everyone else."""
        if (slot, group, against) not in self._aucs:
            self._aucs[slot, group, against] = self._auc(slot, group, against)
        return self._aucs[slot, group, against]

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

    def _with_chances(self, matrix: Floats, chances: Doubles) -> Floats:
        scaled = (chances - self._shares) / np.sqrt(self._shares * (1 - self._shares))
        return np.hstack([matrix, scaled.astype(np.float32)])

    def _evidence(
        self, rows: Rows, groups: Ints, outputs: Doubles, chances: Doubles, *, are_new: bool
    ) -> Evidence:
        """Where few people hold a value, a row's own group tells something more about the others.

        If their mix bore on the label, as a postcode's risk may, that would pass for the group's
        own effect. So the mix with the row counted in is a tracker too.
        """
        is_known = (groups >= 0)[:, self.memberships.slots]
        marks = np.where(is_known, self.memberships.marks(groups), chances)
        trackers = [chances - self._shares]
        longest = sorted(self.inputs.means, key=lambda each: -len(each.keys))
        for means in longest[:_MOST_MIXES]:
            if len(means.keys) * _FEW_HOLDERS > len(self.rows):
                values = rows.features[:, self.inputs.names.index(means.feature)]
                trackers.append(means.with_own(values, marks, are_new=are_new))
        return Evidence(outputs, np.hstack(trackers), marks - self._shares)

    def _opinion(
        self, rows: Rows, groups: Ints, evidence: Evidence, members: list[Doubles]
    ) -> Opinion:
        fit = self.last_fit
        surprises = self.question.answers(rows) - fit.expected(evidence)
        return Opinion(
            self.question.link.output(fit.neutral(evidence)),
            np.column_stack([fit.middle(evidence._replace(outputs=each)) for each in members]),
            evidence.design,
            evidence.trackers[:, : len(self._shares)] + self._shares,
            fit.own_effects(evidence),
            surprises * (learning_weights(rows, groups) > 0),
        )
