"""What ``report.json`` and the lines of ``history.jsonl`` hold."""

from typing import Literal

from msgspec import Struct

from ruler_dist.config.schema import FORMAT
from ruler_dist.core.notices import Notice
from ruler_dist.results.measurement import FlawCount, Gate, Measurement

PhaseName = Literal["warm-up", "pre-training", "repair"]


class GeneratorWork(Struct, frozen=True):
    blocks: int
    measured_rows: int = 0
    node: str = "local"
    gpus: tuple[str, ...] = ()
    lost: bool = False
    search_seconds: float = 0
    measure_seconds: float = 0


class NodeWork(Struct, frozen=True):
    node: str
    host: str
    roles: tuple[str, ...]
    blocks: int
    measured_rows: int
    busy_seconds: float


class RoleTime(Struct, frozen=True):
    """The mean seconds of a role's actors."""

    role: str
    actors: int
    busy_seconds: float
    waiting_seconds: float


class Changes(Struct, frozen=True):
    """The test ``rows``, those whose decision ``changed``, and those of them that were no IDI."""

    rows: int
    changed: int
    needless: int


class Report(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str
    method: str
    kind: str | None = None
    form: str = "weights"
    seed: int
    synthetic: bool
    data_in_memory: bool = False
    before: Measurement
    after: Measurement
    gates: tuple[Gate, ...]
    warnings: tuple[Notice, ...]
    remarks: tuple[str, ...] = ()
    #: Whether an attribute steered a shift of the scores. Older runs say so in their remarks alone.
    steered: bool | None = None
    changes: Changes | None = None
    created: str | None = None
    rows: dict[str, int]
    flaws: tuple[FlawCount, ...] = ()
    widths: tuple[int, ...]
    warmup_epochs: int
    epochs: int
    chosen_epoch: int
    engine: str
    device: str
    trainer_device: str | None = None
    workers: int
    generators: tuple[GeneratorWork, ...]
    nodes: tuple[NodeWork, ...] = ()
    time: tuple[RoleTime, ...] = ()
    bottleneck: str | None = None
    recoveries: int = 0
    seconds: float

    @property
    def outcome(self) -> str:
        """What the repaired model is, in a few words."""
        if self.form == "wrapper":
            return "a wrapper"
        if self.epochs:
            return f"kept epoch {self.chosen_epoch} of {self.epochs}"
        return "rewritten in its own form"

    @property
    def passed(self) -> bool:
        return all(gate.status == "pass" for gate in self.gates)


class HistoryLine(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One epoch. Its scores are on validation data, for all sensitive attributes together.

    Under class constraints, it has the ``multipliers`` that it trained with, by set and class.
    """

    phase: PhaseName
    epoch: int
    loss: float
    accuracy: float | None
    balanced_accuracy: float | None
    domain_unfairness: float | None
    data_unfairness: float | None
    rmse: float | None = None
    instance_rows: int
    rows_per_second: float
    multipliers: dict[str, list[float]] = {}
