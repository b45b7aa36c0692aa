"""scikit-learn's ``HistGradientBoostingClassifier`` and ``HistGradientBoostingRegressor``.

They encode their categories themselves, and put those columns first. Here, columns keep the order
in which the estimator takes them.
"""

from typing import Any

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.engines.trees.forest import Branch, Forest, Node, Split, Tree
from ruler_dist.models.margins.model import MarginModel
from ruler_dist.models.margins.shell import class_name
from ruler_dist.models.trees.layout import numbered, share_of
from ruler_dist.models.trees.scikit_learn.boosting_terms import BoostingTerms
from ruler_dist.models.trees.scikit_learn.nodes import stated_monotone

_CLASSES = "sklearn.HistGradientBoostingClassifier", "sklearn.HistGradientBoostingRegressor"
# A split's categories are a set of so many bits.
_BITS = 256


class HistGradientBoostingTerms(BoostingTerms):
    def __init__(self, estimator: Any) -> None:
        self._encoder, width = estimator._preprocessor, estimator.n_features_in_
        is_category = (
            np.zeros(width, np.bool_) if self._encoder is None else estimator.is_categorical_
        )
        #: For each of the estimator's inner columns, ours.
        self._columns = np.argsort(~is_category, kind="stable")
        self._monotone = stated_monotone(estimator)
        self._interactions = estimator._check_interaction_cst(width)
        trees = [
            Tree(self._root(predictor), output, float(predictor.nodes["count"][0]))
            for round_ in estimator._predictors
            for output, predictor in enumerate(round_)
        ]
        base = estimator._baseline_prediction.ravel()
        super().__init__(estimator, Forest(tuple(trees), base, np.float64))

    def monotone(self) -> dict[int, int]:
        return self._monotone

    def interactions(self) -> list[list[int]] | None:
        if self._interactions is None:
            return None
        return [sorted(group) for group in self._interactions]

    def matrix(self, inputs: Any) -> Doubles:
        if self._encoder is None:
            return np.array(inputs, np.float64)
        return np.asarray(self._encoder.transform(inputs))[:, np.argsort(self._columns)]

    def put_into(self, estimator: Any) -> None:
        estimator._predictors = [
            [self._predictor(tree, estimator) for tree in round_] for round_ in self.rounds()
        ]

    def _root(self, predictor: Any) -> Branch:
        nodes = predictor.nodes

        def branch(node: Any) -> Branch:
            if node["is_leaf"]:
                return float(node["value"])
            column, missing_left = (
                int(self._columns[node["feature_idx"]]),
                node["missing_go_to_left"],
            )
            split = Split(column, float(node["num_threshold"]), missing_left=bool(missing_left))
            if node["is_categorical"]:
                words = predictor.raw_left_cat_bitsets[node["bitset_idx"]]
                members = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
                split = split._replace(bound=0.0, members=frozenset(members.tolist()))
            left, right = nodes[node["left"]], nodes[node["right"]]
            share = share_of(float(left["count"]), float(right["count"]))
            return Node(
                split, branch(left), branch(right), share, float(node["gain"] / node["count"])
            )

        return branch(nodes[0])

    def _predictor(self, tree: Tree, estimator: Any) -> Any:
        template, nodes = estimator._predictors[0][0], numbered(tree)
        records, bitsets = np.zeros(len(nodes), template.nodes.dtype), list[Any]()
        inner_columns = np.argsort(self._columns)
        for record, node in zip(records, nodes, strict=True):
            record["value"], record["count"] = node.mean, max(1, round(node.cover))
            record["depth"] = 0 if node.parent < 0 else records[node.parent]["depth"] + 1
            record["is_leaf"] = not isinstance(node.branch, Node)
            if not isinstance(node.branch, Node):
                continue
            split, inner = node.branch.split, inner_columns[node.branch.split.column]
            record["left"], record["right"] = node.left, node.left + 1
            record["feature_idx"], record["gain"] = inner, node.branch.gain * node.cover
            record["missing_go_to_left"], record["num_threshold"] = split.missing_left, split.bound
            if split.members is None:
                edges = estimator._bin_mapper.bin_thresholds_[inner]
                record["bin_threshold"] = np.searchsorted(edges, split.bound)
            else:
                record["is_categorical"], record["bitset_idx"] = True, len(bitsets)
                bitsets.append(np.isin(np.arange(_BITS), [*split.members]))
        bits = np.array(bitsets, np.bool_).reshape(-1, _BITS)
        words = np.packbits(bits, axis=1, bitorder="little").view(np.uint32)
        # The encoder's codes are the bins' numbers too.
        return type(template)(records, words, words)


class HistGradientBoostingModel(MarginModel):
    kind = "hist_gradient_boosting"

    @classmethod
    def parameters_of(cls, estimator: Any) -> HistGradientBoostingTerms | None:
        if class_name(estimator) in _CLASSES and hasattr(estimator, "_predictors"):
            return HistGradientBoostingTerms(estimator)
        return None
