"""One fit of the references, for one repeat of the cross-validation."""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.fused.small_network import SmallNetwork, TrainingSet
from ruler_dist.proxies.boosted_trees import BoostedTrees, Boosting, binned
from ruler_dist.proxies.calibration_glm import CalibrationGlm, GlmInputs
from ruler_dist.proxies.cross_fitting import ParallelMap, cross_fit
from ruler_dist.proxies.design import DesignMatrix, FeatureFilter
from ruler_dist.proxies.memberships import Memberships
from ruler_dist.proxies.propensity import propensity_training_set
from ruler_dist.proxies.target_encoding import Targets
from ruler_dist.stats.folds import FOLDS, folds_of
from ruler_dist.stats.glm import Link
from ruler_dist.stats.sparse_glm import sparse_glms

# Amounts that vary by over this share of their mean are skewed, and so get a log link.
_LOG_LINK_VARIATION = 0.5
# The features, of those with most values, whose mix of groups is a control covariate.
_MOST_MIXES = 3
# With more rows than this to a value, one row's own group hardly moves that mix.
_FEW_HOLDERS = 200


class ReferencePredictions(NamedTuple):
    """What the references make of some rows, in the units of their ``Link``.

    ``neutral`` is their score, (rows,), and ``members`` has each network's own. ``derivatives``
    are the score's, by the calibration GLM's coefficients. ``propensities`` and ``effects`` are
    (rows, listed groups): a row's chance of being in each, and what that would add. ``residuals``
    are the answers less the expected ones. ``second_opinion`` is the neutral score of the boosted
    trees, which no correction is fitted to.
    """

    neutral: Doubles
    members: Doubles
    derivatives: Doubles
    propensities: Doubles
    effects: Doubles
    residuals: Doubles
    second_opinion: Doubles

    def take(self, rows: Ints) -> "ReferencePredictions":
        return ReferencePredictions(*(each[rows] for each in self))

    @classmethod
    def join(cls, parts: list["ReferencePredictions"]) -> "ReferencePredictions":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def mean(cls, repeats: list["ReferencePredictions"]) -> "ReferencePredictions":
        """Average the repeats' predictions, and keep each network's for the variance."""
        means = cls(*(np.mean(fields, axis=0) for fields in zip(*repeats, strict=True)))
        members = np.hstack([each.members for each in repeats])
        return means._replace(members=members, second_opinion=repeats[0].second_opinion)


class TargetTransform(NamedTuple):
    """What is learnt of a label: whether it is the ``positive_class`` or, with None, its amount."""

    positive_class: int | None
    link: Link = Link.LOGIT
    centre: float = 0
    unit: float = 1

    @classmethod
    def of(cls, positive_class: int | None, labels: Floats, weights: Doubles) -> "TargetTransform":
        if positive_class is not None:
            return cls(positive_class)
        mean = float(np.average(labels, weights=weights))
        deviation = float(np.sqrt(np.average((labels - mean) ** 2, weights=weights)))
        if labels.min() >= 0 and deviation > _LOG_LINK_VARIATION * mean:
            return cls(None, Link.LOG, 0, mean)
        return cls(None, Link.IDENTITY, mean, deviation or 1)

    def values(self, scores: Doubles) -> Doubles:
        """What some scores rank people by, or their amounts but for the centre."""
        return scores if self.link == Link.LOGIT else self.link.mean(scores) * self.unit

    def targets(self, rows: Rows) -> Doubles:
        """A row without a label has 0."""
        if self.positive_class is not None:
            return np.asarray(rows.labels == self.positive_class, np.float64)
        return np.asarray(np.nan_to_num((rows.labels - self.centre) / self.unit))


def learning_weights(rows: Rows, groups: Ints) -> Doubles:
    """A row takes part only if its label and all its groups are known."""
    return np.asarray(rows.weights_or_ones * (rows.labelled & (groups >= 0).all(axis=1)))


def _balanced(rows: Rows, groups: Ints, weights: Doubles) -> Doubles:
    """The weights with which labels are learnt: a group's sampling weights average one.

    A label's dependence on features and groups is the same however groups are sampled. Weighted
    back, a small group would count for so little that its effect would pass for a feature's.
    """
    if rows.sampling_weights is None:
        return weights
    _, cells = np.unique(groups, axis=0, return_inverse=True)
    means = np.bincount(cells, rows.sampling_weights) / np.bincount(cells)
    return np.asarray(weights / means[cells])


