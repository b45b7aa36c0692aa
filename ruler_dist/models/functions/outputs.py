"""Learning what a model's results mean: answers or scores, and which class each stands for."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Model, Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, RulerError, RunError, refuse
from ruler_dist.core.spelling import fold, spell
from ruler_dist.domain.axes import Lookup
from ruler_dist.domain.fills import gap_of, without_gaps
from ruler_dist.domain.task import gives_probabilities, margin, not_finite
from ruler_dist.models.functions.blackbox import BlackBoxModel, Call
from ruler_dist.models.functions.caller import Caller, unknown_answer

# A column of floats with more whole values than this, and no labels to match, is a score.
_MOST_UNNAMED_CLASSES = 10
# Probabilities are often rounded to two decimals, so their sum may miss one by this much.
_SUM_TOLERANCE = 0.02


def fit_caller(caller: Caller, settings: Model, labels: tuple[Value, ...], rows: Floats) -> Caller:
    """Try the model on some rows, to learn what it takes and returns. ``labels`` may be unknown."""
    whole, box = without_gaps(rows, caller.domain), caller.box
    caller = replace(caller, threshold=settings.threshold or 0.5)
    try:
        caller = caller.with_index_known(whole)
        result = caller.result(box.call, whole)
    except RunError as error:
        raise InputError(
            "bad_model", f"The model fails on values that [features] allows. {error}"
        ) from error
    results = np.asarray(result).reshape(len(whole), -1)
    if settings.is_regression:
        if results.dtype.kind not in "fiu" or box.classes is not None:
            refuse("A regression needs a model that returns numbers, and this one is a classifier.")
        gives_probabilities(results, settings)
        caller = replace(caller, scores=box.call, outputs=1)
    elif box.is_regressor and not (settings.task or settings.output or settings.threshold):
        raise InputError(
            "bad_model",
            'The model is a regressor. Set model.task = "regression" or, if it predicts the '
            'chance of a class, model.output = "probabilities".',
        )
    elif _are_answers(results, box, settings, labels):
        seen = box.classes or tuple(sorted({*results[:, 0].tolist()}, key=_sortable))
        classes, indices = _classes(seen, labels, complete=box.classes is not None)
        caller = replace(caller, classes=classes, outputs=len(classes), class_indices=indices)
        caller = replace(caller, answers=_answers(seen, classes, indices))
        caller = _with_detail(caller, settings, whole)
    else:
        caller = _scoring(caller, settings, labels, result)
        caller = replace(caller, outputs=caller.logits(whole).shape[1])
    _check_gaps(caller, whole)
    if not np.isfinite(caller.logits(rows)).all():
        raise not_finite()
    return caller


def refuse_targets(count: int) -> NoReturn:
    raise InputError(
        "bad_model",
        f"The model has {count} targets, and one decision is judged at a time. Give a function "
        "that returns the answer or the scores of one target.",
    )


def _scoring(caller: Caller, settings: Model, labels: tuple[Value, ...], result: Any) -> Caller:
    """For a model whose ``result`` holds scores, from which its decisions follow."""
    box, scores = caller.box, np.asarray(result).reshape(len(result), -1)
    if scores.shape[1] > 1 and box.detail is not None:  # These are answers, with scores behind.
        refuse_targets(scores.shape[1])
    try:
        scores = scores.astype(np.float64)
    except (TypeError, ValueError):
        _refuse_columns(scores.shape[1], "not all of them hold numbers")
    probabilities = box.gives_probabilities and bool((abs(scores - 0.5) < 0.5001).all())
    probabilities = probabilities or gives_probabilities(scores.round(6), settings)
    _check_columns(scores, len(box.classes or labels), probabilities=probabilities)
    caller = replace(caller, scores=box.call, probabilities=probabilities)
    own = box.classes or _classes_of_columns(result, labels)
    if own is None:
        return caller
    classes, indices = _classes(own, labels, complete=True)
    order = _order(own, indices) if max(2, scores.shape[1]) == len(classes) else None
    return replace(caller, classes=classes, order=order, answers=_answers(own, classes, indices))


def _check_columns(scores: NDArray[Any], classes: int, *, probabilities: bool) -> None:
    """Refuse several columns that are not one for each class. ``classes`` is 0 if not known."""
    width = scores.shape[1]
    if width == 1:
        return
    if probabilities:
        sums_to_one = np.allclose(scores.sum(axis=1), 1, rtol=0, atol=_SUM_TOLERANCE)
        # A model that scores each of many classes against the rest need not sum to one.
        if not sums_to_one and (width == 2 or 1 < classes != width):
            _refuse_columns(width, "they do not sum to one, as with several targets")
        return
    is_whole = (scores == np.round(scores)).all(axis=0)
    if is_whole.any() and not is_whole.all() and width > max(2, classes):
        _refuse_columns(width, "one holds whole numbers, as an answer does")


def _refuse_columns(width: int, reason: str) -> NoReturn:
    raise InputError(
        "bad_model",
        f"The model returns {width} columns, and they are not one score for each class: {reason}. "
        "Return the answer alone, or the scores of one target alone.",
    )


def _classes_of_columns(result: Any, labels: tuple[Value, ...]) -> tuple[Value, ...] | None:
    """The classes in the model's order, if its result's columns are named for them."""
    names = getattr(result, "columns", [getattr(result, "name", None)])
    # Columns that are merely numbered from 0 state nothing.
    if [*names] == [*range(len(names))] or (len(names) == 1 and not isinstance(names[0], str)):
        return None
    named = [_class_named(name, labels) for name in names]
    found = tuple(dict.fromkeys(each for each in named if each is not None))
    if len(names) == len(found) == 1 and len(labels) == 2:
        # A single column stands for the second class.
        return next(each for each in labels if each != found[0]), found[0]
    return found if len(found) == len(names) == len(labels) else None


def _class_named(column: object, labels: tuple[Value, ...]) -> Value | None:
    """Such as "good" for a column that is called ``good``, ``p_good`` or ``probability_good``."""
    lookup = Lookup(labels)
    index = lookup.find(column)
    if index is None:
        prefix = r"^(p|pr|prob|proba|probability|chance|score|logit)[ _.:-]+"
        index = lookup.find(re.sub(prefix, "", fold(spell(column))))
    return None if index is None else labels[index]


def _order(own: tuple[Value, ...], indices: Mapping[str, int]) -> tuple[int, ...] | None:
    """For each class, its index among the model's ``own``. None if the two orders agree."""
    order = tuple(np.argsort([indices[spell(each)] for each in own]).tolist())
    return None if order == tuple(range(len(order))) else order


