"""The neutral score: a model's scores averaged over fixed values of the sensitive attributes.

A wrapper is saved as one state dict. The original's weights stand under a prefix, so that they
cannot be loaded as if they were repaired, and the ``Averaging`` stands beside them as JSON.
"""

from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec import Struct

from ruler_dist.config.schema import Link, Value
from ruler_dist.core.arrays import Array, Floats, Mask
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.domain.axes import ABSENT, Axis, Domain
from ruler_dist.domain.correction import Correction
from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State

KEY = "neutral"
PREFIX = "original."


class Averaging(Struct, frozen=True):
    """``settings`` has values of the ``sensitive`` features, each with one of the ``weights``.

    Those features are the attributes, and then any of ``repair.without``.
    A model that has a decision rule of its own keeps it where all settings agree, and else its
    mean is cut at ``threshold``. A model without weights is told by its scores for ``trial`` rows.
    """

    sensitive: tuple[str, ...]
    linked: tuple[Link, ...]
    settings: list[list[Value | None]]
    weights: list[float]
    threshold: float | None = None
    correction: Correction | None = None
    trial: tuple[list[list[float]], list[list[float]]] | None = None
    #: The classes as the model itself spells them, if it answers with labels.
    answers: list[Value] | None = None
    #: By feature, its values as the model takes them, where a CSV file spelled them otherwise.
    cells: dict[str, list[Value | None]] = {}

    def variants(self, domain: Domain) -> Variants:
        """Those that it averages over, for the rows of a domain."""
        used = *self.sensitive, *(link.feature for link in self.linked)
        for name in (*used, *(self.correction.reads if self.correction else ())):
            if name not in domain.names:
                refuse(f"The wrapper needs the feature {name!r}, which [features] lacks.")
        return Variants.of(domain, self.sensitive, self.linked)


def wrap(state: State, averaging: Averaging) -> State:
    described = np.frombuffer(msgspec.json.encode(averaging), np.uint8)
    return {KEY: described, **{PREFIX + key: value for key, value in state.items()}}


def unwrap(state: State) -> tuple[State, Averaging | None]:
    """The original's weights, and the averaging around them, if there is one."""
    if KEY not in state or state[KEY].dtype != np.uint8:
        return state, None
    try:
        averaging = msgspec.json.decode(state[KEY].tobytes(), type=Averaging)
    except msgspec.DecodeError as error:
        raise InputError("bad_weights", f"The wrapper is damaged: {error}.") from error
    return {key.removeprefix(PREFIX): state[key] for key in state if key != KEY}, averaging


class NeutralScore:
    """An ``Averaging`` for the rows of a domain. The model is asked under each row of ``table``."""

    def __init__(self, averaging: Averaging, domain: Domain, task: Task) -> None:
        self.averaging, self.weights = averaging, np.array(averaging.weights)
        self.task = task if averaging.threshold is None else Task(averaging.threshold)
        self.variants = variants = averaging.variants(domain)
        axes = [domain.axes[index] for index in variants.sensitive]
        values = [[*map(_number, axes, setting)] for setting in averaging.settings]
        self.table = variants.completed(variants.settings(variants.sensitive, np.array(values)))
        self.correction: dict[str, Array] = {}
        if (correction := averaging.correction) is not None:
            self.correction = correction.arrays(domain.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NeutralScore) and other.averaging == self.averaging

    def __hash__(self) -> int:
        return hash(tuple(self.averaging.weights))

    def logits(
        self, variant_logits: Array, rows: Array, arrays: Mapping[str, Array] | None = None
    ) -> Array:
        """From the model's logits under each setting. Tensors need the ``arrays`` as tensors."""
        own = arrays or self.arrays
        mean = (self.task.scores(variant_logits) * own["weights"][:, None, None]).sum(0)
        if (correction := self.averaging.correction) is None:
            return self.task.logits_of(mean)
        return correction.apply(self.task.logits_of(mean), rows, own)

    @property
    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, **self.correction}

    def ignores(self, variants: Variants, attribute: int) -> bool:
        """Whether all that changes with an attribute is overwritten, and unseen by a correction."""
        own = {link.feature: {*link.effects.tolist()} for link in self.variants.links}
        source, hot = (self.correction.get(name, np.empty(0)) for name in ("source", "hot"))
        correction = self.averaging.correction
        for table in correction.tables if correction else ():  # A table reads every value.
            source = np.append(source, variants.domain.names.index(table.feature))
            hot = np.append(hot, NOT_HOT)
        for link in (each for each in variants.links if each.attribute == attribute):
            if link.feature in self.variants.sensitive and link.feature not in source:
                continue
            is_read = np.isin(hot[source == link.feature], [NOT_HOT, *link.effects]).any()
            if is_read or not {*link.effects.tolist()} <= own.get(link.feature, set()):
                return False
        return attribute in self.variants.sensitive and attribute not in source


def _number(axis: Axis, value: Value | None) -> float:
    if axis.categories is None:
        return ABSENT if value is None else float(value)
    if (index := axis.categories.find(value)) is None:
        refuse(f"The wrapper averages over {value!r}, which features.{axis.name}.values lacks.")
    return index


def encoded_settings(score: NeutralScore, encoding: Encoding) -> tuple[Floats, Mask]:
    """Each setting as a model's inputs; and the columns of the attributes, then of each link."""
    variants = score.variants
    rows = np.zeros((len(score.table), len(variants.domain.axes)))
    rows[:, variants.varying] = np.where(score.table == ABSENT, np.nan, score.table)
    groups = variants.sensitive, *([link.feature] for link in variants.links)
    return encoding.encode(rows), np.array([np.isin(encoding.source, each) for each in groups])
