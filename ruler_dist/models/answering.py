"""Models that only answer: any Python object that predicts, and an ONNX file."""

import functools
import hashlib
import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NoReturn, Self

import msgspec
import numpy as np

from ruler_dist.config.schema import ROW, Config
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import InputError, RulerError, refuse
from ruler_dist.core.spelling import spell
from ruler_dist.core.storage import Location
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.task import task_of
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.models.base import Binding, Given, Model
from ruler_dist.models.blackbox import BlackBoxModel
from ruler_dist.models.caller import Caller
from ruler_dist.models.outputs import fit_caller, refuse_targets
from ruler_dist.models.probes import check_one_column, check_steady, probe_rows
from ruler_dist.models.stated import is_binomial, stated_categories, stated_columns, stated_targets
from ruler_dist.networks.encoding import Encoding
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import ModelSpec

_TRIAL_ROWS = 32


class Answering(Model):
    """It is called, and its own answer is the decision. Its state is a checksum."""

    has_weights = False
    _may_be_unsteady = True
    #: It calls the model itself. Once bound, that is also its ``architecture``, unless it is read.
    caller: Caller

    def __init__(self, box: BlackBoxModel, given: Given) -> None:
        if given.prepare or given.config.model.inputs:
            refuse("model.inputs and model.prepare are for a torch module.")
        self.box = box
        self.takes = "frame" if box.reads_columns else "numbers"
        self.columns, self.encodes_itself = box.columns, box.encodes_itself
        self._saved = given.weights

    def bind(self, binding: Binding) -> Self:
        """The model inside a wrapper is read in the way that gives the scores it was saved with.

        Earlier releases took some estimators' scores as they came, or took none.
        """
        if binding.trial is None:
            return self._bound(binding)
        boxes = [self.box]
        if self.source is not None and self.box.detail is not None:
            boxes += [described(self.source), replace(self.box, detail=None)]
        for box in boxes:
            with suppress(RulerError) if box is not self.box else nullcontext():
                if (bound := self.replaced(box=box)._bound(binding))._gives_trial(binding):
                    return bound
        raise InputError(
            "bad_model",
            "This is not the model that the run has wrapped, or these rows' columns have other "
            "types than the run's had.",
        )

    def _bound(self, binding: Binding) -> Self:
        if self._saved is not None and "checksum" not in self._saved:
            raise InputError("usage", "This model has its own weights. Give no others.")
        config, domain = binding.config, binding.variants.domain
        caller = Caller(self.box, domain, Encoding.of(config.features, np.float64).encode)
        if self.takes == "frame":
            from ruler_dist.models.frame_choice import choose_frames

            def detail(frames: Any, rows: Floats) -> Any:
                return replace(caller, frames=frames).ask(self.box.detail or self.box.call, rows)

            def ask(frames: Any, rows: Floats) -> Any:
                return replace(caller, frames=frames).ask(self.box.call, rows)

            caller = replace(caller, frames=choose_frames(self, binding, ask, detail))
        rows = probe_rows(binding.variants, binding.rows)
        labels = config.data.classes or binding.labels()
        caller = fit_caller(caller, config.model, labels, rows)
        if caller.reads_one_logit and not config.model.is_regression:
            check_one_column(config.model, has_classes=self._is_classifier(binding))
        if binding.probes and self._may_be_unsteady:
            probe_steadiness(caller, rows)
        bound = self.replaced(
            architecture=caller,
            caller=caller,
            frames=caller.frames,
            classes=caller.classes,
            answers=caller.answers,
            has_own_rule=caller.places is not None,
        )
        if not binding.probes:
            return bound.replaced(state=self._saved or {})
        draws = trial_rows(binding.variants)
        return bound.replaced(
            state=self._saved or bound._checksum(draws), trial=bound._trial(binding, draws)
        )

    def accepts(self, frame: Any) -> bool:
        import pandas as pd

        try:
            return not pd.isna(np.asarray(self.box.call(frame))).any()
        except Exception:  # The user's code may raise anything.
            return False

    def decisions_of(self, delivered: Any, spec: ModelSpec, rows: Floats) -> Array:
        """An object that has classes must decide by itself. Any other leaves that to its user."""
        box = self._box_of(delivered)
        if box.classes is None:
            return replace(self.caller, box=box, scores=box.call).decide(rows, spec.task)
        places = {spell(answer): place for place, answer in enumerate(self.answers)}
        return replace(self.caller, box=box, places=places).decide(rows)

    def _box_of(self, delivered: Any) -> BlackBoxModel:
        return delivered if isinstance(delivered, BlackBoxModel) else described(delivered)

    def _is_classifier(self, binding: Binding) -> bool:
        """Whether something shows that a single output is a logit."""
        return self.box.classes is not None

    def _checksum(self, draws: Floats) -> State:
        """It stands in for weights: the SHA-256 of the file, or of the results for some draws."""
        content, caller = self.box.file, self.caller
        if content is None:
            content = caller.logits(draws).astype(np.float32).tobytes()
            if caller.places is not None and caller.scores is not None:
                content += caller.decide(draws).tobytes()
        digest = hashlib.sha256(content).digest()
        return {"checksum": np.frombuffer(digest, np.uint8).astype(np.float32)}

    def _trial(self, binding: Binding, draws: Floats) -> tuple[Floats, Floats] | None:
        """None where the scores depend on passed columns, which a run must not keep."""
        if self.frames is not None and self.frames.heeded:
            return None
        domain = binding.variants.domain
        rows = without_gaps(draws[:_TRIAL_ROWS], domain)
        scores = task_of(binding.config.model).scores(self.caller.logits(rows))
        return rows[:, : len(domain.names) - (ROW in domain.names)], scores

    def _gives_trial(self, binding: Binding) -> bool:
        assert binding.trial is not None
        draws, scores = binding.trial
        names = binding.variants.domain.names
        if ROW in names:
            draws = np.column_stack([draws, np.zeros(len(draws))])
        if draws.shape[1] != len(names):
            return False
        found = task_of(binding.config.model).scores(self.caller.logits(draws))
        return bool(found.shape == scores.shape and np.allclose(found, scores, 1e-5, 1e-4))


