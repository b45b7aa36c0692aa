"""The pool that suits a job's model."""

import dataclasses
import functools
import importlib

from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.repairs.training.fusion import Fusion
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.trainer import Trainer
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources


def open_pool(
    context: JobContext, resources: Resources, progress: Progress, engine: str, trainers: int = 0
) -> WorkerPool:
    """A function or an estimator may not be safe to call from several threads, unless asked.

    While the pool is open, its workers also make the passes over the job's large tables.
    """
    model = context.model
    if model is not None and not model.is_thread_safe and resources.threads is None:
        resources = dataclasses.replace(resources, threads=1)
    if context.catalog.has_ray_dataset:
        resources = dataclasses.replace(resources, has_ray_dataset=True)
    needs_gpus = not context.config.data.is_log if model is None else model.uses_gpus
    uses_gpus = engine != "fused" and needs_gpus
    pool = WorkerPool(Generator, resources, progress, uses_gpus=uses_gpus, trainers=trainers)
    context.catalog.read_with(functools.partial(pool.map, Generator.apply))
    pool.callback(context.catalog.read_with, map)
    return pool


def start_actors(pool: WorkerPool, trainers: int, *, on_gpu: bool = False) -> None:
    """Those of a repair, unless they have been started."""
    pool.start(meanwhile=_load_libraries)
    if trainers and not any(each.kind is Fusion for each in pool.supervisor.members):
        pool.add(Fusion)
        pool.add(Trainer, trainers, on_gpu=on_gpu)


def _load_libraries() -> None:
    """Those that a job imports or starts only on first use."""
    Stream(0).uniform(0, 1)
    for name in ("scipy.special", "scipy.sparse.linalg", "jinja2"):
        importlib.import_module(name)
