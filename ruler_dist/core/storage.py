"""Files on this machine or behind a URI, such as ``s3://``. Each is written whole or not at all."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ruler_dist.core.errors import InputError, RunError
from ruler_dist.core.retrying import patiently
from ruler_dist.core.scratch import ScratchFolder

DRAFT_PREFIX = ".writing-"
#: The folders in a store that another command has taken over from this one.
lost_folders = set[str]()
_answered = set[str]()


def is_uri(text: str) -> bool:
    return "://" in text


def without_keys(text: str) -> str:
    """A URI may hold credentials, which must reach no message and no file."""
    return re.sub(r"://[^/@]*:[^@]*@", "://", text)


def _store(path: str) -> str:
    return path.partition("/")[0]


class Location:
    """A file or folder, which need not exist. A URI's query holds for all that is below it."""

    def __init__(self, text: "str | os.PathLike[str] | Location") -> None:
        self.text: str = text.text if isinstance(text, Location) else os.fspath(text)
        self.is_remote = is_uri(self.text)
        if not self.is_remote:
            self.text = os.path.expanduser(self.text)  # noqa: PTH111 (Path would respell the rest)
        base, mark, query = self.text.partition("?") if self.is_remote else (self.text, "", "")
        self._base, self._query = base.rstrip("/") or base, mark + query

    def __str__(self) -> str:
        return without_keys(self.text)

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.join(self._base, name) + self._query)

    @property
    def parent(self) -> "Location":
        return Location((posixpath.dirname(self._base) or ".") + self._query)

    @property
    def name(self) -> str:
        return posixpath.basename(self._base)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self._base)[1].lower()

    def inside(self, folder: "Location") -> str | None:
        """The path from ``folder`` to here, if that contains it."""
        below = self._base.removeprefix(f"{folder._base}/")
        return None if below == self._base else below

    def resolve(self) -> "Location":
        return self if self.is_remote else Location(Path(self.text).resolve())

    @cached_property
    def in_filesystem(self) -> tuple[Any, str]:
        """Arrow's file system, and the path in it."""
        from pyarrow import ArrowException, fs

        if not self.is_remote:
            return fs.LocalFileSystem(), Path(self.resolve().text).as_posix()
        try:
            filesystem, path = fs.FileSystem.from_uri(self._base + self._query)
        except (ArrowException, OSError) as error:
            cause = without_keys(str(error))
            raise InputError("bad_file", f"Cannot open {self}: {cause}") from error
        return filesystem, path

    def is_file(self) -> bool:
        return bool(self._info().is_file) if self.is_remote else Path(self.text).is_file()

    def existing(self, kind: str) -> "Location":
        """This file, which the user named as one of a ``kind``."""
        if not self.is_file():
            raise InputError("missing_file", f"There is no {kind} file at {self}. Check the path.")
        return self

    def is_dir(self) -> bool:
        return self._info().type.name == "Directory" if self.is_remote else Path(self.text).is_dir()

    @patiently
    def listing(self, *, recursive: bool = False) -> list[Any]:
        """Arrow's ``FileInfo`` of all that is in this folder, if it exists."""
        from pyarrow import fs

        filesystem, path = self.in_filesystem
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return list(filesystem.get_file_info(selector))

    @patiently
    def read(self) -> bytes:
        if not self.is_remote:
            return Path(self.text).read_bytes()
        filesystem, path = self.in_filesystem
        with filesystem.open_input_file(path) as file:
            return bytes(file.read())

    @patiently
    def write(self, content: bytes) -> None:
        """An object in a store appears only once it is whole, and a local file by its renaming."""
        self._check_held()
        try:
            if self.is_remote:
                filesystem, path = self.in_filesystem
                with filesystem.open_output_stream(path, compression=None) as stream:
                    stream.write(content)
                return
            with _drafting(Path(self.text)) as draft, draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RunError(
                "write_failed", f"Cannot write {self}: {error.strerror or error}."
            ) from error

    @patiently
    def remove(self) -> None:
        """Remove a file, or a folder with all that is in it."""
        self._check_held()
        filesystem, path = self.in_filesystem
        with suppress(FileNotFoundError):
            (filesystem.delete_dir if self.is_dir() else filesystem.delete_file)(path)

    def _check_held(self) -> None:
        for folder in [*map(Location, lost_folders.copy())]:
            if self.inside(folder):
                raise RunError(
                    "run_exists",
                    f"Another command took {folder} over while this one was not heard from.",
                )

    @patiently
    def _info(self) -> Any:
        filesystem, path = self.in_filesystem
        try:
            info = filesystem.get_file_info(path)
        except OSError as error:
            # An endpoint that has never answered is likely to be a wrong one.
            is_unknown = "NETWORK_CONNECTION" in str(error) and _store(path) not in _answered
            raise InputError(
                "bad_file", f"Cannot reach {self}. Check the endpoint and the keys. {error}"
            ) from (None if is_unknown else error)
        _answered.add(_store(path))
        return info


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A local path to write to, which takes the place of ``path`` unless the writing fails."""
    try:
        with _drafting(path) as draft:
            yield draft
    except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
        raise InputError("bad_output", f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = ScratchFolder(DRAFT_PREFIX, path.parent)
    try:
        yield folder.path / path.name
        (folder.path / path.name).replace(path)
    finally:
        folder.remove()
