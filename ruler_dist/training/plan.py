"""Defaults that follow the data's size, and the phases that a config asks for."""

import math

import numpy as np
from msgspec.structs import replace

from ruler_dist.arrays import Doubles, Ints
from ruler_dist.config.schema import Config, Repair, spell
from ruler_dist.errors import InputError, suggest
from ruler_dist.models.engine import Adam, Blueprint
from ruler_dist.training.blocks import Schedule
from ruler_dist.training.fusion import Recipe
from ruler_dist.training.loop import Phase
from ruler_dist.training.methods import METHODS
from ruler_dist.training.methods.base import Method

_BLOCKS_PER_EPOCH = 32
_MOST_BATCHES_PER_BLOCK = 64


def with_defaults(config: Config, rows: int, combinations: int) -> Config:
    """Fill in each training setting that is unset, for this many rows and variants."""
    repair = config.repair
    method = METHODS[repair.method](repair)
    # A block of whole batches wastes no step on a short one.
    per_batch = method.originals_per_batch
    batches = min(max(1, round(rows / _BLOCKS_PER_EPOCH / per_batch)), _MOST_BATCHES_PER_BLOCK)
    chosen_on_draws = method.ranks_on_draws or repair.max_accuracy_drop is not None
    draws = (32_768 if chosen_on_draws else 4096) * 64 // max(64, combinations)
    decay = repair.weight_decay
    repair = replace(
        repair,
        epochs=repair.epochs or method.default_epochs(rows),
        weight_decay=method.default_decay(rows) if decay is None else decay,
        validation_draws=repair.validation_draws or max(256, draws),
        block_rows=repair.block_rows or batches * per_batch,
        blocks_per_round=repair.blocks_per_round or 8,
    )
    patience = config.warmup.patience or max(10, math.ceil(200 * repair.batch_rows / rows))
    warmup = replace(
        config.warmup, patience=patience, max_epochs=config.warmup.max_epochs or 10 * patience
    )
    return replace(config, repair=repair, warmup=warmup)


def repair_phase(config: Config, blueprint: Blueprint, labels: Ints) -> Phase:
    method = METHODS[config.repair.method](config.repair)
    return _phase(method, config.repair.epochs, config, blueprint, labels)


def warmup_phase(config: Config, blueprint: Blueprint, labels: Ints) -> Phase:
    """Plain training, with settings that do not depend on the method that follows.

    Every method then starts from the same network.
    """
    usual = Repair(
        seed=config.repair.seed,
        batch_rows=config.repair.batch_rows,
        learning_rate=config.repair.learning_rate,
    )
    plain = Method(usual)
    settings = replace(
        usual,
        weight_decay=plain.default_decay(len(labels)),
        block_rows=_MOST_BATCHES_PER_BLOCK * usual.batch_rows,
        blocks_per_round=8,
    )
    return _phase(Method(settings), config.warmup.max_epochs, config, blueprint, labels)


def _phase(
    method: Method, epochs: int | None, config: Config, blueprint: Blueprint, labels: Ints
) -> Phase:
    settings = method.settings
    assert epochs and settings.block_rows and settings.blocks_per_round  # noqa: PT018
    assert settings.weight_decay is not None
    # Every batch divides by the size of a full one, so a row counts the same in a short batch.
    labelled_rows = settings.batch_rows - 2 * method.pairs_per_batch
    return Phase(
        method,
        Schedule(len(labels), epochs, settings.block_rows, settings.blocks_per_round, settings.lag),
        Recipe(
            settings.batch_rows,
            settings.eta,
            (_class_weights(config, labels) / labelled_rows).astype(np.float32),
            settings.pair_weight / max(1, method.pairs_per_batch),
        ),
        Adam(settings.weight_decay, method.frozen_columns(blueprint)),
    )


def _class_weights(config: Config, labels: Ints) -> Doubles:
    classes = [spell(label) for label in config.data.classes or ()]
    given = config.repair.class_weight or {}
    if isinstance(given, str):
        counts = np.bincount(labels, minlength=len(classes))
        return len(labels) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    for label in given:
        if label not in classes:
            raise InputError(
                "bad_config",
                f"repair.class_weight names {label!r}, which is no class. "
                f"{suggest(label, classes)}",
            )
    return np.array([given.get(label, 1.0) for label in classes])
