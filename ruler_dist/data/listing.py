"""The files that a path, a folder, a glob or a URI stands for."""

import fnmatch
import glob
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ruler_dist.errors import InputError
from ruler_dist.storage import Location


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
class Listing:
    """Files in a fixed order, and the folder whose subfolders may name partitions."""

    filesystem: Any
    files: list[File]
    folder: str | None


def list_files(location: Location) -> Listing:
    filesystem, path = location.in_filesystem
    folder = None
    if location.is_file():
        found = [filesystem.get_file_info(path)]
    elif location.is_dir():
        folder = path
        # Writers keep markers and checksums under these prefixes.
        found = [
            info
            for info in location.listing(recursive=True)
            if not re.search(r"/[._]", info.path.removeprefix(path))
        ]
    elif location.is_remote:
        top = location
        while re.search(r"[*\[]", top.in_filesystem[1]):
            top = top.parent
        found = [each for each in top.listing(recursive=True) if fnmatch.fnmatch(each.path, path)]
    else:
        matches = glob.glob(path, recursive=True)  # noqa: PTH207
        found = filesystem.get_file_info([Path(match).as_posix() for match in matches])
    files = sorted((File.of(i) for i in found if i.is_file), key=lambda f: PurePosixPath(f.path))
    if not files:
        raise InputError("missing_file", f"There is no data file at {location}. Check the path.")
    # A writer with nothing to write may leave a file of no bytes.
    if not (files := [file for file in files if file.size]):
        raise InputError("no_rows", f"{location} has no rows.")
    return Listing(filesystem, files, folder)


def restrict(listing: Listing, earlier: list[File]) -> Listing:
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
    return Listing(listing.filesystem, earlier, listing.folder)
