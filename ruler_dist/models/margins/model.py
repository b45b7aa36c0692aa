"""A model whose margin is read, so that it is scored quickly, proven, and repaired in its own form.

Whatever cannot be read exactly is only called, as any other Python object is.
"""

import copy
import functools
import hashlib
import io
import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, RulerError, refuse
from ruler_dist.domain.axes import Lookup
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.weights import fingerprint
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import (
    PICKLES,
    Binding,
    Export,
    Exported,
    Given,
    Model,
    Served,
    in_model_order,
)
from ruler_dist.models.functions.answering import Answering, described, probe_steadiness
from ruler_dist.models.functions.blackbox import BlackBoxModel
from ruler_dist.models.margins import lineage, shell
from ruler_dist.models.margins.backend import MarginBackend, MarginSpec
from ruler_dist.models.margins.design import Design
from ruler_dist.models.margins.link import LinkFunction
from ruler_dist.models.margins.terms import Terms, UnreadableError
from ruler_dist.models.probes import probe_rows
from ruler_dist.models.stated import fitted_categories

# A matrix is held dense, which the columns of a text's words would not allow.
_MOST_COLUMNS = 5000


class MarginModel(Answering):
    """``source`` is the library's object, which may lie in a pipeline, a search or a threshold."""

    has_weights = True
    default_form: Literal["weights", "wrapper"] = "weights"
    #: Why it is only called, if it is.
    unread: str | None = None

    def __init__(self, given: Given, terms: Terms) -> None:
        self.source, self.terms = given.source, terms
        self.shell = shell.opened(self.source)
        if given.weights is not None:
            self._take(given.weights, given.states_of_run)
        super().__init__(self.described(self.source, self.terms), replace(given, weights=None))
        self.categories = fitted_categories(self.source)
        # The libraries' own predict may be called from several threads. A user's step may not.
        self.is_thread_safe = not self.shell.steps
        # A model that agrees with the sum of its terms is not random, and reads no other row.
        self._may_be_unsteady = bool(self.shell.steps)

    @classmethod
    def described(cls, source: Any, terms: Terms) -> BlackBoxModel:
        """How to call the library's object, which has these terms."""
        return described(source)

    def bind(self, binding: Binding) -> Self:
        if binding.config.model.output == "log" and self.terms.scale.name == "log":
            refuse(
                "The model's predict gives the amount itself, and not its logarithm. In place of "
                'model.output = "log", set model.task = "regression".'
            )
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

    def checked(self, spec: ModelSpec, binding: Binding) -> Model:
        if not isinstance(self.architecture, MarginSpec):
            return self
        try:
            _compare(self.architecture.replica(spec), binding)
        except UnreadableError as error:
            return self._only_called(str(error), binding)
        return self

    def obstacle(self, variants: Variants) -> str | None:
        if not isinstance(self.architecture, MarginSpec):
            return self.unread
        settings = variants.settings(
            variants.sensitive, variants.domain.low[None, variants.sensitive]
        )
        try:
            features = self.architecture.design.varied(variants, variants.completed(settings))
            if variants.links:
                self.terms.averaged(features, np.ones(1))
        except UnreadableError as error:
            return str(error)
        return None

    def ignores(self, spec: ModelSpec, state: State, attribute: int) -> bool:
        """No split or coefficient reads the attribute, or tells the values of its links apart."""
        if not isinstance(self.architecture, MarginSpec):
            return False
        terms, design = self.terms.loaded(state), self.architecture.design
        try:
            return not terms.reads(design.columns(attribute)) and not any(
                terms.tells_apart(
                    design.columns(link.feature), design.cells(link.feature, link.effects)
                )
                for link in spec.variants.links
                if link.attribute == attribute
            )
        except UnreadableError:
            return False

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

    def _read(self, binding: Binding) -> Self:
        caller, frames, variants = self.caller, self.frames, binding.variants
        assert frames is not None
        if caller.scores is None:
            raise UnreadableError("it gives no scores")
        stages = (frames, *(step.transform for step in self.shell.steps), self.terms.matrix)
        draw = without_gaps(trial_rows(variants)[:1], variants.domain)
        width = functools.reduce(lambda inputs, stage: stage(inputs), stages, draw).shape[1]
        if width > _MOST_COLUMNS:
            raise UnreadableError(f"its last step takes over {_MOST_COLUMNS:,} columns")
        # A column that is passed through belongs to no feature. Nor does one that the rows lack,
        # which a pipeline allows if it drops that column.
        taken = (self.shell.steps and self.columns) or frames.labels
        inputs = [frozenset({frames.features.get(name, (-1,))[0]}) for name in taken]
        design = Design(
            variants.domain, stages, lineage.after(self.shell.steps, inputs, width), draw
        )
        for feature in variants.varying:
            design.columns(feature)
        outputs = self.terms.own_margins(design.matrix(draw)).shape[1]
        link = LinkFunction(self.terms.scale, binding.config.model.is_regression, caller.order)
        cut = self.shell.cut if caller.order is None else -self.shell.cut
        box_with = functools.partial(_box_with, type(self), self.source)
        return self.replaced(
            architecture=MarginSpec(self.terms, design, link, cut, caller, box_with, outputs)
        )

    def _only_called(self, reason: str, binding: Binding) -> Self:
        if not self._may_be_unsteady:
            probe_steadiness(self.caller, probe_rows(binding.variants, binding.rows))
        return self.replaced(architecture=self.caller, unread=reason)


def _compare(replica: MarginBackend, binding: Binding) -> None:
    """What was read must give the library's own results, for real rows and for their variants."""
    variants, task = binding.variants, replica.task
    rows = probe_rows(variants, binding.rows)
    table = variants.with_itself(variants.full_table[[0, variants.combinations // 2, -1]])
    theirs, their_answers = replica.library.variant_outputs(rows, table)
    try:
        ours, answers = replica.variant_outputs(rows, table)
    except (RulerError, ValueError) as error:
        raise UnreadableError(f"its margins cannot be worked out ({error})") from error
    scores, wanted = task.scores(ours), task.scores(theirs)
    is_close = scores.shape == wanted.shape and np.allclose(scores, wanted, 1e-4, _slack(wanted))
    if not (is_close and (task.is_regression or np.array_equal(answers, their_answers))):
        raise UnreadableError("its predict does more than add up its trees or its terms")


def _slack(scores: Floats) -> float:
    return 1e-5 * float(abs(scores).max())


def _with_terms(source: Any, terms: Terms) -> Any:
    source = copy.deepcopy(source)
    terms.put_into(shell.opened(source).estimator)
    return source


def _box_with(kind: type[MarginModel], source: Any, terms: Terms) -> BlackBoxModel:
    return kind.described(_with_terms(source, terms), terms)
