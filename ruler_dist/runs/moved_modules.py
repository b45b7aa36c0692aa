"""The modules that earlier releases' pickles name, and where their classes lie today.

A pickle names each class by its module. So moving a class that ``Run.model`` may hold takes a line
in this table.
"""

import importlib
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "ruler_dist.api.estimator": "ruler_dist.runs.estimator",
    "ruler_dist.models.blackbox": "ruler_dist.models.functions.blackbox",
    "ruler_dist.models.onnx_files": "ruler_dist.models.onnx.files",
    "ruler_dist.networks.modules": "ruler_dist.engines.networks.torch.modules",
    "ruler_dist.networks.signature": "ruler_dist.engines.networks.torch.signature",
    "ruler_dist.neutral.correction": "ruler_dist.domain.correction",
    "ruler_dist.neutral.score": "ruler_dist.models.wrapper.score",
    "ruler_dist.neutral.torch_module": "ruler_dist.models.wrapper.torch_module",
}
_REMOVED_PACKAGES = ("ruler_dist.networks", "ruler_dist.neutral")


class MovedModules(Loader):
    """A finder and loader for ``sys.meta_path``, which gives today's module for an old name."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in MOVED and name not in _REMOVED_PACKAGES:
            return None
        return ModuleSpec(name, self, is_package=name in _REMOVED_PACKAGES)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
