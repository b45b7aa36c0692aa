"""What the two kinds of neural network share: they train, and they are torch modules."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from ruler_dist.core.arrays import Array, Floats
from ruler_dist.domain.variants import trial_rows
from ruler_dist.models.base import Binding, Export, Exported, Model
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import ModelSpec, ModuleSpec

if TYPE_CHECKING:
    from torch import nn
    from torch.export import ExportedProgram

    from ruler_dist.networks.signature import Arguments, Signature


class Network(Model):
    is_trainable = True
    has_gradient = True
    uses_gpus = True
    default_form: Literal["weights", "wrapper"] = "weights"

    #: The user's step from a frame to its arguments, if it has one.
    prepare: Callable[[Any], Any] | None = None
    #: Whether its outputs are probabilities, and not logits.
    probabilities = False
    #: The user's module, even where its ``architecture`` proved to be a plain MLP.
    given: ModuleSpec | None = None
    #: Its graph, if that shows all that it does.
    program: "ExportedProgram | None" = None
    #: Why it cannot be saved as a program, if it cannot.
    untraceable: str | None = None

    @abstractmethod
    def module(self, state: State) -> "nn.Module":
        """A new module in eval mode, with these weights, that gives what the user's does."""

    @property
    def is_prepared(self) -> bool:
        """Whether it lies behind the user's own ``prepare`` step."""
        return self.takes == "frame"

    @property
    def signature(self) -> "Signature":
        from ruler_dist.networks.signature import Signature

        return Signature() if self.given is None else self.given.signature

    @staticmethod
    def is_classifier(binding: Binding) -> bool:
        """Whether the settings or the labels show that a single output is a logit."""
        config = binding.config
        return bool(config.model.threshold or config.data.classes or binding.labels())

    def example_arguments(self, spec: ModelSpec) -> "Arguments":
        """A few draws, as the module takes them."""
        fed = self.signature.feed(spec.encoding, trial_rows(spec.variants)[:8])
        return self.signature.arguments(fed)

    def decisions_of(self, delivered: Any, spec: ModelSpec, rows: Floats) -> Array:
        import torch

        from ruler_dist.networks import modules
        from ruler_dist.networks.signature import Adapter

        module = delivered
        if any(each.dtype != torch.float32 or not each.is_cpu for each in module.parameters()):
            module = modules.build(modules.builder_of(module))
        outputs = modules.outputs_for(Adapter(module, self.signature), spec.encoding, rows)
        if self.probabilities:
            outputs = modules.as_logits(torch.tensor(outputs)).numpy()
        return spec.task.decide(outputs)

    def export(self, spec: ModelSpec, request: Export) -> Exported:
        from ruler_dist.models.torch_export import export_module

        return export_module(self, self.module(self.state), spec, request)
