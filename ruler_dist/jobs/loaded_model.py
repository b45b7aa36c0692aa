"""The model that a command works on, with the config that describes it."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ruler_dist.backends.base import Differentiable, Learner, require
from ruler_dist.backends.objectives import Adam, Batches, Objective
from ruler_dist.backends.placement import BackendOptions, build_replica, place
from ruler_dist.config.schema import Config, Frl, Value, spell
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.data.own_values import OwnColumns
from ruler_dist.data.sources import Source
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.counts import count_rows
from ruler_dist.jobs.context import JobContext
from ruler_dist.models.blackbox import BlackBoxModel
from ruler_dist.models.encoding import Encoding
from ruler_dist.models.loading import Network, load_network
from ruler_dist.models.mlp import MLP, State
from ruler_dist.models.scorer import Scorer, fit_scorer
from ruler_dist.models.spec import BlackBoxSpec, ModelSpec, Placement
from ruler_dist.models.weights import fingerprint
from ruler_dist.reports.checkpoint import CODE
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.fusion import Fusion
from ruler_dist.training.generator import Generator
from ruler_dist.training.trainer import Trainer


@dataclass(frozen=True)
class LoadedModel:
    network: Network
    spec: ModelSpec

    @classmethod
    def of(
        cls, config: Config, network: Network, options: BackendOptions, *, double: bool = False
    ) -> "LoadedModel":
        threshold, architecture = config.model.threshold or 0.5, network.architecture
        placement = replace(place(options, architecture), chunk_rows=config.model.chunk_rows)
        encoding = Encoding.of(config.features, Domain(config.features).dtype)
        variants = Variants(config, double=double or isinstance(architecture, BlackBoxSpec))
        spec = ModelSpec(architecture, encoding, variants, Task(threshold), placement)
        if spec.classes > 2 and threshold != 0.5:
            refuse(
                f"model.threshold is for two classes, and the model has {spec.classes}. Remove it."
            )
        return cls(network, spec)

    @classmethod
    def load(
        cls, context: JobContext, options: BackendOptions, progress: Progress
    ) -> "LoadedModel":
        config = context.config
        if context.blackbox is not None:
            return cls.of(config, _load_blackbox(context, context.blackbox), options)
        variants = Variants(config)
        inputs = Encoding.of(config.features, variants.domain.dtype).encode(trial_rows(variants))
        network = load_network(config.model, context.module, inputs, config.repair.seed)
        mlp = network.architecture
        if network.own is None and isinstance(mlp, MLP):
            order = ", ".join(layer.weight.removesuffix(".weight") for layer in mlp.layers)
            progress.note(f"Assuming Linear layers {order} with ReLU between them: widths {mlp}.")
        return cls.of(config, network, options, double=context.double)

    @property
    def state(self) -> State:
        return self.network.state

    @property
    def fingerprints(self) -> dict[str, str]:
        """What must be the same when work on this model is resumed."""
        code = {} if self.network.code is None else {CODE: self.network.code}
        return {"the model": fingerprint(self.state), **code}

    @property
    def has_program(self) -> bool:
        """Whether the model is the user's own module, and can be saved without its code."""
        return self.network.own is not None and self.network.untraceable is None

    def under_threat(self, threat: Frl) -> "LoadedModel":
        """The same, with every measured row attacked as well."""
        self.spec.check_gradient()
        return replace(self, spec=replace(self.spec, threat=threat))

    def setup(self, pool: WorkerPool, progress: Progress, trainer: Placement | None = None) -> None:
        """Give a pool its replicas. Kernels are compiled here, and workers find them cached."""
        if self.spec.placement.engine == "fused":
            progress.stage("Loading kernels (the first use compiles them)")
            self._compile(training=trainer is not None)
        specs: dict[type, ModelSpec] = {Generator: self.spec}
        if trainer is not None:
            pool.add(Fusion)
            pool.add(Trainer, on_gpu=trainer.device == "cuda")
            specs[Trainer] = replace(self.spec, placement=trainer)
        pool.setup(specs)

    def _compile(self, *, training: bool) -> None:
        replica = build_replica(self.spec)
        replica.load(self.state)
        row = Rows(replica.domain.draw(Stream(0), 0, 1), np.zeros(1, np.int64))
        count_rows(replica, row)
        if training:
            Stream(0).shuffled(1, 0, 1)
            require(replica, Differentiable).loss_gradient(row.features, row.labels)
            learner, zero = require(replica, Learner), np.zeros((1, 1), np.float32)
            learner.start_training(Objective(), Adam(0), {})
            learner.train(Batches(row.features, zero, zero[0], np.arange(2), row.labels), 0)

    def program(self, state: State) -> bytes:
        """The content of a .pt2 file, with these weights."""
        import torch

        from ruler_dist.models.programs import export_program

        inputs = self.spec.encoding.encode(trial_rows(self.spec.variants)[:8])
        program = export_program(
            self.network.module(state), torch.tensor(inputs, dtype=torch.float32)
        )
        file = io.BytesIO()
        torch.export.save(program, file)
        return file.getvalue()

    def check_classes(self, classes: tuple[Value, ...]) -> None:
        if len(classes) != self.spec.classes:
            raise InputError(
                "bad_weights",
                f"The model's output has width {self.spec.architecture.outputs}, which means "
                f"{self.spec.classes} classes, but the labels are "
                f"{', '.join(map(spell, classes[:20]))}. Set data.classes in the order of its "
                "outputs.",
            )

    def find_classes(
        self, context: JobContext, rows: Source | None, progress: Progress
    ) -> tuple[Value, ...]:
        """What the model's outputs stand for, without insisting on training data or labels."""
        if isinstance(model := self.spec.architecture, BlackBoxSpec) and model.scorer.classes:
            return tuple(model.scorer.classes)
        numbers, declared = tuple(range(self.spec.classes)), context.config.data.classes
        classes = declared or _labels_at_hand(context, rows)
        # A few rows may lack a class, or all labels.
        if declared is None and {*map(spell, classes)} < {*map(spell, numbers)}:
            progress.note(f"Assuming the classes are 0 to {numbers[-1]}. Else set data.classes.")
            return numbers
        self.check_classes(classes)
        return classes


