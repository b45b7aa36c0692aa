"""A repair's config once the data has been read: every default that follows it has a value."""

import math
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from ruler_dist.config.checks import check_config
from ruler_dist.config.schema import Config, Data, Estimate, Frl, Repair, Value, Warmup

S = TypeVar("S", bound=Struct)


class ResolvedData(Data, frozen=True, kw_only=True):
    split_seed: int
    classes: tuple[Value, ...]


class ResolvedWarmup(Warmup, frozen=True, kw_only=True):
    patience: int
    max_epochs: int


class ResolvedRepair(Repair, frozen=True, kw_only=True):
    epochs: int
    learning_rate: float
    weight_decay: float
    validation_draws: int
    block_rows: int
    blocks_per_round: int


class ResolvedFrl(Frl, frozen=True, kw_only=True):
    tau1: float
    tau2: float


class ResolvedEstimate(Estimate, frozen=True, kw_only=True):
    samples: int


class ResolvedConfig(Config, frozen=True, kw_only=True):
    data: ResolvedData
    warmup: ResolvedWarmup
    repair: ResolvedRepair
    frl: ResolvedFrl
    estimate: ResolvedEstimate


def with_defaults(kind: type[S], given: Struct, **defaults: object) -> S:
    """A section of type ``kind``: as ``given``, with these values for what that leaves unset."""
    return kind(**defaults | {k: v for k, v in asdict(given).items() if v is not None})


def resolve(
    config: Config, repair: ResolvedRepair, classes: tuple[Value, ...], rows: int, samples: int
) -> ResolvedConfig:
    """``repair`` has its method's defaults. There are so many training ``rows``."""
    steps = math.ceil(rows / repair.batch_rows)
    patience = config.warmup.patience or max(10, math.ceil(200 / steps))
    tau = 0.1 if config.frl.mode == "reweight" else 0.07
    sections: dict[str, Any] = {
        "data": with_defaults(ResolvedData, config.data, classes=classes, split_seed=repair.seed),
        "warmup": with_defaults(
            ResolvedWarmup, config.warmup, patience=patience, max_epochs=10 * patience
        ),
        "repair": repair,
        "frl": with_defaults(ResolvedFrl, config.frl, tau1=tau, tau2=tau),
        "estimate": with_defaults(ResolvedEstimate, config.estimate, samples=samples),
    }
    resolved = ResolvedConfig(**asdict(config) | sections)
    check_config(resolved)
    return resolved
