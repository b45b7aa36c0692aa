"""Everything that a repair checks and settles before any worker starts."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.checks import check_config, refuse
from ruler_dist.config.schema import Config, Value, settled
from ruler_dist.data.demo import is_demo_data
from ruler_dist.data.domain import Domain
from ruler_dist.data.fills import fill_gaps, fit_fills
from ruler_dist.data.reader import Reader
from ruler_dist.data.rows import Flaws, Rows
from ruler_dist.data.splits import Selection
from ruler_dist.data.variants import Variants
from ruler_dist.errors import InputError
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure.estimation import Survey, default_samples
from ruler_dist.measure.measurement import Notice
from ruler_dist.models.encoding import Encoding, fit_encoding
from ruler_dist.models.network import Network
from ruler_dist.models.replica import DeviceName
from ruler_dist.models.stack import PAPER_HIDDEN, Stack, new_state
from ruler_dist.progress import Progress
from ruler_dist.randomness import seeded
from ruler_dist.training.loop import Phase
from ruler_dist.training.plan import repair_phase, warmup_phase, with_defaults
from ruler_dist.training.validation import Exam


@dataclass(frozen=True)
class Setup:
    """``config`` is resolved. ``warmup`` is None for a supplied model, or where it is skipped."""

    config: Config
    subject: Subject
    supplied: bool
    training: Rows
    exam: Exam
    survey: Survey
    test_rows: int
    flaws: Flaws
    notices: list[Notice]
    warmup: Phase | None
    repair: Phase
    synthetic: bool

    @property
    def starts_untrained(self) -> bool:
        return self.warmup is None and not self.supplied


def set_up(brief: Brief, device: DeviceName, progress: Progress) -> Setup:
    progress.stage("Reading the data")
    label, seed = brief.config.data.label, brief.config.repair.seed
    if label is None:
        refuse("A repair needs labels. Set data.label.")
    train, validation, test = (
        brief.catalog.select(n, seed) for n in ("train", "validation", "test")
    )
    brief.need_features()
    config, choice = brief.config, (brief.config.repair.engine, device)
    _check_repairable(config, brief.has_model)
    supplied = Subject.load(brief, choice, progress) if brief.has_model else None

    classes = config.data.classes or train.source.labels(label)
    reader = Reader(Domain(config.features), label, classes, strict=True, labelled_only=True)
    training = train.load(dataclasses.replace(reader, gaps=True))
    _check_two_classes(training, train, label, classes)
    features = fit_fills(config.features, training.features, may_add_values=supplied is None)
    fill_gaps(training.features, Domain(features))
    config = _resolved(replace(config, features=features), classes, len(training))
    if supplied is None:
        config, network = _new_network(config, training)
    else:
        supplied.check_classes(classes)
        network = supplied.network
    if not network.architecture.learns:
        raise InputError("bad_model", "None of the model's parameters has requires_grad set.")
    subject = Subject.of(config, network, choice)
    variants, engine = subject.blueprint.variants, subject.blueprint.placement.engine
    config = replace(config, repair=replace(config.repair, engine=engine))

    def reader_of(held_out: Selection) -> Reader:
        """All of ``train`` must fit the domain, so that no error depends on the luck of a split."""
        return dataclasses.replace(reader, domain=variants.domain, strict=bool(held_out.share))

    validating = validation.load(reader_of(validation))
    test_rows, test_flaws = test.count(reader_of(test))
    draws, samples = settled(config.repair.validation_draws), settled(config.estimate.samples)
    warms_up = supplied is None and config.warmup.enabled
    return Setup(
        config,
        subject,
        supplied is not None,
        training,
        Exam(variants, validating, draws, seeded(seed, "validation")),
        Survey(variants, classes, seed, samples, test.parts(reader_of(test))),
        test_rows,
        training.flaws + validating.flaws + test_flaws,
        brief.notices,
        warmup_phase(config, subject.blueprint, training.labels) if warms_up else None,
        repair_phase(config, subject.blueprint, training.labels),
        is_demo_data(train.source.schema),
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


def _check_two_classes(
    rows: Rows, selection: Selection, label: str, classes: tuple[Value, ...]
) -> None:
    if len(np.unique(rows.labels)) < 2:
        raise InputError(
            "single_class",
            f"{selection.source.location}: the label {label!r} has a single class, "
            f"{classes[rows.labels[0]]!r}, in the training rows. A repair needs two or more.",
        )
