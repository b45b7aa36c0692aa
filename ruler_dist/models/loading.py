"""A model with its weights, from whichever form it was given in. An MLP needs no torch."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.task import gives_probabilities
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.networks.encoding import Encoding
from ruler_dist.networks.mlp import MLP, State
from ruler_dist.networks.spec import Architecture, ModuleSpec, no_gradient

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

    @property
    def is_prepared(self) -> bool:
        return self.own is not None and self.own.signature.prepare is not None

    def module(self, state: State) -> "nn.Module":
        """A new module in eval mode, with these weights, that gives what the user's does."""
        import torch

        from ruler_dist.networks import modules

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
    config: Config,
    module: object | None,
    weights: State | None,
    prepare: Callable[[Floats], Any] | None,
) -> Network:
    """The model that the config names, or ``module``. ``prepare`` takes rows."""
    settings = config.model
    if (model := settings.model if module is None else module) is not None:
        return _load_own(model, weights, config, prepare)
    if settings.inputs or prepare:
        refuse("model.inputs and model.prepare need the module's code. Give --model FILE.py:NAME.")
    if weights is None:
        raise InputError(
            "no_model", "The config names no model. Give --weights or --model, or a run folder."
        )
    mlp = MLP.of(weights, Encoding.of(config.features).width, str(settings.weights))
    if settings.is_regression:
        gives_probabilities(np.zeros((0, mlp.outputs)), settings)  # Refuses several outputs.
    return Network(mlp, weights, settings.output == "probabilities" and not settings.is_regression)


def _load_own(
    model: object, weights: State | None, config: Config, prepare: Callable[[Floats], Any] | None
) -> Network:
    from ruler_dist.networks import modules, programs
    from ruler_dist.networks.folding import find_folding
    from ruler_dist.networks.signature import Adapter, Signature

    settings, variants = config.model, Variants(config, double=prepare is not None)
    builder = modules.builder_of(model, config.repair.seed)
    state = modules.state_of(builder())
    if weights is not None:
        state = modules.fitted(weights, state, str(settings.weights))
    module, encoding = (
        modules.build(builder, state),
        Encoding.of(config.features, Domain(config.features).dtype),
    )
    signature = Signature.of(config, encoding, prepare).fitted_to(module, config.features)
    adapter, tried = Adapter(module, signature), signature.feed(encoding, trial_rows(variants))
    outputs = modules.probe(adapter, tried, signature.described(encoding)).numpy()
    probabilities = gives_probabilities(outputs, settings)
    mlp = entry = untraceable = graph = folding = None
    widest = 1
    try:
        few = modules.rows_of(tried, slice(8))
        if prepare is None:
            program = programs.export_program(adapter, ((few,), {}))
            mlp, entry = (
                programs.as_mlp(program, probabilities=probabilities),
                programs.entry_layer(program),
            )
            graph = programs.readable(program, module)
            if graph is not None and mlp is None:
                domain = variants.domain
                folding = find_folding(
                    graph, adapter, encoding, domain, probabilities=probabilities
                )
        else:
            program = programs.export_program(module, signature.arguments(few))
        code, widest = programs.graph_digest(program), programs.widest(program)
    except InputError as error:
        untraceable, code = error.message, modules.source_digest(module)
    if prepare is not None:  # What the step does is known only by its results.
        code += hashlib.sha256(outputs.round(4).tobytes()).hexdigest()
    elif settings.threshold is None and not settings.is_regression:
        modules.check_own_decision(adapter, tried, probabilities=probabilities)
    learns = any(parameter.requires_grad for parameter in module.parameters())
    own = ModuleSpec(
        builder, outputs.shape[1], probabilities, entry, learns, signature, folding, widest
    )
    return Network(mlp or own, state, probabilities, own, untraceable, code, graph)
