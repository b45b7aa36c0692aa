"""The config of a model that comes from an earlier run."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ruler_dist.config.checks import check_config
from ruler_dist.config.files import load_config
from ruler_dist.config.schema import IN_PYTHON, Config, Feature
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.weights import load_state
from ruler_dist.models.kinds import kept_files, names_a_pickle, names_code
from ruler_dist.runs.folder import RunFolder
from ruler_dist.runs.migrations import migrate_config


def saved_config(run: RunFolder, overrides: Mapping[str, object] | None = None) -> Config:
    """The config that a run saved, in whichever format."""
    config = load_config(run.config, overrides, functools.partial(migrate_config, run=run))
    is_named = "model.model" in (overrides or {})
    if names_a_pickle(config.model.model or "") and not is_named:
        # No run saves such a name. A pickle runs code, so only the user may ask for one.
        return replace(config, model=replace(config.model, model=IN_PYTHON))
    return config


def open_source(source: Path | str, overrides: Mapping[str, object]) -> Config:
    """The config of a run folder, pointed at its repaired model, or of a config file."""
    if not Location(source).is_dir():
        run = RunFolder(Location(source).parent)
        is_runs = Location(source).name == run.config.name and (
            run.can_resume or run.model.is_file()
        )
        return saved_config(run, overrides) if is_runs else load_config(Location(source), overrides)
    run = RunFolder(source)
    run.check_finished()
    # Another model's file takes the place of the run's. Code, or the object that the run holds no
    # copy of, is that of the run's own model, and so gets the weights in model.safetensors.
    other = str(overrides.get("model.model") or "")
    is_other = other and not _stands_for_own(other, saved_config(run))
    weights = None if is_other else run.model.text
    # Either of the two takes the place of the other.
    is_set = overrides.keys() & {"model.tolerance", "model.cutoffs"}
    unset = dict.fromkeys(("model.tolerance", "model.cutoffs") if is_set else ())
    if is_other:  # These were true of the run's own model.
        unset |= dict.fromkeys(("model.categories", "model.offset", "model.monotone"))
    config = saved_config(run, {"model.weights": weights, **unset, **overrides})
    if is_other and config.model.threshold == 0.5 and "model.threshold" not in overrides:
        # A run saves the default, which must not displace another model's own decision.
        config = replace(config, model=replace(config.model, threshold=None))
    return config


def open_original(source: Path | str, overrides: Mapping[str, object]) -> Config:
    """As ``open_source``, but a run folder stands for the model that its repair began with."""
    if not Location(source).is_dir():
        return open_source(source, overrides)
    run = RunFolder(source)
    run.check_finished()
    return saved_config(run, {"model.weights": run.original.text, **overrides})


def _stands_for_own(model: str, saved: Config) -> bool:
    if names_code(model) or saved.model.model == IN_PYTHON:
        return True
    kind = kept_files().get(Location(saved.model.model or "").name)
    return kind is not None and kind.has_estimators and names_a_pickle(model)


def states_beside(weights: str | None) -> list[State]:
    """Those before and after the repair of the run in which some weights lie."""
    run = RunFolder(Location(weights or "").parent)
    return [load_state(file) for file in (run.original, run.model) if file.is_file()]


def inherit(config: Config, earlier: Config) -> Config:
    """``config``, for the model of an earlier run, which must see its inputs as it did there."""
    if config.features and config.features.keys() != earlier.features.keys():
        odd = sorted(config.features.keys() ^ earlier.features.keys())
        refuse(
            f"[features] differs from that of the model's run in {', '.join(map(repr, odd))}. "
            "Make them agree, or leave [features] out."
        )

    def merged(own: Feature, theirs: Feature) -> Feature:
        if "category" in (own.type, theirs.type):
            return theirs
        domain = "type", "min", "max", "step", "only", "grid", "bands"
        return replace(theirs, **{key: getattr(own, key) for key in domain})

    sensitive, split_seed = config.data.sensitive, config.data.split_seed
    is_set = config.model.tolerance is not None or config.model.cutoffs
    judge = config.model if is_set else earlier.model
    inherited = replace(
        config,
        data=replace(
            config.data,
            classes=earlier.data.classes,
            # Under another split, the test rows would include some that the model trained on.
            split_seed=earlier.data.split_seed if split_seed is None else split_seed,
        ),
        features={
            name: merged(config.features.get(name, feature), feature)
            for name, feature in earlier.features.items()
        },
        linked=config.linked
        if config.linked is not None
        else tuple(
            link
            for link in earlier.linked or ()
            if link.attribute in sensitive and link.feature not in sensitive
        ),
        model=replace(
            config.model,
            output=earlier.model.output,
            threshold=config.model.threshold or earlier.model.threshold,
            task=earlier.model.task,
            kind=earlier.model.kind,
            activation=config.model.activation or earlier.model.activation,
            columns=config.model.columns or earlier.model.columns,
            categories=config.model.categories or earlier.model.categories,
            monotone=config.model.monotone or earlier.model.monotone,
            offset=earlier.model.offset if config.model.offset is None else config.model.offset,
            inputs=config.model.inputs or earlier.model.inputs,
            prepare=config.model.prepare or earlier.model.prepare,
            take=earlier.model.take if config.model.take is None else config.model.take,
            **{key: getattr(judge, key) for key in ("tolerance", "cutoffs")},
        ),
    )
    check_config(inherited)
    return inherited


def following_runs(config: Config) -> Config:
    """``config``, with what it must take from any run that its model or its weights lie in."""
    file = Location(config.model.weights or config.model.model or "")
    run = RunFolder(file.parent)
    is_runs = file.name in (each.name for each in run.files) and run.report.is_file()
    if is_runs:
        with suppress(InputError):
            config = _as_in_run(config, saved_config(run))
    if config.model.model is None or not Location(config.model.model).is_dir():
        return config
    earlier = open_source(config.model.model, {})
    weights = config.model.weights or earlier.model.weights
    model = replace(config.model, model=earlier.model.model, weights=weights)
    return inherit(replace(config, model=model), earlier)


def _as_in_run(config: Config, saved: Config) -> Config:
    """A run's weights were trained under its split, and lie in its kind of chain."""
    data, model = config.data, config.model
    if data.split_seed is None:
        data = replace(data, split_seed=saved.data.split_seed)
    if model.model is None and model.activation is None:
        model = replace(model, activation=saved.model.activation)
    if model.task is None and model.output is None:
        model = replace(model, task=saved.model.task)
    return replace(config, data=data, model=model)
