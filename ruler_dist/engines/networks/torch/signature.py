"""How a module is called: the arguments that its ``forward`` takes, and where its scores are."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from ruler_dist.config.images import image_of
from ruler_dist.config.schema import Config, Feature
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.domain.encoding import Encoding
from ruler_dist.engines.networks.user_code import blamed

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
ADAPTED = "adapted."


class Group(NamedTuple):
    """An argument: its ``columns`` of the encoded matrix, and whether they are indexes."""

    name: str
    columns: tuple[int, ...]
    is_index: bool


@dataclass(frozen=True)
class Signature:
    """Without ``groups`` or a ``prepare`` step, the module takes the encoded matrix itself.

    ``prepare`` makes the arguments from rows. Groups are passed in order, unless ``by_name``.
    """

    groups: tuple[Group, ...] = ()
    take: int | str | None = None
    prepare: Callable[[Floats], Any] | None = None
    by_name: bool = False
    #: That of an image, which a row of the matrix is given as.
    shape: tuple[int, ...] | None = None

    @classmethod
    def of(
        cls, config: Config, encoding: Encoding, prepare: Callable[[Floats], Any] | None
    ) -> "Signature":
        names, groups = list(config.features), []
        for name, listed in (config.model.inputs or {}).items():
            columns = [
                c for each in listed for c in np.flatnonzero(encoding.source == names.index(each))
            ]
            features = (config.features[each] for each in listed)
            is_index = all(
                f.values and f.encode != "onehot" and not (f.mean or f.scale) for f in features
            )
            groups.append(Group(name, tuple(map(int, columns)), is_index))
        image = image_of(config.features)
        return cls(tuple(groups), config.model.take, prepare, shape=image.shape if image else None)

    def fitted_to(self, module: nn.Module, features: Mapping[str, Feature]) -> "Signature":
        """With its groups in the order of ``forward``, which must want no others."""
        if self.prepare is not None:
            return self
        forward = getattr(module, "_orig_mod", module).forward
        parameters = inspect.signature(forward).parameters.values()
        named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        needed = [p.name for p in parameters if p.name in named and p.default is p.empty]
        own = {group.name: group for group in self.groups}
        is_open = len(named) < len(parameters)
        if (own or len(needed) > 1) and (
            {*needed} - own.keys() or (own.keys() - {*named} and not is_open)
        ):
            raise InputError("bad_model", _describe(needed or named, features))
        leading = named[: len(own)]
        # A program takes its arguments only in the way that it was exported with.
        spec = getattr(module, "_in_spec", None)
        by_name = {*leading} != own.keys() or bool(spec and spec.child(1).num_children)
        by_name |= any(p.kind == p.KEYWORD_ONLY and p.name in own for p in parameters)
        groups = self.groups if by_name else tuple(map(own.__getitem__, leading))
        return replace(self, groups=groups, by_name=by_name)

    def feed(self, encoding: Encoding, rows: Floats) -> Any:
        """What an ``Adapter`` takes for some rows."""
        with blamed("model.prepare fails on a frame of the features"):
            return as_tensors(self.prepare(rows) if self.prepare else encoding.encode(rows))

    def described(self, encoding: Encoding) -> str:
        if self.prepare is not None:
            return "what model.prepare returns. Check its types"
        if self.shape is not None:
            return f"float32 images of shape {['n', *self.shape]}. Check their channels and size"
        if self.groups:
            kinds = (
                f"{g.name}: {len(g.columns)} of {'int64' if g.is_index else 'float32'}"
                for g in self.groups
            )
            return f"the columns of model.inputs ({', '.join(kinds)}). Declare codes as categories"
        return (
            f"a float32 matrix of {encoding.width} columns, as [features] has it. Check each "
            "feature and its encoding"
        )

    def arguments(self, fed: Any) -> Arguments:
        """From the encoded matrix or, behind ``prepare``, from what ``as_tensors`` made."""
        if self.prepare is not None:
            return (
                ((), fed)
                if isinstance(fed, dict)
                else (fed if isinstance(fed, tuple) else (fed,), {})
            )
        if not self.groups:
            return (fed if self.shape is None else fed.unflatten(1, self.shape),), {}
        parts = {group.name: _part(fed, group) for group in self.groups}
        return ((), parts) if self.by_name else (tuple(parts.values()), {})

    def matrix(self, parts: Sequence[Tensor | None]) -> Tensor:
        """The encoded matrix, from the groups in order."""
        if not self.groups:
            return cast(Tensor, parts[0])
        columns = [column for group in self.groups for column in group.columns]
        joined = torch.cat([each.float() for each in parts if each is not None], dim=1)
        return joined[:, [*map(columns.index, range(max(columns) + 1))]]

    def scores(self, returned: Any) -> Tensor:
        """What ``take`` picks from the module's result."""
        if self.take is not None and not isinstance(returned, Tensor):
            with suppress(LookupError, TypeError, AttributeError):
                is_field = isinstance(self.take, str) and not isinstance(returned, Mapping)
                returned = getattr(returned, str(self.take)) if is_field else returned[self.take]
        if isinstance(returned, Tensor):
            return returned
        keys = list(
            returned
            if isinstance(returned, Mapping)
            else range(len(returned))
            if isinstance(returned, tuple | list)
            else ()
        )
        raise InputError(
            "bad_model",
            f"The model returns a {type(returned).__name__}, not one tensor. Set model.take to the "
            f"key or the place of its scores{f', one of {keys}' if keys else ''}.",
        )


