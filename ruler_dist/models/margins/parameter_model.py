"""A library's model that can be given back in its own class, with other parameters."""

import copy
import functools
import hashlib
import io
import math
import pickle
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.errors import InputError
from ruler_dist.domain.axes import Lookup
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.weights import fingerprint
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.adjusting.constraints import ModelConstraints
from ruler_dist.models.base import (
    PICKLES,
    Binding,
    Export,
    Exported,
    Given,
    Served,
    in_model_order,
)
from ruler_dist.models.functions.answering import Answering, described, probe_steadiness
from ruler_dist.models.functions.blackbox import BlackBoxModel
from ruler_dist.models.margins import adjusting, lineage, shell
from ruler_dist.models.margins.parameters import Adjustable, Member, Parameters, UnreadableError
from ruler_dist.models.margins.preprocessing import Preprocessing
from ruler_dist.models.probes import probe_rows
from ruler_dist.models.stated import fitted_categories

# A matrix is held dense, which the columns of a text's words would not allow.
_MOST_COLUMNS = 5000


class ParameterModel(Answering):
    """``source`` is the library's object, which may lie in a pipeline, a search or a threshold."""

    has_weights = True
    default_form: Literal["weights", "wrapper"] = "weights"
    #: For each member, how its matrix is made. It is empty if the model cannot be read.
    preprocessings: tuple[Preprocessing, ...] = ()
    #: Why its parameters cannot be changed, if they cannot.
    unread: str | None = None

    def __init__(self, given: Given, terms: Parameters) -> None:
        self.source, self.terms = given.source, terms
        self.shell = shell.opened(self.source)
        if given.weights is not None:
            self._take(given.weights, given.states_of_run)
        super().__init__(self.described(self.source, self.terms), replace(given, weights=None))
        self.categories = fitted_categories(self.source)
        # The libraries' own predict may be called from several threads. A user's step may not.
        self.is_thread_safe = not self.shell.steps

    @classmethod
    def open(cls, given: Given) -> Self | None:
        parameters = cls.parameters_of(shell.opened(given.source).estimator)
        return None if parameters is None else cls(given, parameters)

    @classmethod
    @abstractmethod
    def parameters_of(cls, estimator: Any) -> Parameters | None:
        """None for an estimator of another kind."""

    @classmethod
    def described(cls, source: Any, terms: Parameters) -> BlackBoxModel:
        """How to call the library's object, which has these terms."""
        return described(source)

    def bind(self, binding: Binding) -> Self:
        bound = super().bind(binding).replaced(state=self.terms.state())
        if not binding.probes:
            return bound
        if self.shell.steps:  # What they do is known only by their results.
            results = bound.caller.logits(trial_rows(binding.variants)).astype(np.float32)
            bound.code = hashlib.sha256(results.tobytes()).hexdigest()
        try:
            return bound._read(binding)
        except UnreadableError as error:
            return bound._only_called(str(error), binding)

    def constraints(self, config: Config, variants: Variants, rows: Floats) -> ModelConstraints:
        declared = super().constraints(config, variants, rows)
        members = self.terms.members()
        if self.preprocessings:
            return adjusting.with_stated(declared, self._members(self.terms), rows, self._sign)
        with suppress(UnreadableError):
            if any(
                each.parameters.monotone() or each.parameters.interactions() for each in members
            ):
                # Which features they bear on is not known.
                return replace(declared, constrained=frozenset(range(len(variants.domain.axes))))
        return declared

    @abstractmethod
    def averaged(self, variants: Variants, table: Floats, weights: Doubles) -> Parameters:
        """Its parameters, averaged over the settings of a table."""

    def adjustable(
        self,
        parameters: Parameters,
        rows: Floats,
        positive_class: int,
        constraints: ModelConstraints,
    ) -> Adjustable:
        """Those of some ``parameters`` that move the score of one class, or the amount."""
        order = self.caller.order or range(self.architecture.outputs)
        output = order[positive_class] if len(order) > 2 else 0
        monotone = {feature: sign * self._sign for feature, sign in constraints.monotone.items()}
        design, bounds, changed, _ = adjusting.adjustable(
            self._members(parameters), rows, output, monotone
        )
        return Adjustable(
            design, bounds, lambda change: parameters.with_members(changed(change)), output
        )

    @abstractmethod
    def logits_after(
        self, spec: ModelSpec, adjustable: Adjustable, parameters: Parameters, rows: Floats
    ) -> Callable[[Doubles, Ints], Doubles]:
        """From a change and the indices of some of the rows to their logits, exactly."""

    def with_links_alike(
        self, parameters: Parameters, variants: Variants, table: Floats
    ) -> Parameters:
        """Parameters that were changed for a table's first setting, for all its settings."""
        return parameters

    def native(self, config: Config, template: Any) -> Any:
        """A threshold is no part of an estimator, so scikit-learn's own class holds it."""
        threshold, classes = config.model.threshold, self.box.classes
        is_its_own = threshold is None or (threshold == 0.5 and not self.shell.cut)
        if is_its_own or classes is None or config.repair.form == "wrapper":
            return self.source
        assert threshold is not None
        index = Lookup(classes).find((config.data.classes or classes)[1])
        return shell.with_threshold(self.source, threshold, classes[1 if index is None else index])

    def export(self, spec: ModelSpec, request: Export) -> Exported:
        if request.standalone:
            raise InputError("usage", "--standalone is for a network. Leave it out.")
        content = self._exported(request)
        assert self.frames is not None
        classes = self.answers or request.classes
        description = in_model_order(classes, spec.task.threshold, self.caller.order)
        if self.has_own_rule and len(classes) == 2:
            description["threshold"] = 1 / (1 + math.exp(-self.shell.cut))
        description["inputs"] = [{"feature": name} for name in self.frames.labels]
        description["outputs"] = "probabilities" if self.caller.probabilities else "logits"
        if not classes:
            description["outputs"] = "prediction"
        return Exported(content, description, functools.partial(self._serve_pickle, content))

    def _serve_pickle(self, content: bytes, frame: Any, description: Mapping[str, Any]) -> Served:
        import joblib

        box = self._box_of(joblib.load(io.BytesIO(content)))
        if box.classes is None:
            return {description["outputs"]: box.call(frame)}
        if box.detail is None or self.caller.scores is None:
            return {"label": box.call(frame)}
        return {"label": box.call(frame), description["outputs"]: box.detail(frame)}

    def _box_of(self, delivered: Any) -> BlackBoxModel:
        return self.described(delivered, self.terms)

    def _exported(self, request: Export) -> bytes:
        import joblib

        if f".{request.format}" not in PICKLES:
            raise InputError("usage", "This model exports as a .joblib or a .pkl file.")
        native = self.native(request.config, None)
        if request.format != "joblib":
            return pickle.dumps(native)
        joblib.dump(native, file := io.BytesIO())
        return file.getvalue()

    def _take(self, weights: State, states_of_run: Callable[[], list[State]]) -> None:
        """Become a copy with a run's terms. The user's object stays as it is."""
        own = self.terms.state()
        if weights.keys() != own.keys():
            raise InputError("usage", "This model has its own weights. Give no others.")
        if fingerprint(own) == fingerprint(weights):
            return
        if fingerprint(own) not in map(fingerprint, states_of_run()):
            raise InputError("bad_model", "This is not the model that the run has repaired.")
        self.terms = self.terms.loaded(weights)
        self.source = _with_terms(self.source, self.terms)

    @abstractmethod
    def _read(self, binding: Binding) -> Self:
        """With an architecture that loads other parameters. It may raise ``UnreadableError``."""

    def _preprocessing(self, variants: Variants, member: Member) -> Preprocessing:
        frames, steps = self.frames, (*self.shell.steps, *member.steps)
        assert frames is not None
        stages = (frames, *(step.transform for step in steps), member.parameters.matrix)
        draw = without_gaps(trial_rows(variants)[:1], variants.domain)
        width = functools.reduce(lambda inputs, stage: stage(inputs), stages, draw).shape[1]
        if width > _MOST_COLUMNS:
            raise UnreadableError(f"its last step takes over {_MOST_COLUMNS:,} columns")
        # A column that is passed through belongs to no feature. Nor does one that the rows lack,
        # which a pipeline allows if it drops that column.
        taken = (steps and self.columns) or frames.labels
        inputs = [frozenset({frames.features.get(name, (-1,))[0]}) for name in taken]
        return Preprocessing(variants.domain, stages, lineage.after(steps, inputs, width), draw)

    def _members(self, parameters: Parameters) -> Sequence[adjusting.BoundMember]:
        own = (member.parameters for member in parameters.members())
        return [*map(adjusting.BoundMember, self.preprocessings, own)]

    @property
    def _sign(self) -> int:
        """-1 if its margin is that of the config's first class of two."""
        return -1 if self.caller.order == (1, 0) else 1

    @property
    def _box_with(self) -> Callable[[Any], BlackBoxModel]:
        return functools.partial(_box_with, type(self), self.source)

    def _only_called(self, reason: str, binding: Binding) -> Self:
        if not self._may_be_unsteady:
            probe_steadiness(self.caller, probe_rows(binding.variants, binding.rows))
        return self.replaced(architecture=self.caller, unread=reason)


def _with_terms(source: Any, terms: Parameters) -> Any:
    source = copy.deepcopy(source)
    terms.put_into(shell.opened(source).estimator)
    return source


def _box_with(kind: type[ParameterModel], source: Any, terms: Parameters) -> BlackBoxModel:
    return kind.described(_with_terms(source, terms), terms)
