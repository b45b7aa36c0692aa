"""Models that only answer: any Python object that predicts, and an ONNX file."""

import functools
import hashlib
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from ruler_dist.config.schema import ROW
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import InputError, RulerError, refuse
from ruler_dist.core.spelling import spell
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.fills import without_gaps
from ruler_dist.domain.task import task_of
from ruler_dist.domain.variants import trial_rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import Binding, Given, Model
from ruler_dist.models.functions.blackbox import BlackBoxModel
from ruler_dist.models.functions.caller import Caller
from ruler_dist.models.functions.outputs import fit_caller, refuse_targets
from ruler_dist.models.probes import check_one_column, check_steady, probe_rows
from ruler_dist.models.stated import fitted_feature_names, is_binomial, stated_targets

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
            from ruler_dist.models.functions.frame_choice import choose_frames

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
            has_own_rule=caller.class_indices is not None,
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
        indices = {spell(answer): index for index, answer in enumerate(self.answers)}
        return replace(self.caller, box=box, class_indices=indices).decide(rows)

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
            if caller.class_indices is not None and caller.scores is not None:
                content += caller.decide(draws).tobytes()
        digest = hashlib.sha256(content).digest()
        return {"checksum": np.frombuffer(digest, np.uint8).astype(np.float32)}

    def _trial(self, binding: Binding, draws: Floats) -> tuple[Floats, Floats] | None:
        """None where the scores depend on passed columns, which a run must not keep."""
        if self.frames is not None and self.frames.used_cells:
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


def probe_steadiness(caller: Caller, rows: Floats) -> None:
    for call in dict.fromkeys(filter(None, (caller.box.call, caller.scores))):
        check_steady(functools.partial(caller.ask, call), rows)


def described(model: Any) -> BlackBoxModel:
    """How to call an estimator, one of its methods or a function, and what it says of itself."""
    owner = owner_of(model)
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
    if classes is not None and not len(classes):  # As a CatBoostRegressor has them.
        classes = None
    is_regressor = tags is not None and tags().estimator_type == "regressor"
    return BlackBoxModel(
        call,
        reads_columns=True,
        detail=None if detail is call else detail,
        gives_probabilities=getattr(detail, "__name__", "") == "predict_proba"
        or is_binomial(owner),
        classes=None if classes is None else tuple(np.asarray(classes).tolist()),
        is_regressor=is_regressor and not is_binomial(owner),
        columns=fitted_feature_names(owner),
    )


def owner_of(model: Any) -> Any:
    """The estimator, also where one of its methods was given."""
    if getattr(model, "__name__", "") in ("predict", "predict_proba", "decision_function"):
        return getattr(model, "__self__", model)
    return model


def _refuse(reason: str) -> NoReturn:
    raise InputError("bad_model", f"Cannot use this model: {reason}")
