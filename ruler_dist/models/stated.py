"""What a fitted model says of itself: its columns, their categories, and what it returns.

A library is told by the module of a model's class, and is never imported.
"""

import re
from collections.abc import Iterator
from typing import Any

from ruler_dist.core.errors import InputError


def fitted_feature_names(model: Any) -> tuple[str, ...] | None:
    """The columns that it was fitted on, in order. None if that was a matrix without names."""
    names = _names(model)
    if names is None:
        inner = _inner(model)
        return None if inner is None else fitted_feature_names(inner)
    columns = tuple(map(str, names))
    is_made_up = all(re.fullmatch(r"Column_\d+", name) for name in columns)  # As LightGBM does.
    return None if is_made_up else columns


def stated_targets(model: Any) -> int:
    """How many labels it was fitted to at once. scikit-learn lists the classes of each."""
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) and all(hasattr(each, "shape") and each.shape for each in classes):
        return len(classes)
    return 1


def is_binomial(model: Any) -> bool:
    """Whether it is a GLM of glum or statsmodels whose ``predict`` gives a probability."""
    if _library(model) == "glum":
        return type(model.family_instance).__name__ == "BinomialDistribution"
    if _library(model) == "statsmodels" and hasattr(model, "model"):
        family = getattr(model.model, "family", model.model)
        return type(family).__name__ in ("Binomial", "Logit", "Probit")
    return False


def fitted_categories(model: Any) -> dict[str, tuple[Any, ...]]:
    """By column, the values that an encoder at the start of a pipeline was fitted on."""
    return dict(_categories(model, fitted_feature_names(model)))


def unstated_categories(column: str, reason: str) -> InputError:
    return InputError(
        "categories_unknown",
        f"The model's categories of {column!r} are not known: {reason}. Under [model], list them "
        f'in the order that it was fitted with, as categories = {{ "{column}" = [...] }}. Or give '
        "a pandas frame with the dtype that it was fitted on.",
    )


def _library(model: Any) -> str:
    return str(type(model).__module__).partition(".")[0]


def _names(model: Any) -> Any:
    """The names of the columns, wherever the model's library keeps them."""
    library = _library(model)
    if library == "catboost":
        names = model.feature_names_ or []
        return None if names == [*map(str, range(len(names)))] else names
    if library == "glum":  # Its feature_names_ are those after its own encoding.
        return getattr(model, "_feature_dtypes_", None) or None
    if library == "statsmodels" and hasattr(model, "model"):
        # A formula picks its columns by name, and its terms are no columns.
        is_of_frame = type(model.model.data).__name__ == "PandasData"
        is_named = is_of_frame and not getattr(model.model, "formula", None)
        return getattr(model.model.data.orig_exog, "columns", None) if is_named else None
    return getattr(model, "feature_names_in_", None)


def _categories(step: Any, columns: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
    columns = fitted_feature_names(step) or columns
    known = getattr(step, "categories_", None)
    if isinstance(known, list) and columns is not None and len(known) == len(columns):
        yield from ((name, tuple(each.tolist())) for name, each in zip(columns, known, strict=True))
    elif hasattr(step, "transformers_"):
        for _, transformer, _ in step.transformers_:
            yield from _categories(transformer, None)
    elif hasattr(step, "steps"):
        # An imputer keeps its columns. After any other step, names may stand for other values.
        for _, each in step.steps:
            yield from _categories(each, columns)
            if not type(each).__name__.endswith("Imputer"):
                return
    elif _library(step) == "glum":
        levels = getattr(step, "_categorical_levels_", {})
        yield from ((name, tuple(each)) for name, each in levels.items())
    elif (inner := _inner(step)) is not None:
        yield from _categories(inner, columns)


def _inner(model: Any) -> Any:
    """The fitted estimator inside a search or a threshold, or HistGradientBoosting's encoder."""
    for name in ("best_estimator_", "estimator_", "_preprocessor"):
        if (inner := getattr(model, name, None)) is not None:
            return inner
    return None
