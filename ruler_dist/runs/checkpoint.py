"""Checkpoints: a manifest in JSON, and arrays in a safetensors file that it names.

The arrays are written first, under a new name, and the manifest last. Whenever the writer is
killed, the manifest therefore names a whole file, on a store with no rename too.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import msgspec
import safetensors.numpy

from ruler_dist.config.schema import FORMAT
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.core.version import VERSION
from ruler_dist.engines.networks.mlp import State
from ruler_dist.runs.ownership import prune_checkpoints

T = TypeVar("T")

CODE = "the model's code"
_LEAST_SECONDS = 1
# Checkpoints take at most a twentieth of the time.
_REST = 20


class Identity(msgspec.Struct, frozen=True):
    """What some work was started with: its ``settings``, and a fingerprint of each input.

    ``folder`` is the working folder, of which each submitted job gets a new copy.
    """

    settings: dict[str, Any]
    inputs: dict[str, str]
    folder: str | None = None

    @classmethod
    def of(cls, settings: dict[str, Any], inputs: dict[str, str]) -> "Identity":
        return cls(settings, inputs, str(Path.cwd()))

    def moved(self, value: T) -> T:
        """A path in that folder, or a text that names one, as it would be in the present one."""
        if self.folder is None or not isinstance(value, str):
            return value
        return cast(
            T, f"{value}{os.sep}".replace(self.folder + os.sep, f"{Path.cwd()}{os.sep}", 1)[:-1]
        )


class Manifest(msgspec.Struct, Generic[T], frozen=True, kw_only=True):
    format: int = FORMAT
    version: str
    command: str
    identity: Identity
    arrays: str | None
    content: T


class _Header(msgspec.Struct):
    format: int
    command: str = ""


class Checkpoints(Generic[T]):
    """A folder of its own, whose manifests hold a ``kind`` of content."""

    def __init__(self, folder: Location, command: str, kind: type[T]) -> None:
        self._folder, self._command, self._kind = folder, command, kind
        self._manifest = self._folder / "manifest.json"
        self._due = time.monotonic() + _LEAST_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def load(self) -> Manifest[T] | None:
        if not self._manifest.is_file():
            return None
        text = self._manifest.read()
        try:
            header = msgspec.json.decode(text, type=_Header)
            if header.format > FORMAT:
                raise self._unusable(f"it has format {header.format}. Upgrade ruler-dist")
            if header.command != self._command:
                raise self._unusable(f"it is from `{header.command}`, not `{self._command}`")
            kind: Any = Manifest[self._kind]  # type: ignore[name-defined]
            manifest: Manifest[T] = msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as error:
            raise self._unusable(f"it is damaged ({error})") from error
        return manifest

    def arrays(self, manifest: Manifest[T]) -> dict[str, State]:
        if manifest.arrays is None:
            return {}
        file = self._folder / manifest.arrays
        if not file.is_file() or _name(content := file.read()) != manifest.arrays:
            raise self._unusable(f"{manifest.arrays} is damaged or gone")
        groups: dict[str, State] = {}
        for name, array in safetensors.numpy.load(content).items():
            group, _, key = name.partition("/")
            groups.setdefault(group, {})[key] = array
        return groups

    def save(self, identity: Identity, content: T, arrays: Mapping[str, State]) -> None:
        start, name = time.monotonic(), None
        flat = {f"{group}/{key}": a for group, each in arrays.items() for key, a in each.items()}
        if flat:
            saved = safetensors.numpy.save(flat)
            (self._folder / (name := _name(saved))).write(saved)
        manifest = Manifest(
            version=VERSION,
            command=self._command,
            identity=identity,
            arrays=name,
            content=content,
        )
        self._manifest.write(msgspec.json.encode(manifest))
        prune_checkpoints(self._folder, keep=name)
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, _REST * (now - start))

    def _unusable(self, why: str) -> InputError:
        return InputError("bad_checkpoint", f"Cannot resume from {self._manifest}: {why}.")


def check_settings(then: Identity, now: Mapping[str, Any]) -> None:
    """Refuse to go on under other settings, and name them."""
    was = dict(_flat(then.settings))
    asked = dict(_flat(msgspec.json.decode(msgspec.json.encode(now))))
    changes = [
        f"{key} was {was.get(key, 'the default')} and is now {asked.get(key, 'the default')}"
        for key in {**was, **asked}
        if asked.get(key) not in (was.get(key), then.moved(was.get(key)))
    ]
    if not changes and list(then.settings.get("features", ())) != list(now.get("features", ())):
        changes = ["the order of [features] differs"]
    if changes:
        raise InputError(
            "config_changed",
            f"Cannot resume under a changed config: {'; '.join(changes[:5])}. Give the same "
            "command again, or choose another --out.",
        )


def check_inputs(then: Identity, now: Identity) -> None:
    """Refuse to go on with other rows or another model."""
    moved = {then.moved(name): mark for name, mark in then.inputs.items()}
    earlier = moved | then.inputs
    if changed := [name for name, mark in now.inputs.items() if earlier.get(name) != mark]:
        raise InputError(
            "data_changed",
            f"Cannot resume, because this has changed since the start: {', '.join(changed)}. "
            "Restore it, or choose another --out.",
        )


def _name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.safetensors"


def _flat(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
