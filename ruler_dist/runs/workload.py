"""Who did how much of a command's work, and what held it back."""

import time
from collections import defaultdict

from msgspec import Struct

from ruler_dist.cluster.roster import Member
from ruler_dist.runs.report import GeneratorWork, NodeWork, RoleTime
from ruler_dist.training.generator import Generator
from ruler_dist.training.team import Team

# Where no role is busy for this share of the time, all are waiting for the driver's round trips.
_BUSY = 0.5


class Workload(Struct, frozen=True, kw_only=True):
    generators: tuple[GeneratorWork, ...]
    nodes: tuple[NodeWork, ...]
    time: tuple[RoleTime, ...]
    bottleneck: str
    recoveries: int


def workload(team: Team) -> Workload:
    """Since the team was equipped. A lost actor counts with what it last told."""
    team.roster.note_work(wait=True)
    wall = time.perf_counter() - team.equipped_at
    roles: dict[str, list[Member]] = defaultdict(list)
    nodes: dict[tuple[str, str], list[Member]] = defaultdict(list)
    generators = []
    for member in team.roster.members:
        if (seat := member.seat) is not None:
            roles[member.kind.__name__.lower()].append(member)
            nodes[seat.node, seat.host].append(member)
            if member.kind is Generator:
                work, place = member.work, (seat.node, seat.gpus, member.lost)
                seconds = (round(work.calls.get(name, 0), 3) for name in ("search", "tally"))
                generators.append(GeneratorWork(work.blocks, work.rows, *place, *seconds))
    times = []
    for role, members in roles.items():
        actors = max(1, sum(not member.lost for member in members))
        busy = sum(member.work.seconds for member in members) / actors
        times.append(RoleTime(role, actors, round(busy, 3), round(max(0, wall - busy), 3)))
    busiest = max(times, key=lambda each: each.busy_seconds)
    return Workload(
        generators=tuple(generators),
        nodes=tuple(
            NodeWork(
                *place,
                roles=tuple(member.kind.__name__.lower() for member in members),
                blocks=sum(member.work.blocks for member in members),
                measured_rows=sum(member.work.rows for member in members),
                busy_seconds=round(sum(member.work.seconds for member in members), 3),
            )
            for place, members in nodes.items()
        ),
        time=tuple(times),
        bottleneck="driver"
        if team.workers and busiest.busy_seconds < _BUSY * wall
        else busiest.role,
        recoveries=team.recoveries,
    )
