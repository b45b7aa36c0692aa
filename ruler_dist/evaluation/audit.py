"""Making an audit of one model, or of a model before and after its repair, on the generators."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import refuse
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.axes import Lookup
from ruler_dist.evaluation.audit_record import Attribute, Audit
from ruler_dist.evaluation.estimation import EvaluationSpec, default_samples
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.evaluation.examples import ExampleSearch
from ruler_dist.evaluation.groups import GroupCount, groups
from ruler_dist.evaluation.measurement import Measurement
from ruler_dist.evaluation.proxies import proxies
from ruler_dist.models.mlp import State
from ruler_dist.runtime.pool import WorkerPool

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 5_000_000


def audit(
    config: Config,
    evaluation: EvaluationSpec,
    models: list[tuple[State, Measurement]],
    pool: WorkerPool,
    progress: Progress,
) -> Audit:
    """``models`` have been measured by this evaluation."""
    states, variants = tuple(state for state, _ in models), evaluation.variants
    focus, axes = focus_class(config, evaluation), variants.domain.axes
    progress.stage("Auditing", len(evaluation.rows) or None)
    attributes: tuple[Attribute, ...] = ()
    real: list[Floats] = []
    if measured := models[0][1].entries("data"):
        share = min(_SAMPLE_ROWS, _SAMPLE_CELLS / len(axes)) / measured[0].total
        work = pool.cluster.share(GroupCount(states, focus, share))
        tables, parts = [0] * len(variants.sensitive), []
        for counts, part in progress.counting(
            pool.map(Evaluator.perform, work, evaluation.rows.after(0))
        ):
            tables = [total + count for total, count in zip(tables, counts, strict=True)]
            parts.append(part)
        sample = np.concatenate(parts)
        attributes = tuple(
            Attribute(
                axes[place].name,
                groups(axes[place], np.asarray(table)),
                proxies(variants, place, sample),
            )
            for place, table in zip(variants.sensitive, tables, strict=True)
        )
        real = [sample] if config.report.real_examples else []

    # Where a measurement found nothing in the domain, a look at a part of its draws would not.
    unfair = [
        n for n, (_, each) in enumerate(models) if all(e.count for e in each.entries("domain")[-1:])
    ]
    stream, draws, examples = seeded(evaluation.seed, "measure"), default_samples(variants) // 4, []
    for rows, which in ((None, unfair), *((rows, range(len(models))) for rows in real)):
        search = pool.cluster.share(ExampleSearch(states, evaluation.classes, stream, draws, rows))
        for found in pool.map(Evaluator.perform, search, which):
            examples += [each for each in found if each not in examples]
    return Audit(
        focus=evaluation.classes[focus],
        is_favourable=config.data.favourable is not None,
        attributes=attributes,
        examples=tuple(examples),
        versions=dict(_versions()),
    )


def focus_class(config: Config, evaluation: EvaluationSpec) -> int:
    if (favourable := config.data.favourable) is None:
        return len(evaluation.classes) - 1
    if (place := Lookup(evaluation.classes).find(favourable)) is None:
        refuse(f"data.favourable is {favourable!r}, but the classes are {evaluation.classes}.")
    return place


def _versions() -> Iterator[tuple[str, str]]:
    yield "Python", platform.python_version()
    for name in ("numpy", "numba", "torch", "pyarrow", "ray", "onnxruntime"):
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)
