"""Everything that a repair checks and settles before any worker starts."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.checks import check_config
from ruler_dist.config.schema import Config, Value, settled
from ruler_dist.data.demo import is_demo_data
from ruler_dist.data.rows import Reader, Rows
from ruler_dist.data.splits import Selection, select
from ruler_dist.data.variants import Variants
from ruler_dist.errors import InputError
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure.estimation import Survey, default_samples
from ruler_dist.models.encoding import Encoding, fit_encoding
from ruler_dist.models.replica import DeviceName, place
from ruler_dist.models.stack import PAPER_HIDDEN, new_state
from ruler_dist.progress import Progress
from ruler_dist.randomness import seeded
from ruler_dist.training.loop import Phase
from ruler_dist.training.plan import repair_phase, warmup_phase, with_defaults
from ruler_dist.training.validation import Exam


@dataclass(frozen=True)
class Setup:
    """``config`` is resolved. ``warmup`` is None for supplied weights, or where it is skipped."""

    config: Config
    subject: Subject
    training: Rows
    exam: Exam
    survey: Survey
    test_rows: int
    warmup: Phase | None
    repair: Phase
    synthetic: bool

    @property
    def starts_untrained(self) -> bool:
        return self.warmup is None and self.config.model.weights is None


def set_up(config: Config, device: DeviceName, progress: Progress) -> Setup:
    placement = place(config.repair.engine, device)
    variants, seed, data = Variants(config), config.repair.seed, config.data
    supplied = Subject.load(config, placement, progress) if config.model.weights else None

    progress.stage("Reading the data")
    if data.label is None:
        raise InputError("bad_config", "A repair needs labels. Set data.label.")
    train, validation, test = (select(data, name, seed) for name in ("train", "validation", "test"))
    classes = data.classes or train.source.labels(data.label)
    reader = Reader(variants.domain, data.label, classes)
    training = train.load(reader)
    _check_two_classes(training, train, data.label, classes)
    validating, test_rows = validation.load(reader), test.count(reader)

    config = replace(
        with_defaults(config, len(training), variants.combinations),
        data=replace(
            data, classes=classes, split_seed=seed if data.split_seed is None else data.split_seed
        ),
        estimate=replace(
            config.estimate, samples=config.estimate.samples or default_samples(variants)
        ),
    )
    config = replace(config, repair=replace(config.repair, engine=placement.engine))
    check_config(config)
    if supplied is None:
        hidden = PAPER_HIDDEN if config.model.hidden is None else config.model.hidden
        features = fit_encoding(config.features, training.features)
        config = replace(config, features=features, model=replace(config.model, hidden=hidden))
        widths = (Encoding.of(features).width, *hidden, len(classes))
        subject = Subject.of(config, new_state(widths, seeded(seed, "network")), placement)
    else:
        subject = supplied
        subject.check_classes(classes)

    draws, samples = settled(config.repair.validation_draws), settled(config.estimate.samples)
    warms_up = supplied is None and config.warmup.enabled
    return Setup(
        config,
        subject,
        training,
        Exam(variants, validating, draws, seeded(seed, "validation")),
        Survey(variants, classes, seed, samples, test.parts(reader)),
        test_rows,
        warmup_phase(config, subject.blueprint, training.labels) if warms_up else None,
        repair_phase(config, subject.blueprint, training.labels),
        is_demo_data(train.source.schema),
    )


def _check_two_classes(
    rows: Rows, selection: Selection, label: str, classes: tuple[Value, ...]
) -> None:
    if len(np.unique(rows.labels)) < 2:
        raise InputError(
            "single_class",
            f"{selection.source.location}: the label {label!r} has a single class, "
            f"{classes[rows.labels[0]]!r}, in the training rows. A repair needs two or more.",
        )
