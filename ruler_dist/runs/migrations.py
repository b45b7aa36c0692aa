"""All that knows of earlier formats. Each function brings one stored thing to the present one.

Format 1 did not record a model's kind, took a bare state dict for a ReLU stack, and had
``ruler-plus`` as its default method. Its earliest checkpoints had no phase, no groups and no
fingerprint of a module's code.

Formats 1 and 2 listed every value of an inferred feature, and left no one out of their figures.
"""

import copy
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.schema import FORMAT, IN_PYTHON, Config
from ruler_dist.domain.fills import MISSING
from ruler_dist.engines.networks.weights import load_state
from ruler_dist.runs.checkpoint import CODE, Identity, Manifest
from ruler_dist.runs.folder import RunFolder

Tables = dict[str, Any]
T = TypeVar("T")

_GUESSED = ("model", "activation"), ("model", "task"), ("model", "output"), ("data", "favourable")


def migrate_config(tables: Tables, run: RunFolder | None = None) -> Tables:
    """A config that a ``run`` saved, or that one of its models carries."""
    if tables.get("format", 1) != 1:  # Format 3 only added keys.
        return tables
    tables = copy.deepcopy(tables) | {"format": FORMAT}
    model = tables.setdefault("model", {})
    tables.setdefault("linked", [])
    data = tables.setdefault("data", {})
    if "ratio" in tables.get("gate", {}) and "favourable" not in data:
        # The last class was taken for the good outcome.
        data["favourable"] = data["classes"][-1] if data.get("classes") else "high"
    if run is None:
        return tables
    named = model.get("model")
    if named is not None:
        model["kind"] = "onnx" if named.endswith(".onnx") else "module"
    elif run.original.is_file() and "checksum" in load_state(run.original):
        model |= {"kind": "python", "model": IN_PYTHON}
    else:
        model |= {"kind": "stack", "activation": "relu"}
    return tables


def migrate_estimator(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled ``NeutralEstimator``."""
    if "_answers" in state:
        return state
    config = migrate_config(state["ruler_dist_config"])
    config["model"]["kind"] = "python"
    added = {
        "ruler_dist_config": config,
        "_answers": np.asarray(state["classes_"]),
        "_server": None,
    }
    return {"prepare": None, **state, **added}


def migrate_checkpoint(manifest: Manifest[T], asked: Tables) -> Manifest[T]:
    """A checkpoint, whose settings are to be compared with those that are now ``asked``."""
    if manifest.format == 1:
        manifest = _with_settings_of_format_2(manifest, asked)
    if manifest.format == FORMAT or manifest.command != "estimate":
        return manifest
    # What is counted of a row has changed, and so may the domain, so the counts start again.
    content: Any = manifest.content
    return replace(manifest, content=replace(content, counts={}))


def _with_settings_of_format_2(manifest: Manifest[T], asked: Tables) -> Manifest[T]:
    settings = copy.deepcopy(manifest.identity.settings)
    # The old default method and an empty list of links were saved alike whether set or not.
    if asked["repair"].get("method") == "ruler-plus":
        settings["repair"].setdefault("method", "ruler-plus")
    if not settings.get("linked") and "linked" not in asked:
        settings.pop("linked", None)
    # The same command must now say what was guessed.
    for section, key in _GUESSED:
        if key in asked[section]:
            settings[section].setdefault(key, asked[section][key])
    return replace(manifest, identity=replace(manifest.identity, settings=settings))


def migrate_inputs(manifest: Manifest[Any], now: Identity) -> Identity:
    """A checkpoint's identity, with the fingerprints that its format did not take."""
    then = manifest.identity
    if manifest.format > 1:
        return then
    added = {k: mark for k, mark in now.inputs.items() if k == CODE or k.startswith("a digit of")}
    return replace(then, inputs=added | then.inputs)


def migrate_notes(manifest: Manifest[T], arrays: Collection[str], phases: Sequence[str]) -> T:
    """The notes of a repair that has these ``phases``, beside these groups of ``arrays``."""
    notes: Any = manifest.content
    if manifest.format == FORMAT:
        return manifest.content
    has_ended = {
        "warm-up": "original" in arrays,
        "pre-training": "pretrained" in arrays,
        "before": notes.before is not None,
        "repair": notes.rounds == sys.maxsize,
        "after": False,
    }
    phase = notes.phase or next(each for each in phases if not has_ended[each])
    # The model is measured again, so that before and after are measured alike.
    return cast(T, replace(notes, phase=phase, before=None, is_migrated=True))


def migrate_defaults(
    config: Config, manifest: Manifest[Any], read_saved: Callable[[], Config]
) -> Config:
    """The config of a resumed repair, with what the run saved for defaults that have changed.

    Fills are found again, since the rows' fingerprints were taken before they had any.
    """
    if manifest.format == FORMAT and not manifest.content.is_migrated:
        return config
    saved, features = read_saved(), {}
    for name, feature in saved.features.items():
        if (declared := config.features.get(name)) is not None:
            features[name] = replace(feature, values=declared.values, fill=declared.fill)
        else:
            features[name] = replace(feature, fill=MISSING if feature.fill == MISSING else None)
    chosen = {key: getattr(saved.repair, key) for key in ("method", "form", "proxies")}
    return replace(
        config,
        data=replace(config.data, sensitive=saved.data.sensitive, ignore=None, categorical=None),
        features=features,
        linked=saved.linked,
        repair=replace(config.repair, **chosen),
    )
