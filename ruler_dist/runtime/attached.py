"""Joining a Ray cluster that someone else runs, and leaving it running."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from ruler_dist.core.environment import environment
from ruler_dist.core.errors import InputError
from ruler_dist.runtime.cluster import Cluster

CONNECT_SECONDS = 5
JOIN_SECONDS = 10


def caller_has_ray() -> bool:
    """Whether the program that called us has called ``ray.init``."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def attached(address: str | None) -> Iterator[Cluster]:
    """The caller's own Ray if there is one, and else the cluster at ``address``."""
    if caller_has_ray():
        from ruler_dist.runtime.ray_cluster import RayCluster

        yield RayCluster()
        return
    assert address is not None
    _knock(address)
    import ray

    from ruler_dist.runtime.ray_cluster import RayCluster

    try:
        _join(address)
        yield RayCluster()
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself tries a dead address for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit() or int(port) > 65_535:
        _refuse(address, "Give its head's HOST:PORT, or auto. From outside, use `ray job submit`.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        _refuse(address, f"{error.strerror or error}. Check that its head is running.")


def _join(address: str) -> None:
    import ray
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    # Each try takes up to five seconds. Ray reads these as it connects.
    settings = {"RAY_py_gcs_connect_timeout_s": "5", "RAY_nums_py_gcs_reconnect_retry": "1"}
    answers: list[BaseException | None] = []

    def ask() -> None:
        try:
            GcsClient(address=address)
            answers.append(None)
        except Exception as error:  # Ray has many kinds.
            answers.append(error)

    try:
        if address != "auto":
            with environment(settings):
                asking = threading.Thread(target=ask, daemon=True)
                asking.start()
                asking.join(JOIN_SECONDS)
            if not answers:
                raise TimeoutError(f"no answer from a Ray head in {JOIN_SECONDS} s")
            if answers[0] is not None:
                raise answers[0]
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        _refuse(address, f"Check the port, Ray's version and RAY_AUTH_TOKEN. Ray says: {error}")


def _refuse(address: str, advice: str) -> NoReturn:
    raise InputError("no_cluster", f"Cannot join a Ray cluster at {address}. {advice}")
