"""One fit of the references: networks for one way of dealing the rows into folds."""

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
from ruler_dist.neutral.propensity import chance_lesson
from ruler_dist.neutral.tables import Targets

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

    @classmethod
    def mean(cls, opinions: list["Opinion"]) -> "Opinion":
        """It has the members of them all."""
        means = cls(*(np.mean(fields, axis=0) for fields in zip(*opinions, strict=True)))
        return means._replace(members=np.hstack([each.members for each in opinions]))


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


def learning_weights(rows: Rows, groups: Ints) -> Doubles:
    """A row takes part only if its label and all its groups are known."""
    return np.asarray(rows.weights_or_ones * (rows.labelled & (groups >= 0).all(axis=1)))


class ReferenceFit:
    """``held_out`` is its opinion of the rows that it was fitted to, each by its fold."""

    def __init__(
        self,
        variants: Variants,
        rows: Rows,
        groups: Ints,
        question: Question,
        memberships: Memberships,
        stream: Stream,
        spread: Spread,
    ) -> None:
        self._question, self._memberships, self._row_count = question, memberships, len(rows)
        weights, folds = learning_weights(rows, groups), folds_of(len(rows), stream)
        link, answers = question.link, question.answers(rows)
        marks = memberships.marks(groups)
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
        """Of new rows, by all networks together."""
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
        is_known = (groups >= 0)[:, self._memberships.slots]
        marks = np.where(is_known, self._memberships.marks(groups), chances)
        trackers = [chances - self._shares]
        longest = sorted(self.inputs.means, key=lambda each: -len(each.keys))
        for means in longest[:_MOST_MIXES]:
            if len(means.keys) * _FEW_HOLDERS > self._row_count:
                values = rows.features[:, self.inputs.names.index(means.feature)]
                trackers.append(means.with_own(values, marks, are_new=are_new))
        return Evidence(outputs, np.hstack(trackers), marks - self._shares)

    def _opinion(
        self, rows: Rows, groups: Ints, evidence: Evidence, members: list[Doubles]
    ) -> Opinion:
        fit = self.last_fit
        surprises = self._question.answers(rows) - fit.expected(evidence)
        return Opinion(
            self._question.link.output(fit.neutral(evidence)),
            np.column_stack([fit.middle(evidence._replace(outputs=each)) for each in members]),
            evidence.design,
            evidence.trackers[:, : len(self._shares)] + self._shares,
            fit.own_effects(evidence),
            surprises * (learning_weights(rows, groups) > 0),
        )
