"""``predict``: a table of rows in, the same table with the model's answers out."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ruler_dist.config.schema import spell
from ruler_dist.data.reader import Reader
from ruler_dist.data.rows import Flaws
from ruler_dist.data.sources import Source
from ruler_dist.data.tables import write_table
from ruler_dist.errors import InputError
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure import flaws
from ruler_dist.measure.measurement import Notice
from ruler_dist.models.decision import log_probabilities
from ruler_dist.models.replica import Choice, Replica
from ruler_dist.progress import Progress


def predict(
    brief: Brief, location: str, output: Path, choice: Choice, progress: Progress
) -> tuple[int, list[Notice]]:
    """Write ``output``, and return its number of rows and the warnings."""
    output, source = brief.claim(output, location), brief.rows_to_predict(location)
    answers = Answers(brief, source, choice, progress)
    brief.filling(lambda: write_table(output, answers.schema, answers))
    return source.rows, answers.notices


class Answers:
    """The batches of a source, each with the model's answers added."""

    def __init__(self, brief: Brief, source: Source, choice: Choice, progress: Progress) -> None:
        brief.need_features(source)
        subject = Subject.load(brief, choice, progress)
        Reader(subject.blueprint.variants.domain).columns(source.schema, source.location)
        classes = subject.find_classes(brief, source, progress)
        self._brief, self._source, self._progress = brief, source, progress
        self._labels, self._flaws = pa.array(classes), Flaws()
        added = [
            pa.field("prediction", self._labels.type),
            *(pa.field(f"probability_{spell(label)}", pa.float64()) for label in classes),
        ]
        for field in added:
            if field.name in source.schema.names:
                raise InputError(
                    "bad_column",
                    f"{source.location} already has a column {field.name!r}. Rename or drop it.",
                )
        self.schema = pa.schema([*source.schema, *added], source.schema.metadata)
        self._replica = Replica(subject.blueprint)
        self._replica.engine.load(subject.state)

    @property
    def notices(self) -> list[Notice]:
        return list(flaws.notices(self._flaws))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        reader, self._flaws = self._brief.reader(), Counter()
        self._progress.stage("Predicting", len(self._source.shards))
        for shard in self._source.shards:
            for batch, origin in shard.batches(None):
                rows = reader.read(batch, origin)
                self._flaws += rows.flaws
                logits = self._replica.engine.logits(rows.features)
                own = self._brief.box is not None
                decided = (
                    self._replica.predict(rows.features) if own else self._replica.decide(logits)
                )
                answers = self._labels.take(decided)
                probabilities = np.exp(log_probabilities(logits)).T
                yield pa.record_batch([*batch.columns, answers, *probabilities], schema=self.schema)
            self._progress.advance()
