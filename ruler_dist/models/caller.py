"""Calling a model that only answers, and reading its results. Its own answer is the decision."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ruler_dist.backends.calling import CallingBackend
from ruler_dist.config.schema import Model, Value
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.errors import InputError, RulerError, RunError, refuse
from ruler_dist.core.spelling import spell
from ruler_dist.domain.axes import ABSENT, Domain, Lookup
from ruler_dist.domain.fills import gap_of, without_gaps
from ruler_dist.domain.task import Task, gives_probabilities, margin, not_finite
from ruler_dist.models.blackbox import BlackBoxModel, Call
from ruler_dist.networks.spec import ModelSpec, OpaqueSpec

if TYPE_CHECKING:  # pandas is slow to import, and most workers need none.
    from ruler_dist.data.frames import Frames

# A column of floats with more whole values than this, and no labels to match, is a score.
_MOST_UNNAMED_CLASSES = 10
_SURE, _USUAL = 50, Task()


@dataclass(frozen=True)
class Caller(OpaqueSpec):
    """From rows to decisions and to logits.

    ``places`` has the class of each answer, by its spelling; it is None where ``scores`` decide.
    A model's scores are read as probabilities or as logits, and their columns in that ``order``.
    """

    box: BlackBoxModel
    domain: Domain
    encode: Callable[[Floats], Floats]
    frames: "Frames | None" = None
    classes: tuple[Value, ...] = ()
    outputs: int = 2
    places: Mapping[str, int] | None = None
    scores: Call | None = None
    probabilities: bool = False
    order: tuple[int, ...] | None = None
    #: The classes as the model spells them.
    answers: tuple[Value, ...] = ()

    @property
    def reads_one_logit(self) -> bool:
        """Whether its decision is taken from a single column, which is read as a logit."""
        return self.places is None and self.outputs == 1 and not self.probabilities

    def replica(self, spec: ModelSpec) -> CallingBackend:
        return CallingBackend(spec, self)

    def decide(self, rows: Floats, task: Task = _USUAL) -> Ints:
        if self.places is None:
            if not np.isfinite(logits := self.logits(rows)).all():
                raise not_finite()
            return np.asarray(task.decide(logits))
        import pandas as pd

        codes, answers = pd.factorize(self.ask(self.box.call, rows)[:, 0], use_na_sentinel=False)
        for answer in answers.tolist():
            if answer is None or answer != answer:
                raise not_finite()
            if spell(answer) not in self.places:
                raise _unknown_answer(answer)
        return np.take([self.places[spell(each)] for each in answers.tolist()], np.asarray(codes))

    def logits(self, rows: Floats) -> Doubles:
        """Shape (rows, outputs). A model without scores is sure of each answer."""
        if self.scores is None:
            return np.where(self.decide(rows)[:, None] == np.arange(self.outputs), 1.0, -1) * _SURE
        scores = self.ask(self.scores, rows).astype(np.float64)
        scores = scores if self.order is None else scores[:, self.order]
        if not self.probabilities:
            return scores
        if scores.shape[1] == 1:
            scores = np.hstack([1 - scores, scores])
        logs = np.log(np.maximum(scores, 1e-30))
        return logs[:, 1:] - logs[:, :1] if scores.shape[1] == 2 else logs

    def ask(self, call: Call, rows: Floats) -> NDArray[Any]:
        """What one of the model's calls gives: (rows, outputs)."""
        inputs = self._inputs(rows)
        try:
            if isinstance(result := call(inputs), tuple | dict):
                raise TypeError(f"it returns a {type(result).__name__}, not one array")
            if _echoes(result, inputs):
                raise TypeError("it returns the rows' columns beside its answer, not that alone")
            if len(result := np.atleast_1d(np.asarray(result))) != len(rows):
                raise ValueError(f"it gives {len(result)} results for {len(rows)} rows")
            return result.reshape(len(rows), -1)
        except RulerError:
            raise
        except Exception as error:  # The user's code may raise anything.
            cause = f"{type(error).__name__}: {str(error)[:300]}"
            raise RunError("model_failed", f"The model raised {cause}") from error

    def _inputs(self, rows: Floats) -> Any:
        if self.frames is not None:
            return self.frames(rows)
        rows = np.where(rows == ABSENT, np.nan, rows)
        return rows if self.box.encodes_itself else self.encode(rows)


