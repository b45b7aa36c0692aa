"""A measurement as users read it: rates with their intervals, and accuracy."""

import math
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import astuple, fields, replace

from ruler_dist.config.schema import FORMAT, Value
from ruler_dist.core.notices import Notice
from ruler_dist.stats.disclosure import SMALL_GROUP

if TYPE_CHECKING:
    import pandas

Population = Literal["domain", "data"]
POPULATIONS: dict[Population, str] = {"domain": "possible applicants", "data": "real rows"}
Choice = Literal["named", "most_selected", "largest"]


class ScoreGap(Struct, frozen=True):
    """The span of the scores of a row's variants, over the rows."""

    mean: float
    max: float


class Unfairness(Struct, frozen=True, kw_only=True):
    """The share of IDIs in a population, with its 95% interval.

    All four are None where the model is given nothing that changes with the attributes.
    It is ``proven`` if the model's structure allows no IDI anywhere.
    """

    attributes: tuple[str, ...]
    population: Population
    rate: float | None
    low: float | None
    high: float | None
    count: int | None
    total: int
    exact: bool = False
    lower_bound: bool
    proven: bool = False
    score_gap: ScoreGap | None = None
    #: Where ``score_gap`` is of a sample, the rows in it.
    score_gap_rows: int | None = None


class Gate(Struct, frozen=True, kw_only=True):
    """A condition that decides the exit status. Too small a sample has a size ``needed``."""

    name: str
    limit: float
    value: float
    status: Literal["pass", "fail", "inconclusive"]
    message: str
    needed: int | None = None


class ClassErrors(Struct, frozen=True):
    """The errors among the ``rows`` of one true class. The last two need an attack."""

    label: Value
    rows: int
    natural_error: float | None
    boundary_error: float | None
    robust_error: float | None


class GroupRate(Struct, frozen=True):
    """The share of a group that is ``selected``, or in a regression its mean prediction.

    ``ratio`` is that over the reference group's or, where low amounts are favourable, the
    reference's over that. Each figure has a 95% interval, and those of an attribute's ratios hold
    all at once. ``ratio_high`` is None where there is no upper bound. A group that is hidden has
    None for all but its ``rows``. Those that are ``left_out`` are in none of its figures.

    Where the attribute is known only as probabilities, ``rows`` is the sum of the probabilities.
    ``selected`` and ``ratio`` are then the weighted estimates, and each interval spans them and
    the linear ones.
    """

    attribute: str
    group: str
    rows: int
    selected: float | None = None
    low: float | None = None
    high: float | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    small: bool = False
    selected_linear: float | None = None
    ratio_linear: float | None = None
    odds_ratio: float | None = None
    score_difference: float | None = None
    p_value: float | None = None
    true_positive_rate: float | None = None
    true_positive_rate_low: float | None = None
    true_positive_rate_high: float | None = None
    false_positive_rate: float | None = None
    false_positive_rate_low: float | None = None
    false_positive_rate_high: float | None = None
    precision: float | None = None
    precision_low: float | None = None
    precision_high: float | None = None
    left_out: int = 0
    #: Against the group whose rate is highest, which need not be the reference of ``ratio``.
    tpr_ratio: float | None = None
    tpr_ratio_low: float | None = None
    tpr_ratio_high: float | None = None
    fpr_ratio: float | None = None
    fpr_ratio_low: float | None = None
    fpr_ratio_high: float | None = None
    #: Calibration, among labelled rows: the selected class's mean probability, and its true share.
    mean_score: float | None = None
    label_rate: float | None = None

    @classmethod
    def of(cls, attribute: str, group: str, rows: float, **figures: Any) -> "GroupRate":
        return cls(attribute, group, round(rows), small=rows < SMALL_GROUP, **figures)

    @property
    def name(self) -> str:
        return f"{self.attribute} {self.group!r}"

    @property
    def least_ratio(self) -> float:
        """The ratio or, where there are two estimates, the lower."""
        return min(
            (each for each in (self.ratio, self.ratio_linear) if each is not None), default=0
        )

    @property
    def ratio_bounds(self) -> tuple[float, float]:
        """A ratio that could not be taken may be anything."""
        return self.ratio_low or 0, math.inf if self.ratio_high is None else self.ratio_high


