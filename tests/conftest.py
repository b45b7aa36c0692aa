import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from ruler_dist.cli.main import main
from ruler_dist.runtime.resources import count_gpus
from tests.cases import write_loans

# Triton reads this when it is first imported, and torch may import it at any time.
if not count_gpus():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not count_gpus():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session")
def paper():
    """The folder of the RULER authors' splits."""
    return public_data("paper")


@pytest.fixture(scope="session")
def raw():
    """The folder of the files as their publishers ship them."""
    return public_data("raw")


def public_data(name):
    usual = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("RULER_DATA", usual)).resolve() / name
    if not folder.is_dir():
        pytest.skip(f"the public data is not in {folder}; set RULER_DATA")
    return folder


@pytest.fixture
def loans(tmp_path):
    """The config of a small, biased dataset that lies beside it."""
    return write_loans(tmp_path)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run the command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run
