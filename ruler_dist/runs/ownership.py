"""Which files a command may change: those that it made, and those that it was told to write.

Every command claims its outputs here before it starts, and only this module removes files.
"""

import itertools
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import msgspec

from ruler_dist.core.errors import InputError, RulerError
from ruler_dist.core.leases import LEASE_PREFIX, HeldError, leasing
from ruler_dist.core.scratch import take_lock
from ruler_dist.core.storage import DRAFT_PREFIX, Location
from ruler_dist.runs.folder import RunFolder

_ARRAYS = re.compile(r"[0-9a-f]{32}\.safetensors")
_MANIFEST = "manifest.json"
_OR_WAIT = ", or wait for the command that is writing there"


def claim_file(path: Path, inputs: Iterable[str] = (), *, may_be: str = "") -> Path:
    """The path of a file that the user named, unless it is an input or belongs to a run.

    ``may_be`` names the one file of a run that this command is meant to write again.
    """
    if re.match(r"\w{2,}:/", path.as_posix()):
        raise InputError("usage", "The file to write must be on this machine, not at a URI.")
    path = Path(Location(path).text)
    if path.is_dir():
        raise InputError("usage", f"Cannot write {path}: it is a folder. Name a file.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError("bad_output", f"Cannot write {path}: {nearest} is no writable folder.")
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InputError("usage", f"{path} is also the input. Choose another name.")
    run, name = RunFolder(path.resolve().parent), path.resolve().name
    is_run = run.can_resume or (run.model.is_file() and run.config.is_file())
    if is_run and name != may_be and name.casefold() in (file.name for file in run.files):
        raise InputError("usage", f"{path} would replace a file of a run. Choose another name.")
    return path


def claim_companion(file: Location, keys: Collection[str]) -> None:
    """A JSON file that the user did not name replaces only one of ours, which has these keys."""
    if file.is_dir() or (file.is_file() and not _has_keys(file, keys)):
        raise InputError(
            "run_exists",
            f"{file} would be written too, and one is there that ruler-dist did not make. "
            "Move it, or choose another name.",
        )


@contextmanager
def claim_run(out: Location | Path | str | None, *, resume: bool = False) -> Iterator[RunFolder]:
    """Claim ``out``, or a new folder under ``runs/``.

    A run that fails before its first checkpoint, or diverges, is taken away again, so that the
    command can be repeated. Any other keeps its checkpoint.
    """
    if resume and out is None:
        raise InputError("usage", "--resume needs --out, the folder to resume.")
    run = RunFolder(_unused_name() if out is None else out)
    with _holding(run.location):
        names = _names(run.location)
        # Only these can lie in the folder of a run that was killed before its first checkpoint.
        early = all(
            name in (run.checkpoint.name, run.demo_data.name) or name.startswith(DRAFT_PREFIX)
            for name in names
        ) and (not run.checkpoint.is_file() and all(map(_is_leftover, _names(run.checkpoint))))
        if names and not (resume and (early or run.can_resume or run.report.is_file())):
            raise _in_use(run.location, ", or add --resume" if run.can_resume else "")
        _claim_checkpoints(run.checkpoint)
        for folder in (run.location, run.checkpoint):
            for name in _names(folder):
                if name.startswith(DRAFT_PREFIX):
                    (folder / name).remove()
        try:
            yield run
        except BaseException as error:
            diverged = isinstance(error, RulerError) and error.code in ("diverged", "model_nan")
            with suppress(OSError, RulerError):
                if not run.report.is_file() and (diverged or not run.can_resume):
                    _withdraw(run)
            raise


@contextmanager
def claim_estimate(out: Location | Path | str, *, resume: bool) -> Iterator[RunFolder]:
    """The folder may hold other files, such as a run's."""
    run = RunFolder(out)
    with _holding(run.location):
        is_ours = (run.estimate_checkpoint / _MANIFEST).is_file()
        if run.measurement.is_file() and not (resume and is_ours):
            raise InputError(
                "run_exists", f"{run.measurement} exists, and is not overwritten. Change --out."
            )
        claim_companion(run.workload, ("generators", "bottleneck"))
        if not resume:
            claim_companion(run.estimate_checkpoint / _MANIFEST, ("format", "identity"))
        _claim_checkpoints(run.estimate_checkpoint)
        yield run


def prune_checkpoints(folder: Location, keep: str | None) -> None:
    """Remove the drafts in a folder of checkpoints, and all its arrays but those to ``keep``."""
    for name in filter(_is_leftover, _names(folder)):
        if name != keep:
            (folder / name).remove()


def _claim_checkpoints(folder: Location) -> None:
    if folder.is_file() or folder.parent.is_file():
        raise _in_use(folder, "")


def _withdraw(run: RunFolder) -> None:
    prune_checkpoints(run.checkpoint, None)
    for file in (run.checkpoint / _MANIFEST, run.config, run.history, run.demo_data):
        file.remove()
    if not _names(run.checkpoint):
        run.checkpoint.remove()


def _names(folder: Location) -> list[str]:
    names = [] if folder.is_file() else [info.base_name for info in folder.listing()]
    return [name for name in names if not name.startswith(LEASE_PREFIX)]


def _is_leftover(name: str) -> bool:
    return name.startswith(DRAFT_PREFIX) or _ARRAYS.fullmatch(name) is not None


def _has_keys(file: Location, keys: Collection[str]) -> bool:
    with suppress(msgspec.DecodeError):
        return {*keys} <= msgspec.json.decode(file.read(), type=dict).keys()
    return False


@contextmanager
def _holding(location: Location) -> Iterator[None]:
    """Make a folder and lock it. Local folders that were made in vain are removed again."""
    if location.is_remote:
        if location.is_file():  # This also tells a store that cannot be reached.
            raise _in_use(location, "")
        try:
            with leasing(location):
                yield
        except HeldError as error:
            raise _in_use(location, _OR_WAIT) from error
        return
    path = Path(location.text)
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise _in_use(location, "") from error
    except OSError as error:
        raise InputError("bad_output", f"Cannot make {path}: {error.strerror}.") from error
    try:
        with _locking(location):
            yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextmanager
def _locking(location: Location) -> Iterator[None]:
    """The system drops the lock when its holder dies. Some file systems have no locks."""
    if sys.platform == "win32":
        yield
        return
    handle = os.open(location.text, os.O_RDONLY)
    try:
        try:
            take_lock(handle)
        except BlockingIOError as error:
            raise _in_use(location, _OR_WAIT) from error
        except OSError:
            pass
        yield
    finally:
        os.close(handle)


def _in_use(location: Location, or_else: str) -> InputError:
    return InputError(
        "run_exists",
        f"{location} is in use, and a run is never overwritten. Choose another --out{or_else}.",
    )


def _unused_name() -> Path:
    stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())
