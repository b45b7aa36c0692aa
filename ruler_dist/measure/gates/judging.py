"""The one rule by which intervals meet a limit: a pass needs evidence, and so does a failure."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ruler_dist.results import wording

Status = Literal["pass", "fail", "inconclusive"]

#: How a sentence about an interval goes on, before it names the limit.
VERDICTS = {"pass": "which meets", "fail": "which misses", "inconclusive": "and may miss"}
#: The small groups that a message names. A table of postcodes would have thousands.
MOST_SMALL_GROUPS = 20
# As many as fit in a sentence.
_MOST_NAMED = 3


class Finding(NamedTuple):
    """The interval of a figure that must not exceed a limit, for the group of this ``name``.

    Any that is clearly beyond the limit fails. Only one that ``must_settle`` can keep a pass away.
    """

    name: str
    text: str
    low: float
    high: float
    must_settle: bool = True


class Judgement(NamedTuple):
    """``deciding`` has the findings that give the status, the worst first."""

    status: Status
    deciding: list[Finding]

    @property
    def others(self) -> str:
        """A sentence about the further groups that fail, if there are any."""
        if self.status != "fail" or len(self.deciding) < 2:
            return ""
        return f" It is also missed for {named([each.name for each in self.deciding[1:]])}."


def judge(findings: Iterable[Finding], limit: float) -> Judgement:
    findings = list(findings)
    if beyond := [each for each in findings if each.low > limit]:
        return Judgement("fail", sorted(beyond, key=lambda each: (not each.must_settle, -each.low)))
    needed = sorted((each for each in findings if each.must_settle), key=lambda each: -each.high)
    if unsettled := [each for each in needed if each.high > limit]:
        return Judgement("inconclusive", unsettled)
    return Judgement("pass" if needed else "inconclusive", needed)


def named(names: list[str], most: int = _MOST_NAMED) -> str:
    more = [f"{len(names) - most:,} more"] if len(names) > most else []
    return wording.listed([*names[:most], *more], "and")
