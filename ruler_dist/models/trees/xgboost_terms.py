"""XGBoost's JSON format. XGBoost holds every number as float32."""

import itertools
import json
from typing import Any

import numpy as np

from ruler_dist.backends.trees.forest import Branch, Forest, Node, Split, Tree
from ruler_dist.core.arrays import Doubles
from ruler_dist.models.margins.terms import Scale, UnreadableError
from ruler_dist.models.trees import booster_terms
from ruler_dist.models.trees.booster_terms import BoosterTerms, coded
from ruler_dist.models.trees.layout import in_rounds, numbered, share_of

_NO_PARENT = 2**31 - 1
# Objectives whose base_score is a probability, and those for which it is a logit already.
_PROBABILITIES = "binary:logistic", "reg:logistic"
_LOGITS = "binary:logitraw", "multi:softprob", "multi:softmax"
_LOGS = "count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"


class XGBoostTerms(BoosterTerms):
    """Cells that equal ``missing`` are missing, as are those that a sparse matrix leaves out."""

    suffixes = (".json", ".ubj")

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        learner = json.loads(content)["learner"]
        self.names = tuple(learner.get("feature_names", ())) or None
        self.objective = learner["objective"]["name"]
        self.scale = Scale("log" if self.objective in _LOGS else "amount")
        if self.objective in (*_PROBABILITIES, *_LOGITS):
            self.scale = Scale("logit")
        self._types = learner.get("feature_types", [])
        stored = enumerate(_model(learner).get("cats", {}).get("enc", ()))
        self.categories = {n: names for n, each in stored if (names := _categories(each))}

    @staticmethod
    def content_of(model: Any) -> bytes:
        """After early stopping an estimator predicts with the best rounds, and a Booster with all.

        A file is taken as the one or the other by what saved it.
        """
        is_estimator = hasattr(model, "get_booster")
        booster = (model.get_booster() if is_estimator else model).copy()
        best = booster.attr("best_iteration")
        booster.set_attr(best_iteration=None, best_score=None)
        content = bytes(booster.save_raw("json"))
        if best is None or not (is_estimator or booster.attr("scikit_learn")):
            return content
        return bytes(XGBoostTerms.booster(_first_rounds(content, int(best) + 1)).save_raw("json"))

    @staticmethod
    def booster(content: bytes) -> Any:
        import xgboost

        if not content:  # XGBoost would end the whole process.
            raise ValueError("it is empty")
        return xgboost.Booster(model_file=bytearray(content))

    def file(self, suffix: str) -> bytes:
        return bytes(self.booster(self.content).save_raw(suffix.removeprefix(".")))

    def predict(self, booster: Any, inputs: Any) -> Any:
        import xgboost
        from scipy.special import expit, softmax

        # These two objectives give no probabilities of themselves.
        is_raw = self.objective in ("binary:logitraw", "multi:softmax")
        results = booster.predict(
            xgboost.DMatrix(inputs, enable_categorical=True),
            output_margin=is_raw,
            validate_features=self.names is not None and hasattr(inputs, "columns"),
        )
        if not is_raw:
            return results
        return expit(results) if results.ndim == 1 else softmax(results, axis=1)

    def put_into(self, estimator: Any) -> None:
        booster = estimator.get_booster() if hasattr(estimator, "get_booster") else estimator
        had_stopped = booster.attr("best_iteration") is not None
        booster.load_model(bytearray(self.content))
        if had_stopped:
            booster.set_attr(best_iteration=booster.num_boosted_rounds() - 1)

    def matrix(self, inputs: Any) -> Doubles:
        if hasattr(inputs, "iloc"):
            matrix = coded(inputs, dict(self.categories))
        elif hasattr(inputs, "tocoo"):
            cells, matrix = inputs.tocoo(), np.full(inputs.shape, np.nan)
            matrix[cells.row, cells.col] = cells.data
        else:
            matrix = np.asarray(inputs, np.float64)
        narrow = matrix.astype(np.float32)
        narrow[narrow == np.float32(self.missing)] = np.nan
        return narrow.astype(np.float64)

    def _read(self) -> Forest:
        learner = json.loads(self.content)["learner"]
        model, settings = _model(learner), learner["learner_model_param"]
        if "trees" not in model:
            raise UnreadableError("it is XGBoost's linear booster")
        has_vectors = any(int(t["tree_param"]["size_leaf_vector"]) > 1 for t in model["trees"])
        if has_vectors or int(settings.get("num_target", 1)) > 1:
            raise UnreadableError("it has several targets, or several values in each leaf")
        base = np.array(json.loads(settings["base_score"]), np.float32).astype(np.float64)
        base = base * np.ones(max(1, int(settings["num_class"])))
        if self.objective in _PROBABILITIES:
            base = np.log(base / (1 - base))
        elif self.objective in _LOGS:
            base = np.log(base)
        factors = learner["gradient_booster"].get("weight_drop", itertools.repeat(1.0))
        trees = map(_tree, model["trees"], model["tree_info"], factors)
        return Forest(tuple(trees), base, np.float32)

    def _written(self, forest: Forest) -> bytes:
        document = json.loads(self.content)
        learner, trees = document["learner"], in_rounds(forest)
        model, outputs = _model(learner), len(forest.base)
        width = learner["learner_model_param"]["num_feature"]
        model["trees"] = [_described(tree, n, width) for n, tree in enumerate(trees)]
        model["tree_info"] = [tree.output for tree in trees]
        model["iteration_indptr"] = list(range(0, len(trees) + 1, outputs))
        model["gbtree_model_param"] |= {"num_trees": str(len(trees)), "num_parallel_tree": "1"}
        if "weight_drop" in learner["gradient_booster"]:
            learner["gradient_booster"]["weight_drop"] = [1.0] * len(trees)
        return json.dumps(document).encode()

    def _trained(self, matrix: Doubles, target: Doubles, weights: Doubles) -> Forest:
        import xgboost

        settings = {
            "grow_policy": "lossguide",
            "max_leaves": booster_terms.CORRECTION_LEAVES,
            "max_depth": 8,
            "eta": booster_terms.CORRECTION_RATE,
            "min_child_weight": booster_terms.LEAST_LEAF_ROWS,
            "max_cat_threshold": 512,
            "nthread": 1,
        }
        types = ["c" if each == "c" else "q" for each in self._types] or None
        rows = xgboost.DMatrix(
            matrix, target, weight=weights, feature_types=types, enable_categorical=True, nthread=1
        )
        trained = xgboost.train(settings, rows, booster_terms.CORRECTION_TREES)
        return XGBoostTerms(self.content_of(trained)).forest


