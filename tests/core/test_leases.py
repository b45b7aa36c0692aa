"""One command at a time in a store's folder. A ``file://`` URI stands in for the store."""

import os
import time

import pytest

from ruler_dist.core import leases
from ruler_dist.core.errors import InputError, RunError
from ruler_dist.core.storage import lost_folders
from ruler_dist.runs.ownership import claim_estimate, claim_run


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(leases, "_RENEWAL_SECONDS", 0.02)


def test_a_second_command_is_refused_until_the_first_ends(tmp_path):
    with claim_run(tmp_path.as_uri()):
        for claim in (claim_run, claim_estimate):
            with pytest.raises(InputError, match="in use"), claim(tmp_path.as_uri(), resume=True):
                pass
    assert not list(tmp_path.iterdir())


def test_the_lease_of_a_killed_command_runs_out(tmp_path):
    (dead := tmp_path / ".lease-dead").touch()
    os.utime(dead, (then := time.time() - leases._LEASE_SECONDS + 0.2, then))
    with claim_run(tmp_path.as_uri()):
        assert not dead.exists()


def test_a_command_that_was_taken_for_dead_writes_no_more(tmp_path):
    with claim_estimate(tmp_path.as_uri(), resume=False) as run:
        while not lost_folders:
            for lease in tmp_path.glob(".lease-*"):
                lease.unlink()
            time.sleep(0.01)
        with pytest.raises(RunError, match="took"):
            run.measurement.write(b"{}")
    assert not list(tmp_path.iterdir())
