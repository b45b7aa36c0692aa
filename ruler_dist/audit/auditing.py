"""Making an audit of one model, or of a model before and after its repair, on the generators."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata

import numpy as np

from ruler_dist.arrays import Floats
from ruler_dist.audit.examples import ExampleSearch
from ruler_dist.audit.groups import GroupCount, groups
from ruler_dist.audit.proxies import proxies
from ruler_dist.audit.record import Attribute, Audit
from ruler_dist.config.schema import Config
from ruler_dist.data.domain import Lookup
from ruler_dist.errors import InputError
from ruler_dist.measure.estimation import Survey, default_samples
from ruler_dist.measure.measurement import Measurement
from ruler_dist.models.stack import State
from ruler_dist.progress import Progress
from ruler_dist.randomness import seeded
from ruler_dist.training.generator import Generator
from ruler_dist.training.team import Team

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 5_000_000


def audit(
    config: Config,
    survey: Survey,
    models: list[tuple[State, Measurement]],
    team: Team,
    progress: Progress,
) -> Audit:
    """``models`` have been measured by this survey."""
    states, variants = tuple(state for state, _ in models), survey.variants
    focus, axes = focus_class(config, survey), variants.domain.axes
    progress.stage("Auditing", len(survey.rows) or None)
    attributes: tuple[Attribute, ...] = ()
    real: list[Floats] = []
    if measured := models[0][1].entries("data"):
        share = min(_SAMPLE_ROWS, _SAMPLE_CELLS / len(axes)) / measured[0].total
        work = team.cluster.share(GroupCount(states, focus, share))
        tables, parts = [0] * len(variants.sensitive), []
        for counts, part in progress.counting(
            team.map(Generator.perform, work, survey.rows.after(0))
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
    unfair = [n for n, (_, each) in enumerate(models) if _may_have_idis(each)]
    stream, draws, examples = seeded(survey.seed, "measure"), default_samples(variants) // 4, []
    for rows, which in ((None, unfair), *((rows, range(len(models))) for rows in real)):
        search = team.cluster.share(ExampleSearch(states, survey.classes, stream, draws, rows))
        for found in team.map(Generator.perform, search, which):
            examples += [each for each in found if each not in examples]
    return Audit(
        focus=survey.classes[focus],
        is_favourable=config.data.favourable is not None,
        attributes=attributes,
        examples=tuple(examples),
        versions=dict(_versions()),
    )


def focus_class(config: Config, survey: Survey) -> int:
    if (favourable := config.data.favourable) is None:
        return len(survey.classes) - 1
    if (place := Lookup(survey.classes).find(favourable)) is None:
        raise InputError(
            "bad_config",
            f"data.favourable is {favourable!r}, but the classes are {survey.classes}.",
        )
    return place


def _may_have_idis(measurement: Measurement) -> bool:
    entries = measurement.entries("domain")
    return not entries or bool(entries[-1].count)


def _versions() -> Iterator[tuple[str, str]]:
    yield "Python", platform.python_version()
    for name in ("numpy", "numba", "torch", "pyarrow", "ray", "onnxruntime"):
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)
