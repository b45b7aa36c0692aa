"""What the two kinds of neural network share: they train, and they are torch modules."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import InputError
from ruler_dist.domain.variants import trial_rows
from ruler_dist.engines.networks.entries import Columns, Entry
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec, ModuleSpec
from ruler_dist.models.base import Binding, Cut, Export, Exported, Model
from ruler_dist.models.torch.cutting import cut_attributes

if TYPE_CHECKING:
    from torch import nn
    from torch.export import ExportedProgram

    from ruler_dist.engines.networks.torch.signature import Arguments, Signature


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
        from ruler_dist.engines.networks.torch.signature import Signature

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

        from ruler_dist.engines.networks.torch import modules
        from ruler_dist.engines.networks.torch.signature import Adapter

        module = delivered
        if any(each.dtype != torch.float32 or not each.is_cpu for each in module.parameters()):
            module = modules.build(modules.builder_of(module))
        outputs = modules.outputs_for(Adapter(module, self.signature), spec.encoding, rows)
        if self.probabilities:
            outputs = modules.as_logits(torch.tensor(outputs)).numpy()
        return spec.task.decide(outputs)

    def cut_off(self, spec: ModelSpec, state: State, rows: Floats, *, links: bool) -> Cut:
        find_entries = functools.partial(self._entries, state)
        return cut_attributes(find_entries, spec, state, rows, links=links)

    def export(self, spec: ModelSpec, request: Export) -> Exported:
        return self.export_module(self.module(self.state), spec, request)

    def export_module(self, module: "nn.Module", spec: ModelSpec, request: Export) -> Exported:
        """``module`` takes and returns what this network does."""
        from ruler_dist.models.torch.export import Calling, export_module

        if request.format not in ("pt2", "onnx"):
            raise InputError("usage", "A network exports as a .pt2 or an .onnx file. Name one.")
        if self.untraceable is not None:
            raise InputError("bad_model", f"The model cannot be exported. {self.untraceable}")
        calling = Calling(
            self.signature, self.example_arguments(spec), self.prepare, self.probabilities
        )
        return export_module(module, calling, spec, request)

    def _entries(self, state: State, columns: Columns) -> list[Entry] | None:
        if (layer := self.architecture.entry) is not None:
            mask = np.broadcast_to(columns.marked, (layer.outputs, layer.inputs))
            entry = Entry("linear", layer.weight, mask, layer.bias, columns.inputs)
            return None if columns.linked.any() else [entry]
        if self.given is None or self.is_prepared:
            return None
        from ruler_dist.engines.networks.torch.dataflow import follow
        from ruler_dist.engines.networks.torch.lookups import looked_up
        from ruler_dist.engines.networks.torch.signature import Adapter
        from ruler_dist.engines.networks.user_code import blamed

        if self.program is None:
            with blamed("The model fails on rows that differ only in a sensitive attribute"):
                return looked_up(Adapter(self.module(state), self.given.signature), columns)
        return follow(self.program, state, columns, cutting=True)
