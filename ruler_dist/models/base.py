"""What every kind of model can do. Jobs, training and evaluation know nothing more of it.

A model is first *opened*, which settles its kind and what it takes, so that its features can be
found. It is then *bound* to those features, and tried on real rows. Only a bound model has an
``architecture``, from which workers build replicas, and a ``state``, which they load.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from ruler_dist.config.schema import Config, Value
from ruler_dist.core.arrays import Array, Floats, Mask
from ruler_dist.core.errors import InputError
from ruler_dist.core.notices import Notice
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import Architecture, ModelSpec
from ruler_dist.models.adjusting.constraints import ModelConstraints

if TYPE_CHECKING:  # pandas is slow to import, and most workers need none.
    from ruler_dist.data.frames.building import Frames
    from ruler_dist.data.layout import Head

#: The encoded float32 matrix; the same with every digit and missing numbers; or the user's frame.
Takes = Literal["matrix", "numbers", "frame"]
#: The extensions of files that run code when they are loaded.
PICKLES = (".joblib", ".pkl", ".pickle")


@dataclass(frozen=True)
class Given:
    """What the user gave as a model.

    ``source`` is an object, the path of a file, or None. ``prepare`` is the step from a frame to
    a module's arguments. If the ``weights`` lie in a run, ``states_of_run`` reads those that it has
    from before and after its repair.
    """

    source: Any
    config: Config
    weights: State | None = None
    prepare: Callable[[Any], Any] | None = None
    states_of_run: Callable[[], list[State]] = list


@dataclass(frozen=True)
class Binding:
    """What a model is bound to.

    Attributes:
        rows: Real rows to try it on, which may be none: (rows, features).
        frames: Makes the frames of a model that takes one.
        labels: Gives the data's classes, which may be none. It reads the data.
        note: Tells the user of a choice that was made.
        trial: Draws, and the scores that the model must give them to be the one that a run wrapped.
        probes: False for a model that has passed its probes before.
    """

    config: Config
    variants: Variants
    rows: Floats
    frames: "Frames | None"
    labels: Callable[[], tuple[Value, ...]]
    note: Callable[[str], None]
    trial: tuple[Floats, Floats] | None = None
    probes: bool = True

    @classmethod
    def bare(cls, config: Config, variants: Variants, frames: "Frames | None" = None) -> "Binding":
        """With no data, for a model that has passed its probes."""
        rows = np.empty((0, len(variants.domain.axes)), variants.domain.dtype)
        return cls(config, variants, rows, frames, tuple, lambda _: None, probes=False)


class Cut(NamedTuple):
    """The weights after a cut, and by key the elements that must stay as they are.

    It is ``whole`` if every attribute that was asked for has been cut off.
    """

    state: State
    frozen: dict[str, Mask]
    whole: bool


class Export(NamedTuple):
    """What to export: a ``format``, which is a file's extension without its dot."""

    format: str
    standalone: bool
    classes: tuple[Value, ...]
    config: Config
    note: Callable[[str], None]


#: What an exported file gives, by its kind: ``logits``, ``probabilities``, a ``label``, or a
#: ``prediction``, which is an amount or the index of a class.
Served = dict[str, Any]


class Exported(NamedTuple):
    """A file's ``content``, and the keys of its description that differ from the usual ones.

    ``serve`` loads the content as a service would, and runs it on a frame or a matrix. It takes
    those inputs and the whole description.
    """

    content: bytes
    description: dict[str, Any]
    serve: Callable[[Any, Mapping[str, Any]], Served]


def in_model_order(
    classes: tuple[Value, ...], threshold: float, order: tuple[int, ...] | None
) -> dict[str, Any]:
    """The ``classes`` and ``threshold`` of a description, for outputs that have their own order.

    ``order`` has the model's index for each of the config's classes.
    """
    if order is not None:
        classes = tuple(classes[index] for index in np.argsort(order))
        threshold = round(1 - threshold, 15)
    return {"classes": classes, "threshold": threshold if len(classes) == 2 else None}


