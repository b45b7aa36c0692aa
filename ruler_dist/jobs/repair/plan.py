"""Everything that a repair checks and settles before its first phase."""

import dataclasses
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from ruler_dist.config import schema
from ruler_dist.config.checks import check_ratio, check_sensitive
from ruler_dist.config.resolved import ResolvedConfig, resolve, with_defaults
from ruler_dist.config.schema import Config, Repair
from ruler_dist.core.errors import refuse
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.data.splits import SplitName
from ruler_dist.data.stats import sample_by_group
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.sampling import Sampling
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.placement import BackendOptions, place_trainer
from ruler_dist.engines.spec import Placement
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.features import resolve_features, with_findings
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.jobs.pool import start_actors
from ruler_dist.jobs.repair.prepared_data import PreparedData, prepare_data
from ruler_dist.measure.gates.model_constraints import kept_constraints
from ruler_dist.measure.groups.reference import Grouping
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.measure.spec import EvaluationSpec, default_samples, positive_class_of
from ruler_dist.models.adjusting.constraints import ModelConstraints
from ruler_dist.models.base import Model
from ruler_dist.models.new_network import new_network
from ruler_dist.proxies.references import TRAINING_ROWS
from ruler_dist.repairs.methods import DEFAULT_METHOD, METHODS
from ruler_dist.repairs.methods.warm_up import WarmUp
from ruler_dist.repairs.training.method import Method, Situation
from ruler_dist.repairs.training.validation import ValidationSet
from ruler_dist.runtime.pool import WorkerPool

_TOLERANCE_ROWS = 100_000
# On so many rows, a ratio of large groups has a standard error of about 0.005.
_FITTED_ROWS = 1 << 18
# A wide table gets fewer rows, which bounds the memory.
_FITTED_CELLS = 1 << 23
# Below so many rows of a batch for each trainer, or so many weights, adding up the gradients takes
# about as long as the sharing saves.
_LEAST_SLICE = 128
_LEAST_WEIGHTS = 100_000


