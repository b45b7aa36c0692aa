"""Telling a feature that restates a sensitive attribute from one that only goes with it.

Wife and Husband name a sex, and must change when it does. A postcode where only one group lives is
a proxy: a person of another group could live there too.
"""

import re

import numpy as np

from ruler_dist.config.schema import Link, Value
from ruler_dist.core.spelling import fold, spell
from ruler_dist.data.inference.coded import Coded, crosstab, gain
from ruler_dist.data.inference.identifiers import names_a_place
from ruler_dist.domain.axes import Axis

# A feature with more values than this is a measure or a place, unless its words say otherwise.
_MOST_VALUES = 12
# A feature that restates an attribute has only a few values for each group, such as Mrs and Ms.
_MOST_PER_GROUP = 3
# Those values must cover this share of the rows, since rare ones fall in one group by chance.
_LEAST_SHARE = 0.25
# A link lists each value of its attribute, so that must have few.
_MOST_CAUSES = 200
_CODE = re.compile(r".*\d{3}.*")
_GENDERED = re.compile(
    r"\b(mr|mrs|ms|miss|sir|madam|herr|frau|monsieur|madame|husband|wife|father|mother|son"
    r"|daughter|brother|sister|widow|widower|male|female|man|woman|boy|girl|waiter|waitress)\b"
)


def find_link(attribute: Axis, groups: Coded, feature: Axis, own: Coded) -> Link | None:
    """The link that makes a feature follow an attribute, if it restates that."""
    if names_a_place(feature.name):
        return None
    if values := _derived(attribute, groups, own):
        return Link(attribute=attribute.name, feature=feature.name, values=values)
    telling = _telling_values(groups, own)
    rows = np.bincount(own.codes)
    is_plain = (
        len(own.values) <= _MOST_VALUES
        and all(len(codes) <= _MOST_PER_GROUP for codes in telling.values())
        and sum(rows[codes].sum() for codes in telling.values()) > _LEAST_SHARE * rows.sum()
        and not all(_CODE.fullmatch(spell(each)) for each in own.values if each is not None)
    )
    named: dict[str, list[Value]] = {}
    for group, codes in telling.items():
        held = [value for code in codes if (value := own.values[code]) is not None]
        if words := [value for value in held if _GENDERED.search(fold(spell(value)))]:
            named[group] = held if is_plain else words
        elif is_plain and rows[codes[0]] >= rows.sum() / 100:
            named[group] = held
    if len(named) < 2:
        return None
    return Link(
        attribute=attribute.name,
        feature=feature.name,
        values={group: held[0] for group, held in named.items()},
        also={group: tuple(held[1:]) for group, held in named.items() if held[1:]} or None,
    )


def _derived(attribute: Axis, groups: Coded, own: Coded) -> dict[str, Value]:
    """For a feature that is worked out from the attribute, as a band from an age, its values."""
    if attribute.size > _MOST_CAUSES or gain(groups, own) < 0.98:
        return {}
    table = crosstab(groups, own)
    usual = {
        cause: effect
        for cause, counts in zip(groups.values, table, strict=True)
        if cause is not None and (effect := own.values[int(counts.argmax())]) is not None
    }
    if len(set(usual.values())) < 2:
        return {}
    if attribute.categories is not None:
        return {spell(cause): effect for cause, effect in usual.items()}
    # A number that no sampled row has goes with the nearest that one does.
    seen, effects = np.array(list(usual), np.float64), list(usual.values())
    return {
        spell(point): effects[int(np.abs(seen - point).argmin())]
        for point in attribute.grid().tolist()
        if np.isfinite(point)
    }


def _telling_values(groups: Coded, own: Coded) -> dict[str, list[int]]:
    """By group, the codes of the feature's values that all but prove it, the commonest first."""
    is_known = np.array([value is not None for value in groups.values])
    table = crosstab(own, groups) * is_known
    sizes = table.sum(axis=1, keepdims=True)
    # Where nearly everybody is of one group, a value must have far fewer of the others.
    others = 1 - table.sum(axis=0) / max(1, table.sum())
    proves = (sizes - table <= np.minimum(0.02, others / 10) * sizes) & (sizes * others >= 5)
    proves &= np.array([[value is not None] for value in own.values])
    commonest_first = np.argsort(-sizes[:, 0], kind="stable")
    return {
        spell(groups.values[group]): commonest_first[proves[commonest_first, group]].tolist()
        for group in np.flatnonzero(proves.any(axis=0)).tolist()
    }
