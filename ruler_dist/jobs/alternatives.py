"""``alternatives``: which features drive a gap, and what a smaller gap would cost.

Each candidate is a repair by ``neutral``. One that averages features out is only scored. One with
a minimum ratio is solved for and written, as that repair would be.
"""

import dataclasses
import itertools
import json
import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from ruler_dist.config.checks import check_favourable, check_sensitive
from ruler_dist.config.schema import ROW, Repair
from ruler_dist.core.arrays import Array, Doubles
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.core.version import VERSION
from ruler_dist.data.files.writing import check_table_suffix, write_table
from ruler_dist.data.stats import sample_rows
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores
from ruler_dist.engines.base import Predictor
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.pool import open_pool
from ruler_dist.jobs.repair.plan import RepairPlan, plan_repair
from ruler_dist.jobs.subject import subject_of
from ruler_dist.measure.candidates import CandidateScorer, ranked
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.models.margins.parameters import UnreadableError
from ruler_dist.models.wrapper.score import unwrap
from ruler_dist.proxies.score_distribution import corrected_logits
from ruler_dist.repairs.methods.neutral import Neutral
from ruler_dist.repairs.neutral.choice import Original
from ruler_dist.repairs.neutral.corrector import Corrected, Corrector
from ruler_dist.repairs.solver.aims import RATIO_AIMS
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.reports import pages
from ruler_dist.results.alternatives import Alternatives, Candidate
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources

# Each feature gets a fit of its own, so those take a smaller sample than a repair's.
_FITTED_ROWS = 8000
# Enough to give a large group's selection rate to within a point.
_TEST_ROWS = 50_000
# The sets of one task share the work on the rows, so a wide table's are dealt to so many.
_MOST_TASKS = 8
# A set of features grows from the best single one, and each step costs a round of fits.
_MOST_WITHOUT = 4
# Only the next best single features are tried as additions, to keep a round short.
_NEXT_FEW = 5
# A feature is worth losing only if the ratio rises by this much.
_LEAST_GAIN = 0.01
# The minimum ratios that are tried. The error rates' are less sure, so they have fewer steps.
_MIN_RATIOS = {
    "min_ratio": (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95),
    "min_tpr_ratio": (0.7, 0.8, 0.9, 0.95),
    "min_fpr_ratio": (0.6, 0.8),
}


class Outputs(NamedTuple):
    """The files to write, if any: the candidates as a ``table``, and a ``page``."""

    table: Path | None = None
    page: Path | None = None


def alternatives(
    context: JobContext, outputs: Outputs, resources: Resources, progress: Progress
) -> Alternatives:
    asked = context.config.repair
    context = _as_neutral(context)
    is_network = context.model is not None and context.model.is_trainable
    if outputs.table is not None:
        check_table_suffix(context.claim(outputs.table))
    if outputs.page is not None:
        pages.check_suffix(context.claim(outputs.page))
    with open_pool(context, resources, progress, asked.engine) as pool:
        plan = plan_repair(context, pool, progress, may_do_nothing=True)
        plan.loaded.setup(pool, progress)
        search = _Search(plan, pool, progress)
        original = search.original()
        if original.ratio is None:
            raise InputError("no_rows", "No two groups have enough test rows to be compared.")
        found = [search.neutral(), *search.without_features(), *search.with_ratios()]
    found = [replace(each, options=_options(each, asked, is_network=is_network)) for each in found]
    result = Alternatives(
        version=VERSION,
        seed=asked.seed,
        subject=subject_of(context, plan.loaded, plan.data.test.selection.source),
        rows={"validation": len(search.choice.validation), "test": len(search.test)},
        original=original,
        removes_proxies=search.plain.is_corrected,
        candidates=ranked(found, original),
    )
    if outputs.table is not None:
        table = as_table(result, for_csv=outputs.table.suffix.lower() == ".csv")
        write_table(outputs.table, table.schema, table.to_batches())
    if outputs.page is not None:
        pages.write(outputs.page, pages.of_alternatives(result))
    return result


