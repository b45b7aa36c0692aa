"""Calling a model that only answers, and reading its results. Its own answer is the decision."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Model, Value
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.errors import InputError, RulerError, RunError, refuse
from ruler_dist.core.spelling import spell
from ruler_dist.data.own_values import OwnColumns, padded
from ruler_dist.domain.axes import ABSENT, Lookup
from ruler_dist.domain.fills import gap_of, without_gaps
from ruler_dist.domain.task import Task, gives_probabilities, margin, not_finite
from ruler_dist.models.blackbox import BlackBoxModel, Call
from ruler_dist.networks.mlp import State

# A column of floats with more whole values than this, and no labels to match, is a score.
_MOST_UNNAMED_CLASSES = 10
_SURE, _USUAL = 50, Task()


@dataclass(frozen=True)
class Scorer:
    """From rows to decisions and to logits.

    ``places`` has the class of each answer, by its spelling; it is None where ``scores`` decide.
    A model's scores are read as probabilities or as logits, and their columns in that ``order``.
    """

    box: BlackBoxModel
    own: OwnColumns
    encode: Callable[[Floats], Floats]
    container: Literal["pandas", "numpy", "polars"] = "pandas"
    classes: tuple[Value, ...] = ()
    outputs: int = 2
    places: Mapping[str, int] | None = None
    scores: Call | None = None
    probabilities: bool = False
    order: tuple[int, ...] | None = None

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
            if len(result := np.asarray(result)) != len(rows):
                raise ValueError(f"it gives {len(result)} results for {len(rows)} rows")
            return result.reshape(len(rows), -1)
        except RulerError:
            raise
        except Exception as error:  # The user's code may raise anything.
            cause = f"{type(error).__name__}: {str(error)[:300]}"
            raise RunError("model_failed", f"The model raised {cause}") from error

    def identity(self, rows: Floats) -> State:
        """It stands in for weights: a checksum of the file, or of its results for these rows."""
        results = self.logits(rows).astype(np.float32).tobytes()
        if self.box.file is None and self.places is not None and self.scores is not None:
            results += self.decide(rows).tobytes()
        digest = hashlib.sha256(self.box.file or results).digest()
        return {"checksum": np.frombuffer(digest, np.uint8).astype(np.float32)}

    def _inputs(self, rows: Floats) -> Any:
        if not self.box.reads_columns:
            rows = np.where(rows == ABSENT, np.nan, rows)
            return rows if self.box.encodes_itself else self.encode(rows)
        frame = self.own.frame(rows)
        if self.container == "polars":
            import polars

            return polars.from_pandas(frame)
        return frame.to_numpy() if self.container == "numpy" else frame


def fit_scorer(
    scorer: Scorer, settings: Model, labels: tuple[Value, ...], rows: Floats, *, from_csv: bool
) -> Scorer:
    """Try the model on some rows, to learn what it takes and returns. ``labels`` may be unknown."""
    whole = without_gaps(rows, scorer.own.domain)
    scorer = _taking(scorer, whole, from_csv=from_csv)
    box, results = scorer.box, scorer.ask(scorer.box.call, whole)
    if settings.is_regression:
        if results.dtype.kind not in "fiu" or box.classes is not None:
            refuse("A regression needs a model that returns numbers, and this one is a classifier.")
        gives_probabilities(results, settings)
        scorer = replace(scorer, scores=box.call, outputs=1)
    elif box.is_regressor:
        raise InputError("bad_model", 'The model is a regressor. Set model.task = "regression".')
    elif _are_answers(results, box, settings, labels):
        seen = box.classes or tuple(sorted({*results[:, 0].tolist()}, key=_sortable))
        classes, places = _classes(seen, labels, complete=box.classes is not None)
        scorer = replace(scorer, classes=classes, outputs=len(classes), places=places)
        scorer = _with_detail(scorer, settings, whole)
    else:
        probabilities = box.gives_probabilities and bool((abs(results - 0.5) < 0.5001).all())
        probabilities = probabilities or gives_probabilities(
            results.astype(float).round(6), settings
        )
        scorer = replace(scorer, scores=box.call, probabilities=probabilities)
        if box.classes is not None:
            classes, places = _classes(box.classes, labels, complete=True)
            order = tuple(np.argsort([places[spell(each)] for each in box.classes]).tolist())
            scorer = replace(
                scorer, classes=classes, order=order if results.shape[1] == len(classes) else None
            )
        scorer = replace(scorer, outputs=scorer.logits(whole).shape[1])
    _check_gaps(scorer, whole)
    forwards, backwards = scorer.logits(rows), scorer.logits(rows[::-1])[::-1]
    if not np.isfinite(forwards).all():
        raise not_finite()
    if not np.allclose(forwards, backwards, 1e-3, 1e-3):
        raise InputError(
            "bad_model", "The model's score for a row changes from call to call, or with its place."
        )
    return scorer


def _taking(scorer: Scorer, rows: Floats, *, from_csv: bool) -> Scorer:
    """In the first form that the model takes: a pandas frame, or what the user's rows came in.

    Programs read the spaces around a CSV file's cells in two ways. The cells are trimmed only for
    a model that heeds more of their columns then.
    """
    forms = (
        [scorer] if scorer.container != "polars" else [replace(scorer, container="pandas"), scorer]
    )
    spaced = padded(scorer.own.columns) if from_csv else []
    if spaced:
        own = scorer.own
        for name in spaced:
            own = own.trimmed(name)
        forms.append(replace(scorer, own=own))
    heeded, errors = {}, []
    for number, form in enumerate(forms):
        try:
            form.ask(form.box.call, rows)
            heeded[number] = sum(_heeds(form, name, rows) for name in spaced)
        except RunError as error:
            errors.append(error)
    if not heeded:
        raise InputError(
            "bad_model", f"The model fails on the columns that [features] lists. {errors[0]}"
        ) from errors[0]
    return forms[max(heeded, key=heeded.__getitem__)]


def _heeds(scorer: Scorer, name: str, rows: Floats) -> bool:
    moved, place = rows.copy(), scorer.own.domain.names.index(name)
    moved[:, place] = np.roll(rows[:, place], 1)
    call = scorer.box.detail or scorer.box.call
    return not np.array_equal(scorer.ask(call, rows), scorer.ask(call, moved))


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


def _with_detail(scorer: Scorer, settings: Model, rows: Floats) -> Scorer:
    """With the scores behind its answers. Only under the user's threshold do those decide."""
    box, detailed = scorer.box, None
    if box.detail is not None:
        with suppress(RunError, TypeError, ValueError):
            detailed = _read_scores(scorer, box.detail, rows)
    if settings.threshold is None:
        return detailed or scorer
    if detailed is None and settings.threshold == 0.5:
        return scorer
    if detailed is None or not (detailed.probabilities or settings.output == "logits"):
        refuse(
            "model.threshold needs probabilities, and the model gives "
            f"{'margins' if detailed else 'only answers'}. Remove it, to use its own decision."
        )
    return replace(detailed, places=None)


