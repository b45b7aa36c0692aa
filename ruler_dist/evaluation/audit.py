"""Making an audit of one model, or of a model before and after its repair, on the workers."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import numpy as np

from ruler_dist.config.schema import Config
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.rows import Rows
from ruler_dist.evaluation.associations import associations
from ruler_dist.evaluation.audit_record import Attribute, Audit, Example, Subject
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.evaluation.examples import ExampleSearch, people
from ruler_dist.evaluation.measurement import Measurement
from ruler_dist.evaluation.outcomes import CountOutcomes, groups
from ruler_dist.evaluation.spec import EvaluationSpec, default_samples
from ruler_dist.networks.mlp import State
from ruler_dist.runtime.pool import WorkerPool


@dataclass(frozen=True)
class Auditor:
    """``sample`` has some of the measured rows, if any were. ``others`` are further real rows."""

    config: Config
    evaluation: EvaluationSpec
    sample: Rows | None
    others: Sequence[Rows]
    pool: WorkerPool

    def audit(
        self, models: list[tuple[State, Measurement]], subject: Subject, progress: Progress
    ) -> Audit:
        """``models`` have been measured by the evaluation."""
        progress.stage("Auditing", len(self.evaluation.rows) or None)
        classes = self.evaluation.classes
        return Audit(
            focus=classes[self.evaluation.focus] if classes else "",
            is_favourable=self.config.data.favourable is not None,
            attributes=()
            if self.sample is None
            else self._attributes(models, self.sample, progress),
            examples=self._examples(models),
            versions=dict(_versions()),
            subject=subject,
        )

    def _attributes(
        self, models: list[tuple[State, Measurement]], sample: Rows, progress: Progress
    ) -> tuple[Attribute, ...]:
        variants, axes = self.evaluation.variants, self.evaluation.variants.domain.axes
        states, fair = zip(*((s, not m.entries("data")[-1].count) for s, m in models), strict=True)
        work = self.pool.cluster.share(CountOutcomes(states, fair, self.evaluation.focus))
        tables: list[Any] = [0] * len(variants.sensitive)
        for counts in progress.counting(
            self.pool.map(Evaluator.perform, work, self.evaluation.rows.after(0))
        ):
            tables = [total + count for total, count in zip(tables, counts, strict=True)]
        return tuple(
            Attribute(
                axes[place].name,
                groups(axes[place], table),
                associations(variants, place, sample.features),
            )
            for place, table in zip(variants.sensitive, tables, strict=True)
        )

    def _examples(self, models: list[tuple[State, Measurement]]) -> tuple[Example, ...]:
        evaluation, variants, examples = self.evaluation, self.evaluation.variants, list[Example]()
        sample = (
            variants.domain.draw(Stream(0), 0, 0) if self.sample is None else self.sample.features
        )
        known = [
            people(variants, rows) for rows in (sample, *(each.features for each in self.others))
        ]
        # Where a measurement found nothing, a look at a part of its points would not.
        unfair = [n for n, (_, each) in enumerate(models) if any(e.count for e in each.unfairness)]
        draws = min(default_samples(variants) // 4, evaluation.samples or 10_000)
        states, stream = tuple(state for state, _ in models), seeded(evaluation.seed, "measure")
        search = ExampleSearch(
            states, evaluation.classes, stream, draws, sample, np.concatenate(known)
        )
        for is_real in dict.fromkeys((False, self.config.report.real_examples)):
            work = self.pool.cluster.share(replace(search, real=is_real))
            for found in self.pool.map(Evaluator.perform, work, unfair):
                examples += [each for each in found if each not in examples]
        return tuple(examples)


def _versions() -> Iterator[tuple[str, str]]:
    yield "Python", platform.python_version()
    for name in ("numpy", "numba", "torch", "pyarrow", "ray", "onnxruntime"):
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)
