"""Sending the user's own code to workers, which cannot import it."""

import pickle
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ruler_dist.core.errors import InputError


class WithCode:
    """Arrives as the value that it wraps, with the classes and functions from the user's files."""

    def __init__(self, value: object) -> None:
        import ray.cloudpickle

        pickler: Any = ray.cloudpickle
        already = pickler.cloudpickle.list_registry_pickle_by_value()
        local = [module for module in _users_modules() if module.__name__ not in already]
        for module in local:
            pickler.register_pickle_by_value(module)
        try:
            self._pickled: bytes = pickler.dumps(value)
        except Exception as error:  # The user's objects may raise anything.
            raise InputError(
                "bad_model", f"The model cannot be sent to workers. Use --workers 0. {error}"
            ) from error
        finally:
            for module in local:
                pickler.unregister_pickle_by_value(module)

    def __reduce__(self) -> tuple[object, ...]:
        return pickle.loads, (self._pickled,)


def _users_modules() -> list[Any]:
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and file.endswith(".py")
        and Path(file).is_absolute()
        and not file.startswith(installed)
        and not {"site-packages", "dist-packages"} & {*Path(file).parts}
        and name.partition(".")[0] != "ruler_dist"
        and name == module.__name__
    ]