def _read_scores(scorer: Scorer, call: Call, rows: Floats) -> Scorer | None:
    """None for scores that are not one for each class, or that rank against the answers."""
    scores, size = scorer.ask(call, rows).astype(np.float64), len(scorer.classes)
    if scores.shape[1] != size and (scores.shape[1], size) != (1, 2):
        return None
    is_share = bool(((scores >= -1e-6) & (scores <= 1 + 1e-6)).all())
    sums_to_one = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=1e-3)
    order, own = None, scorer.box.classes
    if own is not None and scorer.places is not None and len(own) == size:
        places = [scorer.places[spell(each)] for each in own]
        if places != sorted(places) and scores.shape[1] == 1:
            return None
        order = tuple(np.argsort(places).tolist()) if scores.shape[1] == size else None
    read = replace(scorer, scores=call, probabilities=is_share and sums_to_one, order=order)
    read = replace(read, outputs=(logits := read.logits(rows)).shape[1])
    answers = scorer.decide(rows)
    if size == 2 and 0 < answers.sum() < len(answers):
        margins = margin(logits)
        if margins[answers == 1].mean() < margins[answers == 0].mean():
            return None
    return read


def _check_gaps(scorer: Scorer, rows: Floats) -> None:
    """Refuse a model that cannot take a missing value which the rows hold, and name the column."""
    for place, axis in enumerate(scorer.own.domain.axes):
        if np.isnan(gap := gap_of(axis)):
            continue
        gappy = rows[:16].copy()
        gappy[:, place] = gap
        try:
            scorer.decide(gappy)
            if not np.isfinite(scorer.logits(gappy)).all():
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