@dataclass(frozen=True)
class RepairPlan:
    """``methods`` has the method of each phase that trains, in order. The repair's is last.

    Unless ``is_form_set`` by the user, the result may be a wrapper, and ``why_wrapped`` says why.
    """

    config: ResolvedConfig
    loaded: LoadedModel
    supplied: bool
    trainer: Placement | None
    data: PreparedData
    methods: dict[str, Method]
    validation: ValidationSet
    evaluation: EvaluationSpec
    notices: tuple[Notice, ...]
    is_form_set: bool
    why_wrapped: str | None
    #: Whether a model of this kind comes back in its own class as a rule.
    expects_own_form: bool
    #: The model's constraints, and which of them the original keeps on real rows.
    constraints: ModelConstraints
    kept: dict[tuple[str, ...], bool]

    def as_wrapper(self, reason: str) -> "RepairPlan":
        """For weights that were trained, and will not do."""
        loaded = self.loaded.wrappable()
        return dataclasses.replace(
            self,
            config=replace(self.config, repair=replace(self.config.repair, form="wrapper")),
            loaded=loaded,
            evaluation=dataclasses.replace(self.evaluation, prove=loaded.prove),
            why_wrapped=reason,
        )

    def study(self, pool: WorkerPool, progress: Progress) -> ProxyStudy | None:
        """None if the repair has no use for one."""
        config, settings = self.config, self.config.repair
        is_wanted = settings.proxies or config.estimate.gap_parts or config.gate.proxy is not None
        has_references = is_wanted and config.data.label is not None
        if not (config.data.sensitive and (has_references or settings.min_ratios)):
            return None
        return ProxyStudy(self.evaluation, self.rows_by_group(progress), pool, progress)

    def rows_by_group(self, progress: Progress) -> Rows:
        """The training rows that references and a correction are fitted to."""
        train, settings = self.data.train, self.config.repair
        variants, total = self.evaluation.variants, train.stats.rows
        wanted = max(TRAINING_ROWS, min(_FITTED_ROWS, _FITTED_CELLS // len(variants.domain.axes)))
        wanted = min(wanted, settings.sample_rows or wanted)
        uniform, stream = train.stats.sample, seeded(settings.seed, "by group")
        sampling = Sampling.like(variants, uniform, len(self.data.classes), total, wanted)
        if len(uniform) < total:
            progress.stage("Drawing rows by group")
            return sample_by_group(train.selection, train.reader, sampling, stream)
        if total <= wanted:
            return uniform
        return sampling.weighted(sampling.draw(uniform, stream.uniform(0, total)))

    @property
    def wraps(self) -> bool:
        """Whether the repair leaves the weights alone."""
        return self.config.repair.form == "wrapper"

    @property
    def learns(self) -> bool:
        """Whether the repair's own phase trains the weights."""
        return self.loaded.model.is_trainable

    @property
    def starts_untrained(self) -> bool:
        return not self.supplied and len(self.methods) == 1

    @property
    def fingerprints(self) -> dict[str, str]:
        found = self.loaded.fingerprints if self.supplied else {}
        for name, split in self.data.splits.items():
            rows = f"the {name} rows of {split.selection.source.location}"
            found[rows] = split.stats.digest
            found[f"a digit of {rows}"] = f"{split.stats.digits:x}"
        return found


def plan_repair(
    context: JobContext, pool: WorkerPool, progress: Progress, *, may_do_nothing: bool = False
) -> RepairPlan:
    """A repair that could change nothing is refused, unless it ``may_do_nothing``."""
    progress.stage("Reading the data")
    is_form_set = context.config.repair.form is not None
    context = _with_method(context, may_do_nothing=may_do_nothing)
    given = context.config
    kind = METHODS[given.repair.method or DEFAULT_METHOD]
    options = BackendOptions(given.repair.engine, pool.resources.device, pool.gpus)
    source = context.catalog.source("train")
    supplied = why_wrapped = None
    if context.model is not None:
        if context.model.is_wrapper:
            refuse("The model is in a wrapper already. Repair its original instead.", "bad_model")
        rows = context.catalog.select("train", given.repair.seed)
        supplied = LoadedModel.load(context, options, progress, rows)
        given, why_wrapped = _with_form(given, supplied, is_form_set=is_form_set)
    is_network = supplied is None or supplied.model.is_trainable
    if supplied is not None and (not is_network or given.data.label is None):
        classes = supplied.find_classes(context, source, progress)
    elif given.model.is_regression:
        classes = ()
    else:
        classes = given.data.classes or source.labels(str(given.data.label))
    trains = supplied is None or (is_network and given.repair.form != "wrapper")
    if supplied is not None and trains:
        _check_cells_unused(supplied.model)
    trainers = given.repair.trainers * trains
    # Actors start while large data is read, unless a trainer may need a GPU. Small data is checked
    # first, so that a fault in it costs no start-up.
    if not (pool.gpus or source.is_small(len(given.features))):
        start_actors(pool, trainers)
    data = prepare_data(context, classes, pool, progress, trains=trains)
    given, training = replace(given, features=data.features), data.train.stats
    if is_network and classes:  # These would overrule another model's own decision.
        given = replace(
            given, model=with_defaults(schema.Model, given.model, output="logits", threshold=0.5)
        )

    if supplied is None:
        given, network = new_network(given, training.sample, len(classes) or 1)
    else:
        supplied.check_classes(classes)
        network = supplied.model
    loaded = LoadedModel.of(given, network, options)
    few = training.sample.sample(_TOLERANCE_ROWS, seeded(0, "tolerance"))
    loaded, model = loaded.with_tolerance(given.model, lambda: few)
    given = replace(given, model=model)
    if kind.follows_gradient:
        loaded.spec.check_gradient()
    loaded = loaded.under_threat(given.frl) if kind.is_adversarial else loaded
    constraints, kept = _probed_constraints(given, loaded, training.sample)
    loaded = loaded.wrappable() if given.repair.form == "wrapper" else loaded
    variants, placement = loaded.spec.variants, loaded.spec.placement
    wish = dataclasses.replace(options, device=pool.resources.trainer_device)
    trainer = place_trainer(wish, placement, network.architecture, trainers)

    # Where a trainer on the CPU has another engine than generators on GPUs, only "auto" repeats it.
    same = trainer.engine == placement.engine or trainer.device == placement.device
    engine = placement.engine if same and placement.engine in ("fused", "torch") else "auto"
    settings = replace(given.repair, engine=engine, stream=data.streams)
    settings = kind.resolve(settings, data.training_rows, variants.combinations)
    config = resolve(given, settings, data.classes, data.training_rows, default_samples(variants))
    method, seed = kind(config, training), settings.seed
    method.check(network, loaded.spec, training.sample)
    warms_up = supplied is None and config.warmup.enabled
    methods = WarmUp(config, training) if warms_up else None, method.pretraining(), method
    test, held_out = data.test.selection.tasks(data.test.reader), data.validation.stats.sample
    idle = _idle_trainers(settings, network.state if trains else {})
    for notice in idle:
        progress.note(notice.message)
    draws, samples = settings.validation_draws, config.estimate.samples
    return RepairPlan(
        config=config,
        loaded=loaded,
        supplied=supplied is not None,
        trainer=trainer if trains else None,
        data=data,
        methods={each.phase: each for each in methods if each is not None},
        validation=ValidationSet(variants, held_out, draws, seeded(seed, "validation")),
        evaluation=EvaluationSpec(
            variants,
            loaded.spec.task,
            classes,
            positive_class_of(config.data.favourable, classes),
            seed,
            samples if variants.sensitive else 0,
            test,
            loaded.prove,
            supplied=bool(supplied),
            attacks=kind.is_adversarial,
            grouping=Grouping.of(config, variants),
        ),
        notices=(*context.notices, *idle),
        is_form_set=is_form_set,
        why_wrapped=why_wrapped,
        expects_own_form=supplied is not None and supplied.model.default_form == "weights",
        constraints=constraints,
        kept=kept,
    )


def _with_method(context: JobContext, *, may_do_nothing: bool) -> JobContext:
    """The context with its features, and with its method's defaults."""
    if context.has_images():
        context = context.for_images()
    config, catalog = context.config, context.catalog
    if config.repair.method == "frl" and not (config.frl.pretrain_epochs or context.has_model):
        refuse("frl.pretrain_epochs = 0 starts from your own robust model. Give one.")
    if not METHODS[config.repair.method or DEFAULT_METHOD].is_robust_training:
        check_sensitive(config.data)
    if config.data.label is None and not context.has_model:
        refuse("A repair needs labels to train a new network. Set data.label, or give a model.")
    if (
        not (context.has_model or config.warmup.enabled)
        and config.repair.max_accuracy_drop is not None
    ):
        refuse(
            "repair.max_accuracy_drop needs a trained model to compare with. "
            "Remove it, or set warmup.enabled = true."
        )
    if config.data.label is None and config.gate.proxy is not None:
        refuse("gate.proxy needs labels. Set data.label.")
    if config.repair.method is None:
        _check_suits_neutral(config, is_supplied=context.has_model)
    if config.repair.search == "authors" and config.repair.method != "ruler":
        refuse('repair.search = "authors" is for --method ruler.')
    for key in config.repair.min_ratios:
        check_ratio(config, f"repair.{key}")
    if config.model.monotone and not context.has_model:
        refuse("model.monotone is for your own model. A new network is not trained to be monotone.")
    splits = get_args(SplitName) if context.takes != "matrix" else ()
    context = with_findings(resolve_features(context, *map(catalog.source, splits), is_saved=True))
    config, variants = context.config, Variants(context.config)
    reached = tuple(variants.reach_the_model([index]) for index in variants.sensitive)
    model = context.model
    situation = Situation(
        has_labels=config.data.label is not None,
        has_weights=model is None or model.is_trainable,
        reached=reached,
        is_regression=config.model.is_regression,
        default_form="weights" if model is None else model.default_form,
        may_do_nothing=may_do_nothing,
    )
    name = config.repair.method or DEFAULT_METHOD
    settings = METHODS[name].accept(replace(config.repair, method=name), situation)
    return dataclasses.replace(context, config=replace(config, repair=settings))


def _check_suits_neutral(config: Config, *, is_supplied: bool) -> None:
    """The default method learns nothing from the labels, so these settings would be in vain."""
    if not (is_supplied or config.warmup.enabled):
        setting = "warmup.enabled = false"
    elif is_supplied and config.repair.class_weight:
        setting = "repair.class_weight"
    else:
        return
    refuse(
        f"{setting} is for a method that learns from the labels, and the default keeps what the "
        'model has learnt. Under [repair], add method = "ruler-plus".'
    )


def _with_form(
    config: Config, loaded: LoadedModel, *, is_form_set: bool
) -> tuple[Config, str | None]:
    """With a wrapper for a model that cannot be rewritten in its own form, and the reason."""
    settings = config.repair
    if settings.method != "neutral" or (is_form_set and settings.form == "wrapper"):
        return config, None
    obstacle = loaded.model.obstacle(loaded.spec.variants.widened(settings.without or ()))
    if config.model.monotone and loaded.model.is_trainable:
        obstacle = "training a network's weights cannot keep model.monotone"
    if obstacle is None:
        return config, None
    if is_form_set:
        refuse(f'This model cannot be rewritten: {obstacle}. Set repair.form = "wrapper".')
    return replace(config, repair=replace(settings, form="wrapper")), obstacle


def _probed_constraints(
    config: Config, loaded: LoadedModel, rows: Rows
) -> tuple[ModelConstraints, dict[tuple[str, ...], bool]]:
    """A ``model.monotone`` that is not true of the original is refused."""
    constraints = loaded.model.constraints(config, loaded.spec.variants, rows.features)
    if not (constraints.monotone or constraints.interactions):
        return constraints, {}
    declared = {name: sign for name, sign in (config.model.monotone or {}).items() if sign}
    if declared and loaded.spec.classes > 2 and not config.model.is_regression:
        refuse("model.monotone is for two classes or an amount. Several classes have no one score.")
    kept = kept_constraints(loaded.on_cpu().replica(), constraints, rows.features)
    for name, sign in declared.items():
        if not kept[name,]:
            score = "amount" if config.model.is_regression else "score of the second class"
            refuse(
                f"model.monotone has {name} = {sign}, but for some rows the model's {score} "
                f"{'falls' if sign > 0 else 'rises'} as {name} rises. Correct or remove it."
            )
    return constraints, kept


def _check_cells_unused(model: Model) -> None:
    if model.frames is not None and model.frames.used_cells:
        refuse(
            f"model.prepare reads {', '.join(map(repr, model.frames.used_cells))}, which make no "
            'features, so the weights cannot be trained. Use neutral, with repair.form = "wrapper".'
        )


def _idle_trainers(settings: Repair, trained: State) -> list[Notice]:
    weights, trainers = sum(each.size for each in trained.values()), settings.trainers
    if trainers == 1 or (
        weights >= _LEAST_WEIGHTS and settings.batch_rows >= _LEAST_SLICE * trainers
    ):
        return []
    message = (
        f"{trainers} trainers gain nothing on {weights:,} weights in batches of "
        f"{settings.batch_rows:,}. They pay from {_LEAST_WEIGHTS:,} weights and {_LEAST_SLICE} "
        "rows a batch for each. Leave out --trainers, or raise repair.batch_rows."
    )
    return [Notice("trainers_idle", message)]
