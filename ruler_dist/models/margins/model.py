"""A model whose margin is read, so that it is scored quickly, proven, and repaired in its own form.

Whatever cannot be read exactly is only called, as any other Python object is.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.errors import RulerError, refuse
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import (
    Binding,
    Given,
    Model,
)
from ruler_dist.models.margins.backend import MarginBackend, MarginSpec
from ruler_dist.models.margins.link import LinkFunction
from ruler_dist.models.margins.parameter_model import ParameterModel
from ruler_dist.models.margins.parameters import Adjustable, Parameters, UnreadableError
from ruler_dist.models.margins.preprocessing import Preprocessing
from ruler_dist.models.margins.terms import Terms
from ruler_dist.models.probes import probe_rows


class MarginModel(ParameterModel):
    averages_margins = True
    terms: Terms

    def __init__(self, given: Given, terms: Terms) -> None:
        super().__init__(given, terms)
        # A model that agrees with the sum of its terms is not random, and reads no other row.
        self._may_be_unsteady = bool(self.shell.steps)

    def bind(self, binding: Binding) -> Self:
        if binding.config.model.output == "log" and self.terms.scale.name == "log":
            refuse(
                "The model's predict gives the amount itself, and not its logarithm. In place of "
                'model.output = "log", set model.task = "regression".'
            )
        return super().bind(binding)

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
            features = self.architecture.preprocessing.varied(
                variants, variants.completed(settings)
            )
            if variants.links:
                self.terms.averaged(features, np.ones(1))
        except UnreadableError as error:
            return str(error)
        return None

    def ignores(self, spec: ModelSpec, state: State, attribute: int) -> bool:
        """No split or coefficient reads the attribute, or tells the values of its links apart."""
        if not isinstance(self.architecture, MarginSpec):
            return False
        terms, preprocessing = self.terms.loaded(state), self.architecture.preprocessing
        try:
            return not terms.reads(preprocessing.columns(attribute)) and not any(
                _tells_apart(terms, preprocessing, link)
                for link in spec.variants.links
                if link.attribute == attribute
            )
        except UnreadableError:
            return False

    def averaged(self, variants: Variants, table: Floats, weights: Doubles) -> Terms:
        return self.terms.averaged(self.preprocessings[0].varied(variants, table), weights)

    def logits_after(
        self, spec: ModelSpec, adjustable: Adjustable, parameters: Parameters, rows: Floats
    ) -> Callable[[Doubles, Ints], Doubles]:
        assert isinstance(self.architecture, MarginSpec)
        assert isinstance(parameters, Terms)
        link, design = self.architecture.link, adjustable.design
        batches = self.preprocessings[0].batches(rows)
        margins = np.vstack([parameters.own_margins(parameters.matrix(each)) for each in batches])
        is_moved = np.arange(margins.shape[1]) == adjustable.output

        def logits(change: Doubles, indices: Ints) -> Doubles:
            return link.logits((margins + np.outer(design.times(change), is_moved))[indices])

        return logits

    def with_links_alike(self, parameters: Parameters, variants: Variants, table: Floats) -> Terms:
        assert isinstance(parameters, Terms)
        preprocessing = self.preprocessings[0]
        if not any(_tells_apart(parameters, preprocessing, link) for link in variants.links):
            return parameters
        return parameters.averaged(preprocessing.varied(variants, table[:1]), np.ones(1))

    def _read(self, binding: Binding) -> Self:
        caller, variants = self.caller, binding.variants
        if caller.scores is None:
            raise UnreadableError("it gives no scores")
        preprocessing = self._preprocessing(variants, *self.terms.members())
        for feature in variants.varying:
            preprocessing.columns(feature)
        outputs = self.terms.own_margins(preprocessing.matrix(preprocessing.draw)).shape[1]
        link = LinkFunction(self.terms.scale, binding.config.model.is_regression, caller.order)
        cut = self.shell.cut if caller.order is None else -self.shell.cut
        architecture = MarginSpec(
            self.terms, preprocessing, link, cut, caller, self._box_with, outputs
        )
        return self.replaced(architecture=architecture, preprocessings=(preprocessing,))


def _tells_apart(terms: Terms, preprocessing: Preprocessing, link: Any) -> bool:
    cells = preprocessing.cells(link.feature, link.effects)
    return terms.tells_apart(preprocessing.columns(link.feature), cells)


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
