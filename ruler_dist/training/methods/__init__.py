"""The repair methods. A new one is a file here, a line in METHODS and a name in the schema."""

from ruler_dist.config.schema import MethodName
from ruler_dist.training.methods.augment import Augment
from ruler_dist.training.methods.base import Method
from ruler_dist.training.methods.blind import Blind
from ruler_dist.training.methods.frl import FairRobustLearning
from ruler_dist.training.methods.neutral import Neutral
from ruler_dist.training.methods.pgd import Pgd
from ruler_dist.training.methods.ruler import Ruler
from ruler_dist.training.methods.ruler_plus import RulerPlus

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
