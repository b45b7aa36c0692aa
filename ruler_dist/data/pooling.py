"""Which values of a category are too rare to be written down: each would point to its holders."""

from collections import Counter
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ruler_dist.core.spelling import fold, spell


class Pooling(NamedTuple):
    """Which values of a category are listed by name: those that ``min_rows`` rows hold.

    So are all those of the features in ``exempt``, and those that a model has ``declared``.
    """

    min_rows: int = 1
    exempt: Collection[str] = ()
    declared: Mapping[str, Collection[Any]] = MappingProxyType({})

    def rare(self, name: str, counts: Mapping[Any, int]) -> set[str]:
        """The spellings that are not listed. Those that differ only in case count together."""
        if name in self.exempt:
            return set()
        folded = Counter[str]()
        for value, count in counts.items():
            folded[fold(spell(value))] += count
        declared = {fold(spell(value)) for value in self.declared.get(name, ())}
        texts = (spell(value) for value in counts)
        return {t for t in texts if folded[fold(t)] < self.min_rows and fold(t) not in declared}
