"""Warnings, as results carry them."""

from msgspec import Struct


class Notice(Struct, frozen=True):
    """A warning, with a stable ``code`` for scripts and a ``message`` for people."""

    code: str
    message: str
