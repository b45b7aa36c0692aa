"""Any Python object that predicts."""

import sys
from collections.abc import Mapping
from typing import Any

from ruler_dist.config.schema import Config
from ruler_dist.domain.variants import Variants
from ruler_dist.models.base import Given
from ruler_dist.models.functions.answering import Answering, described, owner_of
from ruler_dist.models.functions.blackbox import BlackBoxModel
from ruler_dist.models.stated import fitted_categories


class PythonModel(Answering):
    """An estimator or a function. No run keeps a copy, since opening that would run code."""

    kind = "python"
    is_thread_safe = False

    def __init__(self, given: Given) -> None:
        self.source = given.source
        super().__init__(described(given.source), given)
        self.categories: Mapping[str, tuple[Any, ...]] = fitted_categories(owner_of(given.source))

    @classmethod
    def open(cls, given: Given) -> "PythonModel | None":
        source, torch = given.source, sys.modules.get("torch")
        if source is None or isinstance(source, str | BlackBoxModel):
            return None
        if torch is not None and isinstance(source, torch.nn.Module):
            return None
        return cls(given)

    def obstacle(self, variants: Variants) -> str | None:
        return "only networks, boosters, forests and scikit-learn's linear models can be rewritten"

    def native(self, config: Config, template: Any) -> Any:
        return self.source
