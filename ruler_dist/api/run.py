"""A finished run, as Python sees it."""

import copy
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from ruler_dist.api.arguments import DESCRIPTION, are_paths
from ruler_dist.core.progress import Log
from ruler_dist.core.scratch import ScratchFolder
from ruler_dist.core.storage import Location
from ruler_dist.data.files.ray_datasets import is_ray_dataset
from ruler_dist.data.sources import Source
from ruler_dist.engines.placement import BackendOptions
from ruler_dist.engines.torch_settings import callers_settings
from ruler_dist.jobs.delivery.objects import delivered_model, described
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.earlier_run import open_source
from ruler_dist.jobs.predict import Predictions
from ruler_dist.models.libraries import held_module
from ruler_dist.models.wrapper.serving import frame_notation
from ruler_dist.results.report import HistoryLine, Report
from ruler_dist.runs.estimator import NeutralEstimator
from ruler_dist.runs.folder import RunFolder
from ruler_dist.runs.ownership import claim_run
from ruler_dist.runtime.shipping import WithCode


class Run:
    """A run folder. ``repair`` and ``load_run`` return one, and any ``model=`` accepts one."""

    def __init__(
        self, path: str | os.PathLike[str], template: Any = None, prepare: Any = None
    ) -> None:
        """``template`` is the caller's own model, which is not changed."""
        self._folder, self._template = RunFolder(Location(path).resolve()), copy.deepcopy(template)
        self._prepare = prepare
        self._folder.check_finished()
        self._scratch: ScratchFolder | None = None  # A temporary run lasts as long as this object.

    def __fspath__(self) -> str:
        return self._folder.location.text

    def __repr__(self) -> str:
        return f"Run({str(self._folder.location)!r})"

    @property
    def path(self) -> Path | str:
        """The folder, as a string if it is a URI."""
        location = self._folder.location
        return location.text if location.is_remote else Path(location.text)

    @cached_property
    def report(self) -> Report:
        """What ``report.json`` holds. ``report.passed`` says whether every gate was met."""
        return self._folder.read_report()

    @cached_property
    def history(self) -> list[HistoryLine]:
        """One entry for each epoch."""
        return self._folder.read_history()

    @cached_property
    def model(self) -> Any:
        """The repaired model: a module in eval mode, of the caller's own class where one was given.

        It takes the matrix that the config's features describe. It also carries that description,
        so ``estimate`` and ``repair`` need no features for it. A wrapper is a module around the
        original module or, around a model that only answers, an estimator.
        """
        context = self._context()
        template = None if isinstance(self._template, str | os.PathLike) else self._template
        model = delivered_model(context, template)
        if not isinstance(model, NeutralEstimator):  # That carries its description already.
            setattr(model, DESCRIPTION, described(context.config))
        return model

    def predict(self, data: Any) -> Any:
        """``data``, with ``prediction`` and a ``probability_<label>`` for each class added.

        It takes any data that ``repair`` does, and returns an Arrow table. For a Ray Dataset it
        returns another, which Ray's workers compute when it is consumed. Warnings are logged.
        """
        context, log = self._context(), Log()
        if is_ray_dataset(data):
            predictor = _ShippedRun(self)
            return data.map_batches(
                predictor.predict, batch_format="pyarrow", batch_size=None, zero_copy_batch=True
            )
        if are_paths(data):
            paths = data if isinstance(data, list | tuple) else [data]
            source = context.rows_to_predict(tuple(map(os.fspath, paths)))
        else:
            averaging = getattr(context.model, "averaging", None)
            notation = averaging and frame_notation(context.config, averaging)
            source = Source.of_table(data, "data", notation=notation)
        with callers_settings():
            predictions = Predictions(context, source, BackendOptions(), log)
            table = pa.Table.from_batches(list(predictions), predictions.schema)
        log.warn(*predictions.notices)
        return table

    def save(self, path: str | os.PathLike[str]) -> "Run":
        """Copy the run to a new folder, and return the copy."""
        with claim_run(Location(path)) as target:
            names = [info.base_name for info in self._folder.location.listing() if info.is_file]
            names += ["checkpoint/manifest.json"] * self._folder.can_resume
            for name in sorted(names, key=lambda name: name == target.report.name):
                (target.location / name).write((self._folder.location / name).read())
        return Run(path, self._template, self._prepare)

    @property
    def _is_network(self) -> bool:
        """Whether the repaired model is one, and so can be had from the folder alone."""
        model = self._context().model
        return model is not None and model.is_trainable

    def _context(self) -> JobContext:
        held = held_module(self._template)
        module = self._template if held is None else held.module
        if isinstance(module, os.PathLike):
            module = os.fspath(module)
        return JobContext.of(open_source(self.path, {}), module=module, prepare=self._prepare)


class _ShippedRun:
    """A run's files and objects, for workers that may not see its folder."""

    def __init__(self, run: Run) -> None:
        folder = run._folder.location
        names = [info.base_name for info in folder.listing() if info.is_file]
        self._files = {name: (folder / name).read() for name in names}
        # It arrives as the pair itself.
        self._objects: Any = WithCode((run._template, run._prepare))

    def predict(self, batch: pa.Table) -> pa.Table:
        scratch = ScratchFolder()
        for name, content in self._files.items():
            (scratch.path / name).write_bytes(content)
        return Run(scratch.path, *self._objects).predict(batch)
