"""A Ray cluster of several nodes on loopback, and commands whose actors can be killed at work."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from ruler_dist.core.environment import environment as using
from ruler_dist.runtime.local import SETTINGS, end_processes, private_home
from tests.cases import COMMAND

WORK = {"generator": "Generator.search", "fusion": "Fusion.fuse", "trainer": "Trainer.train"}


def is_isolated():
    """Servers are started only where there is no network to reach."""
    return set(psutil.net_if_addrs()) == {"lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def run(*arguments, cwd):
    return Command(*arguments, cwd=cwd).finish()


class Command:
    def __init__(self, *arguments, cwd):
        self._log = Path(tempfile.mkstemp(suffix=".log", dir=cwd)[1])
        # A pipe would fill up with a long report, and stop the command until someone read it.
        self._out = self._log.with_suffix(".out")
        with self._log.open("w") as log, self._out.open("w") as out:
            self.process = subprocess.Popen(
                [COMMAND, *map(str, arguments), "--json"],
                cwd=cwd,
                stdout=out,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text, times=1):
        def logged():
            running = self.process.poll() is None
            found = self.log.count(text) >= times
            assert found or running, self.log
            return found

        until(logged)

    def finish(self):
        try:
            self.process.wait(timeout=300)
        finally:
            self.process.kill()
        assert "Traceback" not in self.log, self.log
        return self.process.returncode, json.loads(self._out.read_text())


class Rig:
    """The head has no CPU, so generators go to the other nodes."""

    def __init__(self, dashboard, folder):
        from ray.cluster_utils import Cluster

        self.dashboard_port, self._folder = free_port(), folder
        head = {
            "num_cpus": 0,
            "include_dashboard": dashboard,
            "dashboard_port": self.dashboard_port,
            # Ray otherwise takes 20 seconds to give up on a node.
            "_system_config": {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0},
        }
        self._cluster = Cluster(True, head_node_args=self._options() | head)
        self.address, self.nodes = self._cluster.address, []

    def add_node(self, **options):
        # In one folder, each node would unpack a job's files over those that another is reading.
        options["temp_dir"] = tempfile.mkdtemp(prefix="", dir=self._folder)
        self.nodes.append(self._cluster.add_node(**self._options(), num_cpus=1, **options))

    def actors(self, node=None):
        """The processes of our actors, on one node or all."""
        nodes = [node] if node else self._cluster.list_all_nodes()
        found = [each for node in nodes for each in _raylet(node).children(recursive=True)]
        roles = tuple(f"ray::{work.partition('.')[0]}" for work in WORK.values())
        return [each for each in found if _title(each).startswith(roles)]

    def at_work(self, work):
        return [each for each in self.actors() if _title(each) == f"ray::{work}"]

    def metrics(self):
        """What Prometheus would read from the nodes."""
        nodes = self._cluster.list_all_nodes()
        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        pages = (Request(f"http://127.0.0.1:{n.metrics_export_port}", None, token) for n in nodes)
        return "".join(urlopen(page).read().decode() for page in pages)

    def kill_at_work(self, command, work, *, nodes=()):
        """Kill an actor that is frozen inside ``work``, so that the kill cannot miss.

        If it is looked for on some ``nodes``, its whole node goes with it.
        """

        def caught():
            assert command.process.poll() is None, "the command ended before the kill"
            for node, process in candidates:
                if _title(process) == f"ray::{work}":
                    process.suspend()
                    until(lambda p=process: p.status() == psutil.STATUS_STOPPED, pause=0.001)
                    if _title(process) == f"ray::{work}":
                        return node, process
                    process.resume()
            return None

        role = f"ray::{work.partition('.')[0]}"
        whole_node, nodes = bool(nodes), nodes or self._cluster.list_all_nodes()
        candidates = until(
            lambda: [(n, p) for n in nodes for p in self.actors(n) if _title(p).startswith(role)]
        )
        node, process = until(caught, pause=0.001)
        if not whole_node:
            return process.send_signal(signal.SIGKILL)
        processes = set(_raylet(node).children(recursive=True))
        self._cluster.remove_node(node, allow_graceful=False)
        self.nodes.remove(node)
        return end_processes(processes)

    def _options(self):
        # Nodes would race for one port, and the head's agent takes no jobs if it loses.
        port = {"dashboard_agent_listen_port": free_port()}
        return {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}, **port}


@contextmanager
def two_nodes(*, dashboard=False, **options):
    assert is_isolated()
    earlier = set(psutil.Process().children(recursive=True))
    with private_home() as home, using(SETTINGS | home), tempfile.TemporaryDirectory() as folder:
        try:
            rig = Rig(dashboard, folder)
            rig.add_node(**options)
            rig.add_node(**options)
            yield rig
        finally:
            end_processes(set(psutil.Process().children(recursive=True)) - earlier)


def _raylet(node):
    return psutil.Process(node.all_processes["raylet"][0].process.pid)


def _title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline()).strip()
    return ""