class PythonModel(Answering):
    """An estimator or a function. No run keeps a copy, since opening that would run code."""

    kind = "python"
    is_thread_safe = False

    def __init__(self, given: Given) -> None:
        self.source = given.source
        super().__init__(described(given.source), given)
        self.categories: Mapping[str, tuple[Any, ...]] = stated_categories(_owner(given.source))

    @classmethod
    def open(cls, given: Given) -> "PythonModel | None":
        source, torch = given.source, sys.modules.get("torch")
        if source is None or isinstance(source, str | BlackBoxModel):
            return None
        if torch is not None and isinstance(source, torch.nn.Module):
            return None
        return cls(given)

    def obstacle(self, variants: Variants) -> str | None:
        return "only networks, LightGBM, XGBoost and scikit-learn's linear models can be rewritten"

    def native(self, config: Config, template: Any) -> Any:
        return self.source


class OnnxModel(Answering):
    kind = "onnx"
    suffix = ".onnx"
    has_file = True

    @classmethod
    def open(cls, given: Given) -> "OnnxModel | None":
        source = given.source
        if isinstance(source, str) and Location(source).suffix == ".onnx":
            from ruler_dist.models.onnx_files import open_onnx

            source = open_onnx(Location(source))
        if not isinstance(source, BlackBoxModel):
            return None
        if source.file is not None and _is_exported_module(source.file):
            # The run's config may still say how to call the module. The file says that itself.
            settings = msgspec.structs.replace(given.config.model, inputs=None)
            given = replace(given, config=msgspec.structs.replace(given.config, model=settings))
        model = cls(source, given)
        if source.reads_columns and source.file is not None:
            model.categories = _input_categories(source.file)
        return model

    def obstacle(self, variants: Variants) -> str | None:
        return "an ONNX file is only called"

    def file(self, spec: ModelSpec, state: State) -> bytes:
        assert self.box.file is not None
        return self.box.file

    def native(self, config: Config, template: Any) -> Any:
        return self.box

    def _is_classifier(self, binding: Binding) -> bool:
        config = binding.config
        named = self.box.classes or config.model.threshold or config.data.classes
        return bool(named or binding.labels())


def probe_steadiness(caller: Caller, rows: Floats) -> None:
    for call in dict.fromkeys(filter(None, (caller.box.call, caller.scores))):
        check_steady(functools.partial(caller.ask, call), rows)


def described(model: Any) -> BlackBoxModel:
    """How to call an estimator, one of its methods or a function, and what it says of itself."""
    owner = _owner(model)
    if owner is not model and model.__name__ != "predict":
        detail = model
    else:
        scores = (getattr(owner, name, None) for name in ("predict_proba", "decision_function"))
        detail = next(filter(callable, scores), None)
    call = next(filter(callable, (getattr(owner, "predict", None), detail, model)), None)
    if call is None:
        _refuse(f"a {type(model).__name__} is no nn.Module, no function and has no predict().")
    if (targets := stated_targets(owner)) > 1:
        refuse_targets(targets)
    classes, tags = getattr(owner, "classes_", None), getattr(owner, "__sklearn_tags__", None)
    is_regressor = tags is not None and tags().estimator_type == "regressor"
    return BlackBoxModel(
        call,
        reads_columns=True,
        detail=None if detail is call else detail,
        gives_probabilities=getattr(detail, "__name__", "") == "predict_proba"
        or is_binomial(owner),
        classes=None if classes is None else tuple(np.asarray(classes).tolist()),
        is_regressor=is_regressor and not is_binomial(owner),
        columns=stated_columns(owner),
    )


def _owner(model: Any) -> Any:
    """The estimator, also where one of its methods was given."""
    if getattr(model, "__name__", "") in ("predict", "predict_proba", "decision_function"):
        return getattr(model, "__self__", model)
    return model


def _is_exported_module(content: bytes) -> bool:
    """Whether ``export`` has recorded which features each of the file's inputs takes."""
    import onnx

    from ruler_dist.models.onnx_layout import Notes

    return bool(Notes.of(onnx.load_from_string(content)).columns)


def _input_categories(content: bytes) -> dict[str, tuple[Any, ...]]:
    """Those of each input's encoder. An input of text that has none gets "", to show its type."""
    import onnx

    from ruler_dist.models.onnx_layout import categories_of

    graph, text = onnx.load_from_string(content).graph, onnx.TensorProto.STRING
    texts = {each.name: ("",) for each in graph.input if each.type.tensor_type.elem_type == text}
    return texts | categories_of(graph)


def _refuse(reason: str) -> NoReturn:
    raise InputError("bad_model", f"Cannot use this model: {reason}")
