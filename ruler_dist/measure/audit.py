"""Making an audit of one model, or of a model before and after its repair, on the workers."""

import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Ints
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.groups import NOT_KNOWN, groups_of, recorded
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.attribution.drivers import DriverSearch
from ruler_dist.measure.attribution.proxy_features import associations
from ruler_dist.measure.estimation import Sample
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.individual.examples import ExampleSearch, people
from ruler_dist.measure.outcomes import CountOutcomes, group, groups
from ruler_dist.measure.spec import EvaluationSpec, default_samples
from ruler_dist.results.audit import Attribute, Audit, Example, Subject
from ruler_dist.results.measurement import Measurement
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.stats.slice_disclosure import Disclosed

# By module, the packages whose version is recorded where the run has imported them.
_MODEL_LIBRARIES = {
    "sklearn": "scikit-learn",
    **{name: name for name in ("lightgbm", "xgboost", "catboost", "statsmodels", "keras")},
}


@dataclass(frozen=True)
class Auditor:
    """``sample`` has some of the measured rows, if any were. ``others`` are further real rows."""

    config: Config
    evaluation: EvaluationSpec
    sample: Sample | None
    others: Sequence[Rows]
    pool: WorkerPool

    def audit(
        self, models: list[tuple[State, Measurement]], subject: Subject, progress: Progress
    ) -> Audit:
        """``models`` have been measured by the evaluation."""
        progress.stage("Auditing", len(self.evaluation.rows) or None)
        classes = self.evaluation.classes
        attributes, everyone = tuple[Attribute, ...](), None
        if self.sample is not None:
            tables = self._count(models, self.sample.disclosed, progress)
            attributes = tuple(self._attributes(tables, *models[-1], self.sample))
            everyone = group("everyone", tables[0].sum(axis=0))
        return Audit(
            positive_class=classes[self.evaluation.positive_class] if classes else "",
            is_favourable=self.config.data.favourable is not None,
            attributes=attributes,
            examples=self._examples(models),
            versions=dict(_versions()),
            subject=subject,
            everyone=everyone,
        )

    def _count(
        self, models: list[tuple[State, Measurement]], disclosed: Disclosed, progress: Progress
    ) -> list[Ints]:
        states, fair = zip(*((s, not m.entries("data")[-1].count) for s, m in models), strict=True)
        work = self.pool.cluster.share(
            CountOutcomes(states, fair, self.evaluation.positive_class, disclosed)
        )
        tables: list[Any] = [0] * len(self.evaluation.variants.sensitive)
        for counts in progress.counting(
            self.pool.map(Evaluator.perform, work, self.evaluation.rows.after(0))
        ):
            tables = [total + count for total, count in zip(tables, counts, strict=True)]
        return tables

    def _attributes(
        self, tables: list[Ints], state: State, measurement: Measurement, measured: Sample
    ) -> Iterator[Attribute]:
        sample, disclosure = measured.rows, measured.disclosed.whole
        evaluation, variants = self.evaluation, self.evaluation.variants
        search = DriverSearch(
            state,
            measurement,
            sample,
            evaluation.positive_class,
            seeded(evaluation.seed, "drivers"),
        )
        drivers = self.pool.map(
            Evaluator.perform, self.pool.cluster.share(search), variants.sensitive
        )
        for index, table, found in zip(variants.sensitive, tables, drivers, strict=True):
            axis = variants.domain.axes[index]
            known = sample.features[groups_of(variants, index, sample) != NOT_KNOWN]
            sizes, are_shown = table[:, 0], table[:, 0] >= evaluation.grouping.min_rows
            if not axis.is_estimated:
                attribute_index = recorded(variants).index(index)
                sizes, are_shown = (
                    disclosure.sizes(attribute_index),
                    disclosure.groups[attribute_index],
                )
            yield Attribute(
                axis.name,
                groups(axis, table, sizes, are_shown),
                associations(variants, index, known),
                found,
            )

    def _examples(self, models: list[tuple[State, Measurement]]) -> tuple[Example, ...]:
        evaluation, variants, examples = self.evaluation, self.evaluation.variants, list[Example]()
        sample = variants.domain.draw(Stream(0), 0, 0)
        if self.sample is not None:
            sample = self.sample.rows.features
        known = [
            people(variants, rows) for rows in (sample, *(each.features for each in self.others))
        ]
        # Where a measurement found nothing, a look at a part of its points would not.
        unfair = [n for n, (_, each) in enumerate(models) if any(e.count for e in each.unfairness)]
        draws = min(default_samples(variants) // 4, evaluation.samples or 10_000)
        states, stream = tuple(state for state, _ in models), seeded(evaluation.seed, "measure")
        search = ExampleSearch(
            states,
            evaluation.classes,
            stream,
            draws,
            sample,
            np.concatenate(known),
            evaluation.grouping.min_rows,
        )
        for is_real in dict.fromkeys((False, self.config.report.real_examples)):
            work = self.pool.cluster.share(replace(search, real=is_real))
            for found in self.pool.map(Evaluator.perform, work, unfair):
                examples += [each for each in found if each not in examples]
        return tuple(examples)


def _versions() -> Iterator[tuple[str, str]]:
    yield "Python", platform.python_version()
    imported = [name for module, name in _MODEL_LIBRARIES.items() if module in sys.modules]
    for name in ("numpy", "numba", "torch", "pyarrow", "ray", "onnxruntime", *imported):
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)
