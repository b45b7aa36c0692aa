"""The propensity: the chance that a person is in each group, given their other features."""

from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.correction import Correction, Layers
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.fused.small_network import SmallNetwork, TrainingSet
from ruler_dist.proxies.cross_fitting import ParallelMap, cross_fit
from ruler_dist.proxies.design import DesignMatrix, FeatureFilter
from ruler_dist.proxies.target_encoding import Targets
from ruler_dist.stats.folds import folds_of
from ruler_dist.stats.glm import Link


@dataclass(frozen=True)
class Propensity:
    """The chance of each of some groups, from features that a correction may save.

    For the rows that it was fitted to, ``matrix`` has the inputs, and ``held_out`` the propensities
    less the groups' ``shares``, (rows, groups). Neither knows a row's own group.
    """

    inputs: DesignMatrix
    network: SmallNetwork
    shares: Doubles
    matrix: Floats
    held_out: Doubles

    @classmethod
    def fit(
        cls,
        variants: Variants,
        rows: Floats,
        indicators: Doubles,
        weights: Doubles,
        feature_filter: FeatureFilter,
        stream: Stream,
        parallel_map: ParallelMap = map,
    ) -> "Propensity":
        """``indicators`` is (rows, groups): 1 where a row is in a group, or its chance of that.

        A row of no weight takes no part.
        """
        folds = folds_of(len(rows), stream)
        inputs, matrix = DesignMatrix.fit(
            variants, rows, Targets(indicators, weights, folds), feature_filter
        )
        training_set = propensity_training_set(matrix, indicators, weights)
        networks, log_odds = cross_fit(training_set, folds, stream, parallel_map, and_all=True)
        shares = np.average(indicators, axis=0, weights=weights)
        return cls(inputs, networks[-1], shares, matrix, Link.LOGIT.mean(log_odds) - shares)

    def of(self, rows: Floats) -> Doubles:
        """The propensities of other rows, less the groups' shares: (rows, groups)."""
        return Link.LOGIT.mean(self.network(self.inputs.of(rows))) - self.shares

    def correction(
        self, steps: Doubles, amounts: Layers | None = None, bound: float = 0
    ) -> Correction:
        """It shifts by each group's step times its propensity, and has no offset yet."""
        width, groups = self.matrix.shape[1], len(steps)
        nothing = as_lists([(np.zeros((width, groups)), np.zeros(groups))])
        return Correction(
            features=self.inputs.features,
            columns=self.inputs.columns,
            tables=[each.table for each in self.inputs.means],
            layers=amounts or nothing,
            bound=float(f"{bound:.6g}"),
            limit=0,
            propensity=as_lists(self.network.layers()),
            shares=self.shares.round(6).tolist(),
            steps=[float(f"{step:.6g}") for step in steps],
        )


def as_lists(layers: list[tuple[Doubles, Doubles]]) -> Layers:
    """Six decimals are as many as matter, and keep a saved correction short."""
    return [(weight.round(6).tolist(), bias.round(6).tolist()) for weight, bias in layers]


def propensity_training_set(inputs: Floats, indicators: Doubles, weights: Doubles) -> TrainingSet:
    return TrainingSet.of(inputs, indicators, [Link.LOGIT] * indicators.shape[1], weights)
