"""Everything that a repair checks and settles before any worker starts."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ruler_dist.backends.base import ModelSpec, Placement
from ruler_dist.backends.blackbox import no_gradient
from ruler_dist.backends.placement import BackendOptions, place_trainer
from ruler_dist.config.checks import check_config, refuse
from ruler_dist.config.schema import Config, Value, settled
from ruler_dist.core.arrays import Ints
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.data.demo import is_demo_data
from ruler_dist.data.partitions import Partition
from ruler_dist.domain.rows import Flaws, Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.estimation import EvaluationSpec, default_samples
from ruler_dist.evaluation.measurement import Notice
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.loaded_model import LoadedModel
from ruler_dist.jobs.prepared_data import prepare_data
from ruler_dist.models.encoding import Encoding, fit_encoding
from ruler_dist.models.loading import Network
from ruler_dist.models.mlp import MLP, PAPER_HIDDEN, new_state
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.phase import Phase
from ruler_dist.training.plan import (
    on_partitions,
    pretraining_phase,
    repair_phase,
    warmup_phase,
    with_defaults,
)
from ruler_dist.training.validation import ValidationSet


@dataclass(frozen=True)
class RepairPlan:
    """``config`` is resolved. ``warmup`` is None for a supplied model, or where it is skipped."""

    config: Config
    loaded: LoadedModel
    supplied: bool
    trainer: Placement
    training: Rows | list[Partition]
    sample: Rows
    validation: ValidationSet
    evaluation: EvaluationSpec
    rows: dict[str, int]
    fingerprints: dict[str, str]
    flaws: Flaws
    notices: list[Notice]
    warmup: Phase | None
    pretraining: Phase | None
    repair: Phase
    synthetic: bool

    @property
    def starts_untrained(self) -> bool:
        return not (self.warmup or self.pretraining or self.supplied)


def plan_repair(context: JobContext, pool: WorkerPool, progress: Progress) -> RepairPlan:
    progress.stage("Reading the data")
    if context.config.data.label is None:
        refuse("A repair needs labels. Set data.label.")
    if context.box is not None:
        raise no_gradient()
    context.need_features()
    config, seed = context.config, context.config.repair.seed
    _check_repairable(config, context.has_model)
    options = BackendOptions(config.repair.engine, pool.resources.device, pool.gpus)
    supplied = LoadedModel.load(context, options, progress) if context.has_model else None
    prepared = prepare_data(config, context.catalog, pool, progress, new_network=supplied is None)
    training, splits = prepared.train.stats, prepared.splits

    config = _resolved(replace(config, features=prepared.features), prepared.classes, training.rows)
    fingerprints = {
        f"the {name} rows of {split.selection.source.location}": split.stats.digest
        for name, split in splits.items()
    }
    if supplied is None:
        config, network = _new_network(config, training.sample)
    else:
        supplied.check_classes(prepared.classes)
        network, fingerprints = supplied.network, fingerprints | supplied.fingerprints
    if not network.architecture.learns:
        raise InputError("bad_model", "None of the model's parameters has requires_grad set.")
    loaded = LoadedModel.of(config, network, options)
    if attacks := config.repair.method in ("frl", "pgd"):
        loaded = loaded.under_threat(config.frl)
    spec, variants = loaded.spec, loaded.spec.variants
    wish = dataclasses.replace(options, device=pool.resources.trainer_device)
    trainer = place_trainer(wish, spec.placement, network.architecture)
    # Where the roles have different engines, only "auto" repeats that.
    same = trainer.engine == spec.placement.engine
    engine = trainer.engine if same else "auto"
    config = replace(config, repair=replace(config.repair, engine=engine, stream=prepared.streams))

    partitions = prepared.partitions(config.repair) if prepared.streams else None

    def plan(make: Callable[[Config, ModelSpec, Ints], Phase]) -> Phase:
        phase = make(config, spec, training.classes)
        return phase if partitions is None else on_partitions(phase, partitions)

    draws, samples = settled(config.repair.validation_draws), settled(config.estimate.samples)
    test = prepared.test.selection.tasks(prepared.test.reader)
    return RepairPlan(
        config=config,
        loaded=loaded,
        supplied=supplied is not None,
        trainer=trainer,
        training=training.sample if partitions is None else partitions,
        sample=training.sample,
        validation=ValidationSet(
            variants, prepared.validation.stats.sample, draws, seeded(seed, "validation")
        ),
        evaluation=EvaluationSpec(
            variants,
            prepared.classes,
            seed,
            samples,
            test,
            attacks=attacks,
            supplied=bool(supplied),
        ),
        rows={name: split.stats.rows for name, split in splits.items()},
        fingerprints=fingerprints,
        flaws=sum((split.stats.flaws for split in splits.values()), Flaws()),
        notices=context.notices,
        warmup=plan(warmup_phase) if supplied is None and config.warmup.enabled else None,
        pretraining=plan(pretraining_phase) if config.repair.method == "frl" else None,
        repair=plan(repair_phase),
        synthetic=is_demo_data(prepared.train.selection.source.schema),
    )


def _check_repairable(config: Config, has_model: bool) -> None:
    variants = Variants(config)
    if not variants.reach_the_model(variants.sensitive):
        refuse(
            "Every sensitive feature has input = false, so there is nothing to repair. Tie the "
            "features that restate one to it with [[linked]]."
        )
    if not (has_model or config.warmup.enabled) and config.repair.max_accuracy_drop is not None:
        refuse(
            "repair.max_accuracy_drop needs a trained model to compare with. "
            "Remove it, or set warmup.enabled = true."
        )


def _resolved(config: Config, classes: tuple[Value, ...], rows: int) -> Config:
    """The config with a value for each setting that has a default."""
    variants, data, model = Variants(config), config.data, config.model
    split_seed = config.repair.seed if data.split_seed is None else data.split_seed
    samples = config.estimate.samples or default_samples(variants)
    config = replace(
        with_defaults(config, rows, variants.combinations),
        data=replace(data, classes=classes, split_seed=split_seed),
        model=replace(model, output=model.output or "logits", threshold=model.threshold or 0.5),
        estimate=replace(config.estimate, samples=samples),
    )
    check_config(config)
    return config


def _new_network(config: Config, training: Rows) -> tuple[Config, Network]:
    hidden = PAPER_HIDDEN if config.model.hidden is None else config.model.hidden
    features = fit_encoding(config.features, training.features)
    widths = (Encoding.of(features).width, *hidden, len(settled(config.data.classes)))
    state = new_state(widths, seeded(config.repair.seed, "network"))
    mlp = MLP.of(state, widths[0], "The network")
    config = replace(config, features=features, model=replace(config.model, hidden=hidden))
    return config, Network(mlp, state, config.model.output == "probabilities")
