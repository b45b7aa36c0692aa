"""A measurement as users read it: rates with their intervals, and accuracy."""

from typing import Literal

from msgspec import Struct

from ruler_dist.config.schema import FORMAT, Value
from ruler_dist.core.notices import Notice

Population = Literal["domain", "data"]
POPULATIONS: dict[Population, str] = {"domain": "domain draws", "data": "real rows"}


class Unfairness(Struct, frozen=True, kw_only=True):
    """The share of IDIs in a population, with its 95% interval.

    All four are None where the model is given nothing that changes with the attributes.
    It is ``proven`` if the model's structure allows no IDI anywhere.
    """

    attributes: tuple[str, ...]
    population: Population
    rate: float | None
    low: float | None
    high: float | None
    count: int | None
    total: int
    exact: bool = False
    lower_bound: bool
    proven: bool = False


class Gate(Struct, frozen=True, kw_only=True):
    """A condition that decides the exit status. Too small a sample has a size ``needed``."""

    name: str
    limit: float
    value: float
    status: Literal["pass", "fail", "inconclusive"]
    message: str
    needed: int | None = None


class ClassErrors(Struct, frozen=True):
    """The errors among the ``rows`` of one true class. The last two need an attack."""

    label: Value
    rows: int
    natural_error: float | None
    boundary_error: float | None
    robust_error: float | None


class FlawCount(Struct, frozen=True):
    """How many rows had one kind of flaw in one column."""

    kind: str
    column: str
    rows: int


class Fingerprints(Struct, frozen=True):
    model: str
    data: str | None


class Measurement(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str
    seed: int
    fingerprints: Fingerprints
    accuracy: float | None
    balanced_accuracy: float | None
    robust_error: float | None = None
    classes: tuple[ClassErrors, ...] = ()
    prediction_counts: dict[str, int]
    unfairness: tuple[Unfairness, ...]
    flaws: tuple[FlawCount, ...] = ()
    gates: tuple[Gate, ...] = ()
    warnings: tuple[Notice, ...]

    @property
    def passed(self) -> bool:
        return all(gate.status == "pass" for gate in self.gates)

    @property
    def collapsed(self) -> bool:
        """Whether the model gave one answer for all."""
        return sum(map(bool, self.prediction_counts.values())) < 2

    def entries(self, population: Population) -> list[Unfairness]:
        """Each attribute alone, then all together."""
        return [entry for entry in self.unfairness if entry.population == population]


def improvement(before: Unfairness, after: Unfairness) -> float:
    """The share of the rate that is gone, negative for a rise. ``before`` must have an IDI."""
    return 1 - (after.count or 0) * before.total / ((before.count or 0) * after.total)
