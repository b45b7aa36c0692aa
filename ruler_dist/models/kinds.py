"""The table of kinds, and opening whatever the user gave as the first kind that takes it."""

import inspect
import io
from dataclasses import replace
from typing import Any

from ruler_dist.config.files import names_an_import
from ruler_dist.config.schema import IN_PYTHON
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.user_code import blamed, looking_up
from ruler_dist.models.base import PICKLES, Given, Model
from ruler_dist.models.functions.model import PythonModel
from ruler_dist.models.linear.model import LinearModel
from ruler_dist.models.margins.calibrated import CalibratedModel
from ruler_dist.models.onnx.model import OnnxModel
from ruler_dist.models.torch.module import Module
from ruler_dist.models.torch.stack import Stack
from ruler_dist.models.trees.catboost import CatBoostModel
from ruler_dist.models.trees.lightgbm import LightGBMModel
from ruler_dist.models.trees.scikit_learn.forests import ForestModel
from ruler_dist.models.trees.scikit_learn.gradient_boosting import GradientBoostingModel
from ruler_dist.models.trees.scikit_learn.hist_gradient_boosting import HistGradientBoostingModel
from ruler_dist.models.trees.xgboost import XGBoostModel

# The kinds that come back with other leaves or coefficients.
_WITH_PARAMETERS = (
    LightGBMModel,
    XGBoostModel,
    CatBoostModel,
    HistGradientBoostingModel,
    GradientBoostingModel,
    ForestModel,
    LinearModel,
)


class _Calibrated(CalibratedModel):
    member_kinds = _WITH_PARAMETERS


#: A kind that takes only some Python objects stands before the one that takes any.
KINDS: tuple[type[Model], ...] = (
    Stack,
    Module,
    OnnxModel,
    *_WITH_PARAMETERS,
    _Calibrated,
    PythonModel,
)


def open_model(given: Given) -> Model:
    """The kind that a run has recorded is tried first."""
    recorded = given.config.model.kind
    if recorded not in (None, *(each.kind for each in KINDS)):
        refuse(f"model.kind is {recorded!r}, which this release does not know. Upgrade ruler-dist.")
    for kind in sorted(KINDS, key=lambda each: each.kind != recorded):
        if (model := kind.open(given)) is None:
            continue
        if given.config.model.offset and not model.knows_offsets:
            refuse("model.offset is for a booster. Any other model must return a rate itself.")
        if given.config.model.categories and model.takes != "frame":
            refuse(
                "model.categories is for a model that takes a frame. This one takes each category "
                "by its place in the feature's values, so list those in the model's order."
            )
        return model
    raise InputError(
        "bad_model",
        f"Cannot use {given.source} as a model. Give FILE.py:NAME, package.module:NAME, a run "
        "folder, or a file of torch.export, ONNX, LightGBM, XGBoost, CatBoost, joblib or pickle. "
        "A state dict goes in --weights.",
    )


def with_object(given: Given) -> Given:
    """With the object itself, where the source names code or a pickle. Either runs code."""
    source = given.source
    if not isinstance(source, str):
        return given
    if source == IN_PYTHON:
        raise InputError(
            "no_model",
            "The run wraps a Python object, of which it holds no copy. Give it again: with "
            "--model, or as ruler_dist.load_run(path, model=...).",
        )
    if names_a_pickle(source):
        import joblib

        content = Location(source).existing("model").read()
        with blamed(f"Cannot load {source}"):
            return replace(given, source=joblib.load(io.BytesIO(content)))
    if names_code(source):
        return replace(given, source=_looked_up(source, given.config.repair.seed))
    return given


def kept_files() -> dict[str, type[Model]]:
    """The names under which a run may keep a model, each with its kind.

    A kind that has no weights is only ever wrapped, and so is kept only as the original.
    """
    files = {}
    for kind in KINDS:
        if kind.suffix is not None:
            files[f"original{kind.suffix}"] = kind
            if kind.has_weights:
                files[f"model{kind.suffix}"] = kind
    return files


def names_a_pickle(source: str) -> bool:
    return Location(source).suffix in PICKLES


def names_code(source: str) -> bool:
    """Whether it is ``FILE.py:NAME`` or ``package.module:NAME``."""
    return names_an_import(source) or source.rpartition(":")[0].endswith(".py")


def _looked_up(reference: str, seed: int) -> Any:
    """A class, or a function that needs no argument, makes the model. Any other is the model."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        with looking_up(reference) as found:
            return found() if _makes_a_model(found) else found


def _makes_a_model(found: Any) -> bool:
    if inspect.isclass(found):
        return True
    if not (inspect.isroutine(found) or hasattr(found, "func")):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError:
        return False
    return True
