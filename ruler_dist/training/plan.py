"""Defaults that follow the data's size, and the phases that a config asks for."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.base import Adam, ModelSpec
from ruler_dist.config.schema import Config, Repair, settled, spell
from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.errors import InputError, suggest
from ruler_dist.data.partitions import Partition
from ruler_dist.training.blocks import Schedule
from ruler_dist.training.constraints import Constraints
from ruler_dist.training.fusion import Recipe
from ruler_dist.training.methods import METHODS
from ruler_dist.training.methods.base import Method
from ruler_dist.training.methods.frl import Pretraining
from ruler_dist.training.phase import Phase

_BLOCKS_PER_EPOCH = 32


class _WarmUp(Method):
    purpose = "warm-up"


def with_defaults(config: Config, rows: int, combinations: int) -> Config:
    """Fill in each training setting that is unset, for this many rows and variants."""
    method = METHODS[config.repair.method](config.repair)
    repair = _settle(method, rows)
    chosen_on_draws = method.ranks_on_draws or repair.max_accuracy_drop is not None
    chosen_on_draws |= repair.class_constraint and method.promises_fairness
    draws = (32_768 if chosen_on_draws else 4096) * 64 // max(64, combinations)
    repair = replace(repair, validation_draws=repair.validation_draws or max(256, draws))
    patience = config.warmup.patience or max(
        10, math.ceil(200 / math.ceil(rows / repair.batch_rows))
    )
    warmup = replace(
        config.warmup, patience=patience, max_epochs=config.warmup.max_epochs or 10 * patience
    )
    frl = config.frl
    usual = 0.1 if frl.mode == "reweight" else 0.07
    tau1, tau2 = (usual if tau is None else tau for tau in (frl.tau1, frl.tau2))
    return replace(config, repair=repair, warmup=warmup, frl=replace(frl, tau1=tau1, tau2=tau2))


def repair_phase(config: Config, spec: ModelSpec, counts: Ints) -> Phase:
    """``counts`` has the number of training rows of each class."""
    phase = _phase(METHODS[config.repair.method](config.repair), config, spec, counts)
    if not (phase.method.copies_rows or config.repair.class_constraint):
        return phase
    constraints = Constraints(config.frl, counts, robust=phase.method.copies_rows)
    return dataclasses.replace(phase, constraints=constraints)


def pretraining_phase(config: Config, spec: ModelSpec, counts: Ints) -> Phase:
    """TRADES with all classes alike, from which ``frl`` starts."""
    settings = replace(config.repair, epochs=config.frl.pretrain_epochs)
    settings = replace(settings, learning_rate=config.warmup.learning_rate)
    return _phase(Pretraining(settings), config, spec, counts)


def warmup_phase(config: Config, spec: ModelSpec, counts: Ints) -> Phase:
    """Plain training. It ignores the method that follows, so all start from the same network."""
    settings = Repair(
        seed=config.repair.seed,
        epochs=config.warmup.max_epochs,
        batch_rows=config.repair.batch_rows,
        learning_rate=config.warmup.learning_rate,
    )
    return _phase(_WarmUp(_settle(_WarmUp(settings), int(counts.sum()))), config, spec, counts)


def on_partitions(phase: Phase, partitions: Sequence[Partition]) -> Phase:
    """The phase with the blocks that the partitions give. They need not be of the same size."""
    rows = len(partitions) * partitions[0].blocks * phase.schedule.block_rows
    return dataclasses.replace(phase, schedule=dataclasses.replace(phase.schedule, rows=rows))


def _settle(method: Method, rows: int) -> Repair:
    given = method.settings
    # A block of whole batches wastes no step on a short one.
    batches = max(1, round(rows / _BLOCKS_PER_EPOCH / method.originals_per_batch))
    block_rows = min(batches, method.most_batches_per_block) * method.originals_per_batch
    decay = given.weight_decay
    return replace(
        given,
        epochs=given.epochs or method.default_epochs(rows),
        learning_rate=given.learning_rate or method.default_rate(rows),
        weight_decay=method.default_decay(rows) if decay is None else decay,
        block_rows=given.block_rows or block_rows,
        blocks_per_round=given.blocks_per_round or method.blocks_per_round,
    )


def _phase(method: Method, config: Config, spec: ModelSpec, counts: Ints) -> Phase:
    settings = method.settings
    # Every batch divides by the size of a full one, so a row counts the same in a short batch.
    labelled_rows = settings.batch_rows - 2 * method.pairs_per_batch
    copy_weights = None
    if method.copies_rows:
        copy_weights = np.full(len(counts), config.frl.beta / labelled_rows, np.float32)
        method.radii = np.full(len(counts), config.frl.epsilon, np.float32)
        method.attack_steps = config.frl.attack_steps
    return Phase(
        method,
        Schedule(
            int(counts.sum()),
            settled(settings.epochs),
            settled(settings.block_rows),
            settled(settings.blocks_per_round),
            settings.lag,
        ),
        Recipe(
            settings.batch_rows,
            settings.eta,
            (_class_weights(config, counts) / labelled_rows).astype(np.float32),
            settings.pair_weight / max(1, method.pairs_per_batch),
            copy_weights,
        ),
        Adam(settled(settings.weight_decay), method.frozen_columns(spec)),
        settled(settings.learning_rate),
    )


def _class_weights(config: Config, counts: Ints) -> Doubles:
    classes = [spell(label) for label in config.data.classes or ()]
    given = config.repair.class_weight or {}
    if isinstance(given, str):
        return int(counts.sum()) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    for label in given:
        if label not in classes:
            raise InputError(
                "bad_config",
                f"repair.class_weight names {label!r}, which is no class. "
                f"{suggest(label, classes)}",
            )
    return np.array([given.get(label, 1.0) for label in classes])
