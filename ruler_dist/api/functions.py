"""``repair``, ``estimate``, ``generate``, ``alternatives`` and ``load_run``."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pyarrow

from ruler_dist.api.arguments import context_of
from ruler_dist.api.run import Run
from ruler_dist.config.schema import EngineName, MethodName, StrategyName
from ruler_dist.core.progress import Log, Progress
from ruler_dist.core.scratch import ScratchFolder
from ruler_dist.core.storage import Location
from ruler_dist.engines.torch_settings import callers_settings
from ruler_dist.jobs import alternatives as searching
from ruler_dist.jobs import generate as generating
from ruler_dist.jobs.estimate import run as estimating
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.earlier_run import open_original
from ruler_dist.jobs.repair import run as repairing
from ruler_dist.models.kinds import names_a_pickle
from ruler_dist.results.measurement import Measurement
from ruler_dist.runs.ownership import claim_run
from ruler_dist.runtime.resources import DeviceName, Resources

if TYPE_CHECKING:
    import pandas
    import pyarrow.dataset
    import ray.data
    import torch.utils.data
    from torch import nn

PathOrUri: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = "pandas.DataFrame | pyarrow.Table | pyarrow.dataset.Dataset | ray.data.Dataset"
Images: TypeAlias = "tuple[Any, Any] | torch.utils.data.Dataset[Any]"
Data: TypeAlias = "Table | Images | PathOrUri | Sequence[PathOrUri]"
AnyModel: TypeAlias = "nn.Module | Callable[[pandas.DataFrame], Any] | PathOrUri"


def repair(
    data: "Data | None" = None,
    *,
    label: str | None = None,
    sensitive: Sequence[str] | None = None,
    model: "AnyModel | None" = None,
    config: PathOrUri | None = None,
    method: MethodName | None = None,
    seed: int | None = None,
    out: PathOrUri | None = None,
    resume: bool = False,
    workers: int | None = None,
    threads: int | None = None,
    address: str | None = None,
    wait: float = Resources.wait,
    device: DeviceName = "auto",
    trainer_device: DeviceName = "auto",
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Repair a model, or train one and repair it, and measure it before and after.

    Args:
        data: The training rows. Images are ``(x, y)``, a torch Dataset or an .npz file, and get
            ``frl``. Without ``validation=`` and ``test=``, both are split from them.
        label: The column that holds the right answer.
        sensitive: The features that must not change a decision.
        model: A module, which is left untouched, or anything that ``--model`` takes. Without
            ``features=``, it is given every column but the label, in order and as it is.
            ``neutral`` also takes a booster, any estimator or a function, as ``estimate`` does.
        config: A config file, whose settings the other arguments override.
        method: Default: ``neutral``.
        seed: Seeds the split, the shuffling and the draws. Default: 0.
        out: A new folder for the run. Default: a temporary one that lasts as long as the result.
        resume: Start the run in ``out``, or go on with it, or return it if it is finished.
        workers: The number of generator actors: on the caller's Ray if it has called
            ``ray.init``, else at ``address``, else on a private Ray. 0 uses this process.
        threads: The cores to use without Ray. Default: all, or one for a Python model.
        address: A running cluster. Default: ``RAY_ADDRESS``, if it is set.
        wait: The seconds for which a cluster may start no actor that is still needed.
        device: Where the generators compute.
        trainer_device: Where the trainer does.
        progress: Is told of each stage. Default: the ``ruler_dist`` logger.
        **settings: Any config key, such as ``epochs=20``, ``threshold=0.2`` or ``features={...}``,
            or a whole section, such as ``warmup={"patience": 5}``.

    Returns:
        The run. A gate that was not met is in ``run.report``, and is not raised.

    Raises:
        InputError: The settings, the data or the model cannot be used as given.
        RunError: The work failed.
    """
    named = {"train": data, "label": label, "sensitive": sensitive, "method": method, "seed": seed}
    context, log = context_of(config, model, {**settings, **named}), Log()
    resources = Resources(workers, device, trainer_device, address, wait=wait, threads=threads)
    scratch = ScratchFolder() if out is None and not resume else None
    target = scratch.path if scratch else (None if out is None else os.fspath(out))
    with callers_settings(), claim_run(target, resume=resume) as folder:
        report = repairing.repair(context, folder, resources, progress or log, gives_object=True)
    log.warn(*report.warnings, *(gate for gate in report.gates if gate.status != "pass"))
    own: Any = None if isinstance(model, str | os.PathLike) else model
    if isinstance(model, str | os.PathLike) and names_a_pickle(os.fspath(model)):
        own = Location(model).resolve().text
    run = Run(folder.location.text, own, context.given.prepare)
    run._scratch = scratch
    return run


