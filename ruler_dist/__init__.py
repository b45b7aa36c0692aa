"""Find and repair individual discrimination in models.

The supported interface is the names in ``__all__``, the ``ruler-dist`` command and the files that
it writes. The modules below this one are internal.
"""

import importlib
from typing import TYPE_CHECKING

from ruler_dist.core.errors import InputError, RulerError, RunError
from ruler_dist.core.progress import Progress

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

__version__ = "0.3.0"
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
