"""Training rows that are streamed, in every layout."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ruler_dist.config.files import load_config
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.data import shards, splits
from ruler_dist.data.partitions import Spool
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.repair.plan import plan_repair
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.loop import TrainingData
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources
from tests.cases import QUICK, loans_table

ROWS = 20_000
LAYOUTS = {
    "one row group": [ROWS],
    "many small files": [20] * 1000,
    "uneven and empty files": [0, 1, 15_000, 0, 3, 4996, 0],
}


def write(folder, sizes):
    """Sorted by label, with an income that tells each row from the others."""
    table = loans_table(ROWS).sort_by("approved")
    table = table.set_column(3, "income", pa.array(np.arange(ROWS) / 256))
    folder.mkdir()
    (folder / "00.parquet").touch()
    for number, (size, stop) in enumerate(zip(sizes, np.cumsum(sizes), strict=True)):
        pq.write_table(table.slice(stop - size, size), folder / f"{number:04}.parquet")
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_row_comes_once_an_epoch_and_blocks_are_mixed(loans, tmp_path, layout, monkeypatch):
    for module in (shards, splits):
        monkeypatch.setattr(module, "LONG_SHARD", 3000)
    held = str(tmp_path / "loans.parquet")
    settings = {
        "data.train": write(tmp_path / "rows", LAYOUTS[layout]),
        "data.validation": held,
        "data.test": held,
        "repair.stream": True,
        "repair.block_rows": 1024,
    }
    pool = WorkerPool(
        Generator, Resources(0, "cpu"), Progress(), uses_gpus=False, trainers=1
    ).__enter__()
    plan = plan_repair(JobContext.of(load_config(loans, settings)), pool, Progress())
    partitions = plan.data.training(plan.config.repair)
    schedule = TrainingData(pool, partitions).schedule(plan.config.repair)
    spools, orders = [*map(Spool, partitions)], []
    for epoch in (0, 1):
        rounds = [each for each in schedule.rounds() if each.epoch == epoch]
        numbers = [block.number for each in rounds for block in each.blocks]
        blocks = [spools[n % len(spools)].block(Stream(epoch), n) for n in numbers]
        orders.append(np.concatenate([block.features[:, 2] * 256 for block in blocks]))
        assert np.array_equal(np.sort(orders[-1]), np.arange(ROWS))
        assert all(0.2 < block.labels.mean() < 0.8 for block in blocks)
    assert np.mean(orders[0] == orders[1]) < 0.01


@pytest.mark.slow
def test_streaming_sorted_rows_learns_as_well_as_holding_them(cli, loans, tmp_path):
    pq.write_table(loans_table(ROWS).sort_by("approved"), tmp_path / "loans.parquet", 2000)
    held, streamed = (
        cli("repair", loans, *QUICK, f"--set=repair.stream={streams}", "--json").json
        for streams in ("false", "true")
    )
    assert streamed["rows"] == held["rows"]
    assert streamed["after"]["accuracy"] == pytest.approx(held["after"]["accuracy"], abs=0.015)


def test_a_corrupt_page_is_one_error_that_names_the_file(cli, loans, tmp_path):
    folder = write(tmp_path / "rows", [ROWS // 2] * 2)
    with (tmp_path / "rows" / "0001.parquet").open("r+b") as file:
        file.seek(100)
        file.write(b"\xff" * 100_000)
    outcome = cli("repair", loans, *QUICK, f"--set=data.train={folder}", "--json")
    assert (outcome.status, outcome.json["error"]["code"]) == (2, "bad_file")
    assert "0001.parquet" in outcome.json["error"]["message"]
