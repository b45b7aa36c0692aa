"""Proving from a model's graph and weights that it has no IDI.

An attribute is proven if every path from its columns, and from those of its linked values, ends in
weights that are exactly zero or in rows that are exactly equal. No sample plays a part.
"""

from ruler_dist.models.loading import Network
from ruler_dist.networks.entries import columns_for
from ruler_dist.networks.mlp import MLP, State
from ruler_dist.networks.spec import ModelSpec
from ruler_dist.neutral.score import NeutralScore, unwrap


def prove(network: Network, spec: ModelSpec, state: State) -> tuple[bool, ...]:
    """For each attribute set, whether the model with these weights can have no IDI."""
    variants, (own, averaging) = spec.variants, unwrap(state)
    score = None if averaging is None else NeutralScore(averaging, variants.domain, spec.task)

    def is_proven(attribute: int) -> bool:
        if score is not None:
            return score.ignores(variants, attribute)
        columns = columns_for(spec, [attribute], variants.domain.low, links=True)
        if network.program is not None:
            from ruler_dist.networks.dataflow import follow

            return follow(network.program, own, columns, cutting=False) is not None
        if network.own is not None or not isinstance(network.architecture, MLP):
            return False
        reached = columns.marked
        for layer in network.architecture.layers:
            reached = (own[layer.weight][:, reached] != 0).any(axis=1)
        return not reached.any()

    alone = {a: is_proven(a) for a in variants.sensitive if variants.reach_the_model([a])}
    # An attribute that has no path to the model has no rate, and so no proof.
    return tuple(
        bool(found := [alone[a] for a in attributes if a in alone]) and all(found)
        for attributes in variants.attribute_sets
    )