def _model(learner: dict[str, Any]) -> dict[str, Any]:
    """DART holds its trees one level further down."""
    booster = learner["gradient_booster"]
    model: dict[str, Any] = booster.get("gbtree", booster)["model"]
    return model


def _first_rounds(content: bytes, rounds: int) -> bytes:
    """A ``Booster``'s own slice would forget the names of its categories."""
    document = json.loads(content)
    if "trees" not in (model := _model(document["learner"])):
        return content
    del model["iteration_indptr"][rounds + 1 :]
    count = model["iteration_indptr"][-1]
    del model["trees"][count:], model["tree_info"][count:]
    del document["learner"]["gradient_booster"].get("weight_drop", [])[count:]
    model["gbtree_model_param"]["num_trees"] = str(count)
    return json.dumps(document).encode()


def _categories(stored: dict[str, list[int]]) -> tuple[Any, ...]:
    """None for text beyond ASCII, which XGBoost cuts at the wrong bytes."""
    if "offsets" not in stored:
        return tuple(stored["values"])
    if not all(0 <= each < 128 for each in stored["values"]):
        return ()
    text = bytes(stored["values"]).decode()
    return tuple(text[start:stop] for start, stop in itertools.pairwise(stored["offsets"]))


def _tree(fields: dict[str, Any], output: int, factor: float) -> Tree:
    conditions = np.array(fields["split_conditions"], np.float32)
    # XGBoost goes left below a condition, which is at most the float32 before it.
    bounds = np.nextafter(conditions, np.float32(-np.inf)).tolist()
    values = (conditions.astype(np.float64) * factor).tolist()
    lefts, rights, covers = fields["left_children"], fields["right_children"], fields["sum_hessian"]
    places = (fields[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
    members = {
        node: frozenset(fields["categories"][start : start + size])
        for node, start, size in zip(*places, strict=True)
    }

    def branch(node: int) -> Branch:
        left, right = lefts[node], rights[node]
        if left < 0:
            return float(values[node])
        column, missing_left = fields["split_indices"][node], bool(fields["default_left"][node])
        split = Split(column, bounds[node], missing_left=missing_left)
        if node in members:  # In XGBoost's files the members go right.
            split = Split(column, members=members[node], missing_left=not missing_left)
            left, right = right, left
        gain = fields["loss_changes"][node] / (covers[node] or 1)
        return Node(split, branch(left), branch(right), share_of(covers[left], covers[right]), gain)

    return Tree(branch(0), output, covers[0] or 1)


def _described(tree: Tree, number: int, width: str) -> dict[str, Any]:
    nodes = numbered(tree, members_go_right=True)
    splits = {n: node.branch.split for n, node in enumerate(nodes) if isinstance(node.branch, Node)}
    members = {n: sorted(each.members) for n, each in splits.items() if each.members is not None}
    columns, missing_left = [0] * len(nodes), [0] * len(nodes)
    conditions = [node.mean for node in nodes]
    for place, split in splits.items():
        columns[place] = split.column
        missing_left[place] = int(split.missing_left != (place in members))
        conditions[place] = float(np.nextafter(np.float32(split.bound), np.float32(np.inf)))
    sizes = [len(each) for each in members.values()]
    return {
        "id": number,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": width,
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
        "parents": [_NO_PARENT, *(node.parent for node in nodes[1:])],
        "left_children": [node.left for node in nodes],
        "right_children": [-1 if node.left < 0 else node.left + 1 for node in nodes],
        "split_indices": columns,
        "split_conditions": conditions,
        "split_type": [int(n in members) for n in range(len(nodes))],
        "default_left": missing_left,
        "categories": [code for each in members.values() for code in each],
        "categories_nodes": list(members),
        "categories_segments": [0, *itertools.accumulate(sizes)][:-1],
        "categories_sizes": sizes,
        "base_weights": [node.mean for node in nodes],
        "sum_hessian": [float(node.cover) for node in nodes],
        "loss_changes": [getattr(node.branch, "gain", 0.0) * node.cover for node in nodes],
    }