class Model(ABC):
    #: Its name in the table of kinds, which a run records.
    kind: ClassVar[str]
    #: The extension of the file in which a run keeps it, beside its state.
    suffix: str | None = None
    takes: Takes = "matrix"
    #: The columns that it says it takes, in its order, and the values that it knows in some.
    columns: tuple[str, ...] | None = None
    categories: Mapping[str, tuple[Any, ...]] = MappingProxyType({})
    #: Whether those columns must have pandas' dtype for categories.
    takes_categories = False
    #: Whether it takes each feature as it is, in place of the encoded matrix.
    encodes_itself = False
    #: Whether ``model.offset`` can be true of it.
    knows_offsets = False
    #: Whether the user may hold it inside an estimator, of which a run's file has no copy.
    has_estimators = False
    #: The Python object that it was opened from or as, if there is one.
    source: Any = None
    #: Whether its weights can be trained, and whether its inputs have a gradient.
    is_trainable = False
    #: Whether it can be given an image in its own shape.
    takes_images = False
    has_gradient = False
    #: Whether its own form of the neutral score is the mean of its margins.
    averages_margins = False
    #: False if its state is only a checksum.
    has_weights = True
    is_thread_safe = True
    uses_gpus = False
    #: What ``neutral`` gives unless the user chooses.
    default_form: Literal["weights", "wrapper"] = "wrapper"
    #: Whether it is a wrapper, whose sensitive inputs must be spelled as when it was made.
    is_wrapper = False
    #: What is put around each of its replicas.
    around: Callable[[Any], Any] | None = None

    # The rest is known once it is bound.
    architecture: Architecture
    state: State
    #: Its own labels, in the order of its outputs, if it has any.
    classes: tuple[Value, ...] = ()
    #: The same as it spells them, if it answers with labels.
    answers: tuple[Value, ...] = ()
    #: Draws and its scores for them, by which it is told again if no file holds it.
    trial: tuple[Floats, Floats] | None = None
    #: Whether it decides by a rule of its own, and not by its scores.
    has_own_rule = False
    #: The frames that it was found to take.
    frames: "Frames | None" = None
    #: Whether a run can keep it in a file.
    has_file = False
    #: A fingerprint of what it computes, apart from its state.
    code: str | None = None

    @classmethod
    @abstractmethod
    def open(cls, given: Given) -> "Model | None":
        """None if what was given is of another kind."""

    def categories_in(self, head: "Head") -> dict[str, tuple[Any, ...]]:
        """Any ``model.categories`` that it needs, and that only the user's rows tell."""
        return {}

    def accepts(self, frame: Any) -> bool:
        """False if it fails on this pandas frame of its columns."""
        return True

    @abstractmethod
    def bind(self, binding: Binding) -> Self:
        """A bound copy. A model that cannot be judged is refused."""

    def checked(self, spec: ModelSpec, binding: Binding) -> "Model":
        """Itself or, if its fast path differs from its own call on real rows, a slower copy."""
        return self

    def obstacle(self, variants: Variants) -> str | None:
        """Why these variants cannot be averaged out in its own form, if they cannot."""
        return None

    def ignores(self, spec: ModelSpec, state: State, attribute: int) -> bool:
        """The proof that with this state no answer depends on an attribute or on its links."""
        return False

    def cut_off(self, spec: ModelSpec, state: State, rows: Floats, *, links: bool) -> Cut:
        """Hold each attribute at its mean among some rows, or a category at its mode.

        With ``links``, the values that are linked to it become one value. Only a model that
        ``is_trainable`` has this.
        """
        raise NotImplementedError

    def constraints(self, config: Config, variants: Variants, rows: Floats) -> ModelConstraints:
        """Those of ``model.monotone``, and those that it states itself. ``rows`` are real ones."""
        return ModelConstraints.declared(config.model.monotone, variants)

    def file(self, spec: ModelSpec, state: State) -> bytes:
        """The content of the file that has its ``suffix``, with this state."""
        raise NotImplementedError

    @classmethod
    def is_intact(cls, content: bytes, state: State) -> bool:
        """Whether this is the content that ``file`` gave for a state."""
        raise NotImplementedError

    def notices(self) -> list[Notice]:
        """What the report of its repair should say."""
        return []

    @property
    def stored_kind(self) -> str:
        """The kind that a run records: for a wrapper, that of the model inside it."""
        return self.kind

    @abstractmethod
    def native(self, config: Config, template: Any) -> Any:
        """As an object for the user's program: like their own ``template``, if there is one.

        It need not be bound.
        """

    @abstractmethod
    def decisions_of(self, delivered: Any, spec: ModelSpec, rows: Floats) -> Array:
        """The predictions of an object that ``native`` gave, called as its user would call it."""

    def export(self, spec: ModelSpec, request: Export) -> Exported:
        raise InputError(
            "bad_model",
            "This model cannot be exported, since no file holds a Python object without its code. "
            "Use ruler_dist.load_run(path, model=...).model, which is an estimator that pickles.",
        )

    def replaced(self, **attributes: Any) -> Self:
        model = copy.copy(self)
        vars(model).update(attributes)
        return model


def prove(model: Model, spec: ModelSpec, state: State) -> tuple[bool, ...]:
    """For each attribute set, whether the model with this state can have no IDI."""
    variants = spec.variants
    # An attribute that has no path to the model has no rate, and so no proof.
    reaching = [each for each in variants.sensitive if variants.reach_the_model([each])]
    ignored = {each: model.ignores(spec, state, each) for each in reaching}
    proven = []
    for attributes in variants.attribute_sets:
        found = [ignored[each] for each in attributes if each in ignored]
        proven.append(bool(found) and all(found))
    return tuple(proven)
