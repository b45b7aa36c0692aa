"""What algorithms may ask of a replica of a model, whichever backend computes it.

A replica takes rows of shape (rows, features), and encodes them itself. An algorithm that is to
stay on a device is written for arrays and tensors alike, and is handed to ``run``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Array, Doubles, Floats, Ints, Mask, namespace
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.task import not_finite
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.ascent_step import AscentStep
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.objectives import Adam, Batches, Objective
from ruler_dist.engines.spec import ModelSpec, no_gradient

if TYPE_CHECKING:
    from ruler_dist.engines.trainer_group import Group

_CELLS_PER_CALL = 1 << 21

R = TypeVar("R", bound="Predictor")


class Findings(NamedTuple):
    """Some rows' ``logits``, what ``find_idis`` gives for them, and the ``spans`` of a sample.

    ``found`` is (attribute sets, rows), and ``spans`` is (attribute sets, sampled rows).
    """

    logits: Floats
    own: Array
    found: Mask
    spans: Doubles


class Predictor(ABC):
    """A replica that predicts. The defaults are those of one whose arrays are NumPy's."""

    #: The variants to score in one call, and the draws to judge at once. Larger arrays go back to
    #: the system when freed, and are faulted in again.
    variants_per_call, draws_per_call = 1 << 17, 8192
    #: Whether its predictions come from a rule of the model's own, and not from its logits.
    has_own_rule = False
    #: False for a model that gives nothing but classes.
    has_scores = True

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self.task, self.classes = spec, spec.task, spec.classes
        self.variants, self.domain = spec.variants, spec.variants.domain
        most = _CELLS_PER_CALL // len(self.domain.axes) // 64 * 64
        self.draws_per_call = max(64, min(self.draws_per_call, most))

    @abstractmethod
    def load(self, state: State) -> None:
        """Take a copy of these weights."""

    @abstractmethod
    def logits(self, rows: Array) -> Array:
        """Shape (rows, outputs)."""

    @abstractmethod
    def variant_logits(self, rows: Array, table: Floats) -> Array:
        """The logits of each row under each setting of a table: (variants, rows, outputs)."""

    def decide(self, logits: Array) -> Array:
        """The predictions for these logits, which must be finite."""
        if not np.isfinite(logits).all():
            raise not_finite()
        return self.task.decide(logits)

    def predict(self, rows: Array) -> Array:
        return self.decide(self.logits(rows))

    def outputs(self, rows: Array) -> tuple[Array, Array]:
        """The logits and the predictions."""
        logits = self.logits(rows)
        return logits, self.predict(rows) if self.has_own_rule else self.decide(logits)

    def variant_predictions(self, rows: Array, table: Floats) -> Array:
        """Shape (variants, rows), perhaps in a narrow type."""
        return self.decide(self.variant_logits(rows, table))

    def reusing_rows(self) -> AbstractContextManager[None]:
        """Within it, what is worked out for an array of rows may be kept for the next call."""
        return nullcontext()

    def rows_per_call(self, settings: int) -> int:
        """The rows whose logits under so many settings one call should hold."""
        return max(1, self.variants_per_call // max(1, self.classes // 2) // settings)

    def logits_under(self, variants: Variants, rows: Array, table: Floats) -> Array:
        """``variant_logits``, for a table of ``variants`` that may not be the replica's own."""
        if variants.vary_as(self.variants):
            return self.variant_logits(rows, table)
        return self._under(self.logits, variants, rows, table)

    def predictions_under(self, variants: Variants, rows: Array, table: Floats) -> Array:
        if variants.vary_as(self.variants):
            return self.variant_predictions(rows, table)
        return self._under(self.predict, variants, rows, table)

    def _under(
        self, ask: Callable[[Array], Array], variants: Variants, rows: Array, table: Floats
    ) -> Array:
        settings = table if isinstance(rows, np.ndarray) else self.constant(table)
        results = ask(variants.apply(rows, settings[:, None]).reshape(-1, rows.shape[1]))
        return results.reshape(len(table), len(rows), *results.shape[1:])

    def shifted_predictions(self, rows: Array, table: Floats) -> Array:
        """The same, for a table of ``Variants.shifts``."""
        own = table if isinstance(rows, np.ndarray) else self.constant(table)
        varied = self.variants.shifted(rows, own).reshape(-1, rows.shape[1])
        return self.predict(varied).reshape(len(table), len(rows))

    def variant_outputs(self, rows: Array, table: Floats) -> tuple[Array, Array]:
        logits = self.variant_logits(rows, table)
        return logits, self.variant_predictions(rows, table) if self.has_own_rule else self.decide(
            logits
        )

    def proven_predictions(self, rows: Array) -> Array:
        """That of each row which is known to share it with all its variants, and else -1."""
        xp = namespace(rows)
        kind = xp.float64 if self.task.is_regression else xp.int64
        return xp.full((len(rows),), -1, dtype=kind, device=rows.device)

    def own_idis(self, rows: Array) -> tuple[Array, Array] | None:
        """What ``find_idis`` gives, from a backend with a quicker way than trying tables."""
        return None

    def own_findings(self, rows: Floats) -> Findings | None:
        """What ``judge`` gives, from a backend that finds every row's span at no extra cost."""
        return None

    def own_draw_counts(self, stream: Stream, start: int, stop: int) -> tuple[Ints, Ints] | None:
        """From a backend that makes and judges draws in one go: their counts by class, and those
        of the IDIs by attribute set.
        """
        return None

    def run(
        self, work: Callable[..., tuple[Array, ...]], *arrays: Array, **fixed: Any
    ) -> tuple[Any, ...]:
        """``work(self, *arrays, **fixed)`` where the replica computes, with NumPy arrays back.

        On a device its shapes must follow from those of the arrays, and it must wait for nothing.
        """
        return work(self, *arrays, **fixed)

    def constant(self, array: NDArray[Any]) -> Array:
        """An array that ``work`` uses every time, where the replica computes."""
        return array

    def draw(self, stream: Stream, start: int, stop: int) -> Array:
        """``Domain.draw``, where the replica computes."""
        return self.domain.draw(stream, start, stop)

    def select(self, items: Array, needed: Callable[[Array], Array]) -> Array:
        """The items that are ``needed``. A device keeps all, rather than wait to know which."""
        return items[needed(items)]

    def varied(self, ask: Callable[[Array], Array], rows: Array, table: Array, chunk: int) -> Array:
        """``ask`` of each row under each setting, for about ``chunk`` rows at a time."""
        size, parts = max(1, chunk // max(1, len(rows))), []
        for settings in (table[at : at + size, None] for at in range(0, len(table), size)):
            parts.append(ask(self.variants.apply(rows, settings).reshape(-1, rows.shape[1])))
        joined = namespace(rows).concatenate(parts)
        return joined.reshape(len(table), len(rows), *joined.shape[1:])


class Differentiable(Predictor):
    """A replica that has a gradient."""

    ascent = AscentStep()

    @abstractmethod
    def loss_gradient(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        """The logits, and the gradient of each row's cross-entropy: (rows, features)."""


class Inspectable(Predictor):
    """A replica whose hidden layers can be read."""

    @abstractmethod
    def activation_gradient(self, rows: Floats, loss: Callable[[list[Any]], Any]) -> Floats:
        """The rows' gradient of a ``loss`` of the hidden layers' activations, which are tensors."""


class Learner(Predictor):
    """A replica that trains. In a ``group``, only the torch backend does."""

    group: "Group | None" = None

    @abstractmethod
    def state(self) -> State:
        """A copy of the current weights."""

    @abstractmethod
    def start_training(self, objective: Objective, adam: Adam, saved: State) -> None:
        """Make an optimiser: a new one, or one that goes on from what ``optimiser`` gave."""

    @abstractmethod
    def optimiser(self) -> State:
        """A copy of the optimiser's state."""

    @abstractmethod
    def train(self, batches: Batches, rate: float) -> float:
        """Take one step for each batch, and return the sum of their losses."""


def require(replica: Predictor, kind: Callable[..., R]) -> R:
    """The replica, as one of a kind that can do more than predict."""
    if not isinstance(replica, cast(type, kind)):
        raise no_gradient()
    return cast(R, replica)
