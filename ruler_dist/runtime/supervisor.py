"""The actors of one command: waiting for them, replacing the lost, and adding up their work."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX

from ruler_dist.core.errors import RunError
from ruler_dist.runtime.cluster import Actor, ActorPlace, Cluster, LostError, Needs, Ref
from ruler_dist.runtime.role import Role, Work

ActorSetup = Callable[[Actor], Ref[str]]
"""Makes a new actor ready for work. The reply names its device."""


@dataclass
class ActorRecord:
    """One actor. It has a ``place`` once it has started, and ``work`` as last heard.

    Work does not begin without one that ``is_awaited``. Any other joins in when it has started.
    """

    kind: type
    needs: Needs
    actor: Actor
    is_awaited: bool
    started: Future[ActorPlace]
    place: ActorPlace | None = None
    ready: Ref[str] | None = None
    lost: bool = False
    work: Work = field(default_factory=Work)
    asked: Future[Work] | None = None


class ActorSupervisor:
    def __init__(self, cluster: Cluster, patience: float, workers: type) -> None:
        """``patience`` is the seconds to wait while no actor starts.

        One of the ``workers`` is enough to go on after a loss. Actors of another kind need each
        other.
        """
        self.members: list[ActorRecord] = []
        self._cluster, self._patience, self._workers = cluster, patience, workers
        self._setups: dict[type, ActorSetup] = {}
        self._arrivals = SimpleQueue[ActorRecord]()
        self._placed = defaultdict[type, list[ActorRecord]](list)
        #: What the actors of each kind replied to their set-up.
        self.replies: dict[type, str] = {}

    def start(self, kind: type, needs: Needs, *, awaited: bool = True) -> None:
        actor = self._cluster.spawn(kind, needs)
        member = ActorRecord(kind, needs, actor, awaited, self._cluster.future(actor.place()))
        self.members.append(member)
        member.started.add_done_callback(lambda _: self._arrivals.put(member))

    def set_up(self, kind: type, set_up: ActorSetup) -> None:
        """Prepare each actor of a kind, now and when it is replaced."""
        self._setups[kind] = set_up
        for member in self._placed[kind]:
            member.ready = set_up(member.actor)

    def placed(self, kind: type) -> Sequence[ActorRecord]:
        """Those that have started. Until the next loss, the list only grows."""
        while not self._arrivals.empty():
            self._admit(self._arrivals.get())
        return self._placed[kind]

    def gather(self) -> None:
        """Wait for the actors that are awaited, and for a worker."""
        awaited = [each for each in self._living() if each.is_awaited]
        while awaited or not self._placed[self._workers]:
            if awaited and awaited[-1].place is not None:
                awaited.pop()
                continue
            try:
                self._admit(self._arrivals.get(timeout=min(self._patience, TIMEOUT_MAX)))
            except Empty:
                raise self._no_room([e for e in self._living() if e.place is None]) from None
        for member in self._living():
            if member.ready is not None:
                self.replies[member.kind], member.ready = self._cluster.get(member.ready), None

    def replace_lost(self) -> list[str]:
        """Replace each actor that does not answer, and return the names of their roles.

        Actors that need each other may be stuck in waiting, so they are replaced unasked.
        """
        sizes = Counter(each.kind for each in self._living() if each.kind is not self._workers)
        lost = [each for each in self._living() if sizes[each.kind] > 1]
        answers = [
            (each, self._cluster.future(each.actor.place()) if each.place else each.started)
            for each in self._living()
            if sizes[each.kind] <= 1 and (each.place or each.started.done())
        ]
        lost += [each for each, answer in answers if isinstance(answer.exception(), LostError)]
        for member in lost:
            member.lost = True
            member.actor.end()
        for kind, members in self._placed.items():
            self._placed[kind] = [each for each in members if not each.lost]
        for member in lost:
            self.start(member.kind, member.needs, awaited=member.kind is not self._workers)
        return list(dict.fromkeys(member.kind.__name__.lower() for member in lost))

    def note_work(self, *, wait: bool) -> None:
        """Ask each actor for its counts, which would be lost with it. Else hear them next time."""
        started = [member for member in self._living() if member.place]
        for member in started:
            if member.asked is not None and member.asked.done():
                self._hear(member)
            member.asked = self._cluster.future(member.actor.call(Role.work))
        for member in started if wait else ():
            self._hear(member)

    def stop(self) -> None:
        for member in self._living():
            member.actor.end()

    def _hear(self, member: ActorRecord) -> None:
        with suppress(LostError):
            member.work = member.asked.result() if member.asked else member.work

    def _living(self) -> list[ActorRecord]:
        return [member for member in self.members if not member.lost]

    def _admit(self, member: ActorRecord) -> None:
        if member.lost:
            return
        member.place = member.started.result()
        self._placed[member.kind].append(member)
        if member.kind in self._setups:
            member.ready = self._setups[member.kind](member.actor)

    def _no_room(self, waiting: list[ActorRecord]) -> RunError:
        total, free = self._cluster.resources(), self._cluster.resources(free=True)
        return RunError(
            "no_room",
            f"{len(waiting)} of {len(self._living())} actors did not start in "
            f"{self._patience:g} s. They need {sum(each.needs.cpus for each in waiting):g} CPUs "
            f"and {sum(each.needs.gpus for each in waiting):g} GPUs more. The cluster has "
            f"{total.cpus:g} and {total.gpus:g}, of which {free.cpus:g} and {free.gpus:g} are "
            "free. Lower --workers, or raise --wait if it is still growing.",
        )
