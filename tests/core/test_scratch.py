"""No copy of the rows outlasts its process for long."""

import os
import signal
import subprocess
import sys

import pytest

from ruler_dist.core.scratch import ScratchFolder

_HOLD = """
import os, sys
from ruler_dist.core.scratch import ScratchFolder
folder = ScratchFolder()
(folder.path / "rows").write_text("someone")
os.kill(os.getpid(), int(sys.argv[1]))
"""


def hold(folder, ending):
    line = [sys.executable, "-c", _HOLD, str(int(ending))]
    return subprocess.run(line, env=os.environ | {"TMPDIR": str(folder)}).returncode


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_leaves_nothing(ending, tmp_path):
    assert hold(tmp_path, ending) == -ending
    assert not list(tmp_path.iterdir())


def test_the_next_process_removes_what_a_killed_one_left_and_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    living = ScratchFolder()
    (tmp_path / "ruler-dist-mine").mkdir()
    before = set(tmp_path.iterdir())
    assert hold(tmp_path, signal.SIGKILL) == -signal.SIGKILL
    assert list(tmp_path.glob("*/rows"))
    assert hold(tmp_path, 0) == 0
    assert set(tmp_path.iterdir()) == before
    living.remove()
