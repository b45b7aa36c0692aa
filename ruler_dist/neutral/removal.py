"""Choosing the correction that removes a model's proxy parts, and checking it on other rows.

Each group gets a step, so that its gap becomes the references'. Where they find that a group's
effect differs from row to row, so does the amount that is taken off.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.backends.fused.small_network import Lesson, Link, SmallNetwork
from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.neutral.correction import Correction
from ruler_dist.neutral.parts import Pair, Part, Yardstick, warned_size, why_untold
from ruler_dist.neutral.propensity import Propensity, as_lists
from ruler_dist.neutral.references import References
from ruler_dist.neutral.scale import Scale, shifts_of

# Other rows would show a part a little larger or smaller, so a clear one is removed from this
# share of the size that is warned of.
_REMOVED_FROM = 2 / 3
# A step is at most so many standard deviations of the model's scores, and so many times the
# group's effect. The first is also the size that a step is expected to have.
_MOST_DEVIATIONS, _MOST_EFFECTS = 3, 1.5
_ROUNDS = 6
# By how much more of the rows a correction may depart from the references' decisions.
_HARM = 0.01


class Check(NamedTuple):
    """Rows that nothing was fitted to, their ``groups``, and the model's ``scale`` on them."""

    rows: Rows
    groups: Ints
    scale: Scale


