"""The ways to look for IDIs. A new one is a file here, a line below and a name in the schema."""

from ruler_dist.config.schema import StrategyName
from ruler_dist.search.strategies import adf, aequitas, eidig, neuronfair, ruler, uniform
from ruler_dist.search.strategies.base import Strategy

STRATEGIES: dict[StrategyName, Strategy] = {
    "ruler": Strategy(ruler.search, ruler.shuffled, revisits=True),
    "random": Strategy(uniform.search),
    "aequitas": Strategy(aequitas.search),
    "adf": Strategy(adf.Adf.search, adf.from_clusters),
    "eidig": Strategy(eidig.Eidig.search, adf.from_clusters),
    "neuronfair": Strategy(neuronfair.NeuronFair.search, adf.from_clusters, needs_torch=True),
}
