"""Running the user's own code, which may raise anything."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ruler_dist.config.files import names_an_import
from ruler_dist.core.errors import InputError, suggest
from ruler_dist.core.storage import Location


@contextmanager
def blamed(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
        raise InputError("bad_model", f"{what}. {cause}") from error


@contextmanager
def looking_up(reference: str) -> Iterator[Any]:
    """What ``FILE.py:NAME`` or ``package.module:NAME`` names. It may import meanwhile."""
    location, _, name = reference.rpartition(":")
    if not (names_an_import(reference) or location.endswith(".py")):
        raise InputError(
            "bad_model",
            f"Cannot use {reference}. Give FILE.py:NAME or package.module:NAME.",
        )
    # As under `python FILE.py` or `python -m`, the code finds its neighbours.
    folder = Path(location).parent if location.endswith(".py") else Path.cwd()
    with blamed(f"{reference} failed"), ExitStack() as stack:
        sys.path.insert(0, str(folder))
        stack.callback(sys.path.remove, str(folder))
        code = (
            _run_file(Path(location))
            if location.endswith(".py")
            else importlib.import_module(location)
        )
        if not hasattr(code, name):
            names = [each for each in vars(code) if not each.startswith("_")]
            raise InputError("bad_model", f"{location} defines no {name!r}. {suggest(name, names)}")
        yield getattr(code, name)


def _run_file(path: Path) -> object:
    Location(path).existing("model")
    spec = importlib.util.spec_from_file_location(f"_user_model_{path.stem}", path)
    assert spec is not None
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Python's cached bytecode would hide an edit of the same length within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(code))
    return code
