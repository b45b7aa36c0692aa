"""LightGBM's text format."""

import functools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.engines.trees.forest import Branch, Forest, Node, Split, Tree
from ruler_dist.models.margins.parameters import UnreadableError
from ruler_dist.models.margins.terms import MarginLink
from ruler_dist.models.trees.booster_terms import BoosterTerms, Categories, coded
from ruler_dist.models.trees.boosters import BoosterModel
from ruler_dist.models.trees.layout import in_rounds, numbered, share_of
from ruler_dist.models.trees.lightgbm_categories import columns_of_lists

_END = "end of trees"
# The bits of a split's decision_type. The last two say what is missing: nothing, zero or NaN.
_IS_CATEGORY = 1
_DEFAULT_LEFT = 2
_ZERO_MISSING = 4
_NAN_MISSING = 8
# LightGBM reads anything smaller as zero.
_LEAST = float(np.float32(1e-35))
_LOGITS = "binary", "multiclass", "multiclassova", "cross_entropy"
_LOGS = "poisson", "gamma", "tweedie"


class LightGBMTerms(BoosterTerms):
    suffixes = (".txt",)

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        header, _, footer = _parts(content)
        fields = _fields(header)
        names = tuple(fields["feature_names"].split(" "))
        is_unnamed = all(re.fullmatch(r"Column_\d+", name) for name in names)
        self.names = None if is_unnamed else names
        objective, *options = fields.get("objective", "custom").split(" ")
        self.scale = MarginLink("log" if objective in _LOGS else "amount")
        if objective in _LOGITS:
            sigmoids = [each.partition(":")[2] for each in options if each.startswith("sigmoid:")]
            self.scale = MarginLink("logit", float(sigmoids[0]) if sigmoids else 1)
        if objective == "multiclassova":
            self.scale = self.scale._replace(name="one_vs_rest")
        if "sqrt" in options:
            self.scale = MarginLink("sqrt")
        self._ranges = fields["feature_infos"].split(" ")
        self._categorical = [
            n for n, each in enumerate(self._ranges) if each[0] != "[" and each != "none"
        ]
        self._lists = json.loads(footer.partition("\npandas_categorical:")[2] or "null") or []
        # The lists do not name their columns. As a rule they are those that were split as
        # categories, which ``categories_in`` checks against the rows.
        stated = re.search(r"\[categorical_feature: ([\d,]+)\]", footer)
        columns = sorted(map(int, stated[1].split(","))) if stated else self._categorical
        self.categories = {}
        if len(columns) == len(self._lists):
            self.categories = dict(zip(columns, map(tuple, self._lists), strict=True))

    def lacks_categories(self, stated: Categories) -> bool:
        return len(stated) != len(self._lists)

    def categories_in(self, columns: Mapping[int, Any], *, is_file: bool) -> Categories:
        assert self.names is not None
        usual = self.categories.keys() or self._categorical
        found = columns_of_lists(self._lists, self._ranges, usual, columns, self.names)
        categories = dict(zip(found, map(tuple, self._lists), strict=False))
        return {} if categories == self.categories else categories

    def with_categories(self, categories: Categories) -> Categories:
        """Where they are as many as the file's lists, they are those lists."""
        return self.categories | categories if self.lacks_categories(categories) else categories

    @staticmethod
    def content_of(model: Any) -> bytes:
        return str(getattr(model, "booster_", model).model_to_string()).encode()

    @staticmethod
    def booster(content: bytes) -> Any:
        import lightgbm

        # LightGBM ends the whole process on a file that stops among its trees.
        if _END.encode() not in content:
            raise ValueError("it is not a whole model of LightGBM's")
        return lightgbm.Booster(model_str=content.decode())

    def predict(self, booster: Any, inputs: Any) -> Any:
        return booster.predict(inputs)

    def put_into(self, estimator: Any) -> None:
        booster = getattr(estimator, "booster_", estimator)
        booster.model_from_string(self.content.decode())
        if booster.best_iteration > 0:
            booster.best_iteration = booster.current_iteration()
            if booster is not estimator:
                estimator._best_iteration = booster.best_iteration

    def matrix(self, inputs: Any) -> Doubles:
        if hasattr(inputs, "iloc"):
            columns = [n for n, dtype in enumerate(inputs.dtypes) if hasattr(dtype, "categories")]
            matrix = coded(inputs, dict(zip(columns, self._lists, strict=False)))
        else:
            array = inputs.toarray() if hasattr(inputs, "toarray") else np.asarray(inputs)
            matrix = (array.astype(np.float32) if array.dtype.kind in "iu" else array).astype(float)
        matrix[abs(matrix) <= _LEAST] = 0
        return matrix

    def _read(self) -> Forest:
        header, texts, _ = _parts(self.content)
        outputs = int(_fields(header)["num_tree_per_iteration"])
        # A random forest gives the mean of its rounds.
        factor = outputs / len(texts) if "average_output" in header.split("\n") else 1
        trees = [_tree(_fields(text), n % outputs, factor) for n, text in enumerate(texts)]
        return Forest(tuple(trees), np.zeros(outputs), np.float64)

    def _written(self, forest: Forest) -> bytes:
        header, _, footer = _parts(self.content)
        outdated = "tree_sizes=", "average_output"
        kept = "\n".join(line for line in header.split("\n") if not line.startswith(outdated))
        trees = (f"\nTree={n}\n{_text(tree)}\n\n" for n, tree in enumerate(in_rounds(forest)))
        return f"{kept}{''.join(trees)}\n{_END}{footer}".encode()

    def monotone(self) -> dict[int, int]:
        signs = _fields(_parts(self.content)[0]).get("monotone_constraints", "").split()
        return {column: int(sign) for column, sign in enumerate(signs) if int(sign)}

    def interactions(self) -> list[list[int]] | None:
        stated = re.search(r"\[interaction_constraints: (.+)\]\n", _parts(self.content)[2])
        return json.loads(f"[{stated[1]}]") if stated else None


