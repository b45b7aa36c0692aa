"""The worker pool of one command: in this process, or on Ray."""

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from ruler_dist.core.errors import RunError
from ruler_dist.core.progress import Progress
from ruler_dist.runtime.attached import attached
from ruler_dist.runtime.cluster import Actor, Cluster, InProcess, LostError, Needs, Ref
from ruler_dist.runtime.resources import Resources, count_gpus, share_of
from ruler_dist.runtime.shipping import WithCode
from ruler_dist.runtime.supervisor import ActorSupervisor
from ruler_dist.runtime.threads import Threads, usable_cores

T = TypeVar("T")

MOST_LOSSES_IN_A_ROW = 8
_LOCAL_PATIENCE = 300
# Workers leave this share of each GPU, so that a trainer fits beside them and displaces none.
_OTHERS_GPU = 0.1


class WorkerPool(ExitStack):
    """Workers of one ``kind``, and any other actors that the command adds.

    Entering it joins a cluster that is running. Nothing is started before ``start``, so that bad
    input costs no start-up. ``gpus`` are those of that cluster, or of this machine.
    """

    def __init__(
        self, kind: type, resources: Resources, progress: Progress, *, uses_gpus: bool, others: int
    ) -> None:
        """``others`` is the number of actors that will be added."""
        super().__init__()
        self.kind, self.resources, self.recoveries = kind, resources, 0
        self.cluster: Cluster = InProcess()
        self._progress, self._losses, self._others = progress, 0, others
        self._uses_gpus, self._is_started = uses_gpus and resources.device != "cpu", False

    def __enter__(self) -> Self:
        resources = self.resources
        self.gpus, self.size = 0, resources.workers or 0
        if joins := resources.joins_a_cluster:
            self._progress.stage("Joining the Ray cluster")
            self.cluster = self.enter_context(attached(resources.cluster_address))
        if self._uses_gpus or resources.trainer_device == "cuda":
            self.gpus = int(self.cluster.resources().gpus) if joins else count_gpus()
        if joins and resources.workers is None:
            cores = max(1, int(self.cluster.resources().cpus))
            self.size = (self._uses_gpus and self.gpus) or cores
        return self

    def start(self) -> None:
        """Start the workers, and any private Ray, unless that has been done."""
        if self._is_started:
            return
        self._is_started, joined = True, self.resources.joins_a_cluster
        if self.size and not joined:
            from ruler_dist.runtime.local import local_ray

            self._progress.stage(f"Starting Ray with {self.size} workers")
            self.cluster = self.enter_context(local_ray(self.size + self._others, self.gpus))
        threads = 1 if self.gpus and self._uses_gpus else self.resources.threads or usable_cores()
        if not self.size and threads > 1:
            self.cluster = Threads()
        patience = self.resources.wait if joined else _LOCAL_PATIENCE
        self.supervisor = ActorSupervisor(self.cluster, patience)
        self.callback(self.supervisor.stop)
        # A program's own Ray is often its one machine, whose cores the workers then share.
        shares_cores = joined and self.resources.cluster_address is None
        cores = share_of(self.cluster.resources().cpus, self.size) if shares_cores else 1
        for _ in range(self.size or threads):
            self.supervisor.start(self.kind, Needs(cores, self._gpu_share * self._uses_gpus))
        if joined:
            self._progress.stage(f"Waiting for {self.size} workers")

    def add(self, kind: type, *, on_gpu: bool = False) -> None:
        """Start an actor of another kind. It holds no core of its own."""
        self.start()
        self.supervisor.start(kind, Needs(0, _OTHERS_GPU * on_gpu))

    def setup(self, arguments: Mapping[Any, object]) -> None:
        """Call ``setup`` on the actors of each kind, now and on any replacement, and wait."""
        self.start()
        for kind, argument in arguments.items():
            shared = self.cluster.share(WithCode(argument) if self.size else argument)
            self.supervisor.set_up(kind, functools.partial(_call_setup, kind, shared))
        self.retrying(lambda: self.supervisor.gather(everyone=not self.recoveries))
        self.ready_at = time.perf_counter()

    @property
    def workers(self) -> list[Actor]:
        return self.supervisor.actors(self.kind)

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
        self.retrying(lambda: self.supervisor.gather(everyone=not self.recoveries))
        waiting, todo = enumerate(tasks), dict[int, object]()
        busy: dict[Ref[T], tuple[Actor, int, object]] = {}
        done: dict[int, T] = {}
        due = 0

        def step() -> None:
            load = Counter(actor for actor, _, _ in busy.values())
            # Two tasks for each worker, so that none waits for the driver.
            for actor in [a for depth in (1, 2) for a in self.workers if load[a] < depth]:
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
        share = share_of(self.gpus, max(1, self.size))
        return math.floor(1000 * share * (1 - _OTHERS_GPU * bool(self._others))) / 1000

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


def _call_setup(kind: Any, argument: Ref[object], actor: Actor) -> Ref[str]:
    return actor.call(kind.setup, argument)