class Adapter(nn.Module):
    """A module that takes one thing, as a backend feeds it, and returns its scores alone."""

    def __init__(self, module: nn.Module, signature: Signature) -> None:
        super().__init__()
        self.adapted, self.signature = module, signature
        self.training = False  # A program among the children would refuse eval().

    def forward(self, fed: Any) -> Tensor:
        arguments, named = self.signature.arguments(fed)
        return self.signature.scores(self.adapted(*arguments, **named))


def as_tensors(prepared: Any, device: str = "cpu") -> Any:
    """What a ``prepare`` step returned, with tensors for its arrays, frames and sparse matrices."""
    if isinstance(prepared, Mapping):
        return {name: as_tensors(each, device) for name, each in prepared.items()}
    if isinstance(prepared, tuple | list):
        return tuple(as_tensors(each, device) for each in prepared)
    if prepared is None:
        return None
    if not isinstance(prepared, Tensor):
        array = np.asarray(prepared.toarray() if hasattr(prepared, "toarray") else prepared)
        prepared = torch.tensor(
            np.ascontiguousarray(array, np.int64 if array.dtype.kind in "iu" else np.float32)
        )
    return (prepared.float() if prepared.is_floating_point() else prepared).to(device)


def _part(matrix: Tensor, group: Group) -> Tensor | None:
    """By slices, since a list of columns would be copied to the device at each call."""
    if not group.columns:
        return None
    runs: list[list[int]] = []
    for column in group.columns:
        if not runs or runs[-1][1] != column:
            runs.append([column, column])
        runs[-1][1] += 1
    part = torch.cat([matrix[:, start:stop] for start, stop in runs], dim=1)
    return part.long() if group.is_index else part


def _describe(arguments: list[str], features: Mapping[str, Feature]) -> str:
    def guess(argument: str) -> list[str]:
        is_category = "cat" in argument.lower()
        return [name for name, each in features.items() if (each.type == "category") == is_category]

    lines = ", ".join(
        f"{name} = {json.dumps(guess(name), ensure_ascii=False)}" for name in arguments
    )
    return (
        f"The model's forward takes {', '.join(arguments)}. Say which features each gets, in its "
        f"order, as inputs= in Python or in the config:\n[model]\ninputs = {{ {lines} }}"
    )
