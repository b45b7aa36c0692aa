"""Reading and writing a config's TOML file."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from ruler_dist.config.images import image_of
from ruler_dist.config.parsing import parse_config
from ruler_dist.config.schema import FORMAT, ROW, Config
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.storage import Location, is_uri, without_keys

_PATH_KEYS = (
    "data.train",
    "data.validation",
    "data.test",
    "model.weights",
    "model.model",
    "model.prepare",
)
_IMPORTABLE = re.compile(r"[\w.]+(?<!\.py):\w+")


def load_config(
    path: Location | Path | str | None,
    overrides: Mapping[str, object] | None = None,
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Config:
    """The config in ``path``, if any, with ``overrides`` by dotted key, and every path absolute.

    A relative path starts at the file, or for an override at the working folder.
    """
    tables = {} if path is None else migrate(_read(Location(path)))
    for key, value in (overrides or {}).items():
        _override(tables, key, value)
    _anchor_paths(tables, Location(Path.cwd()))
    try:
        return parse_config(tables)
    except InputError as error:
        source = f"{path}, with the options given" if overrides else path
        raise InputError(error.code, f"{source if path else 'Settings'}: {error}") from error


def to_tables(value: msgspec.Struct) -> dict[str, Any]:
    """A config, or a part of one, as plain tables."""
    if isinstance(value, Config) and (image := image_of(value.features)):
        value = msgspec.structs.replace(value, features={image.name: image.feature})
    tables = dict(_without_unset(msgspec.to_builtins(value)))
    tables.get("features", {}).pop(ROW, None)
    return tables


def save_config(config: Config, path: Location) -> None:
    """Write every setting. Paths inside the file's folder become relative, so it can be moved."""
    tables = {"format": FORMAT, **to_tables(config)}
    folder = path.resolve().parent
    for table, key in _paths(tables):
        table[key] = Location(table[key]).inside(folder) or without_keys(table[key])
    path.write(tomli_w.dumps(tables).encode())


def parse_assignment(text: str) -> tuple[str, object]:
    """The key and value of ``section.key=value``, or of a whole ``section=value``.

    A value that is not TOML is text.
    """
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not ("." in key or key in Config.__struct_fields__):
        raise InputError("usage", f"--set {text!r} must look like section.key=value.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def names_an_import(model: str) -> bool:
    """Whether ``model.model`` has the form ``package.module:NAME``, and so is no path."""
    return _IMPORTABLE.fullmatch(model) is not None


def _read(path: Location) -> dict[str, Any]:
    try:
        tables = tomllib.loads(path.read().decode("utf-8-sig"))
    except OSError as error:
        raise InputError(
            "missing_file", f"Cannot read the config {path}: {error.strerror or error}."
        ) from error
    except ValueError as error:
        raise InputError("bad_config", f"{path} is not TOML in UTF-8: {error}.") from error
    _anchor_paths(tables, path.resolve().parent)
    return tables


def _override(tables: dict[str, Any], key: str, value: object) -> None:
    *parents, last = key.split(".")
    table = tables
    for name in parents:
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            refuse(f"Cannot set {key}: {name} is not a table of keys.")
    table[last] = value


def _paths(tables: dict[str, Any]) -> Iterator[tuple[Any, str | int]]:
    """Each one's table and key, or its list and index."""
    for dotted in _PATH_KEYS:
        section, key = dotted.split(".")
        table = tables.get(section)
        value = table.get(key) if isinstance(table, dict) else None
        if section == "data" and isinstance(value, list | tuple):
            paths = tables[section][key] = list(value)
            yield from ((paths, n) for n, each in enumerate(paths) if isinstance(each, str))
        elif isinstance(value, str) and not (
            key in ("model", "prepare") and names_an_import(value)
        ):
            yield table, key


def _anchor_paths(tables: dict[str, Any], folder: Location) -> None:
    for table, key in _paths(tables):
        if not is_uri(table[key]):
            path = Path(table[key]).expanduser()
            anchored = Location(path) if path.is_absolute() else folder / path.as_posix()
            table[key] = anchored.resolve().text


def _without_unset(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_unset(each) for key, each in value.items() if each is not None}
    if isinstance(value, tuple):
        return tuple(map(_without_unset, value))
    return value
