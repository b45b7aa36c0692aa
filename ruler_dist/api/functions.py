"""``repair``, ``estimate`` and ``load_run``."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ruler_dist.api.arguments import brief_of, callers_threads
from ruler_dist.api.run import Run
from ruler_dist.cluster.resources import DeviceName, Resources
from ruler_dist.config.schema import EngineName, MethodName
from ruler_dist.jobs import estimate as estimating
from ruler_dist.jobs import repair as repairing
from ruler_dist.measure.measurement import Measurement
from ruler_dist.progress import Log, Progress
from ruler_dist.runs.folder import claim_run
from ruler_dist.storage import Location

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import pyarrow.dataset
    from torch import nn

PathOrUri: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = "pandas.DataFrame | pyarrow.Table | pyarrow.dataset.Dataset | PathOrUri"


def repair(
    data: "Data | None" = None,
    *,
    label: str | None = None,
    sensitive: Sequence[str] | None = None,
    model: "nn.Module | PathOrUri | None" = None,
    config: PathOrUri | None = None,
    method: MethodName | None = None,
    seed: int | None = None,
    out: PathOrUri | None = None,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    device: DeviceName = "auto",
    trainer_device: DeviceName = "auto",
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Repair a model, or train one and repair it, and measure it before and after.

    Args:
        data: The training rows. Without ``validation=`` and ``test=``, both are split from them.
        label: The column that holds the right answer.
        sensitive: The features that must not change a decision.
        model: A module, which is left untouched, or anything that ``--model`` takes. Without
            ``features=``, it is given every column but the label, in order and as it is.
        config: A config file, whose settings the other arguments override.
        method: Default: ``ruler-plus``.
        seed: Seeds the split, the shuffling and the draws. Default: 0.
        out: A new folder for the run. Default: a temporary one that lasts as long as the result.
        resume: Start the run in ``out``, or go on with it, or return it if it is finished.
        workers: The number of generator actors: on the caller's Ray if it has called
            ``ray.init``, else at ``address``, else on a private Ray. 0 uses this process.
        address: A running cluster. Default: ``RAY_ADDRESS``, if it is set.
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
    brief, log = brief_of(config, model, {**settings, **named}), Log()
    resources = Resources(workers, device, trainer_device, address)
    scratch = tempfile.mkdtemp(prefix="ruler-dist-") if out is None and not resume else None
    target = scratch or (None if out is None else os.fspath(out))
    with callers_threads(), claim_run(target, resume=resume) as folder:
        report = repairing.repair(brief, folder, resources, progress or log)
    log.warn(each.message for each in report.warnings)
    log.warn(gate.message for gate in report.gates if gate.status != "pass")
    run = Run(folder.location.text, None if isinstance(model, str | os.PathLike) else model)
    if scratch is not None:
        weakref.finalize(run, shutil.rmtree, scratch, ignore_errors=True)
    return run


def estimate(
    data: "Data | None" = None,
    *,
    label: str | None = None,
    sensitive: Sequence[str] | None = None,
    model: "nn.Module | PathOrUri | None" = None,
    config: PathOrUri | None = None,
    population: Literal["domain", "data", "both"] = "both",
    samples: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    device: DeviceName = "auto",
    engine: EngineName = "auto",
    progress: Progress | None = None,
    **settings: Any,
) -> Measurement:
    """Measure how often a model's decision changes with the sensitive attributes alone.

    A low rate says nothing of group fairness, or of proxies that are not linked.

    Args:
        data: The rows, all of which are measured. Default: the config's test split.
        label: The column that holds the right answer. Without one, accuracy is None.
        config: A config file or a run folder. A run also gives the model, unless ``model`` does.
        population: Uniform draws from the domain, the rows, or both.
        samples: The number of draws. Default: a million.
        seed: Seeds the draws.

    The other arguments and the errors are those of ``repair``.
    """
    named = {"test": data, "label": label, "sensitive": sensitive, "samples": samples}
    if config is None and isinstance(model, str | os.PathLike) and Location(model).is_dir():
        config, model = model, None
    brief, log = brief_of(config, model, {**settings, **named}), Log()
    request = estimating.Request(population, None, seed, engine, every_row=data is not None)
    with callers_threads():
        result = estimating.estimate(
            brief, request, Resources(workers, device, address=address), progress or log
        )
    log.warn(each.message for each in result.warnings)
    return result


def load_run(path: PathOrUri, model: "nn.Module | None" = None) -> Run:
    """Open a run folder. With ``model``, ``run.model`` is a repaired copy of that module."""
    return Run(path, model)
