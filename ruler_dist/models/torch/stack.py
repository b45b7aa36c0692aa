"""A stack of Linear layers with ReLU between them, known by its state dict. It needs no torch."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.task import gives_probabilities
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import MLP, State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import Binding, Given
from ruler_dist.models.probes import check_one_column
from ruler_dist.models.torch.columns import columns_for
from ruler_dist.models.torch.network import Network

if TYPE_CHECKING:
    from torch import nn


class Stack(Network):
    kind = "stack"
    architecture: MLP

    def __init__(self, architecture: Any, state: State, probabilities: bool = False) -> None:
        self.architecture = architecture
        self.state = state
        self.probabilities = probabilities

    @classmethod
    def open(cls, given: Given) -> "Stack | None":
        settings = given.config.model
        if given.source is not None or given.weights is None:
            return None
        if settings.inputs or given.prepare:
            refuse(
                "model.inputs and model.prepare need the module's code. Give --model FILE.py:NAME."
            )
        if settings.activation is None:
            raise InputError(
                "activation_unknown",
                f"{settings.weights} holds weights alone, and does not say what lies between the "
                'layers. For a plain chain of Linear layers, add activation = "relu" under [model] '
                "(--activation relu), or name another. Else give the class: --model FILE.py:NAME.",
            )
        return cls(None, given.weights) if settings.activation == "relu" else None

    def bind(self, binding: Binding) -> Self:
        settings = binding.config.model
        mlp = MLP.of(self.state, Encoding.of(binding.config.features).width, str(settings.weights))
        order = ", ".join(layer.weight.removesuffix(".weight") for layer in mlp.layers)
        binding.note(f"Taking the Linear layers in the order {order}: widths {mlp}.")
        if settings.is_regression:
            gives_probabilities(np.zeros((0, mlp.outputs)), settings)  # Refuses several outputs.
        elif mlp.outputs == 1:
            check_one_column(settings, has_classes=self.is_classifier(binding))
        probabilities = settings.output == "probabilities" and not settings.is_regression
        return self.replaced(architecture=mlp, probabilities=probabilities)

    def ignores(self, spec: ModelSpec, state: State, attribute: int) -> bool:
        """Every path from the attribute's columns ends in weights that are exactly zero."""
        reached = columns_for(spec, [attribute], spec.variants.domain.low, links=True).marked
        for layer in self.architecture.layers:
            reached = (state[layer.weight][:, reached] != 0).any(axis=1)
        return not reached.any()

    def native(self, config: Config, template: Any) -> Any:
        return self.bind(Binding.bare(config, Variants(config))).module(self.state)

    def module(self, state: State) -> "nn.Module":
        import torch

        from ruler_dist.engines.networks.torch import modules

        module, parameters = modules.mlp_module(self.architecture)
        for key, parameter in parameters.items():
            parameter.data = torch.tensor(state[key])
        if self.probabilities:
            is_single = self.architecture.outputs == 1
            module.append(torch.nn.Sigmoid() if is_single else torch.nn.Softmax(dim=1))
        return module.eval()
