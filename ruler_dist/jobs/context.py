"""What a command is given: a config, its data, and perhaps a model in memory."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruler_dist.config.files import to_tables
from ruler_dist.config.parsing import SECTIONS
from ruler_dist.config.schema import IN_PYTHON, Config, Data, Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.core.storage import Location, without_keys
from ruler_dist.data.csv_files import CsvRequest
from ruler_dist.data.files import list_files
from ruler_dist.data.own_values import OwnColumn, OwnColumns
from ruler_dist.data.reader import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Catalog, Selection, SplitName
from ruler_dist.data.stats import filled_sample
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.jobs.earlier_run import following_runs, open_source
from ruler_dist.models.blackbox import BlackBoxModel, open_blackbox
from ruler_dist.networks.user_code import looking_up
from ruler_dist.networks.weights import load_state
from ruler_dist.neutral.score import Averaging, unwrap
from ruler_dist.runs.ownership import claim_file
from ruler_dist.training.methods import DEFAULT_METHODS


@dataclass(frozen=True)
class JobContext:
    """A command's inputs. ``resolve_features`` completes them, and its ``notices`` tell how.

    A model that only answers is a ``blackbox``. It gets the user's ``own`` columns, as ``rows`` has
    them. Rows are ``double``, that is float64, where they must keep the user's digits.
    """

    config: Config
    catalog: Catalog
    module: object | None
    blackbox: BlackBoxModel | None
    double: bool
    own: Mapping[str, OwnColumn] = field(default_factory=dict)
    rows: Source | None = None
    notices: tuple[Notice, ...] = ()
    #: Of a ``module`` that was given inside a wrapper.
    averaging: Averaging | None = None
    #: The step from a frame of the features to the module's arguments.
    prepare: Callable[[Any], Any] | None = None

    @classmethod
    def of(
        cls,
        config: Config,
        tables: Mapping[SplitName, object] | None = None,
        module: object = None,
        prepare: Any = None,
    ) -> "JobContext":
        """The other arguments stand in for the config's paths, its model and its step."""
        config = following_runs(config)
        catalog = Catalog(config.data, tables, infers=not config.features)
        blackbox = open_blackbox(config.model.model if module is None else module)
        if prepare is None and config.model.prepare == IN_PYTHON:
            refuse(
                "The model's prepare step was a Python object, of which a run holds no copy. Give "
                "it again: as prepare= in Python, or --set model.prepare=FILE.py:NAME.",
                "no_model",
            )
        if prepare is None and config.model.prepare is not None:
            with looking_up(config.model.prepare) as found:
                prepare = found
        prepare = getattr(prepare, "transform", prepare)
        if blackbox is not None and (prepare or config.model.inputs):
            refuse("model.inputs and model.prepare are for a torch module.")
        double = blackbox is not None or prepare is not None
        return cls(config, catalog, module, blackbox, double, prepare=prepare)

    @classmethod
    def open(cls, source: str, overrides: Mapping[str, object]) -> "JobContext":
        """That of a config file, or of a run folder's repaired model."""
        return cls.of(open_source(source, overrides))

    @property
    def has_model(self) -> bool:
        return self.module is not None or self.config.model.is_named

    @property
    def gets_own_values(self) -> bool:
        """Whether the model, or the step before it, is given the user's values as they are."""
        return self.blackbox is not None or self.prepare is not None

    @property
    def gets_frames(self) -> bool:
        return self.prepare is not None or (
            self.blackbox is not None and self.blackbox.reads_columns
        )

    def rows_to_arguments(self) -> Callable[[Floats], Any] | None:
        """``prepare``, for rows."""
        own = OwnColumns(Domain(self.config.features, double=True), self.own)
        return self.prepare and functools.partial(own.through, self.prepare)

    def has_gradient(self) -> bool:
        """False for a model that only answers or lies behind a step, and for a wrapper."""
        if self.gets_own_values or self.averaging is not None:
            return False
        weights = self.config.model.weights
        return weights is None or unwrap(load_state(Location(weights)))[1] is None

    def settings(self) -> dict[str, Any]:
        """The settings that differ from their defaults, which a later release may add to."""
        config = self.config
        tables, usual = to_tables(config), to_tables(Config(data=Data()))
        for name in SECTIONS:
            tables[name] = {
                key: without_keys(value) if isinstance(value, str) else value
                for key, value in tables[name].items()
                if value != usual[name].get(key) and key != "chunk_rows"
            }
        tables.setdefault("linked", [])
        # The first release had a fixed default here, and so saved none.
        if tables["repair"].get("method") == DEFAULT_METHODS[0]:
            del tables["repair"]["method"]
        return tables

    def claim(self, output: Path, *others: str | None) -> Path:
        """Claim a file to write. It may be none that the config names, or the ``others`` do."""
        data, model = self.config.data, self.config.model
        inputs = [(model.model or "").rpartition(":")[0], model.model or "", model.weights or ""]
        inputs.append((model.prepare or "").rpartition(":")[0])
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

    def reader(
        self,
        label: str | None = None,
        classes: tuple[Value, ...] = (),
        *,
        labelled_only: bool = False,
        weight: str | None = None,
        exposure: str | None = None,
    ) -> Reader:
        domain = Domain(self.config.features, double=self.double)
        return Reader(
            domain,
            label,
            classes,
            labelled_only=labelled_only,
            exact=self.gets_own_values,
            weight=weight,
            exposure=exposure,
            sensitive=self.config.data.sensitive,
        )

    def labels_at_hand(self, rows: Source | None) -> tuple[Value, ...]:
        """Those of the training rows, where these can be read, and else those of ``rows``."""
        if (label := self.config.data.label) is None or self.config.model.is_regression:
            return ()
        with suppress(InputError):
            return self.catalog.source("train").labels(label)
        return rows.labels(label) if rows is not None and rows.has_column(label) else ()

    def any_rows(self) -> Selection | None:
        """The training rows or, failing those, the test rows."""
        for split in ("train", "test"):
            with suppress(InputError):
                return self.catalog.select(split, self.config.repair.seed)
        return None

    def some_rows(self, selection: Selection | None) -> Floats:
        """A sample of a selection or, without one, of the domain."""
        rows = filled_sample(selection, self.reader()) if selection else None
        return rows.features if rows else trial_rows(Variants(self.config, double=self.double))

    def rows_to_judge(self, data: str | None, seed: int, or_else: str = "") -> Selection:
        """Every row of ``data`` or, without it, the test split."""
        if data is not None:
            return Selection(self.catalog.open(Location(data).resolve().text))
        try:
            return self.catalog.select("test", seed)
        except InputError as error:
            raise InputError(error.code, f"{error} Or give --data PATH{or_else}.") from error