def _echoes(result: Any, inputs: Any) -> bool:
    """Numbers do not count, since a frame of scores may be numbered as the rows are."""
    returned = {name for name in getattr(result, "columns", ()) if isinstance(name, str)}
    return len(returned) > 1 and bool(returned & {*getattr(inputs, "columns", ())})


def fit_caller(caller: Caller, settings: Model, labels: tuple[Value, ...], rows: Floats) -> Caller:
    """Try the model on some rows, to learn what it takes and returns. ``labels`` may be unknown."""
    whole = without_gaps(rows, caller.domain)
    box = caller.box
    try:
        results = caller.ask(box.call, whole)
    except RunError as error:
        raise InputError(
            "bad_model", f"The model fails on values that [features] allows. {error}"
        ) from error
    if settings.is_regression:
        if results.dtype.kind not in "fiu" or box.classes is not None:
            refuse("A regression needs a model that returns numbers, and this one is a classifier.")
        gives_probabilities(results, settings)
        caller = replace(caller, scores=box.call, outputs=1)
    elif box.is_regressor:
        raise InputError("bad_model", 'The model is a regressor. Set model.task = "regression".')
    elif _are_answers(results, box, settings, labels):
        seen = box.classes or tuple(sorted({*results[:, 0].tolist()}, key=_sortable))
        classes, places = _classes(seen, labels, complete=box.classes is not None)
        caller = replace(caller, classes=classes, outputs=len(classes), places=places)
        caller = replace(caller, answers=_answers(seen, classes, places))
        caller = _with_detail(caller, settings, whole)
    else:
        probabilities = box.gives_probabilities and bool((abs(results - 0.5) < 0.5001).all())
        probabilities = probabilities or gives_probabilities(
            results.astype(float).round(6), settings
        )
        caller = replace(caller, scores=box.call, probabilities=probabilities)
        if box.classes is not None:
            classes, places = _classes(box.classes, labels, complete=True)
            order = tuple(np.argsort([places[spell(each)] for each in box.classes]).tolist())
            caller = replace(caller, answers=_answers(box.classes, classes, places))
            caller = replace(
                caller, classes=classes, order=order if results.shape[1] == len(classes) else None
            )
        caller = replace(caller, outputs=caller.logits(whole).shape[1])
    _check_gaps(caller, whole)
    if not np.isfinite(caller.logits(rows)).all():
        raise not_finite()
    return caller


def _answers(
    seen: tuple[Value, ...], classes: tuple[Value, ...], places: Mapping[str, int]
) -> tuple[Value, ...]:
    """For each class, the model's own word. One that it was not seen to give is like the others."""
    by_place = {places[spell(each)]: each for each in seen}
    is_named = all(spell(each) == spell(classes[place]) for place, each in by_place.items())
    kind: Any = type(seen[0])
    usual = classes if is_named or kind is str else tuple(map(kind, range(len(classes))))
    return tuple(by_place.get(place, each) for place, each in enumerate(usual))


def _are_answers(
    results: NDArray[Any], box: BlackBoxModel, settings: Model, labels: tuple[Value, ...]
) -> bool:
    """Floats are answers if the model or the data names them as classes."""
    if results.shape[1] > 1:
        return False
    if results.dtype.kind != "f" or box.detail is not None:
        return True
    seen = {*results[:, 0].tolist()}
    if box.classes is None and settings.output is not None:
        return False
    if named := box.classes or labels:
        return {*map(spell, seen)} <= {*map(spell, named)} or seen <= {*range(len(named))}
    return len(seen) <= _MOST_UNNAMED_CLASSES and all(each.is_integer() for each in seen)


def _sortable(answer: Any) -> tuple[bool, Any]:
    return isinstance(answer, str), 0 if answer is None else answer


