"""The files that a path, a folder, a glob or a URI stands for."""

import fnmatch
import glob
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

from ruler_dist.core.errors import InputError
from ruler_dist.core.retrying import patiently
from ruler_dist.core.storage import Location
from ruler_dist.data.files.formats import is_document

# By the folder that holds its log, each kind of table that keeps the files of deleted rows.
_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}


@dataclass(frozen=True)
class File:
    """``path`` is within its file system. A change of ``size`` or ``modified`` shows a rewrite."""

    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, info: Any) -> "File":
        return cls(info.path, info.size, info.mtime_ns or 0)


@dataclass(frozen=True)
class FileList:
    """Files in a fixed order, and the folder whose subfolders may name partitions."""

    filesystem: Any
    files: list[File]
    folder: str | None


def list_all(locations: Sequence[Location]) -> FileList:
    """The files of several locations, in their order."""
    first, *others = listings = [*map(list_files, locations)]
    if not others:
        return first
    if any(not each.filesystem.equals(first.filesystem) for each in others):
        raise InputError("bad_file", "The paths in a list must all be in one store, or all local.")
    files = [file for each in listings for file in each.files]
    for path, count in Counter(file.path for file in files).items():
        if count > 1:
            raise InputError("bad_file", f"The list of paths covers {path} twice.")
    # The folder above them all, so that a path such as year=2026 still gives its column.
    folders = [each.folder or posixpath.dirname(each.files[0].path) for each in listings]
    return FileList(first.filesystem, files, posixpath.commonpath(folders) or None)


@patiently
def list_files(location: Location) -> FileList:
    filesystem, path = location.in_filesystem
    folder = None
    if location.is_file():
        found = [filesystem.get_file_info(path)]
    elif location.is_dir():
        folder, found = path, location.listing(recursive=True)
        _refuse_table_formats(location.resolve())
        _refuse_inner_tables(found)
        # Writers keep markers and checksums under these prefixes.
        found = [info for info in found if not re.search(r"/[._]", info.path.removeprefix(path))]
    else:
        top = location.resolve()
        while re.search(r"[*?\[]", top.in_filesystem[1]):
            top = top.parent
        folder = top.in_filesystem[1]
        if location.is_remote:
            everything = top.listing(recursive=True) if top.is_dir() else []
            found = [each for each in everything if _matches(each.path.split("/"), path.split("/"))]
        else:
            matches = glob.glob(path, recursive=True)  # noqa: PTH207
            found = filesystem.get_file_info([Path(match).as_posix() for match in matches])
        if found:
            _refuse_table_formats(top)
    if folder is not None:
        found = [info for info in found if info.is_file and not is_document(info.path)]
    files = sorted((File.of(i) for i in found if i.is_file), key=lambda f: PurePosixPath(f.path))
    if not files:
        raise InputError("missing_file", f"There is no data file at {location}. Check the path.")
    # A writer with nothing to write may leave a file of no bytes.
    if not (files := [file for file in files if file.size]):
        raise InputError("no_rows", f"{location} has no rows.")
    return FileList(filesystem, files, folder)


def _matches(names: list[str], pattern: list[str]) -> bool:
    """As in a shell: ``*`` stays within a name and skips hidden ones, and ``**`` spans folders."""
    if not (names and pattern):
        return not (names or pattern)
    if pattern[0] == "**":
        deeper = not names[0].startswith(".") and _matches(names[1:], pattern)
        return deeper or len(pattern) == 1 or _matches(names, pattern[1:])
    hidden = names[0].startswith(".") and not pattern[0].startswith(".")
    fits = fnmatch.fnmatchcase(names[0], pattern[0]) and not hidden
    return fits and _matches(names[1:], pattern[1:])


def _refuse_table_formats(folder: Location) -> None:
    """Only their logs tell live files from those of deleted rows. A log may lie further up."""
    while True:
        for log in _TABLE_LOGS:
            if _has_log(folder, log):
                _refuse_table(str(folder), log)
        if "=" not in folder.name and folder.name != "data":
            return
        folder = folder.parent


def _has_log(folder: Location, log: str) -> bool:
    with suppress(InputError):  # A store may show the data, and keep the folders above it shut.
        if (folder / log).is_dir():
            if log != "metadata":
                return True
            return any(_is_log(log, info.base_name) for info in (folder / log).listing())
    return False


def _refuse_inner_tables(found: list[Any]) -> None:
    for path in (PurePosixPath(info.path) for info in found):
        if _is_log(path.parent.name, path.name):
            _refuse_table(str(path.parent.parent), path.parent.name)


def _is_log(folder: str, name: str) -> bool:
    if folder == "metadata":
        return re.fullmatch(r"(v\d+|\d{5}-.*)(\.gz)?\.metadata\.json(\.gz)?", name) is not None
    return folder in _TABLE_LOGS


def _refuse_table(folder: str, log: str) -> NoReturn:
    advice = "Read it with its own library or with Ray Data, and give the result."
    if log == "_delta_log":
        advice = "Give the table's own path, and no other."
    raise InputError(
        "bad_file",
        f"{folder} is {_TABLE_LOGS[log]} table, whose files include deleted rows. {advice}",
    )


def restrict(listing: FileList, earlier: list[File]) -> FileList:
    """The files that some work started with, each of which must be as it was."""
    now = {file.path: file for file in listing.files}
    for file in earlier:
        if now.get(file.path) != file:
            what = "has changed" if file.path in now else "is gone"
            raise InputError(
                "data_changed",
                f"{file.path} {what} since the work started, so it cannot be resumed. "
                "Restore the file, or choose another --out.",
            )
    return FileList(listing.filesystem, earlier, listing.folder)
