"""Handing tasks to whichever worker is free, at a cost that does not grow with the workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Generic, TypeVar

from ruler_dist.runtime.cluster import Actor, Cluster, Ref
from ruler_dist.runtime.supervisor import ActorRecord

T = TypeVar("T")

# Each worker holds a task besides the one it works on, so that none waits for the driver.
_DEPTH = 2


class Scheduler(Generic[T]):
    """Tasks are numbered as they are taken, and their results come out in that order."""

    def __init__(
        self, cluster: Cluster, call: Callable[[Actor, object], Ref[T]], tasks: Iterable[object]
    ) -> None:
        self._cluster, self._call, self._new = cluster, call, enumerate(tasks)
        self._again, self._running = dict[int, object](), dict[int, object]()
        self._done, self._next = dict[int, T](), 0
        self.start_again()

    def start_again(self) -> None:
        """Forget the workers, and what they were doing."""
        self._again, self._running = self._again | self._running, {}
        self._free, self._known = deque[Actor](), 0
        self._answers = SimpleQueue[tuple[Actor, int, Future[T]]]()

    def step(self, workers: Sequence[ActorRecord]) -> bool:
        """Keep the workers busy, and wait for one result. False if there is none to wait for."""
        self._free += [each.actor for each in workers[self._known :]] * _DEPTH
        self._known = len(workers)
        while self._free and (
            entry := self._again.popitem() if self._again else next(self._new, None)
        ):
            self._send(self._free.popleft(), *entry)
        if not self._running:
            return False
        actor, number, answer = self._answers.get()
        self._done[number] = answer.result()
        del self._running[number]
        self._free.append(actor)
        return True

    def due(self) -> Iterator[T]:
        while self._next in self._done:
            self._next += 1
            yield self._done.pop(self._next - 1)

    def _send(self, actor: Actor, number: int, task: object) -> None:
        self._running[number], answers = task, self._answers
        answer = self._cluster.future(self._call(actor, task))
        answer.add_done_callback(lambda _: answers.put((actor, number, answer)))