class Comparison(Struct, frozen=True, kw_only=True):
    """What an attribute's groups are against, and by which rule's ``choice``.

    Without a choice, no group was large enough to be the ``reference``, or the named one was not.
    The rows whose attribute is ``not_known`` are in no group. An ``estimated`` attribute is known
    only as probabilities.
    """

    attribute: str
    reference: str | None
    choice: Choice | None
    not_known: int = 0
    estimated: bool = False


class Slice(Struct, frozen=True):
    """The ``rows`` that share a column's ``value``, or a date's month.

    Its ``groups`` are against the whole's references. Their ratios' intervals hold for all slices
    at once.
    """

    value: Value
    rows: int
    groups: tuple[GroupRate, ...]


class Gap(Struct, frozen=True, kw_only=True):
    """A group's selection rate less that of the largest, and the three parts that sum to it.

    ``carriers`` are the features through which most of the proxy part comes. ``untold`` says why
    there is no proxy part, where one was asked for.
    """

    attribute: str
    group: str
    against: str
    total: float
    direct: float | None = None
    proxy: float | None = None
    proxy_low: float | None = None
    proxy_high: float | None = None
    remaining: float | None = None
    carriers: tuple[str, ...] = ()
    #: Whether the proxy part narrows the gap, as ``repair.without`` or ``min_ratio`` asked.
    intended: bool = False
    untold: str | None = None

    @property
    def name(self) -> str:
        return f"{self.attribute} {self.group!r}"


class CalibrationBin(Struct, frozen=True):
    """The ``share`` of rows whose score lies in a bin, its mean, and how often it came true."""

    share: float
    predicted: float
    observed: float


class FlawCount(Struct, frozen=True):
    """How many rows had one kind of flaw in one column."""

    kind: str
    column: str
    rows: int


class Fingerprints(Struct, frozen=True):
    """A log has no ``model``."""

    model: str | None
    data: str | None


