"""What a command is given: a config, its data, and perhaps a model in memory."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from ruler_dist.config.checks import check_config
from ruler_dist.config.files import load_config, to_tables
from ruler_dist.config.parsing import SECTIONS
from ruler_dist.config.schema import Config, Data, Feature, Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location, without_keys
from ruler_dist.data.csv_files import CsvRequest
from ruler_dist.data.files import list_files
from ruler_dist.data.own_values import OwnColumn, adopt
from ruler_dist.data.reader import NoFillError, Reader
from ruler_dist.data.schema_inference.features import infer_features
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Catalog, Selection, SplitName
from ruler_dist.data.stats import SplitStats, sample_share, scan_part
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.fills import fit_fills
from ruler_dist.evaluation.measurement import Notice
from ruler_dist.models.blackbox import open_blackbox
from ruler_dist.reports.folder import RunFolder
from ruler_dist.reports.ownership import claim_file

T = TypeVar("T")


class JobContext:
    """``config`` is completed as the work goes on, and ``notices`` tell how."""

    def __init__(
        self,
        config: Config,
        tables: Mapping[SplitName, object] | None = None,
        module: object | None = None,
    ) -> None:
        """``tables`` and ``module`` stand in for the config's paths and its model."""
        self.config, self.module = config, module
        self.notices: list[Notice] = []
        file = config.model.weights or config.model.model
        if (
            file
            and (run := RunFolder(Location(file).parent)).report.is_file()
            and Location(file).name in (each.name for each in run.files)
        ):
            self._keep_split(run)
        config = self.config
        if config.model.model is not None and Location(config.model.model).is_dir():
            earlier = open_source(config.model.model, {})
            weights = config.model.weights or earlier.model.weights
            model = replace(config.model, model=earlier.model.model, weights=weights)
            self.config = inherit(replace(config, model=model), earlier)
        self.catalog = Catalog(self.config.data, tables)
        self.box = open_blackbox(self.config.model.model if module is None else module)
        #: For a model that only answers: the columns as the user has them, and where they are from.
        self.own: dict[str, OwnColumn] = {}
        self.rows: Source | None = None
        #: Whether rows are float64, so that they keep the user's digits.
        self.double = self.box is not None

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

    def claim(self, output: Path, *others: str | None) -> Path:
        """Claim a file to write. It may be none that the config names, or the ``others`` do."""
        data, model = self.config.data, self.config.model
        inputs = [(model.model or "").rpartition(":")[0], model.model or "", model.weights or ""]
        for location in filter(None, (data.train, data.validation, data.test, *others)):
            with suppress(InputError):
                if not (place := Location(location)).is_remote or location.startswith("file:"):
                    inputs += [file.path for file in list_files(place).files]
        return claim_file(output, filter(None, inputs))

    def rows_to_predict(self, location: str) -> Source:
        """The columns of a CSV file that are no features keep their text."""
        features = self.config.features.items()
        used = [name for key, feature in features for name in feature.columns or [key]]
        return Source(location, CsvRequest.of(self.config.data, tuple(used) or None))

    def need_features(self, rows: Source | None = None) -> None:
        """Infer the features, unless they are declared: from the training data, else ``rows``."""
        declared = self.config.features
        if not declared:
            self._infer_features(rows)
        if self.box is None:
            features = {name: replace(f, missing=None) for name, f in self.config.features.items()}
            self.config = replace(self.config, features=features)
            return
        sources = [] if rows is None else [rows]
        for split in ("test", "train"):
            if not sources or (split == "train" and not declared):
                with suppress(InputError):
                    sources.insert(0, self.catalog.source(split))
        for source in dict.fromkeys(sources):
            features, self.own = adopt(
                self.config.features, source, categories=self.box.reads_columns
            )
            self.config, self.rows = replace(self.config, features=features), source
        check_config(self.config)
        self.notices += _widened(declared, self.config.features)

    def reader(
        self,
        label: str | None = None,
        classes: tuple[Value, ...] = (),
        *,
        labelled_only: bool = False,
    ) -> Reader:
        domain = Domain(self.config.features, double=self.double)
        return Reader(
            domain, label, classes, labelled_only=labelled_only, exact=self.box is not None
        )

    def _infer_features(self, rows: Source | None) -> None:
        if self.catalog.has("train") or (rows is None and self.catalog.has("test")):
            rows = self.catalog.source("train" if self.catalog.has("train") else "test")
        if rows is None:
            raise InputError(
                "bad_config",
                "[features] is missing, and there is no data to infer it from. Declare each column "
                'in order, such as: age = { type = "integer", min = 18, max = 90 }',
            )
        by_name = self.box is not None and self.box.reads_columns
        inferred = infer_features(self.config, rows, supplied=self.has_model, by_name=by_name)
        self.config = inferred.config
        self.notices += inferred.notices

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
                parts = train.parts(Reader(Domain(config.features, double=self.double), gaps=True))
                share = sample_share(train, len(config.features))
                training = SplitStats.join(scan_part(share, part) for part in parts)
            except InputError:
                raise error from None
        features = fit_fills(config.features, training.sample.features)
        self.config = replace(config, features=features)
        return work()

    def _keep_split(self, run: RunFolder) -> None:
        """Weights from a run's folder were trained under that run's split."""
        if self.config.data.split_seed is None and run.config.is_file():
            with suppress(InputError):
                seed = load_config(run.config).data.split_seed
                self.config = replace(self.config, data=replace(self.config.data, split_seed=seed))


def _widened(declared: Mapping[str, Feature], adopted: Mapping[str, Feature]) -> list[Notice]:
    names = [
        repr(name)
        for name, was in declared.items()
        if adopted[name].missing != was.missing
        or len(adopted[name].values or ()) > len(was.values or ())
    ]
    message = (
        f"The rows hold missing or undeclared values in {', '.join(names)}. The model was given "
        "them as they are, and the domain includes them. To replace them, set a fill."
    )
    return [Notice("domain_widened", message)] if names else []


def open_source(source: Path | str, overrides: Mapping[str, object]) -> Config:
    """The config of a run folder, pointed at its repaired model, or of a config file."""
    if not Location(source).is_dir():
        return load_config(Location(source), overrides)
    run = RunFolder(source)
    run.check_finished()
    # Only code lacks weights of its own.
    other = str(overrides.get("model.model", ""))
    weights = None if other and ":" not in Location(other).name else run.model.text
    config = load_config(run.config, {"model.weights": weights, **overrides})
    if other and config.model.threshold == 0.5 and "model.threshold" not in overrides:
        # A run saves the default, which must not displace another model's own decision.
        config = replace(config, model=replace(config.model, threshold=None))
    return config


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

    sensitive, split_seed = config.data.sensitive, config.data.split_seed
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
