"""The generators, fusion and trainer of one command: in this process, or on Ray."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TypeVar

from ruler_dist.backends.base import ModelSpec
from ruler_dist.backends.placement import count_gpus
from ruler_dist.core.errors import RunError
from ruler_dist.core.progress import Progress
from ruler_dist.runtime.attached import attached, caller_has_ray
from ruler_dist.runtime.cluster import Actor, Cluster, InProcess, LostError, Needs, Ref
from ruler_dist.runtime.resources import Resources, share_of
from ruler_dist.runtime.shipping import WithCode
from ruler_dist.runtime.supervisor import ActorSupervisor
from ruler_dist.training.fusion import Fusion
from ruler_dist.training.generator import Generator
from ruler_dist.training.trainer import Trainer

T = TypeVar("T")

MOST_LOSSES_IN_A_ROW = 8
_LOCAL_PATIENCE = 300


class WorkerPool(ExitStack):
    """Actors start when they are first needed, so that bad input costs no start-up."""

    def __init__(
        self, resources: Resources, progress: Progress, *, fused_only: bool, trains: bool
    ) -> None:
        """With ``fused_only``, no GPU is of use."""
        super().__init__()
        self.resources, self.recoveries = resources, 0
        self._progress, self._losses = progress, 0
        self._wants_gpus = resources.device != "cpu" and not fused_only
        self._trains = trains

    @cached_property
    def gpus(self) -> int:
        """Those of the cluster that is joined, or of this machine."""
        if not self._wants_gpus and self.resources.trainer_device != "cuda":
            return 0
        return (
            int(self.cluster.resources().gpus) if self.resources.joins_a_cluster else count_gpus()
        )

    @cached_property
    def workers(self) -> int:
        if not self.resources.joins_a_cluster or self.resources.workers is not None:
            return self.resources.workers or 0
        return (self._wants_gpus and self.gpus) or max(1, int(self.cluster.resources().cpus))

    @cached_property
    def cluster(self) -> Cluster:
        if self.resources.joins_a_cluster:
            self._progress.stage("Joining the Ray cluster")
            return self.enter_context(attached(self.resources.cluster_address))
        if not self.workers:
            return InProcess()
        from ruler_dist.runtime.local import local_ray

        self._progress.stage(f"Starting Ray with {self.workers} workers")
        return self.enter_context(local_ray(self.workers + 2 * self._trains, self.gpus))

    @cached_property
    def supervisor(self) -> ActorSupervisor:
        joined = self.resources.joins_a_cluster
        # A program's own Ray is often its one machine, whose cores the workers then share.
        shares_cores = caller_has_ray() and self.resources.cluster_address is None and joined
        supervisor = ActorSupervisor(
            self.cluster, self.resources.wait if joined else _LOCAL_PATIENCE
        )
        self.callback(supervisor.stop)
        cores = share_of(self.cluster.resources().cpus, self.workers) if shares_cores else 1
        for _ in range(max(1, self.workers)):
            supervisor.start(Generator, Needs(cores, self._gpu_share if self._wants_gpus else 0))
        if self._trains:
            supervisor.start(Fusion, Needs())
            if not self.gpus:
                supervisor.start(Trainer, Needs())
        if joined:
            self._progress.stage(f"Waiting for {self.workers} workers")
        return supervisor

    @property
    def generators(self) -> list[Actor]:
        return self.supervisor.actors(Generator)

    def setup(self, generators: ModelSpec, trainer: ModelSpec | None = None) -> None:
        """Give each actor its replica, and wait for them all."""
        if trainer is not None and self.gpus:
            on_gpu = trainer.placement.device == "cuda"
            self.supervisor.start(Trainer, Needs(0, self._gpu_share if on_gpu else 0))
        for kind, spec in ((Generator, generators), (Trainer, trainer)):
            if spec is not None:
                self._set_up(kind, spec)
        self.retrying(lambda: self.supervisor.gather(everyone=not self.recoveries))
        self.ready_at = time.perf_counter()

    def device(self, *, trainer: bool) -> str:
        """Where the generators, or the trainer, really compute."""
        return self.supervisor.reply(Trainer if trainer else Generator)

    def publish(
        self,
        rows_per_second: float | None = None,
        domain: float | None = None,
        data: float | None = None,
    ) -> None:
        """Show the current figures among the cluster's metrics."""
        for name, meaning, value in (
            ("rows_per_second", "Rows trained on or measured", rows_per_second),
            ("domain_unfairness", "The share of IDIs among domain draws", domain),
            ("data_unfairness", "The share of IDIs among real rows", data),
        ):
            if value is not None:
                self.cluster.gauge(name, meaning, value)

    def retrying(self, work: Callable[[], T]) -> T:
        """Do some work, and do it again with new actors whenever one is lost."""
        while True:
            try:
                return work()
            except LostError as loss:
                self._recover(loss)

    def advanced(self) -> None:
        """Some work is safe, so earlier losses no longer count towards giving up."""
        self._losses = 0
        self.supervisor.note_work(wait=False)

    def map(self, method: Callable[..., T], first: object, tasks: Iterable[object]) -> Iterator[T]:
        """``method(first, task)`` for each task, in order, on whichever generator is free."""
        self.retrying(lambda: self.supervisor.gather(everyone=not self.recoveries))
        waiting, todo = enumerate(tasks), dict[int, object]()
        busy: dict[Ref[T], tuple[Actor, int, object]] = {}
        done: dict[int, T] = {}
        due = 0

        def step() -> None:
            load = Counter(actor for actor, _, _ in busy.values())
            # Two tasks for each generator, so that none waits for the driver.
            for actor in [a for depth in (1, 2) for a in self.generators if load[a] < depth]:
                if (entry := todo.popitem() if todo else next(waiting, None)) is not None:
                    busy[actor.call(method, first, entry[1])] = actor, *entry
            if busy and (ref := self.cluster.first_done(list(busy))) is not None:
                done[busy[ref][1]] = self.cluster.get(ref)
                del busy[ref]

        while True:
            try:
                step()
            except LostError as loss:
                todo.update((number, task) for _, number, task in busy.values())
                busy.clear()
                self._recover(loss)
                continue
            if not (busy or done):
                return
            while due in done:
                yield done.pop(due)
                due, self._losses = due + 1, 0

    @property
    def _gpu_share(self) -> float:
        may_train_there = self._trains and self.resources.trainer_device != "cpu"
        return share_of(self.gpus, max(1, self.workers) + may_train_there)

    def _set_up(self, kind: type[Generator] | type[Trainer], spec: ModelSpec) -> None:
        shared = self.cluster.share(WithCode(spec) if self.workers else spec)
        self.supervisor.set_up(kind, lambda actor: actor.call(kind.setup, shared))

    def _recover(self, loss: LostError) -> None:
        while True:
            self._losses += 1
            if self._losses > MOST_LOSSES_IN_A_ROW:
                raise RunError(
                    "worker_lost",
                    f"Workers were lost {self._losses} times with no progress between. Check the "
                    f"nodes' memory, and that each has this ruler-dist installed. Ray says: {loss}",
                ) from loss
            try:
                roles = self.supervisor.replace_lost()
                self.recoveries += 1
                self._progress.note(f"Lost {', '.join(roles) or 'a value'}; redoing recent work.")
                self.supervisor.gather(everyone=False)
            except LostError as again:
                loss = again
            else:
                return
