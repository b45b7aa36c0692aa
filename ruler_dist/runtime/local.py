"""A private Ray on this machine, which talks to nothing but loopback.

By default Ray listens on the machine's outside address, and asks the AWS, GCP and Azure metadata
addresses where it runs, even with usage statistics off. This file is the one place that stops it.
"""

import logging
import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ruler_dist.core.environment import environment
from ruler_dist.core.errors import InputError
from ruler_dist.runtime.cluster import Cluster

# An actor takes about 150 MB with the fused backend and twice that with torch.
_BYTES_PER_ACTOR = 150 * 2**20

SETTINGS = {
    "RAY_AUTH_MODE": "token",
    # Ray's client keeps the first token that it reads, so every start in a process uses the same.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # At Ray's usual 15, actors starve as soon as anything else uses the cores.
    "RAY_worker_niceness": "0",
}


@contextmanager
def local_ray(actors: int, gpus: int) -> Iterator[Cluster]:
    """Start Ray with room for ``actors``, and end all its processes on the way out.

    Ray's CPUs are logical, so actors that outnumber the cores share them instead of waiting.
    """
    if actors > (most := psutil.virtual_memory().total // _BYTES_PER_ACTOR):
        raise InputError(
            "too_large",
            f"This machine's memory holds at most {most} actors, and {actors} were asked for. "
            "Lower --workers.",
        )
    with environment(SETTINGS), private_home() as home:
        import ray
        from ray._private import ray_constants

        from ruler_dist.runtime.ray_cluster import RayCluster

        earlier = set(psutil.Process().children(recursive=True))
        # Ray reads this switch from the environment on import, which may have come before.
        was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with environment(home):
                ray.init(
                    address="local",
                    num_cpus=actors,
                    num_gpus=gpus,
                    resources={"TPU": 0},
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _node_ip_address="127.0.0.1",
                )
            yield RayCluster()
        finally:
            with _ignoring_ctrl_c():
                started = set(psutil.Process().children(recursive=True)) - earlier
                try:
                    ray.shutdown()
                finally:
                    end_processes(started)
                    ray_constants.ENABLE_RAY_CLUSTER = was_enabled


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """A temporary HOME, as the settings that Ray's processes must inherit when they start."""
    with tempfile.TemporaryDirectory(prefix="ruler-dist-") as home:
        # Ray asks no metadata address once it finds this file in its HOME.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        aws = Path.home() / ".aws"
        yield {
            "HOME": home,
            "USERPROFILE": home,
            # Workers must still find the packages and compiled kernels in the real HOME.
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            # So must an S3 client its keys.
            "AWS_SHARED_CREDENTIALS_FILE": os.environ.get(
                "AWS_SHARED_CREDENTIALS_FILE", f"{aws}/credentials"
            ),
            "AWS_CONFIG_FILE": os.environ.get("AWS_CONFIG_FILE", f"{aws}/config"),
        }


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """A second Ctrl-C must not cut the clean-up short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def end_processes(processes: set[psutil.Process]) -> None:
    """Kill what Ray's own shutdown left, or never knew of because its start was interrupted."""
    for process in list(processes):
        with suppress(psutil.NoSuchProcess):
            processes.update(process.children(recursive=True))
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)
