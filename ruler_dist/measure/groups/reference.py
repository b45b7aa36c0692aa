"""How a config wants groups compared, and the choice of the group that others are against."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ruler_dist.config.checks import check_ratio
from ruler_dist.config.schema import Config, Page, Value
from ruler_dist.core.errors import refuse, suggest
from ruler_dist.core.spelling import spell, words
from ruler_dist.domain.axes import Axis, Lookup
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.fills import MISSING
from ruler_dist.domain.groups import group_of
from ruler_dist.domain.variants import Variants
from ruler_dist.results.aims import RATIO_NOUNS
from ruler_dist.results.measurement import Choice

# The Uniform Guidelines on employee selection pass over groups under 2%, and so does the choice of
# a reference.
LEAST_REFERENCE_SHARE = 0.02
# The best rate among groups of fewer rows would mostly be luck.
_LEAST_ROWS = 30
# How forms and public data call those who gave no answer, as words in lower case.
_UNSTATED = re.compile(
    r"\b(unknown|unk|undisclosed|unspecified|unreported|unstated|undeclared|unanswered|unrecorded"
    r"|unavailable|undetermined|missing|declined?|refused?|withheld|invalid"
    r"|(not|no) (provided|known|stated|specified|reported|available|applicable|given|disclosed"
    r"|recorded|collected|answered|answer|response|data|information)"
    r"|(not|don t|do not|did not|didn t) (\w+ )?(to )?"
    r"(say|answer|disclose|know|identify|specify))\b"
    r"|^(n a|na|nan|null|xna|)$"
)


class Reference(NamedTuple):
    """``tail`` is the chance of a miss that each end of one ratio's interval may have."""

    name: str
    choice: Choice
    tail: float


@dataclass(frozen=True)
class Grouping:
    """``named`` has, by attribute, the name of the reference group that the user chose.

    The rows may also be measured in ``slices``, which are the values of the column ``by``. Within
    one, the ``references`` are those of the whole, by the name of a ratio and the attribute.
    """

    favourable: Value | None = None
    low_is_better: bool = False
    named: Mapping[str, str] = field(default_factory=dict)
    min_rows: int = Page().min_group_rows
    by: str | None = None
    slices: tuple[Value, ...] = ()
    references: Mapping[tuple[str, str], str] | None = None

    @classmethod
    def of(cls, config: Config, variants: Variants) -> "Grouping":
        for key in RATIO_NOUNS:
            if getattr(config.gate, key) is not None:
                check_ratio(config, f"gate.{key}")
        axes = {axis.name: axis for axis in variants.domain.axes}
        return cls(
            config.data.favourable,
            config.model.is_regression and config.data.favourable == "low",
            {name: _group(axes[name], v) for name, v in (config.data.reference or {}).items()},
            config.report.min_group_rows,
        )

    def named_in(self, attribute: str) -> str | None:
        """The group that the user chose. An intersection has one if each of its attributes has."""
        if attribute in self.named:
            return self.named[attribute]
        chosen = [self.named.get(each, "") for each in attribute.split(" + ")]
        return " + ".join(chosen) if all(chosen) else None

    def reference(
        self,
        attribute: str,
        rows: Mapping[str, float],
        means: Mapping[str, float],
        ratio: str = "ratio",
    ) -> Reference | None:
        """``rows`` has every group, and ``means`` those that are large enough to be shown.

        Intervals must hold for all groups at once, whichever candidate luck makes the reference.
        So the 5% is shared among every pair that has a candidate in it (Bonferroni), and among
        all slices.
        """
        if self.references is not None:
            shared = self.references.get((ratio, attribute), "")
            pairs = max(1, len(means) - 1) * len(self.slices)
            return Reference(shared, "named", 0.025 / pairs) if shared in means else None
        named = self.named_in(attribute)
        least = max(_LEAST_ROWS, LEAST_REFERENCE_SHARE * sum(rows.values()))
        stated = [name for name in means if not is_unstated(name)]
        choice: Choice
        if named is not None:
            choice, candidates = "named", [name for name in means if name == named]
        elif candidates := [name for name in stated if rows[name] >= least]:
            choice = "most_selected"
        else:
            most = max((rows[name] for name in stated), default=0)
            choice, candidates = "largest", [name for name in stated if rows[name] == most]
        if not candidates:
            return None
        sign = -1 if self.low_is_better else 1
        best = max(candidates, key=lambda name: (sign * means[name], rows[name]))
        count = len(candidates)
        pairs = count * (count - 1) // 2 + count * (len(means) - count)
        return Reference(best, choice, 0.025 / max(1, pairs))


def is_unstated(group: str) -> bool:
    """Whether a group's name, or a part of an intersection's, says that people gave no answer.

    They are a mix of the other groups, and so no reference for them.
    """
    parts = (part for part in group.split(" + ") if part.strip() not in ("+", "-"))
    return any(_UNSTATED.search(" ".join(words(part))) for part in parts)


def _group(axis: Axis, value: Value) -> str:
    """A group is named as reports name it or, for a number, by any value in its band."""
    names = [name for name in band_names(axis) if name != MISSING]
    if (index := Lookup(names).find(value)) is not None:
        return names[index]
    if axis.categories is not None or (number := axis.number(value)) is None:
        refuse(
            f"data.reference names {value!r}, which is no group of {axis.name!r}. "
            f"{suggest(spell(value), names)}"
        )
    return band_names(axis)[int(group_of(axis, np.array([number]))[0])]
