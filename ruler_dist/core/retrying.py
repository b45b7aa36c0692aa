"""Waiting out the passing errors of a store, such as S3's 503."""

import functools
import itertools
import logging
import random
import re
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ruler_dist.core.errors import RunError

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE_SECONDS = 180.0
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 8.0
# Arrow raises OSError for all that a store refuses, and tells the kinds apart only in words.
_PASSING = re.compile(
    r"AWS Error (SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|THROTTLING|REQUEST_TIMEOUT"
    r"|NETWORK_CONNECTION)|HTTP status (408|429|5\d\d)"
    r"|google::cloud::Status\((UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED)"
)


class BackOff:
    """Pauses that double, with some chance so that workers do not all come back at once."""

    def __init__(self) -> None:
        self._tries, self._deadline = itertools.count(), 0.0

    def wait_out(self, error: Exception) -> None:
        """Pause if the error, or its cause, may pass. Raise any other, and one that has lasted."""
        cause: BaseException | None = error
        while cause is not None and not (
            isinstance(cause, OSError) and _PASSING.search(str(cause))
        ):
            cause = cause.__cause__
        if cause is None:
            raise error
        if not (tries := next(self._tries)):
            self._deadline = time.monotonic() + PATIENCE_SECONDS
            logging.getLogger("ruler_dist").warning("Waiting for the store: %s", cause)
        if time.monotonic() >= self._deadline:
            raise RunError(
                "store_unavailable",
                f"The store has been unavailable for {PATIENCE_SECONDS:g} s. Run the command "
                f"again once it is back, with --resume if it has an --out. {cause}",
            ) from None
        time.sleep(min(_FIRST_PAUSE * 2**tries, _LONGEST_PAUSE) * random.uniform(0.5, 1))


def patiently(work: Callable[P, T]) -> Callable[P, T]:
    """For work that can be done twice."""

    @functools.wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        back_off = BackOff()
        while True:
            try:
                return work(*args, **kwargs)
            except Exception as error:
                back_off.wait_out(error)

    return run
