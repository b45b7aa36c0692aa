"""Everything that a repair checks and settles before any worker starts."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ruler_dist.arrays import Ints
from ruler_dist.config.checks import check_config, refuse
from ruler_dist.config.schema import Config, Value, settled
from ruler_dist.data.demo import is_demo_data
from ruler_dist.data.lanes import Lane
from ruler_dist.data.rows import Flaws, Rows
from ruler_dist.data.variants import Variants
from ruler_dist.errors import InputError
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.intake import take_in
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure.estimation import Survey, default_samples
from ruler_dist.measure.measurement import Notice
from ruler_dist.models.encoding import Encoding, fit_encoding
from ruler_dist.models.engine import Blueprint, Placement
from ruler_dist.models.network import Network
from ruler_dist.models.opaque import no_gradient
from ruler_dist.models.replica import Choice, place_trainer
from ruler_dist.models.stack import PAPER_HIDDEN, Stack, new_state
from ruler_dist.progress import Progress
from ruler_dist.randomness import seeded
from ruler_dist.training.phase import Phase
from ruler_dist.training.plan import (
    on_lanes,
    pretraining_phase,
    repair_phase,
    warmup_phase,
    with_defaults,
)
from ruler_dist.training.team import Team
from ruler_dist.training.validation import Exam


@dataclass(frozen=True)
class Setup:
    """``config`` is resolved. ``warmup`` is None for a supplied model, or where it is skipped."""

    config: Config
    subject: Subject
    supplied: bool
    trainer: Placement
    training: Rows | list[Lane]
    sample: Rows
    exam: Exam
    survey: Survey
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


def set_up(brief: Brief, team: Team, progress: Progress) -> Setup:
    progress.stage("Reading the data")
    if brief.config.data.label is None:
        refuse("A repair needs labels. Set data.label.")
    if brief.box is not None:
        raise no_gradient()
    brief.need_features()
    config, seed = brief.config, brief.config.repair.seed
    _check_repairable(config, brief.has_model)
    choice = Choice(config.repair.engine, team.resources.device, team.gpus)
    supplied = Subject.load(brief, choice, progress) if brief.has_model else None
    intake = take_in(config, brief.catalog, team, progress, new_network=supplied is None)
    training, splits = intake.train.census, intake.splits

    config = _resolved(replace(config, features=intake.features), intake.classes, training.rows)
    fingerprints = {
        f"the {name} rows of {split.selection.source.location}": split.census.digest
        for name, split in splits.items()
    }
    if supplied is None:
        config, network = _new_network(config, training.sample)
    else:
        supplied.check_classes(intake.classes)
        network, fingerprints = supplied.network, fingerprints | supplied.fingerprints
    if not network.architecture.learns:
        raise InputError("bad_model", "None of the model's parameters has requires_grad set.")
    subject = Subject.of(config, network, choice)
    if attacks := config.repair.method in ("frl", "pgd"):
        subject = subject.under_threat(config.frl)
    blueprint, variants = subject.blueprint, subject.blueprint.variants
    wish = dataclasses.replace(choice, device=team.resources.trainer_device)
    trainer = place_trainer(wish, blueprint.placement, network.architecture)
    # Where the roles have different engines, only "auto" repeats that.
    same = trainer.engine == blueprint.placement.engine
    engine = trainer.engine if same else "auto"
    config = replace(config, repair=replace(config.repair, engine=engine, stream=intake.streams))

    lanes = intake.lanes(config.repair) if intake.streams else None

    def plan(make: Callable[[Config, Blueprint, Ints], Phase]) -> Phase:
        phase = make(config, blueprint, training.classes)
        return phase if lanes is None else on_lanes(phase, lanes)

    draws, samples = settled(config.repair.validation_draws), settled(config.estimate.samples)
    test = intake.test.selection.tasks(intake.test.reader)
    return Setup(
        config=config,
        subject=subject,
        supplied=supplied is not None,
        trainer=trainer,
        training=training.sample if lanes is None else lanes,
        sample=training.sample,
        exam=Exam(variants, intake.validation.census.sample, draws, seeded(seed, "validation")),
        survey=Survey(
            variants, intake.classes, seed, samples, test, attacks=attacks, supplied=bool(supplied)
        ),
        rows={name: split.census.rows for name, split in splits.items()},
        fingerprints=fingerprints,
        flaws=sum((split.census.flaws for split in splits.values()), Flaws()),
        notices=brief.notices,
        warmup=plan(warmup_phase) if supplied is None and config.warmup.enabled else None,
        pretraining=plan(pretraining_phase) if config.repair.method == "frl" else None,
        repair=plan(repair_phase),
        synthetic=is_demo_data(intake.train.selection.source.schema),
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
    stack = Stack.of(state, widths[0], "The network")
    config = replace(config, features=features, model=replace(config.model, hidden=hidden))
    return config, Network(stack, state, config.model.output == "probabilities")
