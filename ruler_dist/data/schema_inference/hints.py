"""Columns that say too much: about the label, or about a sensitive attribute."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ruler_dist.config.schema import Link
from ruler_dist.core.arrays import Ints
from ruler_dist.core.notices import Notice
from ruler_dist.core.spelling import fold, spell
from ruler_dist.data.schema_inference.profile import Column

# A column tells another if it spares this share of the errors of always guessing the commonest.
_TELLS = 0.7
_BINS = 32
_MOST_LEVELS = 200
# A number with more values than this is a measure, and no single value of it means a group.
_MOST_LINKED = 20


@dataclass(frozen=True)
class Coded:
    """A column's sampled rows as small codes, and the value of each code, if it has one."""

    codes: Ints
    values: Sequence[Any] | None

    @classmethod
    def of(cls, column: Column) -> "Coded":
        folded = {value: fold(spell(value)) for value in set(column.sample)}
        texts = [folded[value] for value in column.sample]
        _, first, codes = np.unique(texts, return_index=True, return_inverse=True)
        if column.not_a_number is not None or len(first) <= _MOST_LINKED:
            return cls(codes, [column.sample[row] for row in first])
        if len(first) <= _MOST_LEVELS:
            return cls(codes, None)
        numbers = np.array(column.sample, np.float64)
        edges = np.nanquantile(numbers, np.linspace(0, 1, _BINS + 1))
        return cls(np.where(np.isnan(numbers), 0, np.searchsorted(edges, numbers, "right")), None)

    @classmethod
    def of_group(cls, columns: Sequence[Column], values: Sequence[Any]) -> "Coded":
        hot = np.array([column.ones for column in columns])
        return cls(np.where(hot.any(0), hot.argmax(0) + len(values) - len(columns), 0), values)


def leaks(label: str, answers: Coded, others: Mapping[str, Coded]) -> Iterator[Notice]:
    for name, coded in others.items():
        if (gain := _gain(coded, answers)) >= _TELLS:
            yield Notice(
                "label_leak",
                f"{name!r} gives away the label {label!r}: alone, it avoids {gain:.0%} of the "
                "errors of a constant guess. Leave it out unless it is known at decision time.",
            )


def restatements(
    attribute: str, own: Coded, others: Mapping[str, Coded]
) -> Iterator[tuple[Notice, Link | None]]:
    """Each with the link that would make it follow the attribute, where one is plain to see."""
    for name, coded in others.items():
        implied = _implied(coded, own)
        if len(implied) < 2 and max(_gain(coded, own), _gain(own, coded)) < _TELLS:
            continue
        link = Link(attribute=attribute, feature=name, values=implied) if len(implied) > 1 else None
        such = ", ".join(
            f"{effect!r} means {cause!r}" for cause, effect in list(implied.items())[:2]
        )
        is_measure = coded.values is None
        advice = " if you can" if is_measure else ", or tie it with [[linked]]"
        notice = Notice(
            "restates_sensitive",
            f"{name!r} {'closely tracks' if is_measure else 'restates'} the sensitive "
            f"{attribute!r}{f' ({such})' if link else ''}, so a model can discriminate through it "
            f"unseen. Leave it out{advice}.",
        )
        yield notice, link


def _crosstab(clue: Coded, answer: Coded, rows: slice) -> Ints:
    shape = clue.codes.max() + 1, answer.codes.max() + 1
    cells = clue.codes[rows] * shape[1] + answer.codes[rows]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def _gain(clue: Coded, answer: Coded) -> float:
    """The share of errors that the clue spares. Each half of the rows judges the other's rule."""
    halves = _crosstab(clue, answer, slice(0, None, 2)), _crosstab(clue, answer, slice(1, None, 2))
    totals = np.bincount(answer.codes)
    usual = totals / (totals.sum() + 1)  # Decides ties, and codes that a half never saw.
    right = sum(
        judge[np.arange(len(judge)), (rule + usual).argmax(axis=1)].sum()
        for rule, judge in (halves, halves[::-1])
    )
    errors = totals.sum() - totals.max()
    return float((right - totals.max()) / errors) if errors >= 10 else 0


def _implied(clue: Coded, attribute: Coded) -> dict[str, Any]:
    """For values of the attribute, the commonest value of the clue that all but proves it."""
    if clue.values is None or attribute.values is None:
        return {}
    table = _crosstab(clue, attribute, slice(None))
    sizes = table.sum(axis=1, keepdims=True)
    proofs = table * ((table >= 0.98 * sizes) & (sizes >= max(20, table.sum() / 100)))
    pairs = (
        (attribute.values[code], clue.values[int(proofs[:, code].argmax())])
        for code in np.flatnonzero(proofs.any(axis=0)).tolist()
    )
    return {spell(cause).strip(): effect for cause, effect in pairs if None not in (cause, effect)}