def as_table(result: Alternatives, *, for_csv: bool = False) -> pa.Table:
    """A row for each candidate, with the columns for its AUC or else for its error."""
    types = {
        "without": pa.string() if for_csv else pa.list_(pa.string()),
        "on_frontier": pa.bool_(),
    }
    types |= dict.fromkeys(("attribute", "group", "options"), pa.string())
    is_regression = result.original.rmse is not None
    unused = ("auc", "tpr", "min_tpr", "min_fpr") if is_regression else ("rmse",)
    names = [name for name in Candidate.__struct_fields__ if not name.startswith(unused)]
    rows: list[dict[str, Any]] = msgspec.to_builtins(result.candidates)
    if for_csv:
        for row in rows:
            row["without"] = ", ".join(row["without"])
            # A spreadsheet takes a leading dash for a formula, and a shell ignores the space.
            row["options"] = row["options"] and f" {row['options']}"
    return pa.Table.from_pylist(rows, pa.schema({n: types.get(n, pa.float64()) for n in names}))


def _as_neutral(context: JobContext) -> JobContext:
    """The context of the plain repair, in a form that needs no training."""
    config, model = context.config, context.model
    check_sensitive(config.data)
    check_favourable(config, "alternatives")
    if model is None:
        raise InputError("no_model", "alternatives needs a model. Give --model, or a run folder.")
    if config.data.label is None:
        refuse("alternatives needs labels, to tell what each candidate costs. Set data.label.")
    for key in config.repair.min_ratios:
        refuse(f"alternatives tries each repair.{key} itself. Remove it.")
    form = "wrapper" if model.is_trainable else config.repair.form
    settings = replace(config.repair, method="neutral", form=form, without=None, trainers=1)
    return dataclasses.replace(context, config=replace(config, repair=settings))


def _options(candidate: Candidate, asked: Repair, *, is_network: bool) -> str:
    """Beside those that ``alternatives`` was given."""
    words = [] if asked.method in (None, "neutral") else ["--method", "neutral"]
    if candidate.without or asked.without:
        words += ["--set", f"repair.without={json.dumps(candidate.without, ensure_ascii=False)}"]
    if candidate.without and asked.proxies:
        words += ["--set", "repair.proxies=false"]
    for key, least in candidate.min_ratios.items():
        words += ["--set", f"repair.{key}={least}"]
    if is_network and asked.form != "wrapper":  # Trained weights would only be near the candidate.
        words += ["--set", "repair.form=wrapper"]
    return shlex.join(words)


class _Tried(NamedTuple):
    """A candidate on the test rows, and its ``ratio`` on validation rows, which ranks it."""

    candidate: Candidate
    ratio: float


@dataclass(frozen=True)
class _Trial:
    """A worker's task: to average out each of some sets of features, and to judge what is left."""

    original: Original
    scorer: CandidateScorer
    training: Rows
    validation: Rows
    test: Rows

    def __call__(self, replica: Predictor, sets: list[tuple[str, ...]]) -> list[_Tried]:
        with self.original.on(replica).reusing_rows():
            return [self._tried(replica, without) for without in sets]

    def _tried(self, replica: Predictor, without: tuple[str, ...]) -> _Tried:
        original = self.original
        try:
            fitted = original.fit(without, replica, self.training)
        except UnreadableError:  # A pipeline mixes these features, so a repair would wrap it.
            original = dataclasses.replace(original, by_margins=False)
            fitted = original.fit(without, replica, self.training)
        chosen, tested = (
            original.neutral(fitted.averaging, replica, rows)
            for rows in (self.validation, self.test)
        )
        ratio = self.scorer.ratio(self.validation, fitted.task.decide(chosen)).ratio
        candidate = self.scorer.figures(self.test, tested, fitted.task.decide(tested))
        return _Tried(replace(candidate, without=without), ratio or 0)


