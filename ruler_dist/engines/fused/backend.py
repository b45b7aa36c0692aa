"""The fused backend's Python side: it lays out the arrays and calls the kernels."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Array, Floats, Ints, Mask
from ruler_dist.domain.encoding import NOT_HOT
from ruler_dist.domain.task import margin, not_finite
from ruler_dist.engines.base import Differentiable, Learner
from ruler_dist.engines.fused import bounds, inference, learning
from ruler_dist.engines.fused.ascent import FusedAscentStep
from ruler_dist.engines.fused.network import PackedMLP
from ruler_dist.engines.fused.ranged import RangedSearch, ranges_of
from ruler_dist.engines.fused.tiles import TILE, aligned
from ruler_dist.engines.networks.mlp import MLP, Activation, State
from ruler_dist.engines.objectives import Adam, Batches, Objective
from ruler_dist.engines.spec import ModelSpec

A = TypeVar("A", bound=NDArray[Any])


class FusedBackend(Differentiable, Learner):
    ascent = FusedAscentStep()

    def __init__(
        self, spec: ModelSpec, mlp: MLP, activations: Sequence[tuple[Activation, float]] = ()
    ) -> None:
        """``activations`` has each hidden layer's, with its slope, where they are not all ReLUs."""
        super().__init__(spec)
        self._layers, self._narrow = mlp.layers, spec.narrow
        # The columns that vary go last, so that all variants of a row share the other sums.
        varying = self.variants.varying
        self._order = np.argsort(np.isin(spec.encoding.source, varying), kind="stable")
        self._encoding = spec.narrow_encoding.take(self._order)
        self._slots = [varying.index(s) for s in self._encoding.source.tolist() if s in varying]
        self._blocks, self._block_slots = self._varying_blocks()
        usual = [(Activation.RELU, 0.0)] * (len(mlp.layers) - 1)
        kinds, slopes = np.reshape(activations or usual, (-1, 2)).T
        widths = np.array(mlp.widths)
        offsets = np.cumsum([0, *((widths[:-1] + 1) * widths[1:])])
        levels = np.cumsum([0, *(widths * TILE)])
        self._net = PackedMLP(
            aligned(offsets[-1]),
            aligned(levels[-1]),
            widths,
            offsets,
            levels,
            kinds.astype(np.int64),
            slopes.astype(np.float32),
        )
        self._outputs = int(widths[-1])
        self._views = self._by_key(self._net.parameters)
        self._first = self._layers[0].weight

    def load(self, state: State) -> None:
        for key, view in self._views.items():
            view[...] = state[key][:, self._order] if key == self._first else state[key]

    def state(self) -> State:
        state = {key: view.copy() for key, view in self._views.items()}
        state[self._first][:, self._order] = self._views[self._first]
        return state

    def logits(self, rows: Floats) -> Floats:
        out = np.empty((self._outputs, _padded(rows)), np.float32)
        inference.logits(self._net, self._encoding, self._rows(rows), out.ravel())
        return out.T[: len(rows)]

    def variant_logits(self, rows: Floats, table: Floats) -> Floats:
        movable = np.ones((len(self._blocks), _padded(rows)), np.float32)
        if self.variants.links:
            movable[:, : len(rows)] = self.variants.movable(rows).T[self._block_slots]
        settings = self._settings(table, self._block_slots)
        out = np.empty((self._outputs, len(table), _padded(rows)), np.float32)
        inference.variant_logits(
            self._net,
            self._encoding,
            self._rows(rows),
            settings,
            self._blocks,
            movable,
            out.ravel(),
        )
        return out.transpose(1, 2, 0)[:, : len(rows)]

    def variant_predictions(self, rows: Floats, table: Floats) -> Array:
        return self._narrowly_decided(self.variant_logits(rows, table))

    def variant_outputs(self, rows: Floats, table: Floats) -> tuple[Array, Array]:
        logits = self.variant_logits(rows, table)
        return logits, self._narrowly_decided(logits)

    def shifted_predictions(self, rows: Floats, table: Floats) -> Array:
        sources = [self.variants.sensitive[slot] for slot in self._slots]
        ranges = np.array([self.domain.high[sources], self.domain.sizes[sources]], np.float32)
        steps = _frozen(table[:, self._slots].astype(np.float32))
        out = np.empty((self._outputs, len(table), _padded(rows)), np.float32)
        inference.shifted_logits(
            self._net, self._encoding, self._rows(rows), steps, ranges, out.ravel()
        )
        return self._narrowly_decided(out.transpose(1, 2, 0)[:, : len(rows)])

    def _narrowly_decided(self, logits: Floats) -> Array:
        """Two classes are told in a type that is narrow, and so quick to compare."""
        if logits.shape[-1] > 2 or self.task.is_regression:
            return self.decide(logits)
        chosen = np.empty(logits.shape[:-1], np.int8)
        if not inference.above(margin(logits).ravel(), np.float32(self.task.cut), chosen.ravel()):
            raise not_finite()
        return chosen

    def proven_predictions(self, rows: Floats) -> Ints:
        return self._proven(rows, self._prover)

    def own_idis(self, rows: Floats) -> tuple[Ints, Mask] | None:
        if self._ranged is None:
            return None
        # One proof for all of a row's variants is now up against ranges, which cost far less.
        prover = self._prover
        if prover is not None:
            prover = prover._replace(worthwhile=(len(self._slots) + 6) / self._ranged.passes)
        own = self._proven(rows, prover if prover and prover.worthwhile < 0.8 else None)
        found = np.zeros((len(self.variants.attribute_sets), len(rows)), np.bool_)
        undecided = np.flatnonzero(own < 0)
        rows = rows.take(undecided, axis=0)
        movable = self.variants.movable(rows).take(self._slots, axis=1)
        own[undecided], found[:, undecided] = self._ranged.find_idis(self._rows(rows), movable)
        return own, found

    def _proven(self, rows: Floats, prover: bounds.Prover | None) -> Ints:
        predictions: Ints = super().proven_predictions(rows)
        if prover is not None:
            bounds.prove(self._net, self._encoding, prover, self._rows(rows), predictions)
        return predictions

    def loss_gradient(self, rows: Floats, labels: Ints) -> tuple[Floats, Floats]:
        out = np.empty((self._outputs, _padded(rows)), np.float32)
        gradient = np.zeros(rows.shape, np.float32)
        inference.loss_gradient(
            self._net, self._encoding, self._rows(rows), _frozen(labels), out.ravel(), gradient
        )
        return out.T[: len(rows)], gradient

    def start_training(self, objective: Objective, adam: Adam, saved: State) -> None:
        self._losses = int(objective.instances), int(objective.originals)
        gradient, mean, square, trainable = (aligned(len(self._net.parameters)) for _ in range(4))
        flags = self._by_key(trainable)
        for view in flags.values():
            view[...] = 1
        for key, scales in adam.scales.items():
            flags[key][...] = scales[:, self._order] if key == self._first else scales
        steps, decay = np.zeros(1, np.int64), float(adam.weight_decay)
        self._adam = learning.Optimiser(gradient, mean, square, trainable, steps, decay)
        if saved and "mean" not in saved:  # The torch backend saved it.
            self._adam.steps[0] = saved["0.step"]
            for name, view, order in self._moments():
                view[...] = saved[name][..., order]
            return
        for name, array in saved.items():
            getattr(self._adam, name)[...] = array

    def optimiser_for_torch(self) -> State:
        saved = {name: view.take(np.argsort(order), -1) for name, view, order in self._moments()}
        steps = np.array(self._adam.steps[0], np.float32)
        return saved | {f"{index}.step": steps for index in range(len(self._views))}

    def _moments(self) -> Iterator[tuple[str, Floats, Ints]]:
        """Each of Adam's averages under torch's name, with the order of its columns here."""
        for name, flat in (("exp_avg", self._adam.mean), ("exp_avg_sq", self._adam.square)):
            for index, (key, view) in enumerate(self._by_key(flat).items()):
                order = self._order if key == self._first else np.arange(view.shape[-1])
                yield f"{index}.{name}", view, order

    def optimiser(self) -> State:
        return {name: getattr(self._adam, name).copy() for name in ("mean", "square", "steps")}

    def train(self, batches: Batches, rate: float) -> float:
        batches = Batches._make(map(_frozen, batches._replace(rows=self._narrow(batches.rows))))
        return learning.train(
            self._net, self._encoding, self._adam, self._losses, batches, float(rate)
        )

    def _rows(self, rows: Floats) -> Floats:
        return _frozen(self._narrow(rows))

    def _settings(self, table: Floats, slots: list[int]) -> Floats:
        return _frozen(self._narrow(table, self.variants.varying)[:, slots])

    def _varying_blocks(self) -> tuple[Ints, list[int]]:
        """Each varying feature's columns, as ``variant_logits`` takes them, and its slot."""
        blocks, slots, first = [], list[int](), self._encoding.width - len(self._slots)
        for slot, columns in itertools.groupby(self._slots):
            stop = first + len(list(columns))
            is_sparse = slot < len(self.variants.sensitive) and self._encoding.hot[first] != NOT_HOT
            blocks.append((first, stop, is_sparse))
            slots, first = [*slots, slot], stop
        return np.array(blocks, np.int64).reshape(-1, 3), slots

    def _encode_table(self, table: Floats) -> Floats:
        """The varying columns under each setting. NaN stands for a row's own value."""
        settings = self._settings(table, self._slots)
        inputs = inference.encode_settings(self._encoding, settings)
        return np.where(np.isnan(settings), settings, inputs)

    @property
    def _has_bounds(self) -> bool:
        return not (self.task.is_regression or self._net.activations.any())

    @cached_property
    def _prover(self) -> bounds.Prover | None:
        """None where a proof takes about as long as trying the variants."""
        # A proof costs a forward pass for each part of a form, and about two for the ReLUs.
        worthwhile = (len(self._slots) + 4) / (self.variants.combinations + 1)
        if worthwhile > 0.8 or not self._has_bounds:
            return None
        inputs = self._encode_table(self.variants.full_table)
        low, high = np.nanmin(inputs, axis=0), np.nanmax(inputs, axis=0)
        return bounds.Prover.of(self._net, low, high, self.task.cut, worthwhile)

    @cached_property
    def _ranged(self) -> RangedSearch | None:
        if not self._has_bounds:
            return None
        plan = ranges_of(self.variants, self._net, self._encoding, self._encode_table)
        return plan and RangedSearch(self._net, self._encoding, plan, self.task.cut)

    def _by_key(self, flat: Floats) -> State:
        """Views of a flat vector, by state dict key. A missing bias has a place but no key."""
        views = {}
        for layer, start in zip(self._layers, self._net.offsets, strict=False):
            bias = start + layer.outputs * layer.inputs
            views[layer.weight] = flat[start:bias].reshape(layer.outputs, layer.inputs)
            if layer.bias is not None:
                views[layer.bias] = flat[bias : bias + layer.outputs]
        return views


def _padded(rows: Floats) -> int:
    return -(-len(rows) // TILE) * TILE


def _frozen(array: A) -> A:
    """A contiguous, read-only view. Ray's arrays are read-only, and Numba compiles per kind."""
    view: Any = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view  # type: ignore[no-any-return]
