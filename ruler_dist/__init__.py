"""Find and repair individual discrimination in models.

The supported interface is the names in ``__all__``, the ``ruler-dist`` command and the files that
it writes. The modules below this one are internal.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from ruler_dist.core.errors import InputError, RulerError, RunError
from ruler_dist.core.progress import Progress
from ruler_dist.core.version import VERSION
from ruler_dist.runs.moved_modules import MovedModules

if TYPE_CHECKING:
    from ruler_dist.api import (
        Measurement,
        Report,
        Run,
        alternatives,
        estimate,
        generate,
        load_run,
        repair,
    )

sys.meta_path.append(MovedModules())

__version__ = VERSION
__all__ = [
    "InputError",
    "Measurement",
    "Progress",
    "Report",
    "RulerError",
    "Run",
    "RunError",
    "__version__",
    "alternatives",
    "estimate",
    "generate",
    "load_run",
    "repair",
]


def __getattr__(name: str) -> object:
    """The functions are imported on first use, which keeps the command's ``--help`` quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("ruler_dist.api"), name)


def __dir__() -> list[str]:
    return __all__