class _Search:
    """``plain`` is the repair without any further option."""

    def __init__(self, plan: RepairPlan, pool: WorkerPool, progress: Progress) -> None:
        self._plan, self._pool, self._progress = plan, pool, progress
        evaluation, data = plan.evaluation, plan.data
        self._scorer = CandidateScorer(
            evaluation.variants, evaluation.task, evaluation.positive_class, evaluation.grouping
        )
        self._stream = seeded(evaluation.seed, "alternatives")
        self.test = sample_rows(data.test.selection, data.test.reader).sample(
            _TEST_ROWS, self._stream
        )
        training, validation = data.train.stats.sample, data.validation.stats.sample
        study = ProxyStudy(evaluation, plan.rows_by_group(progress), pool, progress)
        rows = RepairRows(training, validation, study, plan.constraints)
        method, loaded = cast(Neutral, plan.methods["repair"]), plan.loaded
        self.choice = method.fit_averaging(loaded.model, loaded.state, rows, pool)
        form = method.form_of(loaded.model, loaded.spec, self.choice, rows)
        self._corrector = Corrector(self.choice, study, form)
        self.plain = self._corrected({})
        self._scores = self.choice.scores(self.test)

    def original(self) -> Candidate:
        return self._scorer.figures(self.test, self._scores.own, self._scores.predictions)

    def neutral(self) -> Candidate:
        return self._figures(self.plain)

    def without_features(self) -> Iterator[Candidate]:
        """Each feature alone, the strongest first, and then growing sets."""
        variants, choice = self._scorer.variants, self.choice
        names = [
            axis.name
            for index, axis in enumerate(variants.domain.axes)
            if index not in variants.sensitive
            and axis.name != ROW
            and axis.feature.input is not False
        ]
        training = choice.judged.sample(_FITTED_ROWS, self._stream)
        trial = _Trial(choice.original, self._scorer, training, choice.validation, self.test)
        shared = self._pool.cluster.share(trial)

        def best_first(sets: list[tuple[str, ...]]) -> list[_Tried]:
            size = math.ceil(len(sets) / _MOST_TASKS) or 1
            tasks = [sets[start : start + size] for start in range(0, len(sets), size)]
            self._progress.stage("Averaging features out", len(tasks))
            tried = self._progress.counting(self._pool.map(Evaluator.perform, shared, tasks))
            return sorted(itertools.chain(*tried), key=lambda each: -each.ratio)

        singles = best_first([(name,) for name in names])
        yield from (each.candidate for each in singles)
        order = [each.candidate.without[0] for each in singles]
        if not singles:
            return
        best = singles[0]
        # One feature must be left to decide by.
        while len(best.candidate.without) < min(_MOST_WITHOUT, len(names) - 1):
            chosen = best.candidate.without
            others = [name for name in order if name not in chosen][:_NEXT_FEW]
            grown = best_first([(*chosen, name) for name in others])[0]
            if grown.ratio < best.ratio + _LEAST_GAIN:
                return
            best = grown
            yield best.candidate

    def with_ratios(self) -> Iterator[Candidate]:
        """Those that the plain repair does not reach on validation rows, and a correction does."""
        evaluation, rows = self._plan.evaluation, self.choice.validation
        decisions = self._outputs(self.plain, rows, self.choice.scores(rows))[1]
        outcomes = evaluation.task.outcomes(decisions, evaluation.positive_class)
        has_errors = not (evaluation.task.is_regression or self._plan.config.data.probabilities)
        for key, ladder in _MIN_RATIOS.items():
            if key != "min_ratio" and not has_errors:
                continue
            reached = RATIO_AIMS[key](ladder[0], evaluation, rows, outcomes).result(outcomes).value
            for least in ladder:
                if reached is not None and least <= reached:
                    continue
                corrected = self._corrected({key: least})
                if not corrected.aims[0].is_met:
                    break
                if corrected.is_corrected:
                    yield replace(self._figures(corrected), **{key: least})

    def _corrected(self, min_ratios: dict[str, float]) -> Corrected:
        proxies = bool(self._plan.config.repair.proxies)
        return self._corrector.correct(min_ratios, proxies=proxies, may_narrow=bool(min_ratios))

    def _figures(self, corrected: Corrected) -> Candidate:
        return self._scorer.figures(self.test, *self._outputs(corrected, self.test, self._scores))

    def _outputs(self, corrected: Corrected, rows: Rows, scores: Scores) -> tuple[Doubles, Array]:
        """A wrapper's follow from the neutral ``scores``, so its model is not asked again."""
        _, averaging = unwrap(corrected.state)
        if averaging is None and corrected.is_corrected:
            replica = self._plan.loaded.replica()
            replica.load(corrected.state)
            return replica.outputs(rows.features)
        correction = None if averaging is None else averaging.correction
        names = self._scorer.variants.domain.names
        logits = corrected_logits(scores.neutral, correction, rows.features, names)
        return logits, self.choice.fitted.task.decide(logits)
