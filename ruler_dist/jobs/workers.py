"""Starting the generators of a command, in this process or on Ray."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import get_args

import numpy as np

from ruler_dist.cluster.base import Actor, Cluster, InProcess
from ruler_dist.data.rows import Rows
from ruler_dist.errors import InputError
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure.tally import tally_rows
from ruler_dist.models.engine import Adam, Batches
from ruler_dist.models.replica import DeviceName, Replica, count_gpus
from ruler_dist.progress import Progress
from ruler_dist.randomness import Stream
from ruler_dist.training.generator import Generator


@dataclass(frozen=True)
class Resources:
    """Where to work. On a CPU, the result does not depend on ``workers``."""

    workers: int = 0
    device: DeviceName = "auto"

    def __post_init__(self) -> None:
        if self.device not in get_args(DeviceName):
            raise InputError("usage", f"device is auto, cpu or cuda, not {self.device!r}.")
        if not isinstance(self.workers, int) or self.workers < 0:
            raise InputError("usage", f"workers is a whole number from 0, not {self.workers!r}.")


@contextmanager
def start_generators(
    subject: Subject, workers: int, progress: Progress, *, training: bool
) -> Iterator[tuple[Cluster, list[Actor]]]:
    """With ``training``, the cluster also has room for a fusion actor and a trainer."""
    blueprint = subject.blueprint
    place: AbstractContextManager[Cluster] = nullcontext(InProcess())
    if blueprint.placement.engine == "fused":
        progress.stage("Loading kernels (the first use compiles them)")
        _compile(subject, training)
    if workers and "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from ruler_dist.cluster.actors import RayCluster

        place = nullcontext(RayCluster(0, cpus=0))
    elif workers:
        from ruler_dist.cluster.local import local_ray

        progress.stage(f"Starting Ray with {workers} workers")
        gpus = count_gpus() if blueprint.placement.device == "cuda" else 0
        place = local_ray(workers + (2 if training else 0), gpus)
    with place as cluster:
        yield cluster, [cluster.spawn(Generator, blueprint) for _ in range(max(1, workers))]


def _compile(subject: Subject, training: bool) -> None:
    """Call each large kernel once, so that workers find it cached and do not all compile it."""
    replica = Replica(subject.blueprint)
    replica.engine.load(subject.state)
    row = Rows(replica.domain.draw(Stream(0), 0, 1), np.zeros(1, np.int64))
    tally_rows(replica, row)
    if training:
        Stream(0).shuffled(1, 0, 1)
        replica.engine.loss_gradient(row.features, row.labels)
        replica.engine.start_training(Adam(0))
        batch = Batches(row.features, row.labels, np.ones(1, np.float32), np.arange(2), row.labels)
        replica.engine.train(batch, 0)
