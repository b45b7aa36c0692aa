"""``random``: uniform draws from the domain, as THEMIS makes them."""

from ruler_dist.search.strategies.base import Hunt

_ROUNDS = 32


def search(hunt: Hunt) -> None:
    for _ in range(_ROUNDS):
        hunt.check(hunt.draws())
