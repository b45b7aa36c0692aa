"""Where users' pickles look for a wrapper's class, wherever its code lies."""

from ruler_dist.runs.estimator import NeutralEstimator

__all__ = ["NeutralEstimator"]
