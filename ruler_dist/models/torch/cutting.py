"""Cutting sensitive inputs off where they enter a network, so that it cannot depend on them."""

from collections.abc import Callable, Sequence

import numpy as np

from ruler_dist.core.arrays import Floats, Mask
from ruler_dist.engines.networks.entries import Columns, Entry
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import Cut
from ruler_dist.models.torch.columns import columns_for


def cut_attributes(
    find_entries: Callable[[Columns], list[Entry] | None],
    spec: ModelSpec,
    state: State,
    rows: Floats,
    *,
    links: bool,
) -> Cut:
    """As ``Model.cut_off``. ``find_entries`` gives the parameters that some columns meet."""
    variants, typical = spec.variants, rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
    for index in np.flatnonzero(~variants.domain.is_number):
        typical[index] = np.bincount(rows[:, index].astype(np.int64)).argmax()

    def entries_of(attributes: Sequence[int]) -> list[Entry] | None:
        columns = columns_for(spec, attributes, typical, links=links)
        entries = find_entries(columns)
        if entries is None or any(_others(each, columns.cycle) is None for each in entries):
            return None
        return entries

    cuttable = [index for index in variants.sensitive if entries_of([index]) is not None]
    cut, frozen = {key: value.copy() for key, value in state.items()}, dict[str, Mask]()
    entries = entries_of(cuttable) if cuttable else None
    for entry in entries or ():
        weight = cut[entry.key]
        if entry.kind == "embedding":
            weight[entry.mask[:, 0]] = weight[entry.mask[:, 0]].mean(axis=0)
        else:
            _fold(entry, cut, columns_for(spec, cuttable, typical, links=links).cycle)
            weight[entry.mask] = 0
        frozen[entry.key] = frozen.get(entry.key, False) | entry.mask
    return Cut(cut, frozen, entries is not None and len(cuttable) == len(variants.sensitive))


def _others(entry: Entry, cycle: int) -> Floats | None:
    """How the inputs that are cut follow from the others, over a linked feature's other values.

    None if they do not: a value without a column of its own would pass for a linked one.
    """
    if entry.inputs is None or len(entry.inputs) == cycle:
        return np.empty(0)
    moves, is_cut = entry.inputs[cycle:] - entry.inputs[0], entry.mask[0]
    found = np.linalg.lstsq(moves * ~is_cut, moves[:, is_cut], rcond=1e-5)[0]
    return found if np.allclose((moves * ~is_cut) @ found, moves[:, is_cut], atol=1e-3) else None


def _fold(entry: Entry, state: State, cycle: int) -> None:
    """Move what the inputs add into the bias and, for linked values, their feature's other columns.

    Equal columns would not do, since they are added at different places and may round differently.
    """
    if entry.inputs is None:
        return
    weight, is_cut, held = state[entry.key], entry.mask[0], entry.inputs[0]
    shift = (weight[:, is_cut] * held[is_cut]).sum(axis=1)
    if (others := _others(entry, cycle)) is not None and len(others):
        weight += (added := weight[:, is_cut] @ others.T)
        shift -= added @ held
    if entry.bias is not None:
        state[entry.bias] += shift