def _classes(
    seen: tuple[Value, ...], labels: tuple[Value, ...], *, complete: bool
) -> tuple[tuple[Value, ...], dict[str, int]]:
    """The classes, and the place of each answer. 0, 1 and so on leave their names to the data."""
    lookup = Lookup(labels)
    by_name = {spell(each): lookup.find(each) for each in (*labels, *seen)}
    if len(labels) > 1 and None not in by_name.values():
        return labels, {text: place for text, place in by_name.items() if place is not None}
    numbered = all(each in range(1 << 10) for each in seen)
    size = len(seen) if complete else max(2, len(labels), numbered and int(max(seen)) + 1)
    fits = len(labels) == size or ((complete or len(labels) < 2) and (0 in seen or size == 2))
    if numbered and max(map(int, seen)) < size and fits:
        places = {"false": 0, "true": 1} | {str(place): place for place in range(size)}
        return labels if len(labels) == size else tuple(range(size)), places
    if len(seen) < 2 or (len(labels) > 1 and not complete):
        raise _unknown_answer(next(each for each in seen if lookup.find(each) is None))
    return seen, {spell(each): place for place, each in enumerate(seen)}


def _with_detail(caller: Caller, settings: Model, rows: Floats) -> Caller:
    """With the scores behind its answers. Only under the user's threshold do those decide."""
    box, detailed = caller.box, None
    if box.detail is not None:
        with suppress(RunError, TypeError, ValueError):
            detailed = _read_scores(caller, box.detail, rows)
    if settings.threshold is None:
        return detailed or caller
    if detailed is None and settings.threshold == 0.5:
        return caller
    if detailed is None or not (detailed.probabilities or settings.output == "logits"):
        refuse(
            "model.threshold needs probabilities, and the model gives "
            f"{'margins' if detailed else 'only answers'}. Remove it, to use its own decision."
        )
    return replace(detailed, places=None)


def _read_scores(caller: Caller, call: Call, rows: Floats) -> Caller | None:
    """None for scores that are not one for each class, or that rank against the answers."""
    scores, size = caller.ask(call, rows).astype(np.float64), len(caller.classes)
    if scores.shape[1] != size and (scores.shape[1], size) != (1, 2):
        return None
    is_share = bool(((scores >= -1e-6) & (scores <= 1 + 1e-6)).all())
    sums_to_one = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=1e-3)
    order, own = None, caller.box.classes
    if own is not None and caller.places is not None and len(own) == size:
        places = [caller.places[spell(each)] for each in own]
        if places != sorted(places) and scores.shape[1] == 1:
            return None
        order = tuple(np.argsort(places).tolist()) if scores.shape[1] == size else None
    read = replace(caller, scores=call, probabilities=is_share and sums_to_one, order=order)
    read = replace(read, outputs=(logits := read.logits(rows)).shape[1])
    answers = caller.decide(rows)
    if size == 2 and 0 < answers.sum() < len(answers):
        margins = margin(logits)
        if margins[answers == 1].mean() < margins[answers == 0].mean():
            return None
    return read


def _check_gaps(caller: Caller, rows: Floats) -> None:
    """Refuse a model that cannot take a missing value which the rows hold, and name the column."""
    for place, axis in enumerate(caller.domain.axes):
        if np.isnan(gap := gap_of(axis)):
            continue
        gappy = rows[:16].copy()
        gappy[:, place] = gap
        try:
            caller.decide(gappy)
            if not np.isfinite(caller.logits(gappy)).all():
                raise not_finite()
        except RulerError as error:
            raise InputError(
                "missing_value",
                f"Column {axis.name!r} has missing values, and the model cannot take them. Set "
                f"features.{axis.name}.fill to what it should get instead. {error}",
            ) from error


def _unknown_answer(answer: object) -> InputError:
    return InputError(
        "bad_model",
        f"The model answers {answer!r}, which is not in data.classes. List its answers there or, "
        "if it returns scores, set model.output.",
    )
