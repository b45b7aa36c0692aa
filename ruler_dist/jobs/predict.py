"""``predict``: a table of rows in, the same table with the model's answers out."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ruler_dist.config.schema import Config, spell
from ruler_dist.data.rows import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.tables import write_table
from ruler_dist.errors import InputError
from ruler_dist.jobs.subject import Subject
from ruler_dist.models.decision import log_probabilities
from ruler_dist.models.engine import Placement
from ruler_dist.models.replica import Replica
from ruler_dist.progress import Progress


def predict(
    config: Config, location: str, output: Path, placement: Placement, progress: Progress
) -> int:
    """Write ``output``, and return its number of rows."""
    subject = Subject.load(config, placement, progress)
    source = Source(location)
    reader = Reader(subject.blueprint.variants.domain)
    reader.check_schema(source.schema, location)
    if output.resolve() in {Path(shard.fragment.path).resolve() for shard in source.shards}:
        raise InputError("usage", f"{output} is also the input. Choose another --output.")
    classes = subject.find_classes(config, source, progress)
    labels = pa.array(classes)
    added = [
        pa.field("prediction", labels.type),
        *(pa.field(f"probability_{spell(label)}", pa.float64()) for label in classes),
    ]
    for field in added:
        if field.name in source.schema.names:
            raise InputError(
                "bad_column", f"{location} already has a column {field.name!r}. Rename or drop it."
            )
    schema = pa.schema([*source.schema, *added], source.schema.metadata)
    replica = Replica(subject.blueprint)
    replica.engine.load(subject.state)

    def answered() -> Iterator[pa.RecordBatch]:
        for shard in source.shards:
            for batch, origin in shard.batches(None):
                logits = replica.engine.logits(reader.read(batch, origin).features)
                answers = labels.take(replica.decide(logits))
                probabilities = np.exp(log_probabilities(logits)).T
                yield pa.record_batch([*batch.columns, answers, *probabilities], schema=schema)
            progress.advance()

    progress.stage("Predicting", len(source.shards))
    write_table(output, schema, answered())
    return source.rows
