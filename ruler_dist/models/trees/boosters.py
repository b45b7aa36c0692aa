"""LightGBM and XGBoost: their own files, their ``Booster`` objects and their estimators."""

import functools
import math
from dataclasses import replace
from typing import Any, ClassVar, Self

from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.models.answering import described
from ruler_dist.models.base import PICKLES, Binding, Export, Given
from ruler_dist.models.blackbox import BlackBoxModel
from ruler_dist.models.margins import shell
from ruler_dist.models.margins.model import MarginModel
from ruler_dist.models.margins.terms import Terms
from ruler_dist.models.trees.booster_terms import KEY, BoosterTerms
from ruler_dist.models.trees.lightgbm_terms import LightGBMTerms
from ruler_dist.models.trees.xgboost_terms import XGBoostTerms
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import ModelSpec
from ruler_dist.networks.user_code import blamed


class BoosterModel(MarginModel):
    """Its ``kind`` is the name of its library, whose ``classes`` it takes."""

    reader: ClassVar[type[BoosterTerms]]
    library_classes: ClassVar[tuple[str, ...]]
    terms: BoosterTerms

    def __init__(self, given: Given, terms: BoosterTerms, *, is_from_file: bool) -> None:
        super().__init__(given, terms)
        self._is_from_file = is_from_file
        if not self.shell.steps and terms.names is not None:
            self.categories = {terms.names[n]: each for n, each in terms.categories.items()}
            self.takes_categories = True

    @classmethod
    def open(cls, given: Given) -> Self | None:
        source = given.source
        is_file = isinstance(source, str) and Location(source).suffix in cls.reader.suffixes
        if is_file:
            content = Location(source).existing("model").read()
            with blamed(f"Cannot load {source} with {cls.kind}"):
                source = cls.reader.booster(content)
        estimator = shell.opened(source).estimator
        if shell.class_name(estimator) not in (f"{cls.kind}.{n}" for n in cls.library_classes):
            return None
        with blamed(f"Cannot read this {type(estimator).__name__}"):
            terms = cls.reader.of(estimator)
        return cls(replace(given, source=source), terms, is_from_file=is_file)

    @staticmethod
    def described(source: Any, terms: Terms) -> BlackBoxModel:
        """A ``Booster`` makes no decision: it gives probabilities or amounts."""
        assert isinstance(terms, BoosterTerms)
        if type(source).__name__ != "Booster":
            return described(source)
        return BlackBoxModel(
            functools.partial(terms.predict, terms.booster(terms.content)),
            reads_columns=True,
            gives_probabilities=terms.scale.name == "logit",
            columns=terms.names,
        )

    def bind(self, binding: Binding) -> Self:
        """A run keeps the library's file, if that alone decides as the model does."""
        classes = self.box.classes
        declared = binding.config.data.classes
        is_reordered = bool(classes and declared and [*map(str, classes)] != [*map(str, declared)])
        is_whole = not (self.shell.steps or self.shell.cut or is_reordered)
        if is_whole and math.isnan(self.terms.missing):
            return MarginModel.bind(
                self.replaced(has_file=True, suffix=self.reader.suffixes[0]), binding
            )
        return super().bind(binding)

    def file(self, spec: ModelSpec, state: State) -> bytes:
        return state[KEY].tobytes()

    def _exported(self, request: Export) -> bytes:
        suffix, own = f".{request.format}", " or ".join(self.reader.suffixes)
        if suffix in self.reader.suffixes:
            if self.shell.steps:
                request.note("The file holds the pipeline's last step alone.")
            return self.terms.file(suffix)
        if suffix not in PICKLES:
            raise InputError("usage", f"This model exports as {own}, .joblib or .pkl.")
        if self._is_from_file:
            raise InputError(
                "no_model",
                f"The run holds the trees, and not the object around them. Export as {own}, or "
                "give the original again with --model.",
            )
        return super()._exported(request)


class LightGBMModel(BoosterModel):
    kind = "lightgbm"
    reader = LightGBMTerms
    library_classes = "Booster", "LGBMClassifier", "LGBMRegressor"


class XGBoostModel(BoosterModel):
    kind = "xgboost"
    reader = XGBoostTerms
    library_classes = (
        "Booster",
        "XGBClassifier",
        "XGBRegressor",
        "XGBRFClassifier",
        "XGBRFRegressor",
    )
