"""A model with its weights, from whichever form it was given in. An MLP needs no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ruler_dist.config.schema import Model
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.domain.task import gives_probabilities
from ruler_dist.models.mlp import MLP, State
from ruler_dist.models.spec import Architecture, ModuleSpec, no_gradient

if TYPE_CHECKING:
    from torch import nn
    from torch.export import ExportedProgram


@dataclass(frozen=True)
class Network:
    """``own`` is the user's module, even where its ``architecture`` proved to be a plain MLP.

    ``untraceable`` says why that module cannot be saved as a program, if it cannot. ``code`` is a
    fingerprint of what it computes, apart from its weights. ``program`` is its graph, if that shows
    all that it does.
    """

    architecture: Architecture
    state: State
    probabilities: bool = False
    own: ModuleSpec | None = None
    untraceable: str | None = None
    code: str | None = None
    program: "ExportedProgram | None" = None

    def module(self, state: State) -> "nn.Module":
        """A new module in eval mode, with these weights, that gives what the user's does."""
        import torch

        from ruler_dist.models import modules

        if self.own is not None:
            return modules.build(self.own.builder, state)
        if not isinstance(self.architecture, MLP):
            raise no_gradient()
        module, parameters = modules.mlp_module(self.architecture)
        for key, parameter in parameters.items():
            parameter.data = torch.tensor(state[key])
        if self.probabilities:
            single = self.architecture.outputs == 1
            module.append(torch.nn.Sigmoid() if single else torch.nn.Softmax(dim=1))
        return module.eval()


def load_network(
    settings: Model, module: object | None, weights: State | None, inputs: Floats, seed: int
) -> Network:
    """The model that ``settings`` name, or ``module``. ``inputs`` are encoded rows to try it on."""
    model = settings.model if module is None else module
    if model is not None:
        return _load_own(model, weights, settings, inputs, seed)
    if weights is None:
        raise InputError(
            "no_model", "The config names no model. Give --weights or --model, or a run folder."
        )
    mlp = MLP.of(weights, inputs.shape[1], str(settings.weights))
    if settings.is_regression:
        gives_probabilities(np.zeros((0, mlp.outputs)), settings)  # Refuses several outputs.
    return Network(mlp, weights, settings.output == "probabilities" and not settings.is_regression)


def _load_own(
    model: object, weights: State | None, settings: Model, inputs: Floats, seed: int
) -> Network:
    import torch

    from ruler_dist.models import modules, programs

    builder, tried = modules.builder_of(model, seed), torch.tensor(inputs, dtype=torch.float32)
    state = modules.state_of(builder())
    if weights is not None:
        state = modules.fitted(weights, state, str(settings.weights))
    module = modules.build(builder, state)
    outputs = modules.probe(module, tried).numpy()
    probabilities = gives_probabilities(outputs, settings)
    mlp = entry = untraceable = graph = None
    try:
        program = programs.export_program(module, tried[:8])
        mlp = programs.as_mlp(program, probabilities=probabilities)
        entry, code = programs.entry_layer(program), programs.graph_digest(program)
        graph = programs.readable(program, module)
    except InputError as error:
        untraceable, code = error.message, modules.source_digest(module)
    if settings.threshold is None and not settings.is_regression:
        modules.check_own_decision(module, tried, probabilities=probabilities)
    learns = any(parameter.requires_grad for parameter in module.parameters())
    own = ModuleSpec(builder, outputs.shape[1], probabilities, entry, learns)
    return Network(mlp or own, state, probabilities, own, untraceable, code, graph)
