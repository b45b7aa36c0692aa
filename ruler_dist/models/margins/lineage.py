"""Which features each column comes from, after the steps of a pipeline.

It is read from the fitted steps, and never from a sample, so that a proof may rest on it. Each
column of a step that is not known here comes from all of that step's inputs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ruler_dist.models.margins.shell import class_name

#: For each column, the indices of its features.
Sources = list[frozenset[int]]

# Each of these turns every column into the same number of columns.
_COLUMN_BY_COLUMN = {
    f"sklearn.{name}"
    for name in (
        "Binarizer",
        "MaxAbsScaler",
        "MinMaxScaler",
        "OrdinalEncoder",
        "PowerTransformer",
        "QuantileTransformer",
        "RobustScaler",
        "SplineTransformer",
        "StandardScaler",
        "TargetEncoder",
    )
}


def after(steps: Sequence[Any], inputs: Sources, width: int) -> Sources:
    """The sources of the ``width`` columns that some steps, one after another, make of inputs."""
    for index, step in enumerate(steps, 1):
        own = getattr(steps[index], "n_features_in_", None) if index < len(steps) else width
        outputs = None
        if own is not None and getattr(step, "n_features_in_", len(inputs)) == len(inputs):
            outputs = _outputs(step, inputs, own)
        if own is None:
            return _mixed(inputs, width)
        inputs = outputs if outputs is not None and len(outputs) == own else _mixed(inputs, own)
    return inputs if len(inputs) == width else _mixed(inputs, width)


def _mixed(inputs: Sources, width: int) -> Sources:
    return [frozenset[int]().union(*inputs)] * width


def _outputs(step: Any, inputs: Sources, width: int) -> Sources | None:
    """None for a step that is not known."""
    name = class_name(step)
    if name in _COLUMN_BY_COLUMN:
        return _repeated(inputs, [width // len(inputs)] * len(inputs))
    if name == "sklearn.OneHotEncoder":
        return _repeated(inputs, step._n_features_outs)
    if name == "sklearn.KBinsDiscretizer":
        return inputs if step.encode == "ordinal" else _repeated(inputs, step.n_bins_)
    if name == "sklearn.SimpleImputer":
        return [*inputs, *(inputs[n] for n in getattr(step.indicator_, "features_", ()))]
    if name == "sklearn.FunctionTransformer":
        return inputs if step.func is None or isinstance(step.func, np.ufunc) else None
    if name == "sklearn.PolynomialFeatures":
        return [_mixed([inputs[n] for n in np.flatnonzero(each)], 1)[0] for each in step.powers_]
    if name.startswith("sklearn.") and hasattr(step, "get_support"):
        return [inputs[n] for n in step.get_support(indices=True)]
    if name == "sklearn.Pipeline":
        return after(
            [each for _, each in step.steps if each not in (None, "passthrough")], inputs, width
        )
    if name == "sklearn.ColumnTransformer":
        outputs = []
        for key, inner, _ in step.transformers_:
            own, indices = step.output_indices_[key], step._transformer_to_input_indices[key]
            if own.stop > own.start:
                inner_steps = [] if isinstance(inner, str) else [inner]
                outputs += after(inner_steps, [inputs[n] for n in indices], own.stop - own.start)
        return outputs
    return None


def _repeated(inputs: Sources, counts: Sequence[int]) -> Sources:
    return [each for each, count in zip(inputs, counts, strict=True) for _ in range(count)]