def estimate(
    data: "Data | None" = None,
    *,
    label: str | None = None,
    sensitive: Sequence[str] | None = None,
    model: "AnyModel | None" = None,
    config: PathOrUri | None = None,
    population: Literal["domain", "data", "both"] = "both",
    samples: int | None = None,
    precision: float | None = None,
    exact: bool = False,
    fail_above: float | None = None,
    robust: bool = False,
    proxies: bool = False,
    by: str | None = None,
    report: PathOrUri | None = None,
    seed: int = 0,
    workers: int | None = None,
    threads: int | None = None,
    address: str | None = None,
    wait: float = Resources.wait,
    device: DeviceName = "auto",
    engine: EngineName = "auto",
    progress: Progress | None = None,
    **settings: Any,
) -> Measurement:
    """Measure how often a model's decision changes with the sensitive attributes alone.

    A low rate says nothing of group fairness, or of proxies that are not linked. With
    ``decision=`` or ``score=`` and no model, the rows are a log, and only groups are measured.

    Args:
        data: The rows, all of which are measured. Default: the config's test split.
        label: The column that holds the right answer. Without one, accuracy is None.
        model: As for ``repair``; or an ONNX file, a scikit-learn classifier, or any function from
            a pandas frame of the features to scores.
        config: A config file or a run folder. A run also gives the model, unless ``model`` does.
        population: Uniform draws from the domain, the rows, or both.
        samples: The number of draws. Default: a million.
        precision: Instead, draw enough for intervals of this width.
        exact: Instead, count the whole domain.
        fail_above: A limit on each upper bound. ``result.passed`` says whether it was met.
        robust: Also attack each row, for the robust errors in ``result.classes``.
        proxies: Also split each gap in ``result.gaps`` into its parts. Needs labels.
        by: A column. ``result.slices`` then has the groups for each of its values, or months.
        report: An HTML file to write.
        seed: Seeds the draws.

    The other arguments and the errors are those of ``repair``.
    """
    named = {"test": data, "label": label, "sensitive": sensitive, "samples": samples}
    context, log = _context_to_judge(config, model, {**settings, **named}), Log()
    request = estimating.EstimateOptions(
        population,
        None,
        seed,
        engine,
        every_row=data is not None,
        samples=samples,
        exact=exact,
        precision=precision,
        fail_above=fail_above,
        robust=robust,
        proxies=proxies,
        by=None if by is None else str(by),
        report=None if report is None else Path(report),
    )
    with callers_settings():
        result = estimating.estimate(
            context,
            request,
            Resources(workers, device, address=address, wait=wait, threads=threads),
            progress or log,
        )
    log.warn(*result.warnings, *(gate for gate in result.gates if gate.status != "pass"))
    return result


