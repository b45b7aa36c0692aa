"""The backend of a model whose terms are read: it scores all the variants of a row at once.

Its sums are more exact than the library's. Where a rounding could change an answer, the library
itself is asked, so every count is the one that the model's own ``predict`` gives.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Array, Doubles, Floats, Ints, Mask
from ruler_dist.domain.task import Task, not_finite
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Findings, Predictor
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec, OpaqueSpec
from ruler_dist.engines.trees.forest import Replacement
from ruler_dist.models.functions.blackbox import BlackBoxModel
from ruler_dist.models.functions.caller import Caller
from ruler_dist.models.margins.link import LinkFunction
from ruler_dist.models.margins.parameters import UnreadableError
from ruler_dist.models.margins.preprocessing import Preprocessing
from ruler_dist.models.margins.terms import Terms

# By this much float32 may round a probability, or the share by which it may round an amount.
_ROUNDING = 4e-7
_KEPT_TABLES = 64


@dataclass(frozen=True, eq=False)
class MarginSpec(OpaqueSpec):
    """``caller`` calls the model itself, and ``box_with`` gives the calls for other terms.

    Left to its own rule, a model of two classes chooses the second above the logit ``cut``.
    """

    terms: Terms
    preprocessing: Preprocessing
    link: LinkFunction
    cut: float
    caller: Caller
    box_with: Callable[[Terms], BlackBoxModel]
    outputs: int

    def replica(self, spec: ModelSpec) -> "MarginBackend":
        return MarginBackend(spec, self)


class _Part(NamedTuple):
    """The ``settings`` of a table that replace the same columns."""

    settings: Ints
    replacement: Replacement


class _Batch(NamedTuple):
    """One that is kept has its own ``margins``. Its ``rows`` keep others from their address."""

    rows: Floats
    matrix: Doubles
    margins: Doubles | None

    def take(self, indices: Ints) -> "_Batch":
        if len(indices) == len(self.rows):
            return self
        margins = None if self.margins is None else self.margins[indices]
        return _Batch(self.rows[indices], self.matrix[indices], margins)


class MarginBackend(Predictor):
    variants_per_call = 1 << 20

    def __init__(self, spec: ModelSpec, model: MarginSpec) -> None:
        super().__init__(spec)
        self.model, self.terms = model, model.terms
        self.has_own_rule = model.caller.class_indices is not None
        #: It turns logits into the model's answers.
        self.rule = Task(1 / (1 + math.exp(-model.cut))) if self.has_own_rule else self.task
        self._parts: dict[tuple[object, ...], list[_Part]] = {}
        self._recent: list[tuple[State, Terms]] = []
        self._none = self.variants.table([])
        self._batches: dict[tuple[int, int], _Batch] | None = None

    @contextmanager
    def reusing_rows(self) -> Iterator[None]:
        self._batches = {}
        try:
            yield
        finally:
            self._batches = None

    def rows_per_call(self, settings: int) -> int:
        return min(super().rows_per_call(settings), self.model.preprocessing.rows_at_once)

    def load(self, state: State) -> None:
        # An audit goes back and forth between two states, and reading trees again would be slow.
        terms = next((each for own, each in self._recent if own is state), None)
        if terms is None:
            terms = self.terms.loaded(state)
            self._recent = [*self._recent[-1:], (state, terms)]
        if terms is not self.terms:
            self.terms = terms
            vars(self).pop("library", None)
            if self._batches is not None:
                self._batches.clear()

    @cached_property
    def library(self) -> Predictor:
        """A replica that calls the model."""
        caller = self.model.caller
        if self.terms is not self.model.terms:
            caller = caller.with_box(self.model.box_with(self.terms))
        return caller.replica(self.spec)

    def logits(self, rows: Floats) -> Doubles:
        return np.asarray(self.variant_logits(rows, self._none)[0])

    def variant_logits(self, rows: Floats, table: Floats) -> Doubles:
        return self.logits_under(self.variants, rows, table)

    def logits_under(self, variants: Variants, rows: Floats, table: Floats) -> Doubles:
        try:
            return self.model.link.logits(self.margins_under(variants, rows, table))
        except UnreadableError:  # Some of these features have no columns of their own.
            return np.asarray(self._under(self.logits, variants, rows, table))

    def margins_under(self, variants: Variants, rows: Floats, table: Floats) -> Doubles:
        """Shape (settings, rows, outputs)."""
        return self._margins(variants, rows, [table])[0][0]

    def predict(self, rows: Floats) -> Array:
        return self.variant_predictions(rows, self._none)[0]

    def outputs(self, rows: Floats) -> tuple[Array, Array]:
        logits, predictions = self.variant_outputs(rows, self._none)
        return logits[0], predictions[0]

    def variant_predictions(self, rows: Floats, table: Floats) -> Array:
        if self.task.is_regression:  # Any rounding changes an amount.
            return self.library.variant_predictions(rows, table)
        return self.variant_outputs(rows, table)[1]

    def variant_outputs(self, rows: Floats, table: Floats) -> tuple[Array, Array]:
        (margins,), slack = self._margins(self.variants, rows, [table])
        return self.model.link.logits(margins), self._answers(rows, table, margins, slack)

    def own_idis(self, rows: Floats) -> tuple[Array, Array] | None:
        findings = self.own_findings(rows)
        return None if findings is None else (findings.own, findings.found)

    def own_findings(self, rows: Floats) -> Findings | None:
        """With one margin, the least and the greatest of a row's variants tell all."""
        if self.model.outputs > 1:
            return None
        variants, link = self.variants, self.model.link
        tables = [self._none, *variants.single_tables, variants.full_table]
        (own, *ends), slack = self._margins(variants, rows, tables, only_ends=True)
        low = np.minimum([each[0] for each in ends], own[0])
        high = np.maximum([each[1] for each in ends], own[0])
        low[-1], high[-1] = low.min(0), high.max(0)  # Together, they may also change one at a time.
        found = self._differ(low, high)
        inset = np.minimum(slack, (high - low) / 2)
        is_close = self._differ(low - slack, high + slack) != self._differ(
            low + inset, high - inset
        )
        undecided = np.flatnonzero((is_close & (high > low)[..., 0]).any(0))
        if len(undecided):
            found[:, undecided] = find_idis(self.library, rows[undecided])[1]
        spans = abs(self.task.shown(link.logits(high)) - self.task.shown(link.logits(low)))
        answers = self._answers(rows, self._none, own[:1], slack)[0]
        return Findings(link.logits(own[0]), answers, found, spans[..., -1])

    def _margins(
        self, variants: Variants, rows: Floats, tables: Sequence[Floats], *, only_ends: bool = False
    ) -> tuple[list[Doubles], float]:
        """For each table, shape (settings, rows, outputs); and how far the library's may differ.

        With ``only_ends``, the least and the greatest margin stand in place of the settings.
        """
        sizes = [2 if only_ends else len(table) for table in tables]
        found = [np.empty((size, len(rows), self.model.outputs)) for size in sizes]
        slack = 0.0
        for which, (_, matrix, known), movable in self._alike(variants, rows):
            slack = max(slack, self.terms.slack(matrix))
            parts = [self._parts_of(variants, table, movable) for table in tables]
            replacements = [part.replacement for own in parts for part in own]
            if known is None or only_ends:
                results = iter(self.terms.margins(matrix, replacements, only_ends=only_ends))
            else:
                results = (self.terms.margins_beside(known, matrix, each) for each in replacements)
            for margins, own in zip(found, parts, strict=True):
                if only_ends:
                    ends = np.concatenate([next(results) for _ in own])
                    margins[:, which] = ends.min(0), ends.max(0)
                elif len(own) == 1 and len(which) == which[-1] - which[0] + 1:
                    margins[:, which[0] : which[-1] + 1] = next(results)  # A slice is far quicker.
                else:
                    for part in own:
                        margins[part.settings[:, None], which] = next(results)
        if not all(np.isfinite(each).all() for each in found):
            raise not_finite()
        if self.model.link.scale.name != "amount":
            slack += _ROUNDING / (self.rule.threshold * (1 - self.rule.threshold))
        return found, slack

    def _alike(self, variants: Variants, rows: Floats) -> Iterator[tuple[Ints, _Batch, Mask]]:
        """Some indices, those rows, and the features that may move in all of them."""
        preprocessing = self.model.preprocessing
        for start in range(0, len(rows), preprocessing.rows_at_once):
            some = rows[start : start + preprocessing.rows_at_once]
            batch, movable = self._batch(some), variants.movable(some)
            for which in _same_rows(movable):
                yield start + which, batch.take(which), movable[which[0]]

    def _batch(self, rows: Floats) -> _Batch:
        if self._batches is None:
            return _Batch(rows, self.model.preprocessing.matrix(rows), None)
        if (key := (rows.ctypes.data, len(rows))) not in self._batches:
            matrix = self.model.preprocessing.matrix(rows)
            self._batches[key] = _Batch(rows, matrix, self.terms.own_margins(matrix))
        return self._batches[key]

    def _parts_of(self, variants: Variants, table: Floats, movable: Mask) -> list[_Part]:
        key = table.tobytes(), movable.tobytes(), *variants.varying
        if key not in self._parts:
            if len(self._parts) >= _KEPT_TABLES:
                self._parts.clear()
            moves, parts = ~np.isnan(table) & movable, []
            for settings in _same_rows(moves):
                slots = np.flatnonzero(moves[settings[0]])
                features = [variants.varying[attribute_index] for attribute_index in slots]
                values = table[np.ix_(settings, slots)]
                parts.append(
                    _Part(settings, self.model.preprocessing.replacement(features, values))
                )
            self._parts[key] = parts
        return self._parts[key]

    def _differ(self, low: Doubles, high: Doubles) -> Mask:
        """Whether the answers differ between two margins."""
        one, other = (self.rule.decide(self.model.link.logits(each)) for each in (low, high))
        return np.asarray(self.rule.differ(one, other[None]))

    def _answers(self, rows: Floats, table: Floats, margins: Doubles, slack: float) -> Array:
        """Shape (settings, rows). The library gives those that a rounding could change."""
        if self.task.is_regression:
            return self.library.variant_predictions(rows, table)
        answers = self.rule.decide(self.model.link.logits(margins))
        if margins.shape[-1] == 1:
            is_close = self._differ(margins - slack, margins + slack)
        else:
            is_close = (margins >= margins.max(-1, keepdims=True) - 2 * slack).sum(-1) > 1
        settings, indices = np.nonzero(is_close)
        if len(indices):
            variants = self.variants.apply(rows[indices], table[settings])
            answers[settings, indices] = self.library.predict(variants)
        return answers


def _same_rows(masks: Mask) -> list[Ints]:
    """The indices of the rows, in groups whose marks are the same."""
    if (masks == masks[:1]).all():
        return [np.arange(len(masks))]
    numbers = masks @ (1 << np.arange(masks.shape[1]))
    return [np.flatnonzero(numbers == each) for each in np.unique(numbers)]
