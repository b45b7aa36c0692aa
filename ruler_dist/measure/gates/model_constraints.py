"""Probing a model for its monotone and interaction constraints, on real rows."""

import itertools
from collections.abc import Iterator

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.core.randomness import seeded
from ruler_dist.engines.base import Predictor
from ruler_dist.measure.gates.judging import Status
from ruler_dist.models.adjusting.constraints import ModelConstraints, sweep
from ruler_dist.models.margins.backend import MarginBackend
from ruler_dist.results import wording
from ruler_dist.results.measurement import Gate

# Each feature is swept for so many rows, and each pair of features is swapped among them.
_PROBED_ROWS = 128
# Of the pairs that may not interact, a sample is enough: a form that broke one would break many.
_PROBED_PAIRS = 50
# A score may be out by this share of the largest, through the rounding of float32.
_ROUNDING = 1e-5


def kept_constraints(
    replica: Predictor, constraints: ModelConstraints, rows: Floats
) -> dict[tuple[str, ...], bool]:
    """Whether each holds: by a monotone feature's name, or by two that must not interact."""
    names, kept = replica.domain.names, dict[tuple[str, ...], bool]()
    for feature, sign in constraints.monotone.items():
        swept = sweep(rows, feature, _PROBED_ROWS)
        if (scores := _scores(replica, np.concatenate(swept))) is not None:
            steps = sign * np.diff(scores.reshape(len(swept), -1), axis=0)
            kept[names[feature],] = bool(steps.min(initial=0) >= -_ROUNDING * abs(scores).max())
    if isinstance(replica, MarginBackend):
        for pair in itertools.islice(_forbidden_pairs(constraints), _PROBED_PAIRS):
            kept[names[pair[0]], names[pair[1]]] = _are_additive(replica, rows[:_PROBED_ROWS], pair)
    return kept


def constraints_gate(
    before: dict[tuple[str, ...], bool], after: dict[tuple[str, ...], bool]
) -> Iterator[Gate]:
    """What the original kept, the repaired model must keep."""
    promised = [each for each, is_kept in before.items() if is_kept and each in after]
    if not promised:
        return
    broken = [each for each in promised if not after[each]]
    if not broken:
        message = f"{wording.counted(len(promised), 'constraint')} of the model held on real rows."
    elif len(broken[0]) == 1:
        message = f"The repaired model is no longer monotone in {broken[0][0]}."
    else:
        message = f"In the repaired model, {wording.listed(broken[0], 'and')} interact."
    status: Status = "fail" if broken else "pass"
    yield Gate(name="model_constraints", limit=0, value=len(broken), status=status, message=message)


def _scores(replica: Predictor, rows: Floats) -> Doubles | None:
    """With several classes, a constraint is on the margins, which only some replicas have."""
    if replica.classes <= 2 or replica.task.is_regression:
        return np.asarray(replica.task.scores(replica.logits(rows))[:, -1])
    return _margins(replica, rows) if isinstance(replica, MarginBackend) else None


def _margins(replica: MarginBackend, rows: Floats) -> Doubles:
    return np.asarray(replica.margins_under(replica.variants, rows, replica.variants.table([]))[0])


def _forbidden_pairs(constraints: ModelConstraints) -> Iterator[tuple[int, int]]:
    """In a random order."""
    groups = constraints.interactions or ()
    pairs = list(itertools.combinations(sorted(frozenset[int]().union(*groups)), 2))
    for index in seeded(0, "pairs").shuffled(len(pairs), 0, len(pairs)) if pairs else ():
        if not any(group.issuperset(pairs[index]) for group in groups):
            yield pairs[index]


def _are_additive(replica: MarginBackend, rows: Floats, pair: tuple[int, int]) -> bool:
    """Whether changing one feature does the same, whatever the other is."""
    corners = np.tile(rows, (4, 1, 1))
    corners[[1, 3], :, pair[0]] = np.roll(rows[:, pair[0]], 1)
    corners[[2, 3], :, pair[1]] = np.roll(rows[:, pair[1]], 1)
    margins = _margins(replica, np.concatenate(corners)).reshape(4, -1)
    interaction = margins[3] - margins[2] - margins[1] + margins[0]
    return bool(abs(interaction).max() <= _ROUNDING * abs(margins).max())
