"""``predict``: a table of rows in, the same table with the model's answers out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.errors import InputError
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.spelling import spell
from ruler_dist.data.files.writing import write_table
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.domain.decoding import predictions_of
from ruler_dist.domain.rows import Flaws
from ruler_dist.engines.placement import BackendOptions
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.features import resolve_features
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.measure import flaws


def predict(
    context: JobContext, location: str, output: Path, options: BackendOptions, progress: Progress
) -> tuple[int, list[Notice]]:
    """Write ``output``, and return its number of rows and the warnings."""
    output, source = context.claim(output, location), context.rows_to_predict(location)
    predictions = Predictions(context, source, options, progress)
    write_table(output, predictions.schema, predictions)
    return source.rows, predictions.notices


class Predictions:
    """The batches of a source, each with the model's answers added."""

    def __init__(
        self, context: JobContext, source: Source, options: BackendOptions, progress: Progress
    ) -> None:
        context = resolve_features(context, source)
        loaded = LoadedModel.load(
            context, options, progress, Selection(source) if source.rows else None
        )
        self._reader = replace(context.reader(), inputs_only=True)
        self._reader.columns(source.schema, source.location)
        classes = loaded.find_classes(context, source, progress)
        self._source, self._progress = source, progress
        self._classes, self._flaws = classes, Flaws()
        added = [
            pa.field("prediction", predictions_of(classes, np.empty(0, np.int64)).type),
            *(pa.field(f"probability_{spell(label)}", pa.float64()) for label in classes),
        ]
        self.schema = pa.schema([*source.schema, *added], source.schema.metadata)
        self._replica = loaded.replica()

    @property
    def notices(self) -> list[Notice]:
        return list(flaws.notices(self._flaws, self._source.rows))

    def outputs(self) -> Iterator[tuple[pa.RecordBatch, Floats, Ints]]:
        """Each batch, with its logits and its predictions."""
        reader, self._flaws = self._reader, Counter()
        cells = None if reader.layout is None else reader.layout.of(self._source)
        self._progress.stage("Predicting", len(self._source.shards))
        for shard in self._source.shards:
            for batch, origin in shard.batches(None):
                rows = reader.read(batch, origin)
                if cells is not None:
                    start = shard.first_in_source + origin.first_row - shard.start.first_row
                    rows = cells.attach(rows, batch, start)
                self._flaws += rows.flaws
                yield batch, *self._replica.outputs(rows.features)
            self._progress.advance()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for name in self.schema.names[len(self._source.schema) :]:
            if name in self._source.schema.names:
                raise InputError(
                    "bad_column",
                    f"{self._source.location} already has a column {name!r}. Rename or drop it.",
                )
        for batch, logits, predicted in self.outputs():
            scores = self._replica.task.scores(logits).T[: len(self._classes)]
            added = predictions_of(self._classes, predicted), *scores
            yield pa.record_batch([*batch.columns, *added], schema=self.schema)
