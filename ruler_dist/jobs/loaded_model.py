"""The model that a command works on, with the config that describes it."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ruler_dist.backends.base import Differentiable, Learner, require
from ruler_dist.backends.objectives import Adam, Batches, Objective
from ruler_dist.backends.placement import BackendOptions, build_replica, place
from ruler_dist.config.resolved import with_defaults
from ruler_dist.config.schema import Config, Frl, Model, Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.core.spelling import spell
from ruler_dist.core.storage import Location
from ruler_dist.data.sources import Source
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import default_tolerance, task_of
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.evaluation.counts import count_rows
from ruler_dist.jobs.blackbox import load_blackbox
from ruler_dist.jobs.context import JobContext
from ruler_dist.models.loading import Network, load_network
from ruler_dist.models.proof import prove
from ruler_dist.networks.encoding import Encoding
from ruler_dist.networks.mlp import MLP, State
from ruler_dist.networks.spec import BlackBoxSpec, ModelSpec, Placement
from ruler_dist.networks.weights import fingerprint, load_state
from ruler_dist.neutral.score import Averaging, NeutralScore, unwrap, wrap
from ruler_dist.runs.checkpoint import CODE
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.generator import Generator
from ruler_dist.training.trainer import Trainer

if TYPE_CHECKING:
    from torch import nn

    from ruler_dist.networks.signature import Arguments, Signature

_LARGE_LOGIT = 30


@dataclass(frozen=True)
class LoadedModel:
    """A model with its weights, and the ``averaging`` around it if it is in a wrapper."""

    network: Network
    spec: ModelSpec
    averaging: Averaging | None = None

    @classmethod
    def of(
        cls, config: Config, network: Network, options: BackendOptions, *, double: bool = False
    ) -> "LoadedModel":
        threshold, architecture = config.model.threshold or 0.5, network.architecture
        placement = replace(place(options, architecture), chunk_rows=config.model.chunk_rows)
        encoding = Encoding.of(config.features, Domain(config.features).dtype)
        variants = Variants(
            config, double=double or isinstance(architecture, BlackBoxSpec) or network.is_prepared
        )
        spec = ModelSpec(architecture, encoding, variants, task_of(config.model), placement)
        if architecture.outputs > 2 and threshold != 0.5:
            refuse(
                f"model.threshold is for two classes, and the model has {spec.classes}. Remove it."
            )
        return cls(network, spec)

    @classmethod
    def load(
        cls, context: JobContext, options: BackendOptions, progress: Progress
    ) -> "LoadedModel":
        config, weights, averaging = context.config, None, context.averaging
        if config.model.weights is not None:
            weights, averaging = unwrap(load_state(Location(config.model.weights)))
        if context.blackbox is not None:
            network = load_blackbox(context, context.blackbox, weights, averaging)
        elif averaging is not None and averaging.trial is not None:
            raise InputError(
                "no_model",
                "The run wraps a Python object, of which it holds no copy. Open it with "
                "ruler_dist.load_run(path, model=...), and use that run's model.",
            )
        else:
            network = load_network(config, context.module, weights, context.rows_to_arguments())
        mlp = network.architecture
        if network.own is None and isinstance(mlp, MLP):
            order = ", ".join(layer.weight.removesuffix(".weight") for layer in mlp.layers)
            progress.note(f"Assuming Linear layers {order} with ReLU between them: widths {mlp}.")
        loaded = cls.of(config, network, options, double=context.double)
        return loaded if averaging is None else replace(loaded.wrappable(), averaging=averaging)

    @property
    def state(self) -> State:
        return (
            self.network.state
            if self.averaging is None
            else wrap(self.network.state, self.averaging)
        )

    def wrappable(self) -> "LoadedModel":
        """The same, with replicas that also load a wrapper's state."""
        return replace(self, spec=replace(self.spec, may_be_wrapped=True))

    def outputs(self, rows: Floats) -> Floats:
        """The logits of a few rows, worked out in this process."""
        on_cpu = replace(self.spec.placement, device="cpu")
        replica = build_replica(replace(self.spec, placement=on_cpu))
        replica.load(self.state)
        return np.asarray(replica.logits(rows))

    def with_tolerance(
        self, settings: Model, rows: Callable[[], Floats]
    ) -> tuple["LoadedModel", Model]:
        """The model and its settings, with a regression's default tolerance for some rows."""
        if not settings.is_regression or settings.tolerance is not None or settings.cutoffs:
            return self, settings
        amounts = self.spec.task.decide(self.outputs(rows()))
        settings = with_defaults(Model, settings, tolerance=default_tolerance(amounts))
        return replace(self, spec=replace(self.spec, task=task_of(settings))), settings

    def notices(self) -> list[Notice]:
        """A warning, if the one output that is read as a logit does not look like one."""
        architecture = self.spec.architecture
        scorer = architecture.scorer if isinstance(architecture, BlackBoxSpec) else None
        is_read = (
            scorer.places is None and not scorer.probabilities
            if scorer
            else not self.network.probabilities
        )
        if architecture.outputs > 1 or self.spec.task.is_regression or not is_read:
            return []
        logits = self.outputs(trial_rows(self.spec.variants))
        if np.ptp(np.sign(logits)) and np.median(abs(logits)) < _LARGE_LOGIT:
            return []
        message = (
            f"The model's one output, from {logits.min():.4g} to {logits.max():.4g}, is read as a "
            'logit. If it is an amount or a score, set model.task = "regression".'
        )
        return [Notice("may_be_regressor", message)]

    def prove(self, state: State) -> tuple[bool, ...]:
        return prove(self.network, self.spec, state)

    def module(self) -> "nn.Module":
        """The model as a new torch module."""
        from ruler_dist.neutral.torch_module import Wrapper

        module = self.network.module(self.network.state)
        if self.averaging is None:
            return module
        score = NeutralScore(self.averaging, self.spec.variants.domain, self.spec.task)
        if self.network.is_prepared:
            refuse(
                "A wrapper behind model.prepare needs that step, so no file can hold it.",
                "bad_model",
            )
        return Wrapper(
            module, self.signature(), score, self.spec, probabilities=self.network.probabilities
        )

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
            self._compile(training=trainer is not None and trainer.engine == "fused")
        specs: dict[type, ModelSpec] = {Generator: self.spec}
        if trainer is not None:
            specs[Trainer] = replace(self.spec, placement=trainer, may_be_wrapped=False)
        pool.setup(specs)

    def _compile(self, *, training: bool) -> None:
        replica = build_replica(replace(self.spec, may_be_wrapped=False))
        replica.load(self.network.state)
        row = Rows(replica.domain.draw(Stream(0), 0, 1), np.zeros(1, np.int64))
        count_rows(replica, row)
        if training:
            Stream(0).shuffled(1, 0, 1)
            require(replica, Differentiable).loss_gradient(row.features, row.labels)
            learner, zero = require(replica, Learner), np.zeros((1, 1), np.float32)
            learner.start_training(Objective(), Adam(0), {})
            learner.train(Batches(row.features, zero, zero[0], np.arange(2), row.labels), 0)

    def signature(self) -> "Signature":
        from ruler_dist.networks.signature import Signature

        return Signature() if self.network.own is None else self.network.own.signature

    def example_arguments(self) -> "Arguments":
        """A few rows, as the module takes them."""
        signature = self.signature()
        return signature.arguments(
            signature.feed(self.spec.encoding, trial_rows(self.spec.variants)[:8])
        )

    def program(self, state: State) -> bytes:
        """The content of a .pt2 file, with these weights."""
        import torch

        from ruler_dist.networks.programs import export_program

        program = export_program(self.network.module(state), self.example_arguments())
        file = io.BytesIO()
        torch.export.save(program, file)
        return file.getvalue()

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
        if isinstance(model := self.spec.architecture, BlackBoxSpec) and model.scorer.classes:
            return tuple(model.scorer.classes)
        numbers, declared = tuple(range(self.spec.classes)), context.config.data.classes
        classes = declared or context.labels_at_hand(rows)
        # A few rows may lack a class, or all labels.
        if declared is None and {*map(spell, classes)} < {*map(spell, numbers)}:
            progress.note(f"Assuming the classes are 0 to {numbers[-1]}. Else set data.classes.")
            return numbers
        self.check_classes(classes)
        return classes
