"""Data and runs on a real S3 server: SeaweedFS, on loopback."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from pyarrow import fs

from ruler_dist.core.storage import Location
from ruler_dist.reports import checkpoint
from tests.cases import QUICK
from tests.cluster.rig import is_isolated, run, until

WEED = shutil.which("weed", path=f"{sys.prefix}/seaweed/bin{os.pathsep}{os.environ['PATH']}")
# The network is the tests' own, so the server's usual ports are free.
ENDPOINT = "http://127.0.0.1:8333"

pytestmark = pytest.mark.skipif(
    not (WEED and is_isolated()), reason="needs SeaweedFS, and a network of loopback alone"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    keys = {"accessKey": "tester", "secretKey": "very-secret"}
    user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    options = ["-ip=127.0.0.1", "-master.volumeSizeLimitMB=16", "-s3.config=users.json"]
    process = subprocess.Popen(
        [WEED, "server", "-s3", "-dir=.", *options], cwd=folder, stderr=subprocess.DEVNULL
    )

    def make_bucket():
        with suppress(OSError):
            store = fs.S3FileSystem(endpoint_override=ENDPOINT, allow_bucket_creation=True)
            store.create_dir("bank")
            return True

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", keys["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", keys["secretKey"])
        patch.setenv("AWS_ENDPOINT_URL", ENDPOINT)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            until(make_bucket, seconds=60)
            yield
        finally:
            process.kill()
            process.wait()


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
