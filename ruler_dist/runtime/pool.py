"""The worker pool of one command: in this process, or on Ray."""

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from ruler_dist.core.errors import RunError
from ruler_dist.core.progress import Progress
from ruler_dist.runtime.attached import attached
from ruler_dist.runtime.cluster import Actor, Cluster, InProcess, LostError, Needs, Ref
from ruler_dist.runtime.resources import Resources, count_gpus, gpu_shares, share_of
from ruler_dist.runtime.scheduler import Scheduler
from ruler_dist.runtime.shipping import WithCode
from ruler_dist.runtime.supervisor import ActorRecord, ActorSupervisor
from ruler_dist.runtime.threads import Threads, usable_cores

T = TypeVar("T")

MOST_LOSSES_IN_A_ROW = 8
_LOCAL_PATIENCE = 300
_SECONDS_BETWEEN_LOOKS = 2


class WorkerPool(ExitStack):
    """Workers of one ``kind``, and any other actors that the command adds.

    Entering it joins a cluster that is running. Nothing is started before ``start``, so that a bad
    config costs no start-up. ``gpus`` are those of that cluster, or of this machine.
    """

    def __init__(
        self,
        kind: type,
        resources: Resources,
        progress: Progress,
        *,
        uses_gpus: bool,
        trainers: int,
    ) -> None:
        """So many ``trainers`` may be added, with one more actor that feeds them."""
        super().__init__()
        self.kind, self.resources, self.recoveries = kind, resources, 0
        self.cluster: Cluster = InProcess()
        self._progress, self._losses, self._trainers = progress, 0, trainers
        self._uses_gpus, self._is_started = uses_gpus and resources.device != "cpu", False

    def __enter__(self) -> Self:
        resources = self.resources
        self.gpus, self.size = 0, resources.workers or 0
        if joins := resources.joins_a_cluster:
            self._progress.stage("Joining the Ray cluster")
            self.cluster = self.enter_context(attached(resources.cluster_address))
        if self._uses_gpus or resources.trainer_device == "cuda":
            self.gpus = int(self.cluster.resources().gpus) if joins else count_gpus()
        if joins and "cuda" in (resources.device, resources.trainer_device):
            # A cluster may scale up only once an actor waits for a GPU.
            self.gpus = self.gpus or resources.workers or 1
        self._next_look = math.inf
        if joins and resources.workers is None:
            self.size, self._next_look = self._room(), 0
        return self

    def start(self, meanwhile: Callable[[], object] = tuple) -> None:
        """Start the workers, and any private Ray, unless that has been done.

        Ray spends much of its start in waiting, and a thread does ``meanwhile`` in that time.
        """
        if self._is_started:
            return
        self._is_started, joined = True, self.resources.joins_a_cluster
        if self.size and not joined:
            from ruler_dist.runtime.local import local_ray

            self._progress.stage(f"Starting Ray with {self.size} workers")
            with ThreadPoolExecutor(1) as helper:
                helper.submit(meanwhile)
                actors = self.size + self._trainers + bool(self._trainers)
                self.cluster = self.enter_context(local_ray(actors, self.gpus))
        threads = 1 if self.gpus and self._uses_gpus else self.resources.threads or usable_cores()
        # Several trainers wait for each other, so each needs a thread.
        if not self.size and (threads > 1 or self._trainers > 1):
            self.cluster = Threads()
        patience = self.resources.wait if joined else _LOCAL_PATIENCE
        self.supervisor = ActorSupervisor(self.cluster, patience, self.kind)
        self.callback(self.supervisor.stop)
        # A program's own Ray is often its one machine, or a reservation. Workers share its cores.
        is_own = self.resources.cluster_address is None or self.cluster.is_reservation
        shares_cores = joined and is_own
        cores = share_of(self.cluster.resources().cpus, self.size) if shares_cores else 1
        self._needs = Needs(cores, self._gpu_shares()[0])
        for _ in range(self.size or threads):
            self.supervisor.start(self.kind, self._needs)
        if joined:
            self._progress.stage(f"Waiting for {self.size} workers")

    def add(self, kind: type, count: int = 1, *, on_gpu: bool = False) -> None:
        """Start actors of another kind. They hold no cores of their own."""
        self.start()
        if on_gpu and count > 1:  # They are to find the workers on their cards already.
            self.retrying(self.supervisor.gather)
        for share in self._gpu_shares()[1][:count] if on_gpu else [0] * count:
            self.supervisor.start(kind, Needs(0, share))

    def setup(self, arguments: Mapping[Any, object]) -> None:
        """Call ``setup`` on the actors of each kind, now and on any replacement, and wait."""
        self.start()
        for kind, argument in arguments.items():
            shared = self.cluster.share(WithCode(argument) if self.size else argument)
            self.supervisor.set_up(kind, functools.partial(_call_setup, kind, shared))
        self.retrying(self.supervisor.gather)
        self.ready_at = time.perf_counter()

    @property
    def workers(self) -> Sequence[ActorRecord]:
        """Those that have started. Unless their number was given, nodes that join get some too."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            if (more := self._room() - self.size) > 0:
                self.size += more
                self._progress.note(f"The cluster has grown, to {self.size} workers.")
            for _ in range(more):
                self.supervisor.start(self.kind, self._needs, awaited=False)
        return self.supervisor.placed(self.kind)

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
        """``method(first, task)`` for each task, in order, on whichever worker is free."""
        self.start()
        self.retrying(self.supervisor.gather)
        schedule = Scheduler(
            self.cluster, lambda actor, task: actor.call(method, first, task), tasks
        )
        while True:
            try:
                if not schedule.step(self.workers):
                    return
            except LostError as loss:
                schedule.start_again()
                self._recover(loss)
            for result in schedule.due():
                self._losses = 0
                yield result

    def together(self, refs: Sequence[Ref[T]]) -> T:
        """The first result of calls that wait for each other, and so may hang once one fails."""
        if len(refs) == 1:
            return self.cluster.get(refs[0])
        futures = [*map(self.cluster.future, refs)]
        wait(futures, return_when=FIRST_EXCEPTION)
        # A call that fails is a loss to the others, and its own error tells more.
        errors = [error for each in wait(futures, 1).done if (error := each.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, LostError))
        return futures[0].result()

    def _room(self) -> int:
        """A worker for each of the cluster's GPUs, if they are used, and else for each core."""
        total = self.cluster.resources()
        return max(1, int(total.gpus if self._uses_gpus and self.gpus else total.cpus))

    def _gpu_shares(self) -> tuple[float, list[float]]:
        workers = max(1, self.size) if self._uses_gpus else 0
        return gpu_shares(self.gpus, workers, self._trainers)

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
                self.supervisor.gather()
            except LostError as again:
                loss = again
            else:
                return


def _call_setup(kind: Any, argument: Ref[object], actor: Actor) -> Ref[str]:
    return actor.call(kind.setup, argument)
