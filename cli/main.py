"""The entry point: it turns every way that a command can end into a message and an exit status."""

import atexit
import gc
import io
import json
import sys
import traceback
from collections.abc import Sequence

import typer

from ruler_dist.config.schema import FORMAT
from ruler_dist.core.errors import InputError, RulerError

from .app import app

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Python's last collections would walk all that Numba and torch have built, to no purpose.
    atexit.register(gc.freeze)
    # A terminal's encoding may lack a letter of a group's name. Standard error does this already.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = app(arguments, prog_name="ruler-dist", standalone_mode=False) or 0
        # Typer reports Ctrl-C as this status.
        if status != INTERRUPTED:
            return int(status)
        code, message = "interrupted", "Interrupted."
    except typer.TyperException as error:
        status, code, message = BAD_INPUT, "usage", error.format_message()
    except RulerError as error:
        status = BAD_INPUT if isinstance(error, InputError) else FAILED
        code, message = error.code, error.message
    except (OSError, MemoryError) as error:
        status, code, message = FAILED, "system", f"{type(error).__name__}: {error}"
    except Exception as error:
        traceback.print_exc()
        status, code, message = FAILED, "internal", f"A fault in ruler-dist: {error!r}"
    print(f"Error: {message}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"format": FORMAT, "error": {"code": code, "message": message}}))
    return int(status)
