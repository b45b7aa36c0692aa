"""Answering a user's calls with a wrapper: in their process, with no job and no files."""

import itertools
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ruler_dist.config.schema import ROW, Config, Csv
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.data.cells import Notation, Origin
from ruler_dist.data.files.schemas import from_frame
from ruler_dist.data.frames.building import Frames
from ruler_dist.data.frames.typed_columns import typed_like
from ruler_dist.data.layout import columns_taken, held_frame, match_columns
from ruler_dist.data.reader import Reader
from ruler_dist.domain.axes import ABSENT, Domain
from ruler_dist.domain.fills import MISSING
from ruler_dist.domain.real_rows import Cells, numbered
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.placement import BackendOptions, build_replica, spec_of
from ruler_dist.engines.torch_settings import callers_settings
from ruler_dist.models.base import Binding, Given
from ruler_dist.models.kinds import open_model
from ruler_dist.models.wrapper.model import NeutralModel
from ruler_dist.models.wrapper.score import Averaging

# A call's rows are numbered below zero, apart from those of any job in this process.
_CALLS = 1 << 20
_ROWS_PER_CALL = 1 << 32
_calls = itertools.count()


@dataclass(frozen=True)
class _Bound:
    """What serves frames of one ``shape``: their container, columns and dtypes.

    ``names`` has the frame's label for each of the model's columns, and ``read`` that for each
    column of the features at ``indices``.
    """

    shape: tuple[Any, ...]
    replica: Predictor
    names: dict[str, Any]
    read: dict[str, Any]
    indices: list[int]
    reader: Reader


class Server:
    def __init__(self, model: object, prepare: Any, config: Config, averaging: Averaging) -> None:
        inner = open_model(Given(model, config, prepare=prepare))
        self._model = NeutralModel(inner, averaging)
        self._config = numbered(config) if inner.takes == "frame" else config
        self._variants = Variants(self._config, double=True)
        self._averaged = averaging.variants(self._variants.domain)
        self._origin = Origin("The rows", 0, frame_notation(config, averaging))
        self._has_correction = averaging.correction is not None
        self._threads: Any = nullcontext if prepare is None else callers_settings
        self._bound: _Bound | None = None

    def predict(self, table: Any) -> Any:
        """Each row's class, by its index, or its amount."""
        if not len(table):
            return np.empty(0, np.int64 if self._config.data.classes else np.float64)
        with self._threads():
            replica, rows, _cells = self._rows(table)
            return replica.predict(rows)

    def logits(self, table: Any) -> Any:
        if not len(table):
            return np.empty((0, len(self._config.data.classes or ())))
        with self._threads():
            replica, rows, _cells = self._rows(table)
            return replica.logits(rows)

    def _rows(self, table: Any) -> tuple[Predictor, Floats, Cells | None]:
        """The replica finds the cells only while the caller holds them."""
        if isinstance(table, list | tuple):
            table = np.asarray(table)
        frame = held_frame(table)
        if frame is None:
            frame = pa.table(table).to_pandas()
        shape = type(table), tuple(frame.columns), tuple(frame.dtypes)
        bound = self._bound
        if bound is None or bound.shape != shape:
            bound = self._bound = self._bind(shape, table, frame)
        rows = np.tile(self._variants.domain.low, (len(frame), 1))
        if bound.indices:
            rows[:, bound.indices] = _read(
                bound, frame, self._origin, passes=self._model.takes == "frame"
            )
        if self._model.takes != "frame":
            return bound.replica, rows, None
        rows[:, -1] = -1 - next(_calls) % _CALLS * _ROWS_PER_CALL - np.arange(len(frame))
        return bound.replica, rows, Cells(_columns(frame, bound.names), rows)

    def _bind(self, shape: tuple[Any, ...], table: Any, frame: Any) -> _Bound:
        config, variants, model = self._config, self._variants, self._model
        axes = [axis for axis in variants.domain.axes if axis.name != ROW]
        every = [name for axis in axes for name in axis.feature.columns or [axis.name]]
        columns = columns_taken(config, model.columns)
        labels = list(frame.columns)
        if isinstance(table, np.ndarray) and len(labels) == len(columns):
            names = dict(zip(columns, labels, strict=True))
            held = {own: names[name] for own, name in match_columns(every, columns).items()}
        else:
            names, held = match_columns(columns, labels), match_columns(every, labels)
        frames = None
        if model.takes == "frame":
            typed = {
                name: typed_like(axis.feature, frame[held[name]])
                for axis in axes
                for name in axis.feature.columns or [axis.name]
                if name in held
            }
            frames = Frames.of(variants, columns, names, typed, table, stated=model.columns)
            frames = replace(frames, donors=_columns(frame, names)[frames.passed][:1].copy())
        indices = self._indices_to_read(held, frames)
        features = {axes[index].name: axes[index].feature for index in indices}
        read = {n: held[n] for key, each in features.items() for n in each.columns or [key]}
        model = model.bind(Binding.bare(config, variants, frames))
        spec = spec_of(config, model.architecture, BackendOptions("torch", "cpu"), double=True)
        replica = build_replica(replace(spec, around=model.around))
        replica.load(model.state)
        reader = Reader(Domain(features, double=True), gaps=frames is not None)
        return _Bound(shape, replica, names, read, indices, reader)

    def _indices_to_read(self, held: dict[str, Any], frames: Frames | None) -> list[int]:
        """The features that the wrapper itself needs. The model gets the others as they are."""
        variants, indices = self._averaged, []
        taken = set() if frames is None else {index for index, _ in frames.features.values()}
        for index, axis in enumerate(variants.domain.axes):
            if index in variants.sensitive or axis.feature.input is False:
                continue
            is_filled = axis.feature.fill not in (None, MISSING)
            is_needed = frames is None or self._has_correction or is_filled
            is_needed |= index in variants.varying
            lacking = [name for name in axis.feature.columns or [axis.name] if name not in held]
            if lacking and (is_needed or index in taken):
                raise InputError("missing_column", f"The rows have no column {lacking[0]!r}.")
            if is_needed:
                indices.append(index)
        return indices


def frame_notation(config: Config, averaging: Averaging) -> Notation:
    """A model that got a CSV file's marks for no value as text gets them so in a frame too."""
    if not averaging.cells:
        return Notation()
    return Notation.with_blanks((config.data.csv or Csv()).missing)


def _read(bound: _Bound, frame: Any, origin: Origin, *, passes: bool) -> Floats:
    """Some features. Where the model gets the cells themselves, none is refused as unknown."""
    batch = from_frame(_columns(frame, bound.read)).combine_chunks().to_batches()[0]
    features = bound.reader.read(batch, origin).features
    if passes:
        domain = bound.reader.domain
        unknown = np.where(domain.is_number, ABSENT, domain.high + 1)
        features = np.where(np.isnan(features), unknown, features)
    return features


def _columns(frame: pd.DataFrame, names: dict[str, Any]) -> Any:
    """Some columns of a frame, in this order and under these names."""
    labels = list(names.values())
    if list(frame.columns) != labels:
        frame = frame[labels]
    return frame if list(names) == labels else frame.set_axis(list(names), axis=1)
