"""What a scikit-learn estimator, or one that follows its customs, says of its own inputs."""

import re
from collections.abc import Iterator
from typing import Any


def stated_columns(model: Any) -> tuple[str, ...] | None:
    """The columns that it was fitted on, in order. None if that was a matrix without names."""
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        inner = _inner(model)
        return None if inner is None else stated_columns(inner)
    columns = tuple(map(str, names))
    is_made_up = all(re.fullmatch(r"Column_\d+", name) for name in columns)  # As LightGBM does.
    return None if is_made_up else columns


def stated_categories(model: Any) -> dict[str, tuple[Any, ...]]:
    """By column, the values that an encoder at the start of a pipeline was fitted on."""
    return dict(_categories(model, stated_columns(model)))


def _categories(step: Any, columns: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
    columns = stated_columns(step) or columns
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
    elif (inner := _inner(step)) is not None:
        yield from _categories(inner, columns)


def _inner(model: Any) -> Any:
    """The fitted estimator inside a search or a threshold."""
    for name in ("best_estimator_", "estimator_"):
        if (inner := getattr(model, name, None)) is not None:
            return inner
    return None
