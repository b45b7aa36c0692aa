"""Models that a library holds inside an object of its own: a skorch net, or a TabNet."""

import copy
from typing import Any, NamedTuple

from ruler_dist.core.errors import InputError
from ruler_dist.engines.networks.mlp import State


class Held(NamedTuple):
    """The module inside such an object, and the ``settings`` that the object implies."""

    module: Any
    settings: dict[str, object]


def held_module(model: Any) -> Held | None:
    """None for any other model. A library is told by its classes' names, and is never imported."""
    kinds = {f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in type(model).__mro__}
    if not kinds & {"skorch.NeuralNet", "pytorch_tabnet.TabModel"}:
        return None
    module = getattr(model, "module_" if "skorch.NeuralNet" in kinds else "network", None)
    if module is None:
        raise InputError("bad_model", f"This {type(model).__name__} has not been fitted.")
    # Both take the first of several outputs for the scores.
    settings: dict[str, object] = {"model.take": 0, "model.output": "logits"}
    if kinds & {"skorch.NeuralNetRegressor", "pytorch_tabnet.TabNetRegressor"}:
        settings["model.task"] = "regression"
    elif "pytorch_tabnet.TabNetClassifier" in kinds:
        settings["data.classes"] = model.classes_.tolist()
    elif type(model.criterion_).__name__ in ("NLLLoss", "BCELoss"):
        settings["model.output"] = "probabilities"
    if "skorch.NeuralNetBinaryClassifier" in kinds:
        settings["model.threshold"] = model.threshold
    return Held(module, settings)


def with_weights(template: Any, state: State) -> Any:
    """A copy of the user's module, or of the library's object around it, with these weights."""
    from ruler_dist.engines.networks.torch import modules

    model = copy.deepcopy(template)
    held = held_module(model)
    module = model if held is None else held.module
    keys = modules.state_of(modules.builder_of(module)())
    modules.load_into(module, modules.fitted(state, keys, "The run's model"))
    return model
