"""What an estimate is to measure."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ruler_dist.config.schema import Config, Value
from ruler_dist.core.errors import refuse
from ruler_dist.domain.axes import Lookup
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.groups.group_sums import check_cell_count
from ruler_dist.measure.groups.reference import Grouping

if TYPE_CHECKING:  # Arrow is slow to import, and most workers need none.
    from ruler_dist.data.slices import Slicing
    from ruler_dist.data.splits import Tasks


@dataclass(frozen=True)
class EvaluationSpec:
    """What to measure: ``samples`` draws, if any, or the ``exact`` domain, and any ``rows``.

    ``prove`` tells, for each attribute set, whether some weights can have no IDI.
    ``positive_class`` is the class that counts as selected.
    """

    variants: Variants
    task: Task
    classes: tuple[Value, ...]
    positive_class: int
    seed: int
    samples: int
    rows: "Tasks"
    prove: Callable[[State], tuple[bool, ...]]
    exact: bool = False
    attacks: bool = False
    supplied: bool = True
    grouping: Grouping = field(default_factory=Grouping)


def grouping_of(config: Config, variants: Variants, slicing: "Slicing | None") -> Grouping:
    grouping = Grouping.of(config, variants)
    if slicing is not None or config.data.is_log:
        check_cell_count(variants, 0 if slicing is None else len(slicing.values))
    if slicing is None:
        return grouping
    return replace(grouping, by=slicing.column, slices=slicing.values)


def default_samples(variants: Variants) -> int:
    """A million, or as many as need 200 million predictions, but at least 10,000."""
    return max(10_000, min(1_000_000, 200_000 // variants.combinations * 1000))


def positive_class_of(favourable: Value | None, classes: tuple[Value, ...]) -> int:
    """The favourable class, or else the last. A regression has none, and gets 0."""
    if favourable is None or not classes:
        return max(0, len(classes) - 1)
    if (index := Lookup(classes).find(favourable)) is None:
        refuse(f"data.favourable is {favourable!r}, but the classes are {classes}.")
    return index
