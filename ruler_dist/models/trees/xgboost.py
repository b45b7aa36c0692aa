"""XGBoost's JSON format. XGBoost holds every number as float32."""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.core.spelling import spell
from ruler_dist.engines.trees.forest import Branch, Forest, Node, Split, Tree, descend
from ruler_dist.models.functions.outputs import refuse_targets
from ruler_dist.models.margins.parameters import UnreadableError
from ruler_dist.models.margins.terms import MarginLink
from ruler_dist.models.stated import unstated_categories
from ruler_dist.models.trees.booster_terms import BoosterTerms, Categories, coded
from ruler_dist.models.trees.boosters import BoosterModel
from ruler_dist.models.trees.layout import in_rounds, numbered, share_of
from ruler_dist.models.trees.orderings import shown_direction

_NO_PARENT = 2**31 - 1
# Objectives whose base_score is a probability, and those for which it is a logit already.
_PROBABILITIES = "binary:logistic", "reg:logistic"
_LOGITS = "binary:logitraw", "multi:softprob", "multi:softmax"
_LOGS = "count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"
# A tree that is grown on a sample of the rows may find so large a step at its root by chance.
_SAMPLING_STEP = 0.05
# Late trees fit noise, so without a constraint so many steps would hardly all go one way.
_LEAST_STEPS = 30


class XGBoostTerms(BoosterTerms):
    """Cells that equal ``missing`` are missing, as are those that a sparse matrix leaves out."""

    suffixes = (".json", ".ubj")
    offset_replaces_base = True
    _stated_monotone: dict[int, int] | None = None
    _stated_interactions: list[list[int]] | None = None

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        learner = json.loads(content)["learner"]
        self.names = tuple(learner.get("feature_names", ())) or None
        self.objective = learner["objective"]["name"]
        self.scale = MarginLink("log" if self.objective in _LOGS else "amount")
        if self.objective in (*_PROBABILITIES, *_LOGITS):
            self.scale = MarginLink("logit")
        if (targets := int(learner["learner_model_param"].get("num_target", 1))) > 1:
            refuse_targets(targets)
        self._types = learner.get("feature_types", [])
        stored = enumerate(_model(learner).get("cats", {}).get("enc", ()))
        self.categories = {n: names for n, each in stored if (names := _categories(each))}

    @classmethod
    def of(cls, model: Any) -> Self:
        """With the constraints of its training, if it has not been through a file since."""
        terms = super().of(model)
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        settings = json.loads(booster.save_config())["learner"]["gradient_booster"]
        training = settings.get("gbtree", settings).get("tree_train_param", {})
        if signs := re.findall(r"-?\d+", training.get("monotone_constraints", "")):
            terms._stated_monotone = {n: int(sign) for n, sign in enumerate(signs) if int(sign)}
        terms._stated_interactions = json.loads(training.get("interaction_constraints") or "null")
        return terms

    @staticmethod
    def content_of(model: Any) -> bytes:
        """After early stopping an estimator uses the best rounds, and a Booster all of them."""
        if hasattr(model, "get_booster"):
            return _content(model.get_booster(), to_best_round=True)
        return _content(model, to_best_round=False)

    @classmethod
    def opened(cls, content: bytes) -> Any:
        if content and b"gradient_booster" not in content:
            raise ValueError(
                "it is not XGBoost's. Give CatBoost's model as a .cbm file, and another "
                "library's estimator in a .joblib file"
            )
        booster = cls.booster(content)
        if booster.attr("scikit_learn") and booster.attr("best_iteration"):
            return cls.booster(_content(booster, to_best_round=True))
        return booster

    @staticmethod
    def booster(content: bytes) -> Any:
        import xgboost

        if not content:  # XGBoost would end the whole process.
            raise ValueError("it is empty")
        return xgboost.Booster(model_file=bytearray(content))

    def file(self, suffix: str) -> bytes:
        return bytes(self.booster(self.content).save_raw(suffix.removeprefix(".")))

    def lacks_categories(self, stated: Categories) -> bool:
        known = self.categories | stated
        return any(kind == "c" and n not in known for n, kind in enumerate(self._types))

    def categories_in(self, columns: Mapping[int, Any], *, is_file: bool) -> Categories:
        """Before 3.1 XGBoost kept no names of categories, and it still garbles some."""
        assert self.names is not None
        found = {}
        for index, cells in columns.items():
            if index in self.categories or self._types[index : index + 1] != ["c"]:
                continue
            if hasattr(cells, "cat"):
                found[index] = tuple(cells.cat.categories.tolist())
            elif is_file and not _are_codes(cells):
                raise unstated_categories(self.names[index], "its file holds only their codes")
        return found

    def may_have_offset(self) -> bool:
        """Without an offset, the base margin fits all rows, so the first root has no step left."""
        trees = _model(json.loads(self.content)["learner"]).get("trees")
        if self.scale.name != "log" or not trees:
            return False
        return bool(abs(trees[0]["base_weights"][0]) > _SAMPLING_STEP)

    def raw_outputs(self) -> str | None:
        return {"binary:logitraw": "logits", "multi:softmax": "prediction"}.get(self.objective)

    def predict(self, booster: Any, inputs: Any, *, margins: bool = False) -> Any:
        import xgboost

        offsets = np.zeros(inputs.shape[0]) if self.has_offset else None
        return booster.predict(
            xgboost.DMatrix(
                inputs, base_margin=offsets, missing=self.missing, enable_categorical=True
            ),
            output_margin=margins,
            validate_features=self.names is not None and hasattr(inputs, "columns"),
        )

    def scores(self, booster: Any, inputs: Any) -> Any:
        from scipy.special import expit, softmax

        if self.raw_outputs() is None:
            return self.predict(booster, inputs)
        margins = self.predict(booster, inputs, margins=True)
        return expit(margins) if margins.ndim == 1 else softmax(margins, axis=1)

    def put_into(self, estimator: Any) -> None:
        booster = estimator.get_booster() if hasattr(estimator, "get_booster") else estimator
        best_score = booster.attr("best_score")
        had_stopped = booster.attr("best_iteration") is not None
        booster.load_model(bytearray(self.content))
        if had_stopped:
            last = booster.num_boosted_rounds() - 1
            booster.set_attr(best_iteration=last, best_score=best_score)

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
        if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model["trees"]):
            raise UnreadableError("it has several values in each leaf")
        base = np.array(json.loads(settings["base_score"]), np.float32).astype(np.float64)
        base = base * np.ones(max(1, int(settings["num_class"])))
        if self.objective in _PROBABILITIES:
            base = np.log(base / (1 - base))
        elif self.objective in _LOGS:
            base = np.zeros_like(base) if self.has_offset else np.log(base)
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

    def monotone(self) -> dict[int, int]:
        """A file states none. So without any, a column counts if all its trees show one."""
        if self._stated_monotone is not None:
            return self._stated_monotone
        roots = [tree.root for tree in self.forest.trees]
        splits = (each.split for root in roots for each in descend(root) if isinstance(each, Node))
        columns = sorted({split.column for split in splits if split.members is None})
        shown = {column: shown_direction(roots, column, _LEAST_STEPS) for column in columns}
        return {column: sign for column, sign in shown.items() if sign}

    def interactions(self) -> list[list[int]] | None:
        return self._stated_interactions