class Measurement(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str
    seed: int
    fingerprints: Fingerprints
    #: The real rows that were measured, if any were.
    rows: int | None = None
    accuracy: float | None
    balanced_accuracy: float | None
    auc: float | None = None
    brier: float | None = None
    calibration_error: float | None = None
    calibration: tuple[CalibrationBin, ...] = ()
    rmse: float | None = None
    mae: float | None = None
    deviance: float | None = None
    mean_prediction: float | None = None
    total_prediction: float | None = None
    total_label: float | None = None
    prediction_range: tuple[float, float] | None = None
    tolerance: float | None = None
    robust_error: float | None = None
    classes: tuple[ClassErrors, ...] = ()
    prediction_counts: dict[str, int]
    unfairness: tuple[Unfairness, ...]
    linked: dict[str, str] = {}
    favourable: Value | None = None
    selected_class: Value | None = None
    selection_rate: float | None = None
    #: The rows that are in no selection figure, since their decisions would follow from those.
    left_out: int = 0
    comparisons: tuple[Comparison, ...] = ()
    groups: tuple[GroupRate, ...] = ()
    intersections: tuple[GroupRate, ...] = ()
    #: The column whose values, or months, make the ``slices``.
    by: str | None = None
    slices: tuple[Slice, ...] = ()
    gaps: tuple[Gap, ...] = ()
    #: The largest proxy part that a repair may leave.
    proxy_limit: float | None = None
    predictability: dict[str, float] = {}
    flaws: tuple[FlawCount, ...] = ()
    gates: tuple[Gate, ...] = ()
    warnings: tuple[Notice, ...]

    @property
    def passed(self) -> bool:
        return all(gate.status == "pass" for gate in self.gates)

    def to_pandas(self) -> "pandas.DataFrame":
        """The groups, a row each. With slices, those of each slice, named in the first column."""
        import pandas as pd

        names = GroupRate.__struct_fields__
        if not self.slices:
            frame = pd.DataFrame(map(astuple, self.groups), columns=names)
        else:
            lines = [(each.value, *astuple(rate)) for each in self.slices for rate in each.groups]
            frame = pd.DataFrame(lines, columns=["slice", *names])
        figures = [field.name for field in fields(GroupRate) if field.default is None]
        return frame.astype(dict.fromkeys(figures, float))

    def of_slice(self, part: Slice) -> "Measurement":
        """With a slice's groups in place of the whole's."""
        return replace(self, groups=part.groups, intersections=(), rows=part.rows)

    @property
    def is_log(self) -> bool:
        return self.fingerprints.model is None

    @property
    def real_rows(self) -> int:
        """How many were measured."""
        return self.rows or max((each.total for each in self.entries("data")), default=0)

    @property
    def collapsed(self) -> bool:
        """Whether the model gave one answer for all."""
        if self.prediction_range is not None and not self.prediction_counts:
            return self.prediction_range[0] == self.prediction_range[1]
        return sum(map(bool, self.prediction_counts.values())) < 2

    @property
    def is_regression(self) -> bool:
        return self.prediction_range is not None

    @property
    def attributes(self) -> tuple[str, ...]:
        """The sensitive ones. Only a measurement of robustness may have none."""
        if self.unfairness:
            return self.unfairness[-1].attributes
        return tuple(each.attribute for each in self.comparisons)

    @property
    def selected(self) -> float | None:
        """The share of all rows that is selected, or their mean prediction."""
        return self.mean_prediction if self.is_regression else self.selection_rate

    @property
    def low_is_better(self) -> bool:
        return self.is_regression and self.favourable == "low"

    @property
    def has_proxy_parts(self) -> bool:
        return any(gap.proxy is not None for gap in self.gaps)

    @property
    def intersected(self) -> str | None:
        """The attribute of the intersections, such as "sex + race", if there are any."""
        return self.intersections[0].attribute if self.intersections else None

    @property
    def estimated(self) -> list[str]:
        """The attributes that are known only as probabilities."""
        return [each.attribute for each in self.comparisons if each.estimated]

    @property
    def mostly_not_known(self) -> list[Comparison]:
        """Of the attributes that most rows lack."""
        return [each for each in self.comparisons if 2 * each.not_known > self.real_rows]

    @property
    def mostly_undeclared(self) -> list[FlawCount]:
        """Of the features in which most rows have a value that the config does not allow."""
        flaws = (each for each in self.flaws if each.kind in ("unseen_category", "out_of_range"))
        return [each for each in flaws if 2 * each.rows > self.real_rows > 0]

    @property
    def ignored(self) -> list[str]:
        """The attributes that the model is not given, or that move no row's score."""
        alone = (each for each in self.unfairness if len(each.attributes) == 1)
        idle = (
            e for e in alone if e.rate is None or e.proven or (e.score_gap and not e.score_gap.max)
        )
        return list(dict.fromkeys(each.attributes[0] for each in idle))

    def entries(self, population: Population) -> list[Unfairness]:
        """Each attribute alone, then all together."""
        return [entry for entry in self.unfairness if entry.population == population]

    def rates(self, attribute: str) -> list[GroupRate]:
        """The attribute's groups that are large enough to have figures."""
        own = (each for each in (*self.groups, *self.intersections) if each.attribute == attribute)
        return [each for each in own if each.selected is not None]

    def reference(self, attribute: str) -> GroupRate | None:
        if attribute == self.intersected:
            return next((e for e in self.rates(attribute) if e.ratio_bounds == (1, 1)), None)
        names = [each.reference for each in self.comparisons if each.attribute == attribute]
        return next((each for each in self.rates(attribute) if each.group in names), None)


def rounded(number: float) -> float:
    """Without the last digits of a sum, which depend on how the rows lie in files."""
    return float(f"{number:.10g}")


def improvement(before: Unfairness, after: Unfairness) -> float:
    """The share of the rate that is gone, negative for a rise. ``before`` must have an IDI."""
    return 1 - (after.count or 0) * before.total / ((before.count or 0) * after.total)