class Sample(NamedTuple):
    """The rows that the references learn from, their ``groups``, and what is learnt of them."""

    rows: Rows
    groups: Ints
    transform: TargetTransform
    memberships: Memberships


class _Outputs(NamedTuple):
    """For some rows, each fold's learners' outputs, along the first axis."""

    networks: Doubles
    linear: Doubles
    trees: Doubles

    def of_folds(self, folds: Ints) -> "_Outputs":
        """Each row's from its own fold."""
        return _Outputs(*(each[folds, np.arange(len(folds))] for each in self))

    def mean(self) -> "_Outputs":
        return _Outputs(*(each.mean(axis=0) for each in self))


class ReferenceFit:
    """``held_out`` has its predictions for the rows that it was fitted to, each by its fold."""

    def __init__(
        self,
        variants: Variants,
        sample: Sample,
        stream: Stream,
        parallel_map: ParallelMap,
        *,
        with_trees: bool,
    ) -> None:
        """Without trees, its second opinion is only the sparse GLM's."""
        rows, groups, transform, memberships = sample
        self._transform, self._memberships, self._row_count = transform, memberships, len(rows)
        weights, folds = learning_weights(rows, groups), folds_of(len(rows), stream)
        link, observed = transform.link, transform.targets(rows)
        indicators = memberships.indicators(groups)
        self._shares = np.average(indicators, axis=0, weights=weights)
        targets = Targets(np.column_stack([indicators, observed]), weights, folds)
        self.inputs, matrix = DesignMatrix.fit(variants, rows.features, targets, FeatureFilter())

        training_set = propensity_training_set(matrix, indicators, weights)
        self._propensities, log_odds = cross_fit(
            training_set, folds, stream.child("groups"), parallel_map
        )
        propensities = Link.LOGIT.mean(log_odds)
        matrix, terms = self._with_propensities(matrix, propensities), indicators - self._shares
        balanced = _balanced(rows, groups, weights)
        training_set = TrainingSet.of(matrix, observed[:, None], [link], balanced, terms)
        self._networks, _ = cross_fit(training_set, folds, stream.child("labels"), parallel_map)

        free = np.column_stack([np.ones(len(rows)), terms])
        coefficients = sparse_glms(link, matrix, free, observed, balanced, folds)
        self._slopes, of_free = np.split(coefficients, [matrix.shape[1]], axis=1)
        self._intercepts = of_free[:, :1]
        self._trees: list[BoostedTrees] = []
        by_fold = self._outputs(matrix)
        covariates = self._covariates(rows, groups, propensities, are_new=False)
        own, second = _glm_inputs(by_fold.of_folds(folds), *covariates)

        def calibrated(inputs: GlmInputs) -> CalibrationGlm:
            is_intersection = memberships.is_intersection
            return CalibrationGlm(link, inputs, observed, balanced, is_intersection, weights)

        self.glm = calibrated(own)
        if with_trees:
            # Trees that are not told how an effect differs between rows would read it from proxies.
            heterogeneity = ((self.glm.row_effects(own) - self.glm.effects) * terms).sum(axis=1)
            starts = matrix @ self._slopes.T + free @ of_free.T + heterogeneity[:, None]
            boosting = Boosting(
                link, binned(matrix), starts, observed, balanced, folds, stream.child("trees")
            )
            self._trees += parallel_map(boosting.without_fold, range(FOLDS))
            trees = self._with_trees(by_fold.linear, matrix)
            second = second._replace(scores=trees[folds, np.arange(len(folds)), None])
        self._second_glm = calibrated(second)
        self.held_out = self._predictions(rows, groups, own, second, by_fold)

        # A model is no worse for lacking a feature. So where it does, it is held to as much of
        # the references' score as its own features can tell.
        self._narrowed: tuple[DesignMatrix, list[SmallNetwork]] | None = None
        if any(variants.domain.features[name].input is False for name in self.inputs.sources):
            both = link.mean(np.column_stack([self.held_out.neutral, self.held_out.second_opinion]))
            targets = Targets(both[:, :1], weights, folds)
            inputs, matrix = DesignMatrix.fit(
                variants, rows.features, targets, FeatureFilter(as_the_model=True)
            )
            training_set = TrainingSet.of(matrix, both, [link, link], weights)
            networks, outputs = cross_fit(
                training_set, folds, stream.child("narrowed"), parallel_map
            )
            self._narrowed = inputs, networks
            self.held_out = self.held_out._replace(
                neutral=outputs[:, 0], second_opinion=outputs[:, 1]
            )

    def predict(self, rows: Rows, groups: Ints) -> ReferencePredictions:
        """Of new rows, by all folds' learners together."""
        matrix = self.inputs.of(rows.features)
        propensities = Link.LOGIT.mean(
            np.mean([each(matrix) for each in self._propensities], axis=0)
        )
        by_fold = self._outputs(self._with_propensities(matrix, propensities))
        covariates = self._covariates(rows, groups, propensities, are_new=True)
        own, second = _glm_inputs(by_fold.mean(), *covariates)
        predictions = self._predictions(rows, groups, own, second, by_fold)
        if self._narrowed is None:
            return predictions
        inputs, networks = self._narrowed
        matrix = inputs.of(rows.features)
        outputs = np.mean([each(matrix) for each in networks], axis=0)
        return predictions._replace(neutral=outputs[:, 0], second_opinion=outputs[:, 1])

    def _outputs(self, matrix: Floats) -> _Outputs:
        # BLAS would round by its number of threads, which differs between Ray and this process.
        linear = np.einsum("fc,rc->fr", self._slopes, matrix) + self._intercepts
        networks = np.array([each(matrix) for each in self._networks])
        return _Outputs(networks, linear, self._with_trees(linear, matrix))

    def _with_trees(self, linear: Doubles, matrix: Floats) -> Doubles:
        if not self._trees:
            return linear
        bins = binned(matrix)
        return np.asarray(linear + [each(bins) for each in self._trees])

    def _with_propensities(self, matrix: Floats, propensities: Doubles) -> Floats:
        scaled = (propensities - self._shares) / np.sqrt(self._shares * (1 - self._shares))
        return np.hstack([matrix, scaled.astype(np.float32)])

    def _covariates(
        self, rows: Rows, groups: Ints, propensities: Doubles, *, are_new: bool
    ) -> tuple[Doubles, Doubles]:
        """The control covariates and the indicators, as in ``GlmInputs``.

        Where few people hold a value, a row's own group tells something more about the others. If
        their mix bore on the label, as a postcode's risk may, that would pass for the group's own
        effect. So the mix with the row counted in is a control covariate too.
        """
        is_known = (groups >= 0)[:, self._memberships.attribute_indices]
        indicators = np.where(is_known, self._memberships.indicators(groups), propensities)
        control_covariates = [propensities - self._shares]
        longest = sorted(self.inputs.means, key=lambda each: -len(each.keys))
        for means in longest[:_MOST_MIXES]:
            if len(means.keys) * _FEW_HOLDERS > self._row_count:
                values = rows.features[:, self.inputs.names.index(means.feature)]
                control_covariates.append(means.with_own(values, indicators, are_new=are_new))
        return np.hstack(control_covariates), indicators - self._shares

    def _predictions(
        self, rows: Rows, groups: Ints, own: GlmInputs, second: GlmInputs, by_fold: _Outputs
    ) -> ReferencePredictions:
        fit, link = self.glm, self._transform.link
        residuals = self._transform.targets(rows) - fit.expected(own)
        members = np.stack([by_fold.networks[..., 0], by_fold.linear], axis=-1)
        return ReferencePredictions(
            link.output(fit.neutral(own)),
            np.column_stack([fit.baseline(own._replace(scores=each)) for each in members]),
            fit.derivatives(own),
            own.control_covariates[:, : len(self._shares)] + self._shares,
            fit.row_effects(own),
            residuals * (learning_weights(rows, groups) > 0),
            link.output(self._second_glm.neutral(second)),
        )


def _glm_inputs(
    outputs: _Outputs, covariates: Doubles, indicators: Doubles
) -> tuple[GlmInputs, GlmInputs]:
    """Those of the networks and the sparse GLM, which are stacked, and those of the trees."""
    stacked = np.column_stack([outputs.networks[:, 0], outputs.linear])
    return (
        GlmInputs(stacked, outputs.networks[:, 1:], covariates, indicators),
        GlmInputs(outputs.trees[:, None], outputs.networks[:, 1:], covariates, indicators),
    )
