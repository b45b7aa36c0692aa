"""The actors of one command: waiting for them, replacing the lost, and adding up their work."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ruler_dist.core.errors import RunError
from ruler_dist.runtime.cluster import Actor, ActorPlace, Cluster, LostError, Needs, Ref
from ruler_dist.runtime.role import Role, Work

ActorSetup = Callable[[Actor], Ref[str]]
"""Makes a new actor ready for work. The reply names its device."""


@dataclass
class ActorRecord:
    """One actor. It has a ``place`` once it has started, and ``work`` as last heard."""

    kind: type
    needs: Needs
    actor: Actor
    first_call: Ref[ActorPlace]
    place: ActorPlace | None = None
    ready: Ref[str] | None = None
    lost: bool = False
    work: Work = field(default_factory=Work)
    asked: Ref[Work] | None = None


class ActorSupervisor:
    def __init__(self, cluster: Cluster, patience: float) -> None:
        """``patience`` is the seconds to wait while no actor starts."""
        self.members: list[ActorRecord] = []
        self._cluster, self._patience = cluster, patience
        self._setups: dict[type, ActorSetup] = {}
        #: What the actors of each kind replied to their set-up.
        self.replies: dict[type, str] = {}

    def start(self, kind: type, needs: Needs) -> None:
        actor = self._cluster.spawn(kind, needs)
        self.members.append(ActorRecord(kind, needs, actor, actor.place()))

    def set_up(self, kind: type, set_up: ActorSetup) -> None:
        """Prepare each actor of a kind, now and when it is replaced."""
        self._setups[kind] = set_up
        for member in self._living():
            if member.kind is kind and member.place is not None:
                member.ready = set_up(member.actor)

    def actors(self, kind: type) -> list[Actor]:
        """Those that have started. A replacement that was waiting for room joins once it has."""
        while self._await_one(0):
            pass
        return [each.actor for each in self._living() if each.kind is kind and each.place]

    def gather(self, *, everyone: bool) -> None:
        """Wait for every actor, or only until there is one of each kind."""
        while waiting := [each for each in self._living() if each.place is None]:
            started = {each.kind for each in self._living() if each.place}
            if not everyone and all(each.kind in started for each in waiting):
                break
            if not self._await_one(self._patience):
                raise self._no_room(waiting)
        for member in self._living():
            if member.ready is not None:
                self.replies[member.kind] = self._cluster.get(member.ready)

    def replace_lost(self) -> list[str]:
        """Replace each actor that does not answer, and return the names of their roles."""
        lost = []
        for member, answer in [(m, m.actor.place()) for m in self._living() if m.place]:
            try:
                self._cluster.get(answer)
            except LostError:
                lost.append(member)
        for member in self._living():
            if member.place is None and self._cluster.first_done([member.first_call], 0):
                try:
                    self._cluster.get(member.first_call)
                except LostError:
                    lost.append(member)
        for member in lost:
            member.lost = True
            member.actor.end()
            self.start(member.kind, member.needs)
        return [member.kind.__name__.lower() for member in lost]

    def note_work(self, *, wait: bool) -> None:
        """Ask each actor for its counts, which would be lost with it. Else hear them next time."""
        started = [member for member in self._living() if member.place]
        for member in started:
            if member.asked is not None and self._cluster.first_done([member.asked], 0):
                self._hear(member, member.asked)
            member.asked = member.actor.call(Role.work)
        for member in started if wait else ():
            assert member.asked is not None
            self._hear(member, member.asked)

    def stop(self) -> None:
        for member in self._living():
            member.actor.end()

    def _hear(self, member: ActorRecord, answer: Ref[Work]) -> None:
        with suppress(LostError):
            member.work = self._cluster.get(answer)

    def _living(self) -> list[ActorRecord]:
        return [member for member in self.members if not member.lost]

    def _await_one(self, seconds: float) -> bool:
        waiting = {each.first_call: each for each in self._living() if each.place is None}
        first_call = self._cluster.first_done(list(waiting), seconds) if waiting else None
        if first_call is None:
            return False
        member = waiting[first_call]
        member.place = self._cluster.get(first_call)
        if member.kind in self._setups:
            member.ready = self._setups[member.kind](member.actor)
        return True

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
