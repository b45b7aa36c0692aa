"""Data and runs on a real S3 server: SeaweedFS, on loopback."""

import pytest

from ruler_dist.core import retrying
from ruler_dist.core.storage import Location
from ruler_dist.runs import checkpoint
from tests.cases import QUICK
from tests.runtime.rig import is_isolated, run
from tests.runtime.store import WEED, s3_server

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (WEED and is_isolated()), reason="needs SeaweedFS, and a network of loopback alone"
    ),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as relay:
        yield relay


@pytest.fixture
def repair(server, loans, tmp_path):
    Location("s3://bank/loans/0.parquet").write((tmp_path / "loans.parquet").read_bytes())
    return "repair", loans, *QUICK, "--device=cpu", "--set=repair.stream=true"


@pytest.mark.ray
def test_workers_stream_from_s3_and_the_run_is_kept_there(cli, repair, tmp_path):
    local = cli(*repair, "--out=local", "--json").json
    remote = ("--set=data.train=s3://bank/loans", "--out=s3://bank/a", "--workers=3")
    _, report = run(*repair, *remote, cwd=tmp_path)
    assert (report["run"], report["after"]) == ("s3://bank/a", local["after"])
    assert (
        cli("estimate", "s3://bank/a", "--json").json["unfairness"] == local["after"]["unfairness"]
    )
    assert cli("predict", "s3://bank/a", "--input=s3://bank/l*/*", "--output=p.csv").status == 0
    assert cli(*repair, *remote, "--json").json["error"]["code"] == "run_exists"


def test_a_run_that_dies_between_arrays_and_manifest_resumes(cli, repair, monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_REST", 0)
    names, write = [], Location.write

    def dying(location, content):
        names.append(location.name)
        if names.count("manifest.json") == 6:
            raise KeyboardInterrupt
        write(location, content)

    short = (*repair, "--set=warmup.max_epochs=2", "--json", "--resume", "--out")
    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", dying)
        assert cli(*short, "s3://bank/b").status == 130
    assert names[-2].endswith(".safetensors")
    assert cli(*short, "s3://bank/b").json["after"] == cli(*short, "local").json["after"]
    assert [each.base_name for each in Location("s3://bank/b/checkpoint").listing()] == names[-1:]


def test_a_wrong_key_is_a_clear_error_that_does_not_show_it(cli, repair):
    outcome = cli(*repair, "--set=data.train=s3://tester:not-this@bank/loans", "--json")
    assert (outcome.status, outcome.json["error"]["code"]) == (2, "bad_file")
    assert "not-this" not in outcome.out + outcome.err


@pytest.mark.parametrize("method", ["HEAD", "GET", "PUT", "DELETE"])
def test_a_store_that_answers_503_is_waited_for(cli, repair, server, method):
    short, refused = (*repair, "--set=warmup.max_epochs=2", "--json"), server.refused
    local = cli(*short, "--out=local").json
    server.fail(2, method)
    remote = cli(*short, "--set=data.train=s3://bank/loans", f"--out=s3://bank/{method}").json
    assert (remote["after"], server.refused > refused) == (local["after"], True)


def test_a_store_that_stays_down_is_no_damaged_file(cli, repair, server, monkeypatch):
    monkeypatch.setattr(retrying, "PATIENCE_SECONDS", 0.5)
    server.fail(60, "GET")
    outcome = cli(*repair, "--set=data.train=s3://bank/loans/0.parquet", "--json")
    server.fail(0)
    assert (outcome.status, outcome.json["error"]["code"]) == (1, "store_unavailable")
