"""Variants: a row with its sensitive attributes, and what is linked to them, set otherwise."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ruler_dist.config.schema import Config, Link, Value
from ruler_dist.core.arrays import Array, Floats, Mask, namespace
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.axes import Axis, Domain

#: Every row is tried under every combination, so more are refused.
MAX_COMBINATIONS = 100_000
_MOST_SHIFTS = 16


@dataclass(frozen=True)
class _Link:
    """Where ``attribute`` is ``causes[i]``, ``feature`` is ``effects[i]``.

    Where a cause stands several times, all its effects move, and a variant gets the last.
    """

    attribute: int
    feature: int
    causes: Floats
    effects: Floats

    def effect_of(self, values: Array) -> Array:
        """The linked value for each of the attribute's, or NaN where the link names none."""
        xp = namespace(values)
        effects = xp.full_like(values, math.nan)
        for cause, effect in zip(self.causes.tolist(), self.effects.tolist(), strict=True):
            effects = xp.where(values == cause, effect, effects)
        return effects

    def holds(self, values: Array) -> Array:
        """Which of the feature's values are the link's. Only those move with the attribute."""
        return functools.reduce(operator.or_, (values == each for each in self.effects.tolist()))


class Variants:
    """How rows vary.

    A *setting* is a vector with one value for each of the ``varying`` features: first the
    sensitive ones, then the linked ones. NaN leaves the row's own value. A *table* is a matrix
    of settings.
    """

    def __init__(self, config: Config, *, double: bool = False) -> None:
        domain = Domain(config.features, double=double)
        self._fill(domain, config.data.sensitive, config.linked or ())
        self._check_sizes()

    def _fill(self, domain: Domain, sensitive: Sequence[str], linked: Sequence[Link]) -> None:
        self.domain = domain
        self.sensitive = tuple(domain.names.index(name) for name in sensitive)
        self.linked = tuple(linked)
        self.links = tuple(_resolve(link, domain) for link in self.linked)
        self.varying = [*self.sensitive, *(link.feature for link in self.links)]
        self.combinations = math.prod(domain.axes[index].size for index in self.sensitive)

    @classmethod
    def of(cls, domain: Domain, sensitive: Sequence[str], linked: Sequence[Link]) -> "Variants":
        """For settings that are given, as an average's are. There may be any number of them."""
        variants = cls.__new__(cls)
        variants._fill(domain, sensitive, linked)
        return variants

    def widened(self, without: Sequence[str]) -> "Variants":
        """With further features that are averaged out as the attributes are, and so unlinked."""
        if not without:
            return self
        linked = [link for link in self.linked if link.feature not in without]
        return Variants.of(self.domain, (*self.names, *without), linked)

    def vary_as(self, other: "Variants") -> bool:
        """Whether a table means the same to both."""
        return (self.varying, self.linked) == (other.varying, other.linked)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the sensitive attributes."""
        return tuple(self.domain.names[index] for index in self.sensitive)

    @property
    def attribute_sets(self) -> list[tuple[int, ...]]:
        """Each sensitive attribute alone and, where there are several, all together, last."""
        alone: list[tuple[int, ...]] = [(index,) for index in self.sensitive]
        return alone if len(alone) == 1 else [*alone, self.sensitive]

    @cached_property
    def full_table(self) -> Floats:
        """The table for all sensitive attributes together."""
        return self.table(self.sensitive)

    @cached_property
    def single_tables(self) -> list[Floats]:
        """The table for each attribute alone, where there are several."""
        return [self.table(attributes) for attributes in self.attribute_sets[:-1]]

    @cached_property
    def singles(self) -> Floats:
        """``single_tables``, end to end."""
        return np.concatenate([self.full_table[:0], *self.single_tables])

    @cached_property
    def shifts(self) -> tuple[list[Floats], Floats] | None:
        """The other variants of a row on the grid, as the steps by which its attributes move.

        Those that move each attribute alone, and those that move several. A table also holds the
        row's own values, several times over. None where steps do not apply, or would save little.
        """
        axes = [self.domain.axes[index] for index in self.sensitive]
        if self.links or not axes or not all(map(_has_few_whole_values, axes)):
            return None
        steps = np.array([*np.ndindex(*(axis.size for axis in axes))], self.domain.dtype)
        moved = np.count_nonzero(steps, axis=1)
        return [steps[(moved == 1) & (each > 0)] for each in steps.T], steps[moved > 1]

    def shifted(self, rows: Array, shifts: Array) -> Array:
        """Shape (variants, rows, features). A value that passes its end comes round again."""
        varied = namespace(rows).tile(rows, (len(shifts), 1, 1))
        for attribute_index, index in enumerate(self.sensitive):
            axis = self.domain.axes[index]
            varied[..., index] = (
                rows[:, index] - axis.low + shifts[:, attribute_index, None]
            ) % axis.size + axis.low
        return varied

    def reach_the_model(self, attributes: Sequence[int]) -> bool:
        """Whether the model is given any of the attributes, or a feature that follows one."""
        followers = [link.feature for link in self.links if link.attribute in attributes]
        return any(
            self.domain.axes[index].feature.input is not False
            for index in (*attributes, *followers)
        )

    def table(self, attributes: Sequence[int]) -> Floats:
        """A setting for each combination of the attributes' values: (variants, varying)."""
        if not attributes:
            return self.settings((), np.empty((1, 0)))
        grids = np.meshgrid(*(self.domain.axes[a].grid() for a in attributes), indexing="ij")
        return self.settings(attributes, np.column_stack([grid.ravel() for grid in grids]))

    def settings(self, attributes: Sequence[int], values: Floats) -> Floats:
        """The table in which the attributes take these values: (variants, attributes)."""
        table = np.full((len(values), len(self.varying)), np.nan, self.domain.dtype)
        table[:, [*map(self.varying.index, attributes)]] = values
        for attribute_index, link in enumerate(self.links, len(self.sensitive)):
            table[:, attribute_index] = link.effect_of(table[:, self.varying.index(link.attribute)])
        return table

    def completed(self, table: Floats) -> Floats:
        """A table under which nothing is left of a row's own linked values.

        Where a link names no value for a setting, its first is used.
        """
        firsts = [*[np.nan] * len(self.sensitive), *(link.effects[0] for link in self.links)]
        return np.where(np.isnan(table), np.array(firsts, table.dtype), table)

    @staticmethod
    def with_itself(table: Floats) -> Floats:
        """The table, and last the setting that changes nothing."""
        return np.concatenate([table, np.full_like(table[:1], np.nan)])

    def movable(self, rows: Floats) -> Mask:
        """Which varying features a setting may change in each row: (rows, varying)."""
        movable = np.ones((len(rows), len(self.varying)), np.bool_)
        for attribute_index, link in enumerate(self.links, len(self.sensitive)):
            movable[:, attribute_index] = link.holds(rows[:, link.feature])
        return movable

    def apply(self, rows: Array, settings: Array) -> Array:
        """Variants of rows: under a setting each, under one for all, or under a whole table.

        Settings of shape (variants, 1, varying) give (variants, rows, features).
        """
        xp, links = namespace(rows), {link.feature: link for link in self.links}
        varied = xp.tile(rows, (*settings.shape[:-2], 1, 1))
        for attribute_index, index in enumerate(self.varying):
            own, new = rows[:, index], settings[..., attribute_index]
            moves = ~xp.isnan(new) & links[index].holds(own) if index in links else ~xp.isnan(new)
            varied[..., index] = xp.where(moves, new, own)
        return varied

    def consistent(self, rows: Floats) -> Floats:
        """The rows with each linked value that is at odds with its attribute put right."""
        rows = rows.copy() if self.links else rows
        for link in self.links:
            own, effects = rows[:, link.feature], link.effect_of(rows[:, link.attribute])
            np.copyto(own, effects, where=link.holds(own) & ~np.isnan(effects))
        return rows

    def follow(self, origins: Array, rows: Array) -> None:
        """Make the linked features of ``rows``, which were moved from ``origins``, follow."""
        xp = namespace(rows)
        for link in self.links:
            own, effects = origins[:, link.feature], link.effect_of(rows[:, link.attribute])
            changed = (rows[:, link.attribute] != origins[:, link.attribute]) & ~xp.isnan(effects)
            linked = xp.where(changed, effects, own)
            rows[:, link.feature] = xp.where(link.holds(own), linked, rows[:, link.feature])

    def _check_sizes(self) -> None:
        axes = [self.domain.axes[index] for index in self.sensitive]
        for axis in axes:
            if axis.size < 2:
                refuse(
                    f"The sensitive feature {axis.name!r} has one value to try, so every model "
                    "would look fair. Give it more values, or widen its range."
                )
        if self.combinations > MAX_COMBINATIONS:
            sizes = " x ".join(f"{axis.size:,} of {axis.name}" for axis in axes)
            raise InputError(
                "too_large",
                f"The sensitive attributes have {self.combinations:,} combinations ({sizes}); the "
                f"limit is {MAX_COMBINATIONS:,}. Bin a number with a longer step or a shorter "
                "grid, or drop an attribute from data.sensitive.",
            )


def _has_few_whole_values(axis: Axis) -> bool:
    is_plain = not (axis.may_be_absent or axis.needs_double or axis.feature.transform)
    return is_plain and axis.grid_is_complete and axis.size <= _MOST_SHIFTS


def _resolve(link: Link, domain: Domain) -> _Link:
    def numbers(name: str, values: Sequence[Value]) -> Floats:
        axis = domain.axes[domain.names.index(name)]
        for value in values:
            if axis.number(value) is None:
                refuse(f"linked.values names {value!r}, which features.{name} does not allow.")
        return np.array([axis.number(value) for value in values], domain.dtype)

    pairs = [(cause, each) for cause, more in (link.also or {}).items() for each in more]
    pairs += link.values.items()
    return _Link(
        domain.names.index(link.attribute),
        domain.names.index(link.feature),
        numbers(link.attribute, [cause for cause, _ in pairs]),
        numbers(link.feature, [effect for _, effect in pairs]),
    )


def trial_rows(variants: Variants) -> Floats:
    """Rows to try a model on. They are drawn, so that an exported file holds no one's record."""
    return variants.domain.draw(seeded(0, "trial"), 0, 512)