def generate(
    data: "Data | None" = None,
    *,
    label: str | None = None,
    sensitive: Sequence[str] | None = None,
    model: "AnyModel | None" = None,
    config: PathOrUri | None = None,
    strategy: StrategyName | None = None,
    attributes: Sequence[str] | None = None,
    count: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    threads: int | None = None,
    address: str | None = None,
    wait: float = Resources.wait,
    device: DeviceName = "auto",
    engine: EngineName = "auto",
    progress: Progress | None = None,
    **settings: Any,
) -> pyarrow.Table:
    """Find distinct discriminatory instances, each with a counterpart that is judged otherwise.

    How many a search finds says nothing of how common they are. ``estimate`` tells that.

    Args:
        data: The rows to start from or, for ``strategy="data"``, to list the IDIs of.
        strategy: Default: ``ruler``, or ``aequitas`` for a model that has no gradient.
        attributes: Vary only these of the sensitive attributes.
        count: Stop at so many. Default: 1,000, unless ``seconds`` is given.
        seconds: Stop after so long a search.

    Returns:
        A row for each: its features, ``prediction``, ``other_<name>`` for each sensitive or
        linked feature of the counterpart, and ``other_prediction``.

    The other arguments and the errors are those of ``estimate``.
    """
    named = {"test": data, "label": label, "sensitive": sensitive}
    context, log = _context_to_judge(config, model, {**settings, **named}), Log()
    varied = (attributes,) if isinstance(attributes, str) else tuple(attributes or ())
    order = generating.GenerateOptions(
        strategy, varied, count, seconds, None, seed, engine, every_row=data is not None
    )
    tables = []

    def keep(schema: pyarrow.Schema, batches: Iterator[pyarrow.RecordBatch]) -> None:
        tables.append(pyarrow.Table.from_batches(list(batches), schema))

    with callers_settings():
        resources = Resources(workers, device, address=address, wait=wait, threads=threads)
        made = generating.generate(context, order, keep, resources, progress or log)
    log.warn(*made.warnings)
    return tables[-1]


def alternatives(
    data: "Data | None" = None,
    *,
    label: str | None = None,
    sensitive: Sequence[str] | None = None,
    model: "AnyModel | None" = None,
    config: PathOrUri | None = None,
    report: PathOrUri | None = None,
    seed: int | None = None,
    workers: int | None = None,
    threads: int | None = None,
    address: str | None = None,
    wait: float = Resources.wait,
    device: DeviceName = "auto",
    progress: Progress | None = None,
    **settings: Any,
) -> pyarrow.Table:
    """Show which features drive a gap, and what a smaller gap would cost.

    It needs labels and ``favourable=``. The rows are split as ``repair`` splits them.

    Returns:
        A row for each candidate: the plain repair, then each feature averaged out, the strongest
        first, then sets of them, then each minimum ratio. ``repair`` with the same arguments and
        the row's ``without`` and ``min_ratio`` produces it.

    The arguments and the errors are those of ``repair``. ``report`` is an HTML file to write.
    """
    named = {"train": data, "label": label, "sensitive": sensitive, "seed": seed}
    context = context_of(config, model, {**settings, **named}, opening=open_original)
    outputs = searching.Outputs(page=None if report is None else Path(report))
    resources = Resources(workers, device, address=address, wait=wait, threads=threads)
    with callers_settings():
        result = searching.alternatives(context, outputs, resources, progress or Log())
    return searching.as_table(result)


def load_run(path: PathOrUri, model: "AnyModel | None" = None, prepare: Any = None) -> Run:
    """Open a run folder. With ``model``, ``run.model`` is a repaired copy of that model.

    A run that wraps a Python object holds no copy of it, and so needs it here. The same
    goes for a ``prepare`` step that was one.
    """
    return Run(path, model, prepare)


def _context_to_judge(
    config: PathOrUri | None, model: object, settings: dict[str, Any]
) -> JobContext:
    if isinstance(model, Run) and model._template is not None and not model._is_network:
        config, model = config or model, model.model
    elif isinstance(model, Run):
        settings = {"prepare": model._prepare, **settings}
    if config is None and isinstance(model, str | os.PathLike) and Location(model).is_dir():
        config, model = model, None
    return context_of(config, model, settings)
