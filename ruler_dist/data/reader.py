"""From Arrow record batches to rows. Each flaw in a cell is either counted or refused."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ruler_dist.config.images import Image
from ruler_dist.config.schema import ROW, Value
from ruler_dist.core.arrays import Doubles, Mask
from ruler_dist.core.errors import InputError, suggest
from ruler_dist.core.spelling import spell
from ruler_dist.data import cells
from ruler_dist.data.cells import Origin
from ruler_dist.data.layout import Layout
from ruler_dist.data.slices import Slicing
from ruler_dist.domain.axes import ABSENT, Axis, Domain, Lookup
from ruler_dist.domain.fills import MISSING
from ruler_dist.domain.rows import UNLABELLED, Flaw, Flaws, Rows

_UNKNOWN = -1.0
# Probabilities are often saved with two decimals, so each may be off by half a hundredth.
_ROUNDING = 0.005
# However many the groups, a sum that is further from one is a mistake in the data.
_MOST_ROUNDING = 0.03
_FLOAT_ERROR = 1e-6


class LogColumns(NamedTuple):
    """Without a ``decision``, the second class is chosen where the score is over the threshold."""

    decision: str | None
    score: str | None
    threshold: float


@dataclass(frozen=True)
class Reader:
    """A missing value or an unseen category takes the feature's fill; a number stays as it is.

    A ``strict`` reader refuses values outside the domain instead. With ``gaps``, a feature that
    has no fill gets NaN. With ``labelled_only``, rows without a label are set aside.
    An ``exact`` reader refuses a number that a row would round. Without ``classes``, the
    label is a number. With an ``exposure``, it becomes a rate, and the exposure weights its row.
    Rows tell which of their ``sensitive`` values took a fill, and have the probabilities of those
    that are estimated. With ``inputs_only``, a feature that the model is not given needs no column.
    """

    domain: Domain
    label: str | None = None
    classes: tuple[Value, ...] = ()
    strict: bool = False
    gaps: bool = False
    labelled_only: bool = False
    exact: bool = False
    weight: str | None = None
    exposure: str | None = None
    sensitive: tuple[str, ...] = ()
    inputs_only: bool = False
    #: The columns of a model that takes a frame. A row then ends in its index in the batch.
    layout: Layout | None = None
    log: LogColumns | None = None
    slicing: Slicing | None = None

    def columns(self, schema: pa.Schema, source: str) -> dict[str, str]:
        """The schema's name for each column that is read, by the config's name for it."""
        if self.domain.image is not None:
            names = [self.domain.image.name]
        else:
            axes = filter(self._is_read, self.domain.axes)
            names = [name for axis in axes for name in axis.feature.columns or [axis.name]]
        names += [name for axis in self._estimated for name in axis.feature.chances or ()]
        if self.log is not None:
            names += filter(None, (self.log.decision, self.log.score))
        if self.slicing is not None:
            names.append(self.slicing.column)
        labels = filter(None, (self.label, self.weight, self.exposure))
        return {name: cells.find_column(schema, name, source) for name in [*names, *labels]}

    def read(self, batch: pa.RecordBatch, origin: Origin, keep: Mask | None = None) -> Rows:
        """The rows of a batch, or those that ``keep`` marks."""
        names = self.columns(batch.schema, origin.file)
        columns = {name: batch.column(own) for name, own in names.items()}
        reading = _Reading(self, origin, np.ones(len(batch), np.bool_) if keep is None else keep)
        labels: NDArray[Any] = np.full(len(batch), UNLABELLED if self.classes else np.nan)
        if self.label is not None and not self.classes:
            labels = reading.labels(columns[self.label], self.label)
        elif self.label is not None:
            found = reading.labels(columns[self.label], self.label)
            labels = np.nan_to_num(found, nan=UNLABELLED).astype(np.int64)
        features = np.empty((len(batch), len(self.domain.axes)), self.domain.dtype)
        if (image := self.domain.image) is not None:
            features[:] = reading.pixels(columns[image.name], image)
        for index, axis in enumerate(self.domain.axes if image is None else ()):
            if axis.name == ROW:
                values = np.arange(len(batch), dtype=float) * (self.layout is not None)
            elif not self._is_read(axis):
                values = axis.at(np.zeros(1))
            elif axis.feature.columns is not None:
                values = reading.one_hot([columns[name] for name in axis.feature.columns], axis)
            elif axis.categories is not None:
                values = reading.category(columns[axis.name], axis, axis.categories)
            else:
                values = reading.number(columns[axis.name], axis)
            with np.errstate(over="ignore"):
                features[:, index] = values
        kept = slice(None) if reading.keep.all() else reading.keep
        weights = None
        if self.weight is not None:
            weights = reading.weights(columns[self.weight], self.weight)[kept]
        if self.exposure is not None:
            exposure = reading.weights(columns[self.exposure], self.exposure)
            # A row without exposure has no weight, so its rate need only be a number.
            labels = labels / np.where(exposure > 0, exposure, np.inf)
            weights = exposure[kept] if weights is None else weights * exposure[kept]
        unknown = reading.unknown[kept] if self.sensitive else None
        each = [
            reading.probabilities(columns, axis.feature.chances or ()) for axis in self._estimated
        ]
        probabilities = np.hstack(each)[kept] if each else None
        decisions = scores = slices = None
        if self.log is not None:
            decisions, scores = reading.decisions(columns, self.log)
        if self.slicing is not None:
            slices = self.slicing.read(columns[self.slicing.column], origin)[kept]
        return Rows(
            features[kept],
            labels[kept],
            reading.flaws,
            weights,
            unknown=unknown,
            probabilities=probabilities,
            decisions=decisions,
            scores=scores,
            slices=slices,
        )

    @property
    def _estimated(self) -> list[Axis]:
        """The attributes whose probabilities are read, in the order of the features."""
        axes = [] if self.inputs_only else self.domain.axes
        return [axis for axis in axes if axis.is_estimated and axis.name in self.sensitive]

    def _is_read(self, axis: Axis) -> bool:
        """Whether a feature's values come from the table."""
        if axis.name == ROW or axis.is_estimated:
            return False
        return not (self.inputs_only and axis.feature.input is False)