def _content(booster: Any, *, to_best_round: bool) -> bytes:
    """A Booster's file. It names no best round, so whatever loads it uses all of its trees."""
    booster = booster.copy()
    best = booster.attr("best_iteration")
    booster.set_attr(best_iteration=None, best_score=None)
    content = bytes(booster.save_raw("json"))
    if best is None or not to_best_round:
        return content
    return bytes(XGBoostTerms.booster(_first_rounds(content, int(best) + 1)).save_raw("json"))


def _are_codes(cells: Any) -> bool:
    """Whether a column holds 0, 1, 2 and so on, which are the same as values and as codes."""
    seen = {spell(each) for each in cells.dropna().unique().tolist()}
    return seen == {str(code) for code in range(len(seen))}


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
    indices = (fields[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
    members = {
        node: frozenset(fields["categories"][start : start + size])
        for node, start, size in zip(*indices, strict=True)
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
    for index, split in splits.items():
        columns[index] = split.column
        missing_left[index] = int(split.missing_left != (index in members))
        conditions[index] = float(np.nextafter(np.float32(split.bound), np.float32(np.inf)))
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


class XGBoostModel(BoosterModel):
    kind = "xgboost"
    suffix = ".json"
    reader = XGBoostTerms
    library_classes = (
        "Booster",
        "XGBClassifier",
        "XGBRegressor",
        "XGBRFClassifier",
        "XGBRFRegressor",
    )
