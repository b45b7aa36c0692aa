import itertools
import subprocess
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from ruler_dist.runtime.cluster import LostError
from ruler_dist.runtime.scheduler import Scheduler


def test_results_come_in_order_and_once_despite_losses_and_newcomers():
    calls, served = itertools.count(), set()

    def call(actor, task):
        answer = Future()
        served.add(actor)
        answer.set_exception(LostError()) if next(calls) % 37 == 36 else answer.set_result(task)
        return answer

    schedule = Scheduler(SimpleNamespace(future=lambda ref: ref), call, range(200))
    workers, results = [SimpleNamespace(actor=0)], []
    for turn in itertools.count():
        if turn in (20, 50):
            workers.append(SimpleNamespace(actor=turn))
        try:
            if not schedule.step(workers):
                break
        except LostError:
            schedule.start_again()
        results += schedule.due()
    assert (results, served) == ([*range(200)], {0, 20, 50})


@pytest.mark.parametrize(("status", "tries"), [(0, 1), (1, 4), (2, 1), (3, 1), (137, 4)])
def test_the_rayjob_retries_only_what_may_pass(tmp_path, status, tries):
    manifest = Path(__file__).parents[2] / "configs" / "rayjob.yaml"
    script, job = yaml.safe_load_all(manifest.read_text())
    (command := tmp_path / "ruler-dist").write_text(f"#!/bin/sh\necho try\nexit {status}\n")
    command.chmod(0o755)
    done = subprocess.run(
        ["/bin/sh", "-c", script["data"]["repair.sh"]], env={"PATH": tmp_path}, capture_output=True
    )
    assert (done.returncode, len(done.stdout.split())) == (status, tries)
    assert job["spec"]["backoffLimit"] == 0
