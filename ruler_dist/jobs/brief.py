"""What a command is given: a config, its data, and perhaps a model in memory."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from ruler_dist.config.checks import check_config
from ruler_dist.config.files import load_config, to_tables
from ruler_dist.config.parsing import SECTIONS
from ruler_dist.config.schema import Config, Data, Feature, Value, spell
from ruler_dist.data.census import Census, sample_share, take_census
from ruler_dist.data.domain import Domain
from ruler_dist.data.fills import fit_fills
from ruler_dist.data.reader import NoFillError, Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Catalog, Selection, SplitName
from ruler_dist.errors import InputError
from ruler_dist.inference.features import infer_features
from ruler_dist.measure.measurement import Notice
from ruler_dist.models.opaque import open_box
from ruler_dist.runs.folder import RunFolder
from ruler_dist.storage import Location, without_keys

T = TypeVar("T")


class Brief:
    """``config`` is completed as the work goes on, and ``notices`` tell how."""

    def __init__(
        self,
        config: Config,
        tables: Mapping[SplitName, object] | None = None,
        module: object | None = None,
    ) -> None:
        """``tables`` and ``module`` stand in for the config's paths and its model."""
        self.config, self.module = config, module
        self.catalog = Catalog(config.data, tables)
        self.notices: list[Notice] = []
        if config.model.model is not None and Location(config.model.model).is_dir():
            earlier = open_source(config.model.model, {})
            weights = config.model.weights or earlier.model.weights
            model = replace(config.model, model=earlier.model.model, weights=weights)
            self.config = inherit(replace(config, model=model), earlier)
        self.box = open_box(self.config.model.model if module is None else module)
        if self.box is not None and self.box.classes is not None:
            self._take_classes(self.box.classes)

    @property
    def has_model(self) -> bool:
        return self.module is not None or self.config.model.is_named

    def settings(self) -> dict[str, Any]:
        """The settings that differ from their defaults, which a later release may add to."""
        config = self.config
        tables, usual = to_tables(config), to_tables(Config(data=Data(sensitive=())))
        for name in SECTIONS:
            tables[name] = {
                key: without_keys(value) if isinstance(value, str) else value
                for key, value in tables[name].items()
                if value != usual[name].get(key) and key != "chunk_rows"
            }
        return tables

    def need_features(self, rows: Source | None = None) -> None:
        """Infer the features, unless they are declared: from the training data, else ``rows``."""
        if self.config.features:
            return
        if self.catalog.has("train") or (rows is None and self.catalog.has("test")):
            rows = self.catalog.source("train" if self.catalog.has("train") else "test")
        if rows is None:
            raise InputError(
                "bad_config",
                "[features] is missing, and there is no data to infer it from. Declare each column "
                'in order, such as: age = { type = "integer", min = 18, max = 90 }',
            )
        by_name = self.box is not None and self.box.reads_columns
        findings = infer_features(self.config, rows, supplied=self.has_model, by_name=by_name)
        self.config = findings.config
        self.notices += findings.notices

    def rows_to_judge(self, data: str | None, seed: int, or_else: str = "") -> Selection:
        """Every row of ``data`` or, without it, the test split."""
        if data is not None:
            return Selection(self.catalog.open(Location(data).resolve().text))
        try:
            return self.catalog.select("test", seed)
        except InputError as error:
            raise InputError(error.code, f"{error} Or give --data PATH{or_else}.") from error

    def filling(self, work: Callable[[], T]) -> T:
        """Do some work. If a cell needs a fill, find them all from the training rows and retry.

        So measuring and predicting read no training data unless they must.
        """
        try:
            return work()
        except NoFillError as error:
            config = self.config
            try:
                train = self.catalog.select("train", config.repair.seed)
                parts = train.parts(Reader(Domain(config.features), gaps=True))
                share = sample_share(train, len(config.features))
                training = Census.join(take_census(share, part) for part in parts)
            except InputError:
                raise error from None
        features = fit_fills(config.features, training.sample.features)
        self.config = replace(config, features=features)
        return work()

    def _take_classes(self, own: tuple[Value, ...]) -> None:
        """A model that was fitted on 0, 1 and so on leaves their names to the data."""
        if own == tuple(range(len(own))):
            return
        declared = self.config.data.classes or own
        if list(map(spell, declared)) != list(map(spell, own)):
            raise InputError(
                "bad_config", f"data.classes must be in the model's own order: {list(own)}."
            )
        self.config = replace(self.config, data=replace(self.config.data, classes=declared))


def open_source(source: Path | str, overrides: Mapping[str, object]) -> Config:
    """The config of a run folder, pointed at its repaired model, or of a config file."""
    if not Location(source).is_dir():
        return load_config(Location(source), overrides)
    run = RunFolder(source)
    run.check_finished()
    # Only code lacks weights of its own.
    other = str(overrides.get("model.model", ""))
    weights = None if other and ":" not in Location(other).name else run.model.text
    return load_config(run.config, {"model.weights": weights, **overrides})


def inherit(config: Config, earlier: Config) -> Config:
    """``config``, for the model of an earlier run, which must see its inputs as it did there."""
    if config.features and config.features.keys() != earlier.features.keys():
        odd = sorted(config.features.keys() ^ earlier.features.keys())
        raise InputError(
            "bad_config",
            f"[features] differs from that of the model's run in {', '.join(map(repr, odd))}. "
            "Make them agree, or leave [features] out.",
        )

    def merged(own: Feature, theirs: Feature) -> Feature:
        if "category" in (own.type, theirs.type):
            return theirs
        return replace(theirs, type=own.type, min=own.min, max=own.max, step=own.step)

    sensitive = config.data.sensitive
    inherited = replace(
        config,
        data=replace(config.data, classes=earlier.data.classes),
        features={
            name: merged(config.features.get(name, feature), feature)
            for name, feature in earlier.features.items()
        },
        linked=config.linked
        or tuple(
            link
            for link in earlier.linked
            if link.attribute in sensitive and link.feature not in sensitive
        ),
        model=replace(
            config.model,
            output=earlier.model.output,
            threshold=config.model.threshold or earlier.model.threshold,
        ),
    )
    check_config(inherited)
    return inherited
