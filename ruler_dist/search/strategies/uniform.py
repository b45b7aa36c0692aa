"""``random``: uniform draws from the domain, as THEMIS makes them."""

from ruler_dist.search.strategies.base import SearchContext

# The batches of draws in one call of the search.
_ROUNDS = 32


def search(context: SearchContext) -> None:
    for _ in range(_ROUNDS):
        context.check(context.draws())
