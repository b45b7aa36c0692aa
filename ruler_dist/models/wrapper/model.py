"""A wrapper as a model: any other model, and the averaging around it."""

import functools
from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.data.layout import Head
from ruler_dist.domain.axes import Lookup
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.placement import BackendOptions, build_replica, spec_of
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.adjusting.constraints import ModelConstraints
from ruler_dist.models.base import Binding, Export, Exported, Given, Model, in_model_order
from ruler_dist.models.kinds import open_model
from ruler_dist.models.onnx.model import OnnxModel
from ruler_dist.models.torch.network import Network
from ruler_dist.models.wrapper.backend import WrapperBackend
from ruler_dist.models.wrapper.score import Averaging, NeutralScore, unwrap, wrap

_SHARED = (
    "takes",
    "columns",
    "categories",
    "encodes_itself",
    "source",
    "has_weights",
    "is_thread_safe",
    "uses_gpus",
)
_SHARED_ONCE_BOUND = (
    "architecture",
    "classes",
    "answers",
    "has_own_rule",
    "frames",
    "suffix",
    "has_file",
    "code",
)


class NeutralModel(Model):
    """Without an ``averaging`` it is the model before its repair, and takes the state of both."""

    kind = "neutral"
    is_wrapper = True
    around = WrapperBackend

    def __init__(self, model: Model, averaging: Averaging | None) -> None:
        self.model = model
        self.averaging = averaging
        for name in _SHARED:
            setattr(self, name, getattr(model, name))
        if hasattr(model, "architecture") and hasattr(model, "state"):
            for name in _SHARED_ONCE_BOUND:
                setattr(self, name, getattr(model, name))
            self.state = model.state if averaging is None else wrap(model.state, averaging)

    @classmethod
    def open(cls, given: Given) -> "NeutralModel | None":
        """A run's wrapped weights, or the object that ``Run.model`` gave."""
        source = given.source
        if isinstance(averaging := getattr(source, "averaging", None), Averaging):
            prepare = given.prepare or getattr(source, "prepare", None)
            return cls(open_model(replace(given, source=source.model, prepare=prepare)), averaging)
        weights, averaging = unwrap(given.weights or {})
        if averaging is None:
            return None
        return cls(open_model(replace(given, weights=weights)), averaging)

    def categories_in(self, head: Head) -> dict[str, tuple[Any, ...]]:
        return self.model.categories_in(head)

    def bind(self, binding: Binding) -> Self:
        assert self.averaging is not None
        if (trial := self.averaging.trial) is not None:
            binding = replace(binding, trial=(np.array(trial[0]), np.array(trial[1])))
        if binding.frames is not None:
            averaged = self.averaging.variants(binding.variants.domain)
            frames = binding.frames.respelled(self.averaging.cells)
            binding = replace(binding, frames=replace(frames, overwrites=averaged))
        return type(self)(self.model.bind(binding), self.averaging)

    def checked(self, spec: ModelSpec, binding: Binding) -> Model:
        checked = self.model.checked(replace(spec, around=None), binding)
        return self if checked is self.model else NeutralModel(checked, self.averaging)

    def ignores(self, spec: ModelSpec, state: State, attribute: int) -> bool:
        weights, averaging = unwrap(state)
        if averaging is None:
            return self.model.ignores(spec, weights, attribute)
        score = NeutralScore(averaging, spec.variants.domain, spec.task)
        return score.ignores(spec.variants, attribute)

    def file(self, spec: ModelSpec, state: State) -> bytes:
        return self.model.file(spec, unwrap(state)[0])

    def constraints(self, config: Config, variants: Variants, rows: Floats) -> ModelConstraints:
        return self.model.constraints(config, variants, rows)

    def notices(self) -> list[Notice]:
        return self.model.notices()

    @property
    def stored_kind(self) -> str:
        return self.model.kind

    def native(self, config: Config, template: Any) -> Any:
        """A module around a network. Any other wrapper is an estimator, which ``Run`` makes."""
        bound = self.bind(Binding.bare(config, Variants(config)))
        return bound._module(spec_of(config, bound.architecture, BackendOptions("torch", "cpu")))

    def decisions_of(self, delivered: Any, spec: ModelSpec, rows: Floats) -> Array:
        if self.takes == "matrix":
            return self.model.decisions_of(delivered, spec, rows)
        from ruler_dist.domain.decoding import table_of

        table = table_of(spec.variants.domain, rows) if self.frames is None else self.frames(rows)
        predictions = delivered.predict(table)
        if spec.task.is_regression:
            return predictions
        classes = Lookup(self.answers or delivered.classes_.tolist())
        return np.array([classes.find(each) for each in predictions.tolist()])

    def _module(self, spec: ModelSpec) -> Any:
        from ruler_dist.models.wrapper.torch_module import Wrapper

        network = self.model
        assert isinstance(network, Network)
        if network.is_prepared:
            refuse(
                "A wrapper behind model.prepare needs that step, so no file can hold it.",
                "bad_model",
            )
        module = network.module(network.state)
        return Wrapper(
            module, network.signature, self._score(spec), spec, probabilities=network.probabilities
        )

    def export(self, spec: ModelSpec, request: Export) -> Exported:
        """The averaging is written once for each runtime that can hold the model inside it."""
        model = self.model
        if isinstance(model, Network):
            wrapper = self._module(spec)
            module = wrapper if request.standalone else wrapper.with_names()
            exported = model.export_module(module, spec, request)
            return exported._replace(description=exported.description | {"take": None})
        if not isinstance(model, OnnxModel):
            return super().export(spec, request)
        if request.format != "onnx" or request.standalone:
            raise InputError("usage", "A wrapped ONNX file exports as ONNX, without --standalone.")
        from ruler_dist.models.onnx.check import check_wrapper, serve_wrapper
        from ruler_dist.models.wrapper.onnx.graph import described_outputs, wrap_onnx

        caller, score = model.caller, self._score(spec)
        content = wrap_onnx(caller, score, spec.encoding, request.classes)
        replica, rows = build_replica(spec), trial_rows(spec.variants)
        replica.load(self.state)
        check_wrapper(content, caller, score.task, rows, replica.outputs(rows))
        description = in_model_order(request.classes, spec.task.threshold, caller.order)
        description |= described_outputs(caller, description["threshold"])
        return Exported(content, description, functools.partial(serve_wrapper, content, caller))

    def _score(self, spec: ModelSpec) -> NeutralScore:
        assert self.averaging is not None
        return NeutralScore(self.averaging, spec.variants.domain, spec.task)


def wrapped_state(model: Model, state: State, averaging: Averaging) -> State:
    """A wrapper's state, with what tells the model again and how it spells its values."""
    inner = model.model if isinstance(model, NeutralModel) else model
    trial = None if inner.trial is None else (inner.trial[0].tolist(), inner.trial[1].tolist())
    answers = list(inner.answers) or None
    cells = {} if inner.frames is None else inner.frames.read_values()
    described = msgspec.structs.replace(averaging, trial=trial, answers=answers, cells=cells)
    return wrap(state, described)