def _parts(content: bytes) -> tuple[str, list[str], str]:
    """The header, the text of each tree, and all that follows."""
    body, _, footer = content.decode().partition(f"\n{_END}")
    header, *trees = re.split(r"\nTree=\d+\n", body)
    return header, trees, footer


def _fields(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def _tree(fields: dict[str, str], output: int, factor: float) -> Tree:
    if fields.get("is_linear") == "1":
        raise UnreadableError("its leaves are linear models")

    def numbers(key: str, kind: type = int) -> list[Any]:
        return [*map(kind, fields.get(key, "").split())]

    values = [each * factor for each in numbers("leaf_value", float)]
    if len(values) == 1:
        return Tree(values[0], output, 1)
    columns, bounds = numbers("split_feature"), numbers("threshold", float)
    kinds, gains = numbers("decision_type"), numbers("split_gain", float)
    lefts, rights = numbers("left_child"), numbers("right_child")
    starts, words = numbers("cat_boundaries"), tuple(numbers("cat_threshold"))
    # A leaf's number is negative, and so counts from the end.
    counts = numbers("internal_count") + numbers("leaf_count")[::-1]

    def split(node: int) -> Split:
        column, bound, kind = columns[node], bounds[node], kinds[node]
        if kind & _IS_CATEGORY:
            own = words[starts[int(bound)] : starts[int(bound) + 1]]
            return Split(column, members=_members(own))
        if kind & (_ZERO_MISSING | _NAN_MISSING):
            return Split(
                column, bound, None, bool(kind & _DEFAULT_LEFT), bool(kind & _ZERO_MISSING)
            )
        return Split(column, bound, missing_left=bound >= 0)  # NaN is read as zero.

    def branch(node: int) -> Branch:
        if node < 0:
            return float(values[~node])
        left, right = lefts[node], rights[node]
        share, gain = share_of(counts[left], counts[right]), gains[node] / max(1, counts[node])
        return Node(split(node), branch(left), branch(right), share, gain)

    return Tree(branch(0), output, max(1, counts[0]), factor * float(fields.get("shrinkage", 1)))


@functools.lru_cache(4096)
def _members(words: tuple[int, ...]) -> frozenset[int]:
    """The codes whose bits are set. Many splits have the same ones."""
    bits = np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little")
    return frozenset(np.flatnonzero(bits).tolist())


def _text(tree: Tree) -> str:
    nodes = numbered(tree)
    inner = [(node, node.branch) for node in nodes if isinstance(node.branch, Node)]
    leaves = [node for node in nodes if node.left < 0]
    # Splits are numbered from 0 up, and leaves from -1 down.
    is_leaf = np.array([node.left < 0 for node in nodes])
    numbers = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1).tolist()
    # SHAP needs whole counts that add up, and at least one row in each leaf.
    counts = [max(1, round(node.cover)) for node in nodes]
    for index, node in reversed(list(enumerate(nodes))):
        if node.left >= 0:
            counts[index] = counts[node.left] + counts[node.left + 1]
    bounds: list[float] = []
    starts, words = [0], []
    for _, branch in inner:
        if (members := branch.split.members) is None:
            bounds.append(branch.split.bound)
            continue
        bits = np.zeros(32 * (max(members, default=0) // 32 + 1), np.uint8)
        bits[[*members]] = 1
        bounds.append(len(starts) - 1)
        words += np.packbits(bits, bitorder="little").view("<u4").tolist()
        starts.append(len(words))
    fields: dict[str, Iterable[float]] = {
        "num_leaves": [len(leaves)],
        "num_cat": [len(starts) - 1],
        "split_feature": (branch.split.column for _, branch in inner),
        "split_gain": (branch.gain * node.cover for node, branch in inner),
        "threshold": bounds,
        "decision_type": (_decision_type(branch.split) for _, branch in inner),
        "left_child": (numbers[node.left] for node, _ in inner),
        "right_child": (numbers[node.left + 1] for node, _ in inner),
        "leaf_value": (node.mean for node in leaves),
        "leaf_weight": (node.cover for node in leaves),
        "leaf_count": np.compress(is_leaf, counts).tolist(),
        "internal_value": (node.mean for node, _ in inner),
        "internal_weight": (node.cover for node, _ in inner),
        "internal_count": np.compress(~is_leaf, counts).tolist(),
        **({"cat_boundaries": starts, "cat_threshold": words} if words else {}),
        "is_linear": [0],
        "shrinkage": [tree.learning_rate],
    }
    return "\n".join(f"{key}={' '.join(map(str, each))}" for key, each in fields.items())


def _decision_type(split: Split) -> int:
    if split.members is not None:
        return _IS_CATEGORY | _NAN_MISSING
    missing = _ZERO_MISSING if split.zero_is_missing else _NAN_MISSING
    return missing | (_DEFAULT_LEFT if split.missing_left else 0)


class LightGBMModel(BoosterModel):
    kind = "lightgbm"
    suffix = ".txt"
    reader = LightGBMTerms
    library_classes = "Booster", "LGBMClassifier", "LGBMRegressor"