def _answers(
    seen: tuple[Value, ...], classes: tuple[Value, ...], indices: Mapping[str, int]
) -> tuple[Value, ...]:
    """For each class, the model's own word. One that it was not seen to give is like the others."""
    by_index = {indices[spell(each)]: each for each in seen}
    is_named = all(spell(each) == spell(classes[index]) for index, each in by_index.items())
    kind: Any = type(seen[0])
    usual = classes if is_named or kind is str else tuple(map(kind, range(len(classes))))
    return tuple(by_index.get(index, each) for index, each in enumerate(usual))


def _are_answers(
    results: NDArray[Any], box: BlackBoxModel, settings: Model, labels: tuple[Value, ...]
) -> bool:
    """Floats are answers if the model or the data names them as classes."""
    if results.shape[1] > 1:
        return False
    if results.dtype.kind != "f" or box.detail is not None:
        return True
    seen = {*results[:, 0].tolist()}
    if box.classes is None and (settings.output is not None or box.gives_probabilities):
        return False
    if named := box.classes or labels:
        return {*map(spell, seen)} <= {*map(spell, named)} or seen <= {*range(len(named))}
    return len(seen) <= _MOST_UNNAMED_CLASSES and all(each.is_integer() for each in seen)


def _sortable(answer: Any) -> tuple[bool, Any]:
    return isinstance(answer, str), 0 if answer is None else answer


def _classes(
    seen: tuple[Value, ...], labels: tuple[Value, ...], *, complete: bool
) -> tuple[tuple[Value, ...], dict[str, int]]:
    """The classes, and the index of each answer. 0, 1 and so on leave their names to the data."""
    lookup = Lookup(labels)
    by_name = {spell(each): lookup.find(each) for each in (*labels, *seen)}
    if len(labels) > 1 and None not in by_name.values():
        return labels, {text: index for text, index in by_name.items() if index is not None}
    numbered = all(each in range(1 << 10) for each in seen)
    size = len(seen) if complete else max(2, len(labels), numbered and int(max(seen)) + 1)
    fits = len(labels) == size or ((complete or len(labels) < 2) and (0 in seen or size == 2))
    if numbered and max(map(int, seen)) < size and fits:
        indices = {"false": 0, "true": 1} | {str(index): index for index in range(size)}
        return labels if len(labels) == size else tuple(range(size)), indices
    if len(seen) < 2 or (len(labels) > 1 and not complete):
        raise unknown_answer(next(each for each in seen if lookup.find(each) is None))
    return seen, {spell(each): index for index, each in enumerate(seen)}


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
    return replace(detailed, class_indices=None)


def _read_scores(caller: Caller, call: Call, rows: Floats) -> Caller | None:
    """None for scores that are not one for each class, or that rank against the answers."""
    scores, size = caller.ask(call, rows).astype(np.float64), len(caller.classes)
    if scores.shape[1] != size and (scores.shape[1], size) != (1, 2):
        return None
    is_share = bool(((scores >= -1e-6) & (scores <= 1 + 1e-6)).all())
    sums_to_one = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=1e-3)
    order, own = None, caller.box.classes
    if own is not None and caller.class_indices is not None and len(own) == size:
        order = _order(own, caller.class_indices)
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
    for index, axis in enumerate(caller.domain.axes):
        if np.isnan(gap := gap_of(axis)):
            continue
        gappy = rows[:16].copy()
        gappy[:, index] = gap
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
