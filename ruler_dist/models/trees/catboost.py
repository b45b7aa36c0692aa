"""CatBoost: its estimators, and its ``.cbm`` files."""

import functools
import io
import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.user_code import blamed
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.engines.trees.forest import Branch, Node, Split
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.adjusting.designs import LeafDesign
from ruler_dist.models.base import PICKLES, Binding, Export, Exported, Given, Served
from ruler_dist.models.margins import shell
from ruler_dist.models.margins.called import CalledModel
from ruler_dist.models.margins.parameters import Adjustable, Directions
from ruler_dist.models.trees.leaf_values import LeafValues
from ruler_dist.models.trees.orderings import monotone_bounds

_CLASSES = "catboost.CatBoostClassifier", "catboost.CatBoostRegressor"
_CLASSIFYING = "Logloss", "CrossEntropy", "MultiClass", "Focal"
_SUFFIX = ".cbm"


class CatBoostLeaves(LeafValues):
    """``values`` has each tree's leaves in turn, and within a leaf each output."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self._sizes = estimator.get_tree_leaf_counts().tolist()
        self.values = estimator.get_leaf_values()
        others = {
            *estimator.get_cat_feature_indices(),
            *estimator.get_text_feature_indices(),
            *estimator.get_embedding_feature_indices(),
        }
        #: The columns that hold numbers, by which CatBoost counts in its constraints and splits.
        self._numbers = [n for n in range(len(estimator.feature_names_)) if n not in others]

    def monotone(self) -> dict[int, int]:
        stated = self._estimator.get_all_params().get("monotone_constraints") or {}
        return {self._numbers[int(index)]: sign for index, sign in stated.items() if sign}

    def matrix(self, inputs: Any) -> Doubles:
        """Its categories and texts are left as missing."""
        import pandas as pd

        frame = pd.DataFrame(inputs.toarray() if hasattr(inputs, "toarray") else inputs)
        matrix = np.full(frame.shape, np.nan)
        matrix[:, self._numbers] = frame.iloc[:, self._numbers].to_numpy(
            np.float32, na_value=np.nan
        )
        return matrix

    def put_into(self, estimator: Any) -> None:
        # A copy reads its trees in place from a buffer, and refuses new values.
        estimator.load_model(stream=io.BytesIO(_saved(estimator, "cbm")))
        estimator.set_leaf_values(self.values.copy())

    def adjustable(
        self, batches: Iterable[Any], output: int, monotone: Sequence[Directions]
    ) -> Adjustable:
        leaves = np.vstack([*map(self._estimator.calc_leaf_indexes, batches)])
        design = LeafDesign(leaves.T, self._sizes)
        scale = self._estimator.get_scale_and_bias()[0]
        own = slice(output, None, len(self.values) // sum(self._sizes))

        def changed(change: Doubles) -> CatBoostLeaves:
            values = self.values.copy()
            values[own] += change / scale
            return self._with(values)

        return Adjustable(design, self._bounds(scale * self.values[own], monotone), changed)

    def _bounds(self, values: Doubles, monotone: Sequence[Directions]) -> Bounds:
        if not monotone:
            return Bounds.none(len(values))
        described = json.loads(_saved(self._estimator, "json"))
        if "oblivious_trees" not in described:
            # Only symmetric trees can be fitted under constraints, and only those are read.
            return Bounds(np.zeros(len(values)), np.zeros(len(values)))
        roots = [self._symmetric(tree["splits"] or []) for tree in described["oblivious_trees"]]
        return monotone_bounds(roots, values, monotone)

    def _symmetric(self, splits: list[dict[str, Any]]) -> Branch:
        """A tree with CatBoost's order of leaves, in which the last split is the highest bit."""
        branch: Branch = 0.0
        for depth, described in enumerate(splits):
            # Any other split counts as one on a column of its own, which may go either way.
            split = Split(-1 - depth)
            if described["split_type"] == "FloatFeature":
                column = self._numbers[described["float_feature_index"]]
                split = Split(column, described["border"], missing_left=True)
            branch = Node(split, branch, branch)
        return branch


class CatBoostModel(CalledModel):
    kind = "catboost"
    noun = "CatBoost's trees"
    suffix = _SUFFIX
    has_estimators = True

    @classmethod
    def open(cls, given: Given) -> Self | None:
        source = given.source
        if isinstance(source, str) and Location(source).suffix == _SUFFIX:
            content = Location(source).existing("model").read()
            with blamed(f"Cannot load {source} with catboost"):
                given = replace(given, source=_loaded(content))
        return super().open(given)

    @classmethod
    def parameters_of(cls, estimator: Any) -> CatBoostLeaves | None:
        if shell.class_name(estimator) in _CLASSES and estimator.is_fitted():
            return CatBoostLeaves(estimator)
        return None

    def bind(self, binding: Binding) -> Self:
        """A run keeps the library's file, if that alone decides as the model does."""
        bound = super().bind(binding)
        if self.shell.steps or self.shell.cut:
            return bound.replaced(suffix=None)
        return bound.replaced(has_file=True)

    def file(self, spec: ModelSpec, state: State) -> bytes:
        estimator = self.shell.estimator.copy()
        self.terms.loaded(state).put_into(estimator)
        return _saved(estimator, "cbm")

    @classmethod
    def is_intact(cls, content: bytes, state: State) -> bool:
        from catboost import CatBoostError

        try:
            return np.array_equal(
                CatBoostLeaves(_loaded(content)).state()["leaves"], state["leaves"]
            )
        except CatBoostError:
            return False

    def export(self, spec: ModelSpec, request: Export) -> Exported:
        exported = super().export(spec, request)
        if f".{request.format}" in PICKLES:
            return exported
        return exported._replace(serve=functools.partial(self._serve_file, exported.content))

    def _serve_file(self, content: bytes, inputs: Any, description: Mapping[str, Any]) -> Served:
        for step in self.shell.steps:
            inputs = step.transform(inputs)
        estimator = _loaded(content)
        predict = getattr(estimator, "predict_proba", estimator.predict)
        return {description["outputs"]: predict(inputs)}

    def _exported(self, request: Export) -> bytes:
        if f".{request.format}" in PICKLES:
            return super()._exported(request)
        if f".{request.format}" != _SUFFIX:
            raise InputError("usage", f"This model exports as {_SUFFIX}, .joblib or .pkl.")
        if self.shell.steps:
            request.note("The file holds the pipeline's last step alone.")
        return _saved(shell.opened(self.source).estimator, "cbm")


def _loaded(content: bytes) -> Any:
    """An estimator of the class that the file's loss calls for."""
    import catboost

    loss = catboost.CatBoost().load_model(blob=content).get_all_params().get("loss_function", "")
    is_classifier = loss.startswith(_CLASSIFYING)
    estimator = catboost.CatBoostClassifier() if is_classifier else catboost.CatBoostRegressor()
    return estimator.load_model(blob=content)


def _saved(estimator: Any, file_format: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        estimator.save_model(file := str(Path(folder, "model")), format=file_format)
        return Path(file).read_bytes()
