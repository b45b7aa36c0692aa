"""scikit-learn's ``GradientBoostingClassifier`` and ``GradientBoostingRegressor``."""

import copy
from typing import Any

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.engines.trees.forest import Forest, Tree, rescaled
from ruler_dist.models.margins.model import MarginModel
from ruler_dist.models.margins.shell import class_name
from ruler_dist.models.trees.scikit_learn.boosting_terms import BoostingTerms
from ruler_dist.models.trees.scikit_learn.nodes import as_float32, read_tree, written_tree

_CLASSES = "sklearn.GradientBoostingClassifier", "sklearn.GradientBoostingRegressor"


class GradientBoostingTerms(BoostingTerms):
    def __init__(self, estimator: Any) -> None:
        rate, trees = float(estimator.learning_rate), []
        for round_ in estimator.estimators_:
            for output, tree in enumerate(each.tree_ for each in round_):
                root = rescaled(read_tree(tree, tree.value[:, 0, 0]), rate)
                trees.append(Tree(root, output, float(tree.weighted_n_node_samples[0])))
        base = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))[0]
        super().__init__(estimator, Forest(tuple(trees), base, np.float64))

    def matrix(self, inputs: Any) -> Doubles:
        return as_float32(inputs)

    def put_into(self, estimator: Any) -> None:
        rounds, template = self.rounds(), estimator.estimators_[0, 0]
        estimator.estimators_ = np.empty((len(rounds), len(rounds[0])), object)
        for index in np.ndindex(estimator.estimators_.shape):
            tree = rounds[index[0]][index[1]]
            tree = tree._replace(root=rescaled(tree.root, 1 / estimator.learning_rate))
            estimator.estimators_[index] = copy.copy(template)
            estimator.estimators_[index].tree_ = written_tree(tree, estimator.n_features_in_)
        estimator.n_estimators_ = len(rounds)


class GradientBoostingModel(MarginModel):
    kind = "gradient_boosting"

    @classmethod
    def parameters_of(cls, estimator: Any) -> GradientBoostingTerms | None:
        """One that starts from another model's predictions is no sum of trees."""
        if class_name(estimator) not in _CLASSES or not hasattr(estimator, "estimators_"):
            return None
        return GradientBoostingTerms(estimator) if estimator.init in (None, "zero") else None