def _load_blackbox(context: JobContext, box: BlackBoxModel) -> Network:
    config, source = context.config, context.rows
    if config.model.weights is not None:
        raise InputError("usage", "An ONNX file or a function has its own weights. Give no others.")
    variants, given = Variants(config, double=True), source and source.original
    scorer = Scorer(
        box,
        OwnColumns(variants.domain, context.own),
        Encoding.of(config.features, np.float64).encode,
    )
    if isinstance(given, np.ndarray) or type(given).__module__.startswith("polars"):
        scorer = replace(scorer, container="numpy" if isinstance(given, np.ndarray) else "polars")
    labels, rows = config.data.classes or _labels_at_hand(context, source), trial_rows(variants)
    from_csv = source is not None and source.notation.is_csv
    scorer = fit_scorer(scorer, config.model, labels, rows, from_csv=from_csv)
    return Network(BlackBoxSpec(scorer, scorer.outputs), scorer.identity(rows))


def trial_rows(variants: Variants) -> Floats:
    """Rows to try a model on. They are drawn, so that an exported file holds no one's record."""
    return variants.domain.draw(seeded(0, "trial"), 0, 512)


def _labels_at_hand(context: JobContext, rows: Source | None) -> tuple[Value, ...]:
    """Those of the training rows, where these can be read, and else those of ``rows``."""
    label = context.config.data.label
    if label is None:
        return ()
    with suppress(InputError):
        return context.catalog.source("train").labels(label)
    return rows.labels(label) if rows is not None and rows.has_column(label) else ()
