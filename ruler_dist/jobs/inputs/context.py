"""What a command is given: a config, its data, and perhaps a model in memory."""

import dataclasses
import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.files import to_tables
from ruler_dist.config.images import LABELS, image_of
from ruler_dist.config.parsing import SECTIONS
from ruler_dist.config.schema import IN_PYTHON, Config, Data, Paths, Value, each_path
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.notices import Notice
from ruler_dist.core.storage import Location, without_keys
from ruler_dist.data.cells import as_value
from ruler_dist.data.files.csv_files import CsvRequest
from ruler_dist.data.files.listing import list_files
from ruler_dist.data.frames.typed_columns import TypedColumn
from ruler_dist.data.layout import Layout
from ruler_dist.data.reader import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Catalog, Selection, SplitName
from ruler_dist.data.stats import filled_sample, first_rows
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants, trial_rows
from ruler_dist.engines.networks.user_code import looking_up
from ruler_dist.engines.networks.weights import load_state
from ruler_dist.jobs.inputs.earlier_run import following_runs, open_source, states_beside
from ruler_dist.models.base import Given, Model, Takes
from ruler_dist.models.kinds import open_model, with_object
from ruler_dist.models.wrapper.model import NeutralModel
from ruler_dist.runs.ownership import claim_file

_PROBE_ROWS = 512


@dataclass(frozen=True)
class JobContext:
    """A command's inputs. ``resolve_features`` completes them, and its ``notices`` tell how.

    ``model`` was opened from what was ``given``, and is None for a network that is still to be
    made. Rows are ``double``, that is float64, where they must keep the user's digits. A model
    that takes a frame has a ``layout``, and its features are ``typed`` as ``rows`` has them.
    """

    config: Config
    catalog: Catalog
    given: Given
    model: Model | None
    double: bool
    layout: Layout | None = None
    typed: Mapping[str, TypedColumn] = field(default_factory=dict)
    rows: Source | None = None
    notices: tuple[Notice, ...] = ()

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
        settings = config.model
        catalog = Catalog(config.data, tables, infers=not config.features)
        if prepare is None and settings.prepare == IN_PYTHON:
            refuse(
                "The model's prepare step was a Python object, of which a run holds no copy. Give "
                "it again: as prepare= in Python, or --set model.prepare=FILE.py:NAME.",
                "no_model",
            )
        if prepare is None and settings.prepare is not None:
            with looking_up(settings.prepare) as found:
                prepare = found
        given = Given(
            settings.model if module is None else module,
            config,
            None if settings.weights is None else load_state(Location(settings.weights)),
            getattr(prepare, "transform", prepare),
            functools.partial(states_beside, settings.weights),
        )
        model = _opened(given) if module is not None or settings.is_named else None
        return cls(config, catalog, given, model, model is not None and model.takes != "matrix")

    @classmethod
    def open(cls, source: str, overrides: Mapping[str, object]) -> "JobContext":
        """That of a config file, or of a run folder's repaired model."""
        return cls.of(open_source(source, overrides))

    def with_categories(self, categories: Mapping[str, tuple[Any, ...]]) -> "JobContext":
        """With further ``model.categories``, which a run then records."""
        if not categories:
            return self
        stated = {name: tuple(map(as_value, each)) for name, each in categories.items()}
        settings = replace(
            self.config.model, categories=stated | (self.config.model.categories or {})
        )
        config = replace(self.config, model=settings)
        given = dataclasses.replace(self.given, config=config)
        return dataclasses.replace(self, config=config, given=given, model=_opened(given))

    def has_images(self, *others: str | None) -> bool:
        """``others`` are paths of data that the config does not name."""
        if self.config.features:
            return image_of(self.config.features) is not None
        return self.catalog.has_images(*others) and not self.config.data.sensitive

    def for_images(self) -> "JobContext":
        """With the label and the method that go with images."""
        data, repair = self.config.data, self.config.repair
        config = replace(
            self.config,
            data=replace(data, label=data.label or LABELS),
            repair=replace(repair, method=repair.method or "frl"),
        )
        return dataclasses.replace(self, config=config)

    @property
    def has_model(self) -> bool:
        return self.model is not None

    @property
    def takes(self) -> Takes:
        return "matrix" if self.model is None else self.model.takes

    def settings(self) -> dict[str, Any]:
        """The settings that differ from their defaults, which a later release may add to."""
        config = self.config
        tables, usual = to_tables(config), to_tables(Config(data=Data()))
        for name in SECTIONS:
            tables[name] = {
                key: _without_keys(value)
                for key, value in tables[name].items()
                if value != usual[name].get(key) and key != "chunk_rows"
            }
        return tables

    def claim(self, output: Path, *others: str | None) -> Path:
        """Claim a file to write. It may be none that the config names, or the ``others`` do."""
        data, model = self.config.data, self.config.model
        inputs = [(model.model or "").rpartition(":")[0], model.model or "", model.weights or ""]
        inputs.append((model.prepare or "").rpartition(":")[0])
        named = filter(None, (data.train, data.validation, data.test, *others))
        for location in (path for each in named for path in each_path(each)):
            with suppress(InputError):
                if not (place := Location(location)).is_remote or location.startswith("file:"):
                    inputs += [file.path for file in list_files(place).files]
        return claim_file(output, filter(None, inputs))

    def rows_to_predict(self, location: Paths) -> Source:
        """The columns of a CSV file that are no features keep their text."""
        features = self.config.features.items()
        used = [name for key, feature in features for name in feature.columns or [key]]
        if used and self.model is not None:
            used += self.model.columns or self.config.model.columns or ()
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
            exact=self.takes != "matrix",
            layout=self.layout,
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

    def any_source(self) -> Source | None:
        selection = self.any_rows()
        return None if selection is None else selection.source

    def any_rows(self) -> Selection | None:
        """The training rows or, failing those, the test rows."""
        for split in ("train", "test"):
            with suppress(InputError):
                return self.catalog.select(split, self.config.repair.seed)
        return None

    def some_rows(self, selection: Selection | None) -> Rows:
        """A sample of a selection or, without one, of the domain."""
        rows = filled_sample(selection, self.reader()) if selection else None
        return rows or Rows.unlabelled(trial_rows(Variants(self.config, double=self.double)))

    def probe_rows(self, selection: Selection | None) -> Rows:
        """A few real rows to try the model on, which may be none."""
        reader = self.reader()
        domain = reader.domain
        parts = [] if selection is None else first_rows(selection, reader, _PROBE_ROWS)
        if not parts:
            return Rows.unlabelled(np.empty((0, len(domain.axes)), domain.dtype))
        rows = Rows.join(parts)
        is_usable = ~np.isnan(rows.features)
        if self.takes == "matrix":  # An index outside its range would fail in an embedding.
            low, high = (each.astype(domain.dtype) for each in (domain.low, domain.high))
            is_usable = (low <= rows.features) & (rows.features <= high)
        rows.features[:] = np.where(
            is_usable, rows.features, domain.at(np.zeros((1, len(domain.axes))))
        )
        return rows

    def rows_to_judge(self, data: str | None, seed: int, or_else: str = "") -> Selection:
        """Every row of ``data`` or, without it, the test split."""
        if data is not None:
            return Selection(self.catalog.open(Location(data).resolve().text))
        try:
            return self.catalog.select("test", seed)
        except InputError as error:
            raise InputError(error.code, f"{error} Or give --data PATH{or_else}.") from error


def _without_keys(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_without_keys, value))
    return without_keys(value) if isinstance(value, str) else value


def _opened(given: Given) -> Model:
    given = with_object(given)
    return NeutralModel.open(given) or open_model(given)
