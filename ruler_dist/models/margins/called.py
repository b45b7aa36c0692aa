"""A model whose parameters can be changed, and which only its own library computes with.

It cannot be averaged, so it comes back in its own class only if it is given no attribute.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec, OpaqueSpec
from ruler_dist.models.base import Binding
from ruler_dist.models.functions.blackbox import BlackBoxModel
from ruler_dist.models.functions.caller import Caller, CallingBackend
from ruler_dist.models.margins.parameter_model import ParameterModel
from ruler_dist.models.margins.parameters import Adjustable, Parameters, UnreadableError


class CalledModel(ParameterModel):
    #: What to call it in a message.
    noun: str

    def obstacle(self, variants: Variants) -> str | None:
        if self.unread is not None:
            return self.unread
        for feature in filter(self._reads, variants.varying):
            name = variants.domain.names[feature]
            return f"it reads {name!r}, which cannot be averaged out of {self.noun} exactly"
        return None

    def ignores(self, spec: ModelSpec, state: State, attribute: int) -> bool:
        """No column comes from the attribute or from its links."""
        linked = [link.feature for link in spec.variants.links if link.attribute == attribute]
        return self.unread is None and not any(map(self._reads, [attribute, *linked]))

    def averaged(self, variants: Variants, table: Floats, weights: Doubles) -> Parameters:
        return self.terms

    def logits_after(
        self, spec: ModelSpec, adjustable: Adjustable, parameters: Parameters, rows: Floats
    ) -> Callable[[Doubles, Ints], Doubles]:
        def logits(change: Doubles, indices: Ints) -> Doubles:
            caller = self.caller.with_box(self._box_with(adjustable.changed(change)))
            return np.asarray(caller.replica(spec).logits(rows[indices]))

        return logits

    def _reads(self, feature: int) -> bool:
        return any(feature in sources for each in self.preprocessings for sources in each.sources)

    def _read(self, binding: Binding) -> Self:
        if self.caller.scores is None:
            raise UnreadableError("it gives no scores")
        members = self.terms.members()
        preprocessings = tuple(self._preprocessing(binding.variants, each) for each in members)
        self.terms.check_adjustable()
        architecture = _CalledSpec(self.caller, self.terms, self._box_with, self.caller.outputs)
        return self.replaced(architecture=architecture, preprocessings=preprocessings)


@dataclass(frozen=True, eq=False)
class _CalledSpec(OpaqueSpec):
    caller: Caller
    parameters: Parameters
    box_with: Callable[[Any], BlackBoxModel]
    outputs: int

    def replica(self, spec: ModelSpec) -> "_ReloadingBackend":
        return _ReloadingBackend(spec, self)


class _ReloadingBackend(CallingBackend):
    def __init__(self, spec: ModelSpec, called: _CalledSpec) -> None:
        super().__init__(spec, called.caller)
        self._called = called
        self._state = called.parameters.state()

    def load(self, state: State) -> None:
        if all(np.array_equal(state[key], each) for key, each in self._state.items()):
            return
        called = self._called
        self._state = state
        self._model = called.caller.with_box(called.box_with(called.parameters.loaded(state)))
