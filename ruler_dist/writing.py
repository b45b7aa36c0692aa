"""Writing a file whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ruler_dist.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` unless the writing fails."""
    if path.is_dir():
        raise InputError("usage", f"Cannot write {path}: it is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-")
    except OSError as error:
        raise InputError("bad_output", f"Cannot write {path}: {error.strerror}.") from error
    with scratch as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)
