"""The ways to look for IDIs. A new one is a file here, a line below and a name in the schema."""

from ruler_dist.config.schema import StrategyName
from ruler_dist.search.strategies import adf, aequitas, eidig, neuronfair, ruler, sg, uniform
from ruler_dist.search.strategies.base import Strategy

STRATEGIES: dict[StrategyName, Strategy] = {
    "ruler": Strategy(ruler.search, ruler.shuffled, follows_gradient=True),
    "random": Strategy(uniform.search),
    "aequitas": Strategy(aequitas.search),
    "adf": Strategy(adf.Adf.search, adf.from_clusters, follows_gradient=True),
    "eidig": Strategy(eidig.Eidig.search, adf.from_clusters, follows_gradient=True),
    "neuronfair": Strategy(
        neuronfair.NeuronFair.search, adf.from_clusters, follows_gradient=True, needs_torch=True
    ),
    "sg": Strategy(sg.search, adf.from_clusters),
}
