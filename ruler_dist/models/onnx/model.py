"""An ONNX file, which is only called."""

import hashlib
from dataclasses import replace
from typing import Any

import msgspec

from ruler_dist.config.schema import Config
from ruler_dist.core.storage import Location
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import Binding, Given
from ruler_dist.models.functions.answering import Answering
from ruler_dist.models.functions.blackbox import BlackBoxModel


class OnnxModel(Answering):
    kind = "onnx"
    suffix = ".onnx"
    has_file = True

    @classmethod
    def open(cls, given: Given) -> "OnnxModel | None":
        source = given.source
        if isinstance(source, str) and Location(source).suffix == ".onnx":
            from ruler_dist.models.onnx.files import open_onnx

            source = open_onnx(Location(source))
        if not isinstance(source, BlackBoxModel):
            return None
        if source.file is not None and _is_exported_module(source.file):
            # The run's config may still say how to call the module. The file says that itself.
            settings = msgspec.structs.replace(given.config.model, inputs=None)
            given = replace(given, config=msgspec.structs.replace(given.config, model=settings))
        model = cls(source, given)
        if source.reads_columns and source.file is not None:
            model.categories = _input_categories(source.file)
        return model

    def obstacle(self, variants: Variants) -> str | None:
        return "an ONNX file is only called"

    def file(self, spec: ModelSpec, state: State) -> bytes:
        assert self.box.file is not None
        return self.box.file

    @classmethod
    def is_intact(cls, content: bytes, state: State) -> bool:
        return bool([*hashlib.sha256(content).digest()] == state["checksum"].tolist())

    def native(self, config: Config, template: Any) -> Any:
        return self.box

    def _is_classifier(self, binding: Binding) -> bool:
        config = binding.config
        named = self.box.classes or config.model.threshold or config.data.classes
        return bool(named or binding.labels())


def _is_exported_module(content: bytes) -> bool:
    """Whether ``export`` has recorded which features each of the file's inputs takes."""
    import onnx

    from ruler_dist.models.onnx.layout import Notes

    return bool(Notes.of(onnx.load_from_string(content)).columns)


def _input_categories(content: bytes) -> dict[str, tuple[Any, ...]]:
    """Those of each input's encoder. An input of text that has none gets "", to show its type."""
    import onnx

    from ruler_dist.models.onnx.layout import categories_of

    graph, text = onnx.load_from_string(content).graph, onnx.TensorProto.STRING
    texts = {each.name: ("",) for each in graph.input if each.type.tensor_type.elem_type == text}
    return texts | categories_of(graph)
