"""``alternatives``: which features drive a gap, and what a smaller gap would cost.

Each candidate is a repair by ``neutral``. Its score is worked out, and only a correction of a
booster or a linear model is written as a model, since that is only near its score.
"""

import dataclasses
import json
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
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.core.version import VERSION
from ruler_dist.data.files.writing import check_table_suffix, write_table
from ruler_dist.data.stats import sample_rows
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.pool import open_pool
from ruler_dist.jobs.repair.plan import RepairPlan, plan_repair
from ruler_dist.jobs.subject import subject_of
from ruler_dist.measure.candidates import CandidateScorer, ranked
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.models.margins.terms import UnreadableError
from ruler_dist.models.wrapper.score import Averaging
from ruler_dist.proxies.score_distribution import corrected
from ruler_dist.repairs.methods.neutral import Neutral
from ruler_dist.repairs.neutral.choice import NeutralChoice, Original
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.reports import pages
from ruler_dist.results.alternatives import Alternatives, Candidate
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources

# Each feature gets a fit of its own, so those take a smaller sample than a repair's.
_FITTED_ROWS = 8000
# Enough to give a large group's selection rate to within a point.
_TEST_ROWS = 50_000
# A set of features grows from the best single one, and each step costs a round of fits.
_MOST_WITHOUT = 4
# Only the next best single features are tried as additions, to keep a round short.
_NEXT_FEW = 5
# A feature is worth losing only if the ratio rises by this much.
_LEAST_GAIN = 0.01
_MIN_RATIOS = 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95


class Outputs(NamedTuple):
    """The files to write, if any: the candidates as a ``table``, and a ``page``."""

    table: Path | None = None
    page: Path | None = None


def alternatives(
    context: JobContext, outputs: Outputs, resources: Resources, progress: Progress
) -> Alternatives:
    asked = context.config.repair
    context = _as_neutral(context)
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
    found = [replace(each, options=_options(each, asked)) for each in found]
    result = Alternatives(
        version=VERSION,
        seed=asked.seed,
        subject=subject_of(context, plan.loaded, plan.data.test.selection.source),
        rows={"validation": len(search.choice.validation), "test": len(search.test)},
        original=original,
        removes_proxies=search.averaging.correction is not None,
        candidates=ranked(found, original),
    )
    if outputs.table is not None:
        table = as_table(result, has_lists=outputs.table.suffix.lower() != ".csv")
        write_table(outputs.table, table.schema, table.to_batches())
    if outputs.page is not None:
        pages.write(outputs.page, pages.of_alternatives(result))
    return result


def as_table(result: Alternatives, *, has_lists: bool = True) -> pa.Table:
    """A row for each candidate, with the columns for its AUC or else for its error."""
    types = {
        "without": pa.list_(pa.string()) if has_lists else pa.string(),
        "on_frontier": pa.bool_(),
    }
    types |= dict.fromkeys(("attribute", "group", "options"), pa.string())
    unused = "rmse" if result.original.rmse is None else "auc"
    names = [name for name in Candidate.__struct_fields__ if not name.startswith(unused)]
    rows: list[dict[str, Any]] = msgspec.to_builtins(result.candidates)
    if not has_lists:
        rows = [row | {"without": ", ".join(row["without"])} for row in rows]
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
    if config.repair.min_ratio is not None:
        refuse("alternatives tries each repair.min_ratio itself. Remove it.")
    form = "wrapper" if model.is_trainable else config.repair.form
    settings = replace(config.repair, method="neutral", form=form, without=None, trainers=1)
    return dataclasses.replace(context, config=replace(config, repair=settings))


def _options(candidate: Candidate, asked: Repair) -> str:
    """Beside those that ``alternatives`` was given."""
    words = [] if asked.method in (None, "neutral") else ["--method", "neutral"]
    if candidate.without or asked.without:
        words += ["--set", f"repair.without={json.dumps(candidate.without, ensure_ascii=False)}"]
    if candidate.without and asked.proxies:
        words += ["--set", "repair.proxies=false"]
    if candidate.min_ratio is not None:
        words += ["--set", f"repair.min_ratio={candidate.min_ratio}"]
    return shlex.join(words)


class _Tried(NamedTuple):
    """A candidate on the test rows, and its ``ratio`` on validation rows, which ranks it."""

    candidate: Candidate
    ratio: float


@dataclass(frozen=True)
class _Trial:
    """A worker's task: to average out some features, and to judge what is left."""

    original: Original
    scorer: CandidateScorer
    training: Rows
    validation: Rows
    test: Rows

    def __call__(self, replica: Predictor, without: tuple[str, ...]) -> _Tried:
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
    """``averaging`` is that of the plain repair."""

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
        repair_rows = RepairRows(
            training, validation, ProxyStudy(evaluation, training, pool, progress)
        )
        self._method = method = cast(Neutral, plan.methods["repair"])
        self._original = method.original_of(plan.loaded.model, plan.loaded.state)
        self.choice = NeutralChoice(self._original, (), repair_rows, method.stream, pool)
        self.averaging = self.choice.fitted.averaging
        if plan.config.repair.proxies:
            self.averaging = self.choice.without_proxies()
        self._scores = self.choice.scores(self.test)

    def original(self) -> Candidate:
        return self._scorer.figures(self.test, self._scores.own, self._scores.predictions)

    def neutral(self) -> Candidate:
        return self._figures(self.averaging)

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
        trial = _Trial(self._original, self._scorer, training, choice.validation, self.test)
        shared = self._pool.cluster.share(trial)

        def best_first(sets: list[tuple[str, ...]]) -> list[_Tried]:
            self._progress.stage("Averaging features out", len(sets))
            tried = self._progress.counting(self._pool.map(Evaluator.perform, shared, sets))
            return sorted(tried, key=lambda each: -each.ratio)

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
        if self._plan.config.data.probabilities:
            return
        for least in _MIN_RATIOS:
            if self.choice.shortfall(self.averaging, least):
                averaging = self.choice.with_ratio(self.averaging, least)
                if self.choice.shortfall(averaging, least):
                    return
                yield replace(self._figures(averaging, least), min_ratio=least)

    def _figures(self, averaging: Averaging, min_ratio: float | None = None) -> Candidate:
        if self._original.by_margins and averaging.correction is not None:
            loaded = self._plan.loaded
            replica = loaded.replica()
            replica.load(self._method.own_form(loaded.spec, self.choice, averaging, min_ratio))
            return self._scorer.figures(self.test, *replica.outputs(self.test.features))
        names = self._scorer.variants.domain.names
        logits = corrected(self._scores.neutral, averaging.correction, self.test.features, names)
        return self._scorer.figures(self.test, logits, self.choice.fitted.task.decide(logits))
