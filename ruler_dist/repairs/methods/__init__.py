"""The repair methods. A new one is a file here, a line in METHODS and a name in the schema."""

from ruler_dist.config.schema import MethodName
from ruler_dist.repairs.methods.augment import Augment
from ruler_dist.repairs.methods.blind import Blind
from ruler_dist.repairs.methods.frl import FairRobustLearning
from ruler_dist.repairs.methods.neutral import Neutral
from ruler_dist.repairs.methods.pgd import Pgd
from ruler_dist.repairs.methods.ruler import Ruler
from ruler_dist.repairs.methods.ruler_plus import RulerPlus
from ruler_dist.repairs.training.method import Method

METHODS: dict[MethodName, type[Method]] = {
    "neutral": Neutral,
    "ruler-plus": RulerPlus,
    "ruler": Ruler,
    "blind": Blind,
    "augment": Augment,
    "pgd": Pgd,
    "frl": FairRobustLearning,
}
DEFAULT_METHOD: MethodName = "neutral"
