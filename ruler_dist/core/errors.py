"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable
from typing import NoReturn


class RulerError(Exception):
    """A failure with a stable ``code`` for scripts and a ``message`` for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InputError(RulerError):
    """The config, the data, the model or an option cannot be used as given."""


class RunError(RulerError):
    """The input was sound, but the work failed."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to ``name``, or lists the choices."""
    folded = {choice.casefold(): choice for choice in choices}
    if near := difflib.get_close_matches(name.strip().casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    listed = [repr(choice) for choice in folded.values()] or ["none"]
    return f"The choices are: {', '.join(listed[:20])}{', ...' if len(listed) > 20 else '.'}"


def refuse(message: str, code: str = "bad_config") -> NoReturn:
    raise InputError(code, message)
