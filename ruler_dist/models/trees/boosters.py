"""LightGBM and XGBoost: their own files, their ``Booster`` objects and their estimators."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.storage import Location
from ruler_dist.data.layout import Head, match_columns
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.user_code import blamed
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import PICKLES, Binding, Export, Exported, Given, Served
from ruler_dist.models.functions.answering import described
from ruler_dist.models.functions.blackbox import BlackBoxModel, Call
from ruler_dist.models.margins import shell
from ruler_dist.models.margins.model import MarginModel
from ruler_dist.models.margins.parameters import Parameters, UnreadableError
from ruler_dist.models.trees.booster_terms import BoosterTerms, Categories
from ruler_dist.models.trees.tree_terms import KEY


class BoosterModel(MarginModel):
    """Its ``kind`` is the name of its library, whose ``classes`` it takes."""

    has_estimators = True
    reader: ClassVar[type[BoosterTerms]]
    library_classes: ClassVar[tuple[str, ...]]
    terms: BoosterTerms
    knows_offsets = True

    def __init__(self, given: Given, terms: BoosterTerms, *, is_from_file: bool) -> None:
        settings = given.config.model
        terms.has_offset = bool(settings.offset) and terms.offset_replaces_base
        super().__init__(given, terms)
        self._is_from_file = is_from_file
        self._is_from_run = settings.is_from_run
        if self._cuts_raw_margin(self.source, terms) and not self.shell.cut:
            self.shell = self.shell._replace(cut=0.5)
        if not self.shell.steps and terms.names is not None:
            stated = settings.categories or {}
            self._stated = {
                terms.names.index(own): stated[name]
                for name, own in match_columns(stated, terms.names).items()
            }
            self.categories = self._by_name(terms.with_categories(self._stated))
            self.takes_categories = True

    @classmethod
    def open(cls, given: Given) -> Self | None:
        source = given.source
        is_file = isinstance(source, str) and Location(source).suffix in cls.reader.suffixes
        if is_file:
            content = Location(source).existing("model").read()
            with blamed(f"Cannot load {source} with {cls.kind}"):
                source = cls.reader.opened(content)
        if (terms := cls.parameters_of(shell.opened(source).estimator)) is None:
            return None
        return cls(replace(given, source=source), terms, is_from_file=is_file)

    @classmethod
    def parameters_of(cls, estimator: Any) -> BoosterTerms | None:
        if shell.class_name(estimator) not in (f"{cls.kind}.{n}" for n in cls.library_classes):
            return None
        with blamed(f"Cannot read this {type(estimator).__name__}"):
            return cls.reader.of(estimator)

    @classmethod
    def described(cls, source: Any, terms: Parameters) -> BlackBoxModel:
        """A ``Booster`` makes no decision: it gives probabilities or amounts."""
        assert isinstance(terms, BoosterTerms)
        if type(source).__name__ == "Booster":
            return BlackBoxModel(
                functools.partial(terms.scores, source),
                reads_columns=True,
                gives_probabilities=terms.scale.name in ("logit", "one_vs_rest"),
                columns=terms.names,
            )
        box = described(source)
        if terms.has_offset:
            return replace(box, call=functools.partial(_rates, source))
        if terms.scale.name == "one_vs_rest" and box.detail is not None:
            return replace(box, detail=functools.partial(_normalised, box.detail))
        if cls._cuts_raw_margin(source, terms):
            margins = functools.partial(source.predict, output_margin=True)
            return replace(box, detail=margins, gives_probabilities=False)
        return box

    @staticmethod
    def _cuts_raw_margin(source: Any, terms: BoosterTerms) -> bool:
        """With binary:logitraw, XGBoost's classifier takes a margin for a probability."""
        is_classifier = type(source).__name__ in ("XGBClassifier", "Pipeline")
        return is_classifier and hasattr(source, "classes_") and terms.raw_outputs() == "logits"

    def categories_in(self, head: Head) -> dict[str, tuple[Any, ...]]:
        terms = self.terms
        if not self.takes_categories or terms.names is None:
            return {}
        if not terms.lacks_categories(self._stated):
            return {}
        frame = head.frame
        columns = {
            terms.names.index(name): frame[own]
            for name, own in match_columns(terms.names, frame.columns).items()
            if terms.names.index(name) not in self._stated
        }
        is_file = head.is_of_file and not self._is_from_run
        return self._by_name(terms.categories_in(columns, is_file=is_file))

    def bind(self, binding: Binding) -> Self:
        """A run keeps the library's file, if that alone decides as the model does."""
        config = binding.config
        is_unsaid = config.model.offset is None and config.model.kind is None
        if is_unsaid and config.data.exposure is not None and self.terms.may_have_offset():
            raise InputError(
                "offset_unknown",
                "The model may have been fitted with a base_margin, which its file does not "
                "record. If that was the logarithm of the exposure, set model.offset = true. If "
                "it had none, and so predicts a rate, set model.offset = false.",
            )
        if self.terms.has_offset and self.terms.scale.name != "log":
            refuse("model.offset is for an objective with a log link, such as count:poisson.")
        bound = super().bind(binding)
        is_whole = not (self.shell.steps or self.shell.cut or bound.caller.order)
        if is_whole and math.isnan(self.terms.missing):
            return bound.replaced(has_file=True)
        return bound.replaced(suffix=None)

    def export(self, spec: ModelSpec, request: Export) -> Exported:
        content, description, serve = super().export(spec, request)
        terms, stated = self.terms, request.config.model.categories or {}
        for column in description["inputs"]:
            for own in match_columns([column["feature"]], stated).values():
                column["categories"] = stated[own]
        description["missing"] = None if math.isnan(terms.missing) else terms.missing
        description["offset"] = terms.has_offset
        if f".{request.format}" in PICKLES:
            return Exported(content, description, serve)
        if request.classes:
            description["outputs"] = terms.raw_outputs() or "probabilities"
        return Exported(content, description, functools.partial(self._serve_file, content))

    def _serve_file(self, content: bytes, inputs: Any, description: Mapping[str, Any]) -> Served:
        booster = self.reader.opened(content)
        terms = self.reader.of(booster)
        terms.missing = math.nan if description["missing"] is None else description["missing"]
        terms.has_offset = description["offset"]
        for step in self.shell.steps:
            inputs = step.transform(inputs)
        return {description["outputs"]: terms.predict(booster, inputs)}

    def _read(self, binding: Binding) -> Self:
        if binding.config.model.threshold and self._cuts_raw_margin(self.source, self.terms):
            raise UnreadableError("its predict_proba gives margins, to which no threshold applies")
        return super()._read(binding)

    def _by_name(self, categories: Categories) -> dict[str, tuple[Any, ...]]:
        names = self.terms.names or ()
        return {names[index]: each for index, each in categories.items()}

    def file(self, spec: ModelSpec, state: State) -> bytes:
        return state[KEY].tobytes()

    @classmethod
    def is_intact(cls, content: bytes, state: State) -> bool:
        return content == state[KEY].tobytes()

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


def _rates(estimator: Any, inputs: Any) -> Any:
    """What an estimator that was fitted with an offset predicts for one unit of exposure."""
    return estimator.predict(inputs, base_margin=np.zeros(len(inputs)))


def _normalised(predict_proba: Call, inputs: Any) -> Any:
    """Probabilities of each class against the rest, scaled to sum to one."""
    probabilities = predict_proba(inputs)
    return probabilities / probabilities.sum(axis=1, keepdims=True)
