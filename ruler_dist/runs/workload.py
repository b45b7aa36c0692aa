"""Who did how much of a command's work, and what held it back."""

import time
from collections import defaultdict
from typing import Any

from msgspec import Struct

from ruler_dist.results.report import GeneratorWork, NodeWork, RoleTime
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.supervisor import ActorRecord

# Where no role is busy for this share of the time, all are waiting for the driver's round trips.
_BUSY = 0.5


class Workload(Struct, frozen=True, kw_only=True):
    generators: tuple[GeneratorWork, ...]
    nodes: tuple[NodeWork, ...]
    time: tuple[RoleTime, ...]
    bottleneck: str
    recoveries: int


def workload(pool: WorkerPool) -> Workload:
    """Since the pool was set up. A lost actor counts with what it last told."""
    pool.supervisor.note_work(wait=True)
    wall = time.perf_counter() - pool.ready_at
    roles: dict[str, list[ActorRecord]] = defaultdict(list)
    nodes: dict[tuple[str, str], list[ActorRecord]] = defaultdict(list)
    generators = []
    for member in pool.supervisor.members:
        if (place := member.place) is not None:
            roles[member.kind.__name__.lower()].append(member)
            nodes[place.node, place.host].append(member)
            if member.kind is pool.kind:
                work, where = member.work, (place.node, place.gpus, member.lost)
                measuring = work.calls.get("tally", 0) + work.calls.get("tally_log", 0)
                seconds = round(work.calls.get("search", 0), 3), round(measuring, 3)
                generators.append(GeneratorWork(work.blocks, work.rows, *where, *seconds))
    if not pool.size:  # The threads of one process count as one generator.
        sums = ("blocks", "measured_rows", "search_seconds", "measure_seconds")
        totals: dict[str, Any] = {
            name: round(sum(getattr(each, name) for each in generators), 3) for name in sums
        }
        generators = [GeneratorWork(**totals)]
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
        bottleneck="driver" if pool.size and busiest.busy_seconds < _BUSY * wall else busiest.role,
        recoveries=pool.recoveries,
    )
