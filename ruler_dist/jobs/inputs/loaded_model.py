"""The model that a command works on: bound to its features, and placed on a backend."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ruler_dist.config import schema
from ruler_dist.config.resolved import with_defaults
from ruler_dist.config.schema import Config, Frl, Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.core.spelling import spell
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import default_tolerance, task_of
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Differentiable, Learner, Predictor, require
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.weights import fingerprint
from ruler_dist.engines.objectives import Adam, Batches, Objective
from ruler_dist.engines.placement import BackendOptions, build_replica, spec_of
from ruler_dist.engines.spec import ModelSpec, Placement
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.model_frames import frames_for
from ruler_dist.measure.individual.counts import count_rows
from ruler_dist.models.base import Binding, Model, prove
from ruler_dist.models.wrapper.model import NeutralModel
from ruler_dist.models.wrapper.score import unwrap
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.trainer import Trainer
from ruler_dist.results import wording
from ruler_dist.runs.checkpoint import CODE
from ruler_dist.runtime.pool import WorkerPool


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    spec: ModelSpec

    @classmethod
    def of(
        cls, config: Config, model: Model, options: BackendOptions, *, double: bool = False
    ) -> "LoadedModel":
        """For a ``model`` that is bound."""
        double = double or model.takes != "matrix"
        spec = spec_of(config, model.architecture, options, double=double)
        return cls(model, replace(spec, around=model.around))

    @classmethod
    def load(
        cls,
        context: JobContext,
        options: BackendOptions,
        progress: Progress,
        rows: Selection | None = None,
    ) -> "LoadedModel":
        """The context's model, once it has been tried on some of the command's ``rows``."""
        config = context.config
        if context.model is None:
            raise InputError(
                "no_model",
                "The config names no model. Give --weights or --model, or a run folder. To "
                "measure decisions that were made, set data.decision.",
            )
        variants = Variants(config, double=context.double)
        if rows is None and context.rows is not None:
            rows = Selection(context.rows)
        source = None if rows is None else rows.source
        real = context.probe_rows(rows)
        binding = Binding(
            config,
            variants,
            real.features,
            frames_for(context, variants),
            labels=functools.cache(lambda: context.labels_at_hand(source)),
            note=progress.note,
        )
        loaded = cls.of(config, context.model.bind(binding), options, double=context.double)
        checked = loaded.model.checked(loaded.spec, binding)
        if checked is loaded.model:
            return loaded
        if options.engine == "fused":
            options = replace(options, engine="auto")
        return cls.of(config, checked, options, double=context.double)

    @property
    def state(self) -> State:
        return self.model.state

    @property
    def fingerprints(self) -> dict[str, str]:
        """What must be the same when work on this model is resumed."""
        code = {} if self.model.code is None else {CODE: self.model.code}
        return {"the model": fingerprint(self.state), **code}

    @property
    def notices(self) -> list[Notice]:
        """What any figure of this model does not cover."""
        frames = self.model.frames
        if frames is None or not frames.used_cells:
            return []
        message = (
            f"The model reads {wording.listed([*map(repr, frames.used_cells)], 'and')}, "
            "of which no feature was made. A bias that works through such a column is neither "
            "found nor removed. To cover it, declare it in [features] or data.categorical."
        )
        return [Notice("unexamined_input", message)]

    def prove(self, state: State) -> tuple[bool, ...]:
        return prove(self.model, self.spec, state)

    def wrappable(self) -> "LoadedModel":
        """The same, with replicas that also load a wrapper's state."""
        model = NeutralModel(self.model, None)
        return LoadedModel(model, replace(self.spec, around=model.around))

    def under_threat(self, threat: Frl) -> "LoadedModel":
        """The same, with every measured row attacked as well."""
        self.spec.check_gradient()
        return replace(self, spec=replace(self.spec, threat=threat))

    def replica(self) -> Predictor:
        """One in this process, with the model's state."""
        replica = build_replica(self.spec)
        replica.load(self.state)
        return replica

    def on_cpu(self) -> "LoadedModel":
        placement = replace(self.spec.placement, device="cpu")
        return replace(self, spec=replace(self.spec, placement=placement))

    def outputs(self, rows: Floats) -> Floats:
        """The logits of a few rows, worked out on this process's CPU."""
        return np.asarray(self.on_cpu().replica().logits(rows))

    def with_tolerance(
        self, settings: schema.Model, rows: Callable[[], Rows]
    ) -> tuple["LoadedModel", schema.Model]:
        """The model and its settings, with a regression's default tolerance for some rows."""
        if not settings.is_regression or settings.tolerance is not None or settings.cutoffs:
            return self, settings
        some = rows()
        amounts = self.spec.task.decide(self.outputs(some.features))
        settings = with_defaults(schema.Model, settings, tolerance=default_tolerance(amounts))
        return replace(self, spec=replace(self.spec, task=task_of(settings))), settings

    def setup(self, pool: WorkerPool, progress: Progress, trainer: Placement | None = None) -> None:
        """Give a pool its replicas. Kernels are compiled here, and workers find them cached."""
        if self.spec.placement.engine == "fused":
            progress.stage("Loading kernels (the first use compiles them)")
            self._compile(training=trainer is not None and trainer.engine == "fused")
        specs: dict[type, ModelSpec] = {Generator: self.spec}
        if trainer is not None:
            specs[Trainer] = replace(self.spec, placement=trainer, around=None)
        pool.setup(specs)

    def _compile(self, *, training: bool) -> None:
        replica = build_replica(replace(self.spec, around=None))
        replica.load(unwrap(self.state)[0])
        row = Rows(replica.domain.draw(Stream(0), 0, 1), np.zeros(1, np.int64))
        count_rows(replica, row)
        if training:
            Stream(0).shuffled(1, 0, 1)
            require(replica, Differentiable).loss_gradient(row.features, row.labels)
            learner, zero = require(replica, Learner), np.zeros((1, 1), np.float32)
            learner.start_training(Objective(), Adam(0), {})
            learner.train(Batches(row.features, zero, zero[0], np.arange(2), row.labels), 0)

    def check_classes(self, classes: tuple[Value, ...]) -> None:
        if len(classes) != self.spec.classes and not self.spec.task.is_regression:
            raise InputError(
                "bad_weights",
                f"The model's output has width {self.spec.architecture.outputs}, which means "
                f"{self.spec.classes} classes, but the labels are "
                f"{', '.join(map(spell, classes[:20]))}. Set data.classes in the order of its "
                'outputs. For a regressor, set model.task = "regression".',
            )

    def find_classes(
        self, context: JobContext, rows: Source | None, progress: Progress
    ) -> tuple[Value, ...]:
        """What the model's outputs stand for, without insisting on training data or labels."""
        if self.spec.task.is_regression:
            return ()
        if self.model.classes:
            return self.model.classes
        numbers, declared = tuple(range(self.spec.classes)), context.config.data.classes
        classes = declared or context.labels_at_hand(rows)
        # A few rows may lack a class, or all labels.
        if declared is None and {*map(spell, classes)} < {*map(spell, numbers)}:
            progress.note(f"Assuming the classes are 0 to {numbers[-1]}. Else set data.classes.")
            return numbers
        self.check_classes(classes)
        return classes
