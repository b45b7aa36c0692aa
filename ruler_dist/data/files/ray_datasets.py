"""A Ray Dataset's blocks, which stay in the object store until a worker reads them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ruler_dist.core.errors import InputError
from ruler_dist.data.files import schemas


def is_ray_dataset(table: object) -> bool:
    return "ray.data" in sys.modules and isinstance(table, sys.modules["ray.data"].Dataset)


@dataclass(frozen=True)
class Block:
    """It is read as one of Arrow's fragments is."""

    reference: Any
    rows: int

    def to_batches(
        self, schema: pa.Schema, columns: list[str] | None, batch_size: int, **_: object
    ) -> Iterator[pa.RecordBatch]:
        import ray

        table = _as_table(ray.get(self.reference))
        fields = [schema.field(name) for name in columns or schema.names]
        arrays = [
            table[each.name].cast(each.type)
            if each.name in table.column_names
            else pa.nulls(len(table), each.type)
            for each in fields
        ]
        chosen = pa.table(arrays, schema=pa.schema(fields, schema.metadata))
        for start in range(0, len(table), batch_size):
            yield from chosen.slice(start, batch_size).combine_chunks().to_batches()


def blocks_of(dataset: Any, name: str) -> tuple[list[Block], pa.Schema]:
    """Run the dataset's plan once, and keep its rows in their order."""
    import ray

    if not ray.is_initialized():
        raise InputError("no_cluster", f"{name} is a Ray Dataset, so call ray.init first.")
    # A copy has a context of its own, so the user's is left as it is.
    ordered = type(dataset).copy(dataset, _deep_copy=True)
    ordered.context.execution_options.preserve_order = True
    references = ordered.materialize().to_arrow_refs()
    described = ray.get([*map(ray.remote(_describe).options(num_cpus=0).remote, references)])
    filled = [(ref, *each) for ref, each in zip(references, described, strict=True) if each[0]]
    if not filled:
        raise InputError("no_rows", f"{name} has no rows.")
    schema = schemas.common_schema((schema for _, _, schema in filled), name)
    return [Block(reference, rows) for reference, rows, _ in filled], schema


def _describe(block: Any) -> tuple[int, pa.Schema]:
    table = _as_table(block)
    return len(table), table.schema


def _as_table(block: Any) -> pa.Table:
    return block if isinstance(block, pa.Table) else schemas.from_frame(block)
