"""Everything that a repair checks and settles before any worker starts."""

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from ruler_dist.backends.placement import BackendOptions, place_trainer
from ruler_dist.config.resolved import ResolvedConfig, resolve
from ruler_dist.config.schema import Config
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.estimation import EvaluationSpec, default_samples
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.features import resolve_features
from ruler_dist.jobs.loaded_model import LoadedModel
from ruler_dist.jobs.prepared_data import PreparedData, prepare_data
from ruler_dist.models.encoding import Encoding, fit_encoding
from ruler_dist.models.loading import Network
from ruler_dist.models.mlp import MLP, PAPER_HIDDEN, new_state
from ruler_dist.models.spec import Placement, no_gradient
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.methods import METHODS
from ruler_dist.training.methods.base import Method
from ruler_dist.training.methods.warm_up import WarmUp
from ruler_dist.training.validation import ValidationSet


@dataclass(frozen=True)
class RepairPlan:
    """``methods`` has the method of each phase that trains, in order. The repair's is last."""

    config: ResolvedConfig
    loaded: LoadedModel
    supplied: bool
    trainer: Placement
    data: PreparedData
    methods: dict[str, Method]
    validation: ValidationSet
    evaluation: EvaluationSpec
    notices: tuple[Notice, ...]

    @property
    def starts_untrained(self) -> bool:
        return not self.supplied and len(self.methods) == 1

    @property
    def fingerprints(self) -> dict[str, str]:
        return {
            f"the {name} rows of {split.selection.source.location}": split.stats.digest
            for name, split in self.data.splits.items()
        } | (self.loaded.fingerprints if self.supplied else {})


def plan_repair(context: JobContext, pool: WorkerPool, progress: Progress) -> RepairPlan:
    progress.stage("Reading the data")
    if context.config.data.label is None:
        refuse("A repair needs labels. Set data.label.")
    if context.blackbox is not None:
        raise no_gradient()
    context = resolve_features(context)
    given, kind = context.config, METHODS[context.config.repair.method]
    _check_repairable(given, context.has_model)
    options = BackendOptions(given.repair.engine, pool.resources.device, pool.gpus)
    supplied = LoadedModel.load(context, options, progress) if context.has_model else None
    data = prepare_data(given, context.catalog, pool, progress, new_network=supplied is None)
    given, training = replace(given, features=data.features), data.train.stats

    if supplied is None:
        given, network = _new_network(given, training.sample, len(data.classes))
    else:
        supplied.check_classes(data.classes)
        network = supplied.network
    if not network.architecture.learns:
        raise InputError("bad_model", "None of the model's parameters has requires_grad set.")
    loaded = LoadedModel.of(given, network, options)
    loaded = loaded.under_threat(given.frl) if kind.is_adversarial else loaded
    variants, placement = loaded.spec.variants, loaded.spec.placement
    wish = dataclasses.replace(options, device=pool.resources.trainer_device)
    trainer = place_trainer(wish, placement, network.architecture)

    # Where the roles have different engines, only "auto" repeats that.
    engine = trainer.engine if trainer.engine == placement.engine else "auto"
    settings = replace(given.repair, engine=engine, stream=data.streams)
    settings = kind.resolve(settings, training.rows, variants.combinations)
    config = resolve(given, settings, data.classes, training.rows, default_samples(variants))
    method, seed = kind(config, training.classes), settings.seed
    method.optimiser(loaded.spec)  # Refuses a model that the method cannot train.
    warms_up = supplied is None and config.warmup.enabled
    methods = WarmUp(config, training.classes) if warms_up else None, method.pretraining(), method
    test, held_out = data.test.selection.tasks(data.test.reader), data.validation.stats.sample
    draws, samples = settings.validation_draws, config.estimate.samples
    return RepairPlan(
        config=config,
        loaded=loaded,
        supplied=supplied is not None,
        trainer=trainer,
        data=data,
        methods={each.phase: each for each in methods if each is not None},
        validation=ValidationSet(variants, held_out, draws, seeded(seed, "validation")),
        evaluation=EvaluationSpec(
            variants,
            data.classes,
            seed,
            samples,
            test,
            supplied=bool(supplied),
            attacks=kind.is_adversarial,
        ),
        notices=context.notices,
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


def _new_network(config: Config, training: Rows, outputs: int) -> tuple[Config, Network]:
    hidden = PAPER_HIDDEN if config.model.hidden is None else config.model.hidden
    features = fit_encoding(config.features, training.features)
    widths = (Encoding.of(features).width, *hidden, outputs)
    state = new_state(widths, seeded(config.repair.seed, "network"))
    mlp = MLP.of(state, widths[0], "The network")
    config = replace(config, features=features, model=replace(config.model, hidden=hidden))
    return config, Network(mlp, state, config.model.output == "probabilities")