class Removal:
    """The proxy parts of a model, on the references' own rows at some ``places``.

    ``scale`` has the model's neutral scores for those, and ``against`` each attribute's group that
    the gaps are to. With ``widening``, a part that narrows a gap is left.
    """

    def __init__(
        self,
        references: References,
        places: Ints,
        scale: Scale,
        against: tuple[int, ...],
        *,
        widening: bool = False,
    ) -> None:
        self._references = references
        self._places = places
        self._widening = widening
        self._opinion = references.held_out.take(places)
        self._scale = scale.as_on_new_rows(self._opinion.surprises)
        # A total is kept best on the predictions as they are, and a cut on those for new rows.
        self._levelling = scale if scale.task.is_regression else self._scale
        scale, groups = self._scale, references.groups[places]
        pairs = [
            Pair(slot, group, other)
            for slot, other in enumerate(against)
            for group in np.unique(groups[:, slot]).tolist()
            if group != other
        ]
        pairs = [each for each in pairs if why_untold(references, each, groups) is None]
        self._yardstick = Yardstick(
            references, self._opinion, groups, scale.weights, pairs, scale.level
        )
        self._unshifted = scale.outcomes()
        self._before = self._yardstick.parts(self._unshifted)

    @property
    def is_needed(self) -> bool:
        return bool(self._slots_with(self._before))

    def correction(
        self, propensity: Propensity, names: tuple[str, ...], stream: Stream
    ) -> Correction | None:
        """None if the features that it may read cannot shrink the parts without harm."""
        references, scale, places = self._references, self._scale, self._places
        rows, memberships = references.rows, references.memberships
        unusual = _Unusual.fit(references, propensity, stream.child("effects"))
        chances, effects = propensity.held_out[places], references.effects

        # The references' logits and the model's need not be of one size.
        theirs = self._opinion.neutral + (self._opinion.effects * chances).sum(axis=1)
        unit = scale.deviation / (theirs.std() or 1)
        reach = _MOST_DEVIATIONS * scale.deviation + _MOST_EFFECTS * unit * np.abs(effects)
        steps, multiples = np.zeros((2, len(memberships)))
        slots, parts = set[int](), self._before
        # Correcting for one attribute may bring out a part of another.
        while more := self._slots_with(parts) - slots:
            slots |= more
            is_free = np.isin(memberships.slots, list(slots))
            steps = self._steps(steps, chances, np.zeros(len(places)), reach * is_free)
            for slot in slots:
                own = memberships.slots == slot
                sizes = effects[own] * propensity.shares[own] * (1 - propensity.shares[own])
                multiple = -steps[own] @ sizes / (effects[own] @ sizes + 1e-12)
                multiples[own] = -np.clip(multiple, 0, _MOST_EFFECTS * unit)
            bound = float((reach * is_free).max())
            amounts = np.clip(unusual.outputs[places] * multiples, -bound, bound)
            varying = (amounts * chances).sum(axis=1)
            steps = self._steps(steps, chances, varying, reach * is_free)
            outcomes = scale.outcomes(varying + chances @ steps)
            parts = self._yardstick.parts(outcomes)
        if _size(parts) >= _size(self._before) or self._harms(outcomes):
            return None
        layers = unusual.network.layers()
        layers[-1] = layers[-1][0] * multiples, layers[-1][1] * multiples
        correction = propensity.correction(steps, as_lists(layers), bound)
        return self._levelling.levelled(correction, rows.features[places], names)

    def holds_on(self, check: Check, correction: Correction, names: tuple[str, ...]) -> bool:
        """Whether the saved correction leaves the parts on other rows no larger than they were.

        One of them may grow by as much as chance explains, but not all of them together.
        """
        references = self._references
        pairs = [p for p in self._yardstick.pairs if not why_untold(references, p, check.groups)]
        opinion = references.opinion(check.rows, check.groups)
        scale = check.scale.as_on_new_rows(opinion.surprises)
        yardstick = Yardstick(references, opinion, check.groups, scale.weights, pairs, scale.level)
        shifts = shifts_of(correction, check.rows.features, names)
        before, after = (yardstick.parts(scale.outcomes(each)) for each in (0, shifts))
        grown = [
            new
            for old, new in zip(before, after, strict=True)
            if abs(new.value) > max(abs(old.value), self._least_removed)
        ]
        if grown and _size(after) > _size(before):
            return False
        return not any(abs(each.value) > each.reach for each in grown)

    @property
    def _least_removed(self) -> float:
        is_regression = self._scale.task.is_regression
        return _REMOVED_FROM * warned_size(self._scale.level, is_regression=is_regression)

    def _slots_with(self, parts: list[Part]) -> set[int]:
        """The attributes that have a part to remove."""
        yardstick, slots = self._yardstick, set()
        explained = yardstick.contrasts @ yardstick.outcomes
        for pair, part, gap in zip(yardstick.pairs, parts, explained, strict=True):
            is_left = self._widening and part.value * gap < 0
            is_large = part.is_clear and abs(part.value) > self._least_removed
            # Among many features, some go with the group by chance, but in these rows alone.
            if is_large and not is_left and self._references.tells_apart(*pair):
                slots.add(pair.slot)
        return slots

    def _steps(self, steps: Doubles, chances: Doubles, fixed: Doubles, reach: Doubles) -> Doubles:
        """Gauss-Newton on the parts, each counted by how sure it is. ``fixed`` is shifted too."""
        yardstick, scale = self._yardstick, self._scale
        doubts = np.array([each.reach / 2 for each in self._before]) + 1e-12
        contrasts = yardstick.contrasts / doubts[:, None]
        # A step that hardly moves a gap stays small.
        penalty = np.where(reach > 0, 1 / (reach + 1e-12) ** 2, 1)
        tried = []
        for _ in range(_ROUNDS):
            shifts = fixed + chances @ steps
            misses = contrasts @ (scale.outcomes(shifts) - yardstick.outcomes)
            tried.append((misses @ misses + penalty @ steps**2, steps))
            slopes = yardstick.slopes(contrasts, scale.rates(shifts), chances) * (reach > 0)
            curvature = slopes.T @ slopes + np.diag(penalty)
            move = np.linalg.solve(curvature, misses @ slopes + penalty * steps)
            steps = np.clip(steps - move, -reach, reach)
        return min(tried, key=lambda each: each[0])[1]

    def _harms(self, outcomes: Doubles) -> bool:
        """Whether the gaps were closed at the cost of judging people worse."""
        wanted, weights = self._yardstick.outcomes, self._scale.weights
        before, after = (
            np.average(np.abs(each - wanted), weights=weights)
            for each in (self._unshifted, outcomes)
        )
        is_regression = self._scale.task.is_regression
        return bool(after - before > _HARM * (np.abs(wanted).mean() if is_regression else 1))


def _size(parts: list[Part]) -> float:
    return sum((each.value / (each.reach + 1e-12)) ** 2 for each in parts)


@dataclass(frozen=True)
class _Unusual:
    """A network for how far each row's effects lie from the usual ones, and its ``outputs``."""

    network: SmallNetwork
    outputs: Doubles

    @classmethod
    def fit(cls, references: References, propensity: Propensity, stream: Stream) -> "_Unusual":
        targets = references.held_out.effects - references.effects
        links, weights = [Link.IDENTITY] * targets.shape[1], np.ones(len(targets))
        lesson = Lesson.of(propensity.matrix, targets, links, weights)
        network = SmallNetwork.fit(lesson, np.arange(len(targets)), stream)
        return cls(network, network(propensity.matrix))
