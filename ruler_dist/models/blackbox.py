"""Models that only answer: a function, a scikit-learn estimator or an ONNX file."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ruler_dist.config.schema import Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location

Call = Callable[[Any], Any]


@dataclass(frozen=True)
class BlackBoxModel:
    """Its calls take a frame of the user's values if it ``reads_columns``, else a matrix.

    ``call`` gives its answers or, where it has none, scores. ``detail`` gives the scores behind
    answers. The rest is what the model says of itself, if anything.
    """

    call: Call
    reads_columns: bool
    detail: Call | None = None
    gives_probabilities: bool = False
    classes: tuple[Value, ...] | None = None
    encodes_itself: bool = False
    file: bytes | None = None
    is_regressor: bool = False
    columns: tuple[str, ...] | None = None


def open_blackbox(model: object) -> BlackBoxModel | None:
    """None for no model, and for anything that is torch's to load."""
    if isinstance(model, BlackBoxModel):
        return model
    if isinstance(model, str):
        return _open_file(Location(model))
    torch = sys.modules.get("torch")
    if model is None or (torch is not None and isinstance(model, torch.nn.Module)):
        return None
    method = getattr(model, "__name__", "")
    is_method = method in ("predict", "predict_proba", "decision_function")
    owner = getattr(model, "__self__", model) if is_method else model
    _check_booster(owner, is_method=is_method)
    scores = (getattr(owner, name, None) for name in ("predict_proba", "decision_function"))
    detail = model if is_method and method != "predict" else next(filter(callable, scores), None)
    call = next(filter(callable, (getattr(owner, "predict", None), detail, model)), None)
    if call is None:
        _refuse(f"a {type(model).__name__} is no nn.Module, no function and has no predict().")
    names = "classes_", "feature_names_in_", "__sklearn_tags__"
    classes, columns, tags = (getattr(owner, name, None) for name in names)
    return BlackBoxModel(
        call,
        reads_columns=True,
        detail=None if detail is call else detail,  # type: ignore[arg-type]
        gives_probabilities=getattr(detail, "__name__", "") == "predict_proba",
        classes=None if classes is None else tuple(np.asarray(classes).tolist()),
        is_regressor=tags is not None and tags().estimator_type == "regressor",
        columns=None if columns is None else tuple(map(str, columns)),
    )


def _open_file(path: Location) -> BlackBoxModel | None:
    if path.suffix in (".joblib", ".pkl", ".pickle", ".skops"):
        _refuse(
            f"ruler-dist unpickles no estimator. Load {path.name} in Python and pass it as "
            "model=..., or convert it to ONNX."
        )
    if path.suffix != ".onnx":
        return None
    from ruler_dist.models.onnx_files import open_onnx

    return open_onnx(path)


def _check_booster(model: Any, *, is_method: bool) -> None:
    if type(model).__name__ == "Booster" and not is_method:
        _refuse(
            "a Booster gives scores, and makes no decision. Pass its scikit-learn classifier, or a "
            'function of a frame that returns its scores, with output="probabilities".'
        )


def _refuse(reason: str) -> NoReturn:
    raise InputError("bad_model", f"Cannot use this model: {reason}")
