"""Correcting a neutral score: its aims and its form are handed to the solver."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Ints
from ruler_dist.domain.groups import attribute_name, group_names, recorded_groups
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.groups.reference import is_unstated
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.proxies.reference_fit import ReferencePredictions
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.repairs.neutral.choice import NeutralChoice
from ruler_dist.repairs.neutral.forms import Form, UncorrectableError
from ruler_dist.repairs.solver.aims import RATIO_AIMS
from ruler_dist.repairs.solver.aims.no_proxy_part import NoProxyPart
from ruler_dist.repairs.solver.multipliers import Solution, solve
from ruler_dist.repairs.solver.problem import Constraints, Problem
from ruler_dist.results.aims import AimResult


class Corrected(NamedTuple):
    """A model's ``state``, and how near it came to its ratio ``aims``.

    ``why_not`` says why it has no correction, if one was called for, and ``why_unneeded`` why none
    was.
    """

    state: State
    is_corrected: bool = False
    aims: tuple[AimResult, ...] = ()
    why_not: str | None = None
    why_unneeded: str | None = None


class Corrector:
    """It solves on the study's rows and its others, and on the validation rows of a small table."""

    def __init__(self, choice: NeutralChoice, study: ProxyStudy, form: Form) -> None:
        self._choice, self._study, self._form = choice, study, form

    def correct(
        self, min_ratios: Mapping[str, float], *, proxies: bool, may_narrow: bool
    ) -> Corrected:
        """With ``may_narrow``, a gap that is smaller than the references' is no proxy part."""
        if not (min_ratios or proxies):
            return Corrected(self._form.uncorrected())
        if not min_ratios and (reason := self._why_unneeded(may_narrow=may_narrow)):
            return Corrected(self._form.uncorrected(), why_unneeded=reason)
        study, distribution = self._study, self._distribution
        study.progress.stage("Fitting the correction")
        outcomes = distribution.outcomes()
        ratio_aims = [
            RATIO_AIMS[key](least, study.evaluation, self._rows, outcomes)
            for key, least in min_ratios.items()
        ]
        constraints = [aim.constraints() for aim in ratio_aims]
        anchor, proxy_aim = np.zeros(len(outcomes)), None
        if proxies and self._predictions is not None:
            groups = recorded_groups(study.evaluation.variants, self._rows)
            proxy_aim = self._proxy_aim(self._predictions, groups, distribution, may_narrow)
            constraints.append(proxy_aim.constraints())
            anchor = proxy_aim.anchor()

        if isinstance(self._problem, str):
            solution, why_not = Solution(None, outcomes), self._problem
        else:
            problem = self._problem._replace(distribution=distribution)
            stream = study.stream.child("solver")
            solution, why_not = (
                solve(problem, Constraints.stacked(constraints), anchor, stream, study.pool),
                None,
            )
            if proxy_aim is not None and not ratio_aims:
                if reason := proxy_aim.why_unneeded():
                    return Corrected(self._form.uncorrected(), why_unneeded=reason)
                why_not = proxy_aim.why_no_better(solution.outcomes)
        results = tuple(aim.result(solution.outcomes) for aim in ratio_aims)
        if solution.change is None or why_not is not None:
            return Corrected(self._form.uncorrected(), False, results, why_not)
        # A total is kept best on the predictions as they are, and a cut on those for new rows.
        kept = self._as_scored if distribution.task.is_regression else distribution
        return Corrected(self._form.corrected(solution.change, kept), True, results)

    def _why_unneeded(self, *, may_narrow: bool) -> str | None:
        """Most models have no proxy part, which the rows that were scored already can tell."""
        study, choice = self._study, self._choice
        if study.references is None:
            return study.why_not
        predictions = study.references.held_out.take(choice.judged_indices)
        distribution = ScoreDistribution(
            choice.fitted.task, choice.fitted.scores, choice.judged, study.evaluation.positive_class
        ).as_on_new_rows(predictions.residuals)
        groups = study.groups[choice.judged_indices]
        return self._proxy_aim(predictions, groups, distribution, may_narrow).why_unneeded()

    def _proxy_aim(
        self,
        predictions: ReferencePredictions,
        groups: Ints,
        distribution: ScoreDistribution,
        may_narrow: bool,
    ) -> NoProxyPart:
        references, against = self._study.references, _gap_references(self._study)
        assert references is not None
        return NoProxyPart(
            references, predictions, groups, distribution, against, may_narrow=may_narrow
        )

    @property
    def fitted_rows(self) -> int:
        """Those that it has solved on, if it had to, and else those of the study."""
        return len(self._rows) if "_rows" in vars(self) else len(self._study.rows)

    @cached_property
    def _parts(self) -> list[Rows]:
        """The study's rows, and any others."""
        study = self._study
        parts = [study.others] if len(study.others) else []
        # Beside a small group's many light rows, its few validation rows would only add noise.
        if study.others.sampling_weights is None:
            parts.append(self._choice.validation)
        others = study.unseen(Rows.join(parts))
        return [study.rows, others] if len(others) else [study.rows]

    @cached_property
    def _rows(self) -> Rows:
        """The user's own cells are not copied, since a model finds them where they are."""
        parts = [self._study.beside_others(), *self._parts[1:]]
        return Rows.join([dataclasses.replace(each, cells=None) for each in parts])

    @cached_property
    def _scores(self) -> Scores:
        parts = map(self._choice.scores, self._parts)
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _problem(self) -> Problem | str:
        """Or why there is none."""
        try:
            return self._form.problem(self._rows, self._scores, self._choice.fitted.task)
        except UncorrectableError as error:
            return str(error)

    @cached_property
    def _as_scored(self) -> ScoreDistribution:
        if not isinstance(self._problem, str):
            return self._problem.distribution
        positive_class = self._study.evaluation.positive_class
        return ScoreDistribution(self._choice.fitted.task, self._scores, self._rows, positive_class)

    @cached_property
    def _distribution(self) -> ScoreDistribution:
        """The scores as they would be on rows that the model has not learnt from."""
        if self._predictions is None:
            return self._as_scored
        return self._as_scored.as_on_new_rows(self._predictions.residuals)

    @cached_property
    def _predictions(self) -> ReferencePredictions | None:
        if self._study.references is None:
            return None
        return ReferencePredictions.join([*map(self._study.predict, self._parts)])


def _gap_references(study: ProxyStudy) -> tuple[int, ...]:
    """Each attribute's group that gaps are against: the named one, or the largest stated one."""
    variants, found = study.evaluation.variants, []
    for column, own in enumerate(study.groups.T):
        named = study.evaluation.grouping.named_in(attribute_name(variants, column))
        groups, sizes = np.unique(own[own >= 0], return_counts=True)
        names = group_names(variants, column, groups)
        ranks = [
            (name == named, not is_unstated(name), size)
            for name, size in zip(names, sizes, strict=True)
        ]
        found.append(int(groups[ranks.index(max(ranks))]))
    return tuple(found)
