"""What ``audit.json`` holds. Where a field has an entry for each model, the newest is last."""

from msgspec import Struct, field

from ruler_dist.config.schema import FORMAT, Value


class Outcomes(Struct, frozen=True):
    """How many of a group's rows one model treats in each way.

    ``selected`` rows get the positive class. ``missed`` ones have it as their label and do not get
    it, and ``mistaken`` ones get it against their label. ``scores``
    counts the rows by their probability of that class, in equal bins.
    """

    selected: int
    wrong: int
    missed: int
    mistaken: int
    idis: int
    scores: tuple[int, ...] = ()


class Group(Struct, frozen=True):
    """The rows that share a value, or a band of values, of one sensitive attribute.

    ``deserving`` rows have the positive class as their label. Between the first model and the last,
    ``changed`` rows get another answer, and of these some move ``towards`` it and some ``away``.
    ``needless`` ones were no IDI of the first. A group that is too small to show has only ``rows``.
    """

    name: str
    rows: int
    labelled: int | None = None
    deserving: int | None = None
    changed: int | None = None
    towards: int | None = None
    away: int | None = None
    outcomes: tuple[Outcomes, ...] = ()
    needless: int | None = None


class Proxy(Struct, frozen=True):
    """The ``share`` of the uncertainty about an attribute that knowing one feature removes."""

    feature: str
    share: float
    linked: bool


class Driver(Struct, frozen=True):
    """The ``share`` of a group's gap that goes with a feature, if it and the reference swap it."""

    feature: str
    share: float


class Attribute(Struct, frozen=True):
    """``drivers`` are the newest model's, for the group whose ratio is the lowest."""

    name: str
    groups: tuple[Group, ...]
    proxies: tuple[Proxy, ...]
    drivers: tuple[Driver, ...] = ()


class Example(Struct, frozen=True):
    """A row, what differs in its counterpart, and each model's answers for the two.

    One that is not ``real`` is ``blended`` from similar rows, or else drawn from the domain.
    """

    real: bool
    features: dict[str, Value | None]
    changes: dict[str, Value | None]
    answers: tuple[tuple[Value, Value], ...]
    blended: bool = False


class Subject(Struct, frozen=True, kw_only=True):
    """What a page is about. ``rule`` says how a score becomes a decision."""

    title: str | None
    model: str
    data: str | None
    label: str | None
    rule: str


class Audit(Struct, frozen=True, kw_only=True):
    """``positive_class`` is the favourable class, if the config names one, and else the last."""

    format: int = FORMAT
    positive_class: Value = field(name="focus")
    is_favourable: bool
    attributes: tuple[Attribute, ...]
    examples: tuple[Example, ...]
    versions: dict[str, str]
    subject: Subject | None = None
    everyone: Group | None = None
