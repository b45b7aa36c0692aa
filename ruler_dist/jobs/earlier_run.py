"""The config of a model that comes from an earlier run."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ruler_dist.config.checks import check_config
from ruler_dist.config.files import load_config
from ruler_dist.config.schema import Config, Feature
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.storage import Location
from ruler_dist.runs.folder import RunFolder


def open_source(source: Path | str, overrides: Mapping[str, object]) -> Config:
    """The config of a run folder, pointed at its repaired model, or of a config file."""
    if not Location(source).is_dir():
        return load_config(Location(source), overrides)
    run = RunFolder(source)
    run.check_finished()
    # Only code lacks weights of its own.
    other = str(overrides.get("model.model", ""))
    weights = None if other and ":" not in Location(other).name else run.model.text
    # Either of the two takes the place of the other.
    is_set = overrides.keys() & {"model.tolerance", "model.cutoffs"}
    unset = dict.fromkeys(("model.tolerance", "model.cutoffs") if is_set else ())
    config = load_config(run.config, {"model.weights": weights, **unset, **overrides})
    if other and config.model.threshold == 0.5 and "model.threshold" not in overrides:
        # A run saves the default, which must not displace another model's own decision.
        config = replace(config, model=replace(config.model, threshold=None))
    return config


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
    if is_runs and config.data.split_seed is None:
        with suppress(InputError):  # Its weights were trained under that run's split.
            seed = load_config(run.config).data.split_seed
            config = replace(config, data=replace(config.data, split_seed=seed))
    if config.model.model is None or not Location(config.model.model).is_dir():
        return config
    earlier = open_source(config.model.model, {})
    weights = config.model.weights or earlier.model.weights
    model = replace(config.model, model=earlier.model.model, weights=weights)
    return inherit(replace(config, model=model), earlier)
