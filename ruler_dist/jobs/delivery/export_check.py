"""Serving an exported file by its description alone, to check that it decides as the run does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import InputError
from ruler_dist.domain.axes import Domain, Lookup
from ruler_dist.domain.decoding import values_of
from ruler_dist.domain.fills import MISSING
from ruler_dist.domain.task import Task
from ruler_dist.engines.networks.user_code import blamed
from ruler_dist.jobs.delivery.objects import Decisions
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.models.base import Exported


def check_export(
    exported: Exported,
    description: Mapping[str, Any],
    loaded: LoadedModel,
    classes: tuple[Value, ...],
    rows: Floats,
) -> None:
    """``description`` is as its JSON has it, and ``classes`` are the run's."""
    model, measured = loaded.model, Decisions.of(loaded, loaded.state, rows)
    if model.frames is None:
        inputs = _matrix(description, loaded.spec.variants.domain, rows)
    else:
        inputs = model.frames(rows)
    with blamed("Nothing was written: the file cannot be run"):
        served = exported.serve(inputs, description)
    for kind, outputs in served.items():
        outputs = np.asarray(outputs).reshape(len(rows), -1)
        if classes:
            labels = _labels(kind, outputs, description)
            found = _indices(labels, classes, model.answers)
        else:
            found = np.exp(outputs[:, 0]) if description["is_log"] else outputs[:, 0]
        if count := measured.count_differences(found):
            raise InputError(
                "bad_export",
                f"Nothing was written: served by its description, the file would decide {count} "
                f"of {len(rows)} rows otherwise than the run does.",
            )


def _matrix(description: Mapping[str, Any], domain: Domain, rows: Floats) -> Array:
    """The input that a service would make of the rows' own values."""
    if domain.image is not None:
        return _column(description["inputs"][0], rows)
    values = {
        axis.name: values_of(axis, np.ascontiguousarray(numbers)).to_pylist()
        for axis, numbers in zip(domain.axes, rows.T, strict=True)
    }
    columns = [_column(entry, values[entry["feature"]]) for entry in description["inputs"]]
    return np.column_stack(columns)


def _column(entry: Mapping[str, Any], values: Any) -> Array:
    if "equals" in entry or "index_in" in entry:
        listed = Lookup(entry["index_in"] if "index_in" in entry else [entry["equals"]])
        by_value = {each: listed.find(MISSING if each is None else each) for each in set(values)}
        if "equals" in entry:
            return np.array([by_value[each] is not None for each in values], np.float64)
        values = [by_value[each] for each in values]
    numbers = np.array(values, np.float64)
    if entry.get("transform") == "log1p":
        numbers = np.sign(numbers) * np.log1p(abs(numbers))
    return (numbers - entry.get("mean", 0)) / entry.get("scale", 1)


def _labels(kind: str, outputs: Array, description: Mapping[str, Any]) -> list[Any]:
    threshold = description["threshold"]
    if kind == "label":
        return list(outputs[:, 0].tolist())
    if kind == "prediction":
        indices = outputs[:, 0].astype(np.int64)
    elif threshold is None:
        indices = outputs.argmax(axis=1)
    elif kind == "probabilities":
        indices = 1 * (outputs[:, -1] > threshold)
    else:
        indices = Task(threshold).decide(outputs)
    return [description["classes"][index] for index in indices]


def _indices(labels: list[Any], classes: tuple[Value, ...], answers: tuple[Value, ...]) -> Array:
    """A label may be spelled as the model's ``answers`` are, or as the run's ``classes``."""
    own, theirs = Lookup(answers), Lookup(classes)
    found = (theirs.find(each) if own.find(each) is None else own.find(each) for each in labels)
    return np.array([-1 if index is None else index for index in found])