class _Reading:
    """One batch on its way. Only the rows that ``keep`` marks are counted or refused."""

    def __init__(self, reader: Reader, origin: Origin, keep: Mask) -> None:
        self.keep = keep
        self.flaws: Flaws = Counter()
        self.unknown = np.zeros((len(keep), len(reader.sensitive)), np.bool_)
        self._reader = reader
        self._origin = origin

    def labels(self, column: pa.Array, name: str) -> Doubles:
        classes = Lookup(self._reader.classes)
        if self._reader.classes:
            indices = self._indices(column, classes)
            self._refuse_unknown(indices, column, name, classes, "data.classes")
        else:
            indices = cells.numbers(column, name, self._origin)
            if (row := self._first(np.abs(indices) > 1e38)) is not None:
                self._origin.refuse("out_of_range", row, name, "is too large for a model.")
        self._count("missing_label", name, np.isnan(indices))
        if self._reader.labelled_only:
            self.keep = self.keep & ~np.isnan(indices)
        return indices

    def decisions(
        self, columns: dict[str, pa.Array], log: LogColumns
    ) -> tuple[NDArray[Any], Doubles | None]:
        """What a log decided for every row, and any scores."""
        scores = None if log.score is None else self._scores(columns[log.score], log.score)
        if log.decision is not None:
            return self._decided(columns[log.decision], log.decision), scores
        assert log.score is not None
        assert scores is not None
        # A float32 score of 0.3 equals a threshold of 0.3, as it does in NumPy.
        is_narrow = pa.types.is_float32(columns[log.score].type)
        threshold = float(np.float32(log.threshold)) if is_narrow else log.threshold
        return np.greater(scores, threshold).astype(np.int64), scores

    def _decided(self, column: pa.Array, name: str) -> NDArray[Any]:
        classes = self._reader.classes
        if not classes:
            decided = cells.numbers(column, name, self._origin)
        else:
            # A comparison gives true and false, where labels are often 1 and 0.
            if pa.types.is_boolean(column.type) and {*map(spell, classes)} == {"0", "1"}:
                column = column.cast(pa.int8())
            elif pa.types.is_integer(column.type) and isinstance(classes[0], bool):
                classes = tuple(map(int, classes))
            decided = self._indices(column, Lookup(classes))
            if (row := self._first(decided == _UNKNOWN)) is not None:
                problem = (
                    f"is {spell(column[row].as_py())!r}, which is none of the classes: "
                    f"{', '.join(map(spell, classes[:20]))}. Spell decisions as the labels or "
                    "data.classes do, and leave out rows that were not decided."
                )
                self._origin.refuse("out_of_range", row, name, problem)
        if (row := self._first(~np.isfinite(decided))) is not None:
            problem = "holds no decision. Leave out the rows that were not decided."
            self._origin.refuse("missing_value", row, name, problem)
        return decided.astype(np.int64) if classes else decided

    def _scores(self, column: pa.Array, name: str) -> Doubles:
        scores = cells.numbers(column, name, self._origin)
        if (row := self._first(~((scores >= 0) & (scores <= 1)))) is not None:
            shown = "empty" if np.isnan(scores[row]) else f"{scores[row]:.15g}"
            problem = (
                f"is {shown}, and a score must be a probability, from 0 to 1. With other scores, "
                "give data.decision alone."
            )
            self._origin.refuse("out_of_range", row, name, problem)
        return scores

    def weights(self, column: pa.Array, name: str) -> Doubles:
        weights = cells.numbers(column, name, self._origin)
        if (row := self._first(~((weights >= 0) & (weights < 1e38)))) is not None:
            problem = f"is {column[row]}, and a weight must be a number from 0 up."
            self._origin.refuse("out_of_range", row, name, problem)
        return weights

    def probabilities(self, columns: dict[str, pa.Array], names: tuple[str, ...]) -> Doubles:
        """(rows, groups), summing to one. A row in which all are missing gets zeros."""
        probabilities = np.column_stack([cells.numbers(columns[n], n, self._origin) for n in names])
        is_given = ~np.isnan(probabilities).all(axis=1)
        for name, own in zip(names, probabilities.T, strict=True):
            is_chance = (own >= -_FLOAT_ERROR) & (own <= 1 + _FLOAT_ERROR)
            if (row := self._first(is_given & ~is_chance)) is not None:
                shown = "missing" if np.isnan(own[row]) else f"{own[row]:g}"
                problem = f"is {shown}, and a chance must be a number from 0 to 1."
                self._origin.refuse("out_of_range", row, name, problem)
        probabilities = np.clip(probabilities, 0, 1)
        sums = probabilities.sum(axis=1)
        slack = min(_ROUNDING * len(names), _MOST_ROUNDING) + _FLOAT_ERROR
        if (row := self._first(is_given & (abs(sums - 1) > slack))) is not None:
            raise InputError(
                "out_of_range",
                f"{self._origin.locate(row)}: the chances in {', '.join(map(repr, names))} sum to "
                f"{sums[row]:.4g}, not to 1. List every group in data.probabilities, or add a "
                "column for the rest.",
            )
        is_usable = (is_given & self.keep)[:, None]
        return np.where(is_usable, probabilities, 0) / np.where(is_usable, sums[:, None], 1)

    def number(self, column: pa.Array, axis: Axis) -> Doubles:
        values = cells.numbers(column, axis.name, self._origin)
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        # Compared as the model sees them, so a float32 column may hold a bound such as 0.1.
        seen = values if axis.whole or axis.needs_double else narrow
        if (
            self._reader.exact
            and (row := self._first(cells.are_rounded(column, values))) is not None
        ):
            problem = (
                f"is {column[row]}, which has too many digits to reach the model as it is. "
                "Declare the column as a category, or leave it out."
            )
            self._origin.refuse("out_of_range", row, axis.name, problem)
        outside = (seen < axis.low) | (seen > axis.high)
        broken = (values > np.floor(values)) & axis.whole
        if (row := self._first(outside if self._reader.strict else np.isinf(narrow))) is not None:
            problem = (
                f"is {column[row]}, outside its declared range {axis.low} to {axis.high}. "
                f"Correct the row, or widen features.{axis.name}."
            )
            self._origin.refuse("out_of_range", row, axis.name, problem)
        if self._reader.strict and (row := self._first(broken)) is not None:
            problem = f'is {column[row]}, not whole. Correct the row, or declare type = "real".'
            self._origin.refuse("out_of_range", row, axis.name, problem)
        self._count("out_of_range", axis.name, outside | broken)
        if outside.any() or broken.any():
            # No variant has a sensitive value outside the range, so any such value matters.
            width = 0 if axis.name in self._reader.sensitive else axis.high - axis.low
            is_far = (seen < axis.low - width) | (seen > axis.high + width)
            self._count("far_out", axis.name, is_far | broken)
        if axis.may_be_absent and self._reader.domain.is_double:
            return np.where(np.isnan(values), ABSENT, values)
        return self._filled(values, np.isnan(values), "missing_value", axis)

    def pixels(self, column: pa.Array, image: Image) -> NDArray[Any]:
        """Shape (rows, pixels)."""
        name, low, high = image.name, image.feature.min, image.feature.max
        if (shape := tuple(getattr(column.type, "shape", ()))) != image.shape:
            problem = f"has shape {list(shape)}, and features.{name} has {list(image.shape)}."
            self._origin.refuse("bad_column", 0, name, problem)
        if column.null_count:
            self._origin.refuse(
                "missing_value", column.is_null().index(True).as_py(), name, "is empty."
            )
        pixels = np.asarray(column.to_numpy_ndarray()).reshape(len(column), -1)
        least, most = pixels.min(axis=1), pixels.max(axis=1)
        if (row := self._first(~np.isfinite(least) | ~np.isfinite(most))) is not None:
            self._origin.refuse("missing_value", row, name, "has a pixel that is no number.")
        outside = (least < np.float32(low)) | (most > np.float32(high))
        if self._reader.strict and (row := self._first(outside)) is not None:
            problem = (
                f"has pixels from {least[row]:g} to {most[row]:g}, outside its declared range "
                f"{low} to {high}. Scale the images, or widen features.{name}."
            )
            self._origin.refuse("out_of_range", row, name, problem)
        self._count("out_of_range", name, outside)
        return pixels

    def category(self, column: pa.Array, axis: Axis, lookup: Lookup) -> Doubles:
        indices = self._indices(column, lookup)
        if axis.other is not None:
            if self._reader.layout is None:  # A frame keeps the cell as it is.
                self._count("pooled", axis.name, indices == _UNKNOWN)
            indices = np.where(indices == _UNKNOWN, axis.other, indices)
        if self._reader.strict:
            self._refuse_unknown(indices, column, axis.name, lookup, f"features.{axis.name}.values")
        indices = self._filled(indices, np.isnan(indices), "missing_value", axis)
        return self._filled(indices, indices == _UNKNOWN, "unseen_category", axis)

    def one_hot(self, columns: list[pa.Array], axis: Axis) -> Doubles:
        names = axis.feature.columns or ()
        hot = np.nan_to_num(
            [cells.numbers(c, name, self._origin) for c, name in zip(columns, names, strict=True)]
        )
        if (row := self._first(~np.isin(hot, (0, 1)).all(0) | (hot.sum(0) > 1))) is not None:
            problem = f"is not one-hot: of {', '.join(names)}, one may be 1 and the rest must be 0."
            self._origin.refuse("out_of_range", row, axis.name, problem)
        indices = axis.stored_indices
        otherwise = min({*range(len(axis.feature.values or ()))} - {*indices}, default=np.nan)
        values = np.where(hot.any(0), np.array(indices)[hot.argmax(0)], otherwise).astype(float)
        return self._filled(values, np.isnan(values), "missing_value", axis)

    def _indices(self, column: pa.Array, lookup: Lookup) -> Doubles:
        """Each cell's index in a list of values: NaN for a blank, _UNKNOWN for another."""
        values, indices = cells.coded(column)

        def index_of(value: object) -> float:
            found = None if value is None or value != value else lookup.find(value)
            otherwise = np.nan if self._origin.is_blank(value) else _UNKNOWN
            return otherwise if found is None else found

        return np.array([index_of(value) for value in values], np.float64)[indices]

    def _refuse_unknown(
        self, indices: Doubles, column: pa.Array, name: str, lookup: Lookup, key: str
    ) -> None:
        if (row := self._first(indices == _UNKNOWN)) is not None:
            text = spell(column[row].as_py())
            problem = f"is {text!r}, which is not in {key}. {suggest(text, lookup.places)}"
            self._origin.refuse("out_of_range", row, name, problem)

    def _filled(self, values: Doubles, which: Mask, flaw: Flaw, axis: Axis) -> Doubles:
        if (row := self._first(which)) is None:
            return values
        if axis.fill is None and not self._reader.gaps:
            problem = "no value" if flaw == "missing_value" else "an undeclared value"
            raise InputError(
                "missing_value" if flaw == "missing_value" else "out_of_range",
                f"{self._origin.locate(row)}: column {axis.name!r} has {problem}. Set "
                f"features.{axis.name}.fill to what the model should get instead.",
            )
        # A frame's empty cell stays empty: the domain only has a name for it.
        is_kept = self._reader.layout is not None and axis.feature.fill == MISSING
        if not (is_kept and flaw == "missing_value"):
            self._count(flaw, axis.name, which)
        if axis.name in self._reader.sensitive:
            self.unknown[:, self._reader.sensitive.index(axis.name)] |= which
        return np.where(which, np.nan if axis.fill is None else axis.fill, values)

    def _first(self, which: Mask) -> int | None:
        which = which & self.keep
        return int(which.argmax()) if which.any() else None

    def _count(self, flaw: Flaw, name: str, which: Mask) -> None:
        if count := int(np.count_nonzero(which & self.keep)):
            self.flaws[flaw, name] += count
