"""scikit-learn's ``CalibratedClassifierCV``, around any model whose parameters can be changed.

Its calibrators stay as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ruler_dist.engines.networks.mlp import State
from ruler_dist.models.margins import shell
from ruler_dist.models.margins.called import CalledModel
from ruler_dist.models.margins.parameter_model import ParameterModel
from ruler_dist.models.margins.parameters import AdditiveParameters, Member, Parameters


@dataclass(frozen=True)
class CalibratedParameters(Parameters):
    """It has a member for each fold that the classifier was fitted in."""

    folds: tuple[Member, ...]

    def state(self) -> State:
        return {
            f"{number}.{key}": value
            for number, member in enumerate(self.folds)
            for key, value in member.parameters.state().items()
        }

    def loaded(self, state: State) -> Self:
        loaded = []
        for number, member in enumerate(self.folds):
            own = {key: state[f"{number}.{key}"] for key in member.parameters.state()}
            loaded.append(member.parameters.loaded(own))
        return self.with_members(loaded)

    def put_into(self, estimator: Any) -> None:
        for member, inner in zip(self.folds, _inner(estimator), strict=True):
            member.parameters.put_into(inner.estimator)

    def check_adjustable(self) -> None:
        for member in self.folds:
            member.parameters.check_adjustable()

    def members(self) -> list[Member]:
        return list(self.folds)

    def with_members(self, parameters: Sequence[Any]) -> Self:
        steps = (member.steps for member in self.folds)
        return type(self)(tuple(map(Member, steps, parameters)))


class CalibratedModel(CalledModel):
    kind = "calibrated"
    noun = "a calibrated classifier"
    #: The kinds that it may hold.
    member_kinds: ClassVar[tuple[type[ParameterModel], ...]]

    @classmethod
    def parameters_of(cls, estimator: Any) -> CalibratedParameters | None:
        if shell.class_name(estimator) != "sklearn.CalibratedClassifierCV":
            return None
        members = []
        for inner in _inner(estimator):
            found = (kind.parameters_of(inner.estimator) for kind in cls.member_kinds)
            parameters = next((each for each in found if each is not None), None)
            if not isinstance(parameters, AdditiveParameters):
                return None
            members.append(Member(inner.steps, parameters))
        return CalibratedParameters(tuple(members)) if members else None


def _inner(estimator: Any) -> list[shell.Shell]:
    return [
        shell.opened(each.estimator) for each in getattr(estimator, "calibrated_classifiers_", ())
    ]
