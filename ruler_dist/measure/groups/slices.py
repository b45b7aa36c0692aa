"""The groups of each slice, compared with the references of the whole."""

from collections.abc import Iterable
from dataclasses import replace

from ruler_dist.core.arrays import Doubles
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.measure.groups.comparing import Compared, compare_groups
from ruler_dist.measure.groups.group_sums import sums_of_slice
from ruler_dist.measure.groups.reference import Grouping
from ruler_dist.results.aims import RATIO_NOUNS
from ruler_dist.results.measurement import Slice
from ruler_dist.stats.disclosure import Disclosure


def compare_slices(
    variants: Variants,
    task: Task,
    grouping: Grouping,
    sums: dict[str, Doubles],
    disclosures: Iterable[Disclosure],
    whole: Compared,
) -> tuple[Slice, ...]:
    references = {
        (field, rate.attribute): rate.group
        for rate in whole.groups
        for field in RATIO_NOUNS
        if getattr(rate, f"{field}_low") == getattr(rate, f"{field}_high") == 1
    }
    grouping, slices = replace(grouping, references=references), []
    for index, (value, disclosure) in enumerate(zip(grouping.slices, disclosures, strict=True)):
        own = sums_of_slice(sums, index, len(grouping.slices))
        groups = compare_groups(variants, task, grouping, own, disclosure).groups
        slices.append(Slice(value, int(disclosure.rows.sum()), groups))
    return tuple(slices)
