"""From a function's keyword arguments to the context of a job."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_args

import numpy as np

from ruler_dist.config.files import load_config
from ruler_dist.config.parsing import SECTIONS, parse_config
from ruler_dist.config.schema import IN_PYTHON, Config
from ruler_dist.core.errors import refuse, suggest
from ruler_dist.core.storage import Location
from ruler_dist.data.splits import SplitName
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.earlier_run import inherit, open_source
from ruler_dist.models.libraries import held_module
from ruler_dist.runs.estimator import NeutralEstimator
from ruler_dist.runs.migrations import migrate_config

#: The attribute in which a run's module carries the description of its inputs, as plain tables.
DESCRIPTION = "ruler_dist_config"

# A key that two sections share means the first's.
_KEYS = {
    key: f"{section}.{key}"
    for section, kind in reversed(SECTIONS.items())
    for key in kind.__struct_fields__
    if key not in ("domain", "data")
}
_NAME_LISTS = "data.sensitive", "data.ignore", "data.categorical", "model.columns", "repair.without"


def context_of(
    source: str | os.PathLike[str] | None,
    model: object,
    settings: Mapping[str, object],
    opening: Callable[[str, Mapping[str, object]], Config] = open_source,
) -> JobContext:
    """``source`` is None, a config file or a run folder. ``settings`` may hold tables in memory."""
    overrides = dict(_dotted(settings))
    tables: dict[SplitName, object] = {}
    for name in get_args(SplitName):
        if not are_paths(overrides.get(f"data.{name}", "")):
            tables[name], overrides[f"data.{name}"] = overrides[f"data.{name}"], None
    module, described = None, getattr(model, DESCRIPTION, None)
    prepare = model.prepare if isinstance(model, NeutralEstimator) else None
    if not isinstance(overrides.get("model.prepare", ""), str):
        prepare, overrides["model.prepare"] = overrides["model.prepare"], IN_PYTHON
    if (held := held_module(model)) is not None:
        model, overrides = held.module, held.settings | overrides
    if isinstance(model, str | os.PathLike):
        overrides["model.model"] = os.fspath(model)
    elif model is not None:
        module, overrides = model, {"model.model": None, "model.weights": None, **overrides}
    # A frame's columns may be numbered, and a config names each by its text.
    for key in ("data.sensitive", "repair.without"):
        if isinstance(overrides.get(key), str | int):
            overrides[key] = [overrides[key]]
    for key in _NAME_LISTS:
        if isinstance(names := overrides.get(key), list):
            overrides[key] = [str(name) if isinstance(name, int) else name for name in names]
    for key in ("data.label", "data.sample_weight", "data.exposure", "data.decision", "data.score"):
        if isinstance(overrides.get(key), int):
            overrides[key] = str(overrides[key])
    config = (
        load_config(None, overrides)
        if source is None
        else opening(Location(source).resolve().text, overrides)
    )
    if described is not None:
        config = inherit(config, parse_config(migrate_config(described)))
    return JobContext.of(config, tables, module, prepare)


def are_paths(data: object) -> bool:
    """Whether it is a path or a list of them, and so no table."""
    items = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(each, str | os.PathLike) for each in items)


def _dotted(settings: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for key, value in settings.items():
        if value is None:
            continue
        if key in SECTIONS and isinstance(value, Mapping):
            yield from ((f"{key}.{name}", _plain(each)) for name, each in value.items())
        elif "." in key or key in ("features", "linked") or key in _KEYS:
            is_table = key.removeprefix("data.") in get_args(SplitName) and not are_paths(value)
            yield _KEYS.get(key, key), value if is_table else _plain(value)
        else:
            known = [*_KEYS, *Config.__struct_fields__]
            refuse(f"There is no setting {key!r}. {suggest(key, known)}")


def _plain(value: Any) -> Any:
    """Paths and NumPy's values, such as a scaler's means, as TOML would give them."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value
