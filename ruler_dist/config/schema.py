"""Every setting, with its type and its meaning. ``None`` is a default that follows the data."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FORMAT = 3
#: What a saved config has for `model.model` or `model.prepare`, if the run holds no copy of that.
IN_PYTHON = "python:object"
#: The feature that numbers real rows while a command runs. It is never saved.
ROW = "(row)"


Value = bool | int | float | str
MethodName = Literal["neutral", "ruler-plus", "ruler", "blind", "augment", "pgd", "frl"]
StrategyName = Literal["ruler", "random", "aequitas", "adf", "eidig", "neuronfair", "sg", "data"]
EngineName = Literal["auto", "fused", "torch"]

Count = Annotated[int, Meta(ge=1, le=10**15)]
Number = Annotated[float, Meta(ge=-1e38, le=1e38)]
Positive = Annotated[float, Meta(ge=1e-30, le=1e38)]
NonNegative = Annotated[float, Meta(ge=0, le=1e38)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Paths = str | Annotated[tuple[str, ...], Meta(min_length=1)]


def each_path(paths: Paths) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else paths


def doc(text: str) -> Meta:
    return Meta(description=text)


class Csv(Struct, frozen=True, kw_only=True):
    """What a reader cannot know about a CSV file."""

    columns: Annotated[
        tuple[str, ...] | None, doc("The names of the columns, for a file without a header.")
    ] = None
    delimiter: Annotated[
        Annotated[str, Meta(min_length=1, max_length=4)] | None,
        doc("What separates the cells. Default: a comma, semicolon, tab or bar, as the file has."),
    ] = None
    decimal: Annotated[Literal[".", ","], doc("The decimal mark.")] = "."
    thousands: Annotated[
        Literal[",", ".", " ", "'"] | None, doc("What separates the thousands of a number.")
    ] = None
    escape: Annotated[
        Literal['"', "\\"] | None,
        doc("What marks a quote inside a quoted cell. Default: a quote. Spark writes a backslash."),
    ] = None
    encoding: Annotated[str, doc("Any that Python knows, such as `cp1252` or `utf-16`.")] = "utf-8"
    missing: Annotated[
        tuple[str | int | float, ...], doc("What stands for no value, as an empty cell does.")
    ] = ("?", "NA", "N/A", "#N/A", "NaN", "null")


class Data(Struct, frozen=True, kw_only=True):
    """Where the rows are, and what their columns mean."""

    train: Annotated[
        Paths | None,
        doc(
            "The training rows: a file, folder, glob or URI of CSV, Parquet or Arrow IPC, a list "
            "of those, or a Delta table."
        ),
    ] = None
    validation: Annotated[
        Paths | None, doc("The rows that choose an epoch. Default: a share of `train`.")
    ] = None
    test: Annotated[
        Paths | None, doc("The rows that the report measures. Default: a share of `train`.")
    ] = None
    split_seed: Annotated[
        int | None, doc("Seeds the split of `train`. Default: the seed of the command.")
    ] = None
    label: Annotated[str | None, doc("The column that holds the right answer.")] = None
    decision: Annotated[
        str | None, doc("For a log, which has no model: the column with what was decided.")
    ] = None
    score: Annotated[
        str | None,
        doc(
            "For a log: the column with the probability of the second class. Without "
            "`decision`, it needs `model.threshold`."
        ),
    ] = None
    classes: Annotated[
        tuple[Value, ...] | None,
        doc("The labels, in the order of the model's outputs. Default: sorted."),
    ] = None
    sample_weight: Annotated[
        str | None, doc("A column, and no feature, that holds each row's weight.")
    ] = None
    exposure: Annotated[
        str | None,
        doc(
            "Regression: a column, and no feature, such as years insured. The label is a total "
            "over this much exposure, and the model gives a rate. It weights every mean."
        ),
    ] = None
    favourable: Annotated[
        Value | None,
        doc(
            "The class that a person wants or, in a regression, `high` or `low`. Without it, no "
            "group is called better or worse off, and `gate.ratio` is refused."
        ),
    ] = None
    reference: Annotated[
        dict[str, Value] | None,
        doc(
            "By attribute, the group that ratios and gaps are against. Default: the most selected "
            "of those with 2% of the rows and 30 rows, or else the largest."
        ),
    ] = None
    probabilities: Annotated[
        dict[str, dict[str, str]] | None,
        doc(
            "A sensitive attribute that is not recorded: for each of its groups, the column with "
            "the chance of belonging to it. These columns are no features."
        ),
    ] = None
    sensitive: Annotated[
        tuple[str, ...],
        doc(
            "The features that must not change a decision, as a list of names. Only `frl` and "
            "`estimate --robust` can do without."
        ),
    ] = ()
    ignore: Annotated[
        tuple[str, ...] | None, doc("Where features are inferred: columns to leave out.")
    ] = None
    categorical: Annotated[
        tuple[str, ...] | None,
        doc("Where features are inferred: columns that are categories, whatever they look like."),
    ] = None
    csv: Annotated[Csv | None, doc("See `[data.csv]`.")] = None

    @property
    def is_log(self) -> bool:
        """Whether the rows hold decisions that were made, in place of a model."""
        return self.decision is not None or self.score is not None


class Feature(Struct, frozen=True, kw_only=True):
    """One thing that is known of each person. Their order is the order of the model's inputs."""

    type: Annotated[Literal["integer", "real", "category"], doc("`integer`, `real` or `category`.")]
    min: Annotated[int | Number | None, doc("The smallest value of a number.")] = None
    max: Annotated[int | Number | None, doc("The largest value of a number.")] = None
    step: Annotated[
        Count | Positive | None,
        doc(
            "Draws and variants go from `min` in such steps, and end at `max`. It is also one unit "
            "of `epsilon`. Default: 1 for an integer, a hundredth of the range for a real."
        ),
    ] = None
    only: Annotated[
        tuple[int | Number, ...] | None,
        doc("All the values that a number takes, such as codes. They imply `min` and `max`."),
    ] = None
    grid: Annotated[
        tuple[int | Number, ...] | None,
        doc("The values to draw and try in place of even steps, for a number that has others too."),
    ] = None
    bands: Annotated[
        tuple[int | Number, ...] | None,
        doc("Where a sensitive number's groups start, after the first. Default: at quantiles."),
    ] = None
    shape: Annotated[
        Annotated[tuple[Count, ...], Meta(min_length=1)] | None,
        doc("That of an image, such as `[3, 32, 32]`. All its pixels share the other keys."),
    ] = None
    values: Annotated[tuple[Value, ...] | None, doc("The values of a category.")] = None
    reserved: Annotated[
        tuple[Value, ...] | None,
        doc("Those `values` that only hold a place in the encoding: no variant, draw or group."),
    ] = None
    other: Annotated[
        Value | None,
        doc("That one of a category's `values` which stands for all that are not listed."),
    ] = None
    transform: Annotated[
        Literal["log1p"] | None,
        doc("`log1p` turns a number into sign(value) * log(1 + abs(value)), before `mean`."),
    ] = None
    mean: Annotated[Number | None, doc("The model gets (value - mean) / scale.")] = None
    scale: Annotated[Positive | None, doc("The divisor that goes with `mean`.")] = None
    encode: Annotated[
        Literal["index", "onehot"] | None,
        doc("A category reaches the model as its `index` in `values`, or `onehot`."),
    ] = None
    drop: Annotated[Value | None, doc("The value of a one-hot category that has no column.")] = None
    columns: Annotated[
        tuple[str, ...] | None,
        doc(
            "The table holds this category one-hot in these columns, one for each value but "
            "`drop`. `values` then defaults to their names, and `encode` to `onehot`."
        ),
    ] = None
    chances: Annotated[
        tuple[str, ...] | None,
        doc("The column with each value's chance, from `data.probabilities`. Leave it out."),
    ] = None
    fill: Annotated[
        Value | None,
        doc("What stands in for a missing value. Default: found from the training rows."),
    ] = None
    missing: Annotated[
        bool | None,
        doc("For a model that only answers: the number may be missing, also in the domain."),
    ] = None
    input: Annotated[bool | None, doc("`false` keeps the feature from the model.")] = None


class Link(Struct, frozen=True, kw_only=True):
    """A feature that restates a sensitive attribute, and so changes with it."""

    attribute: Annotated[str, doc("The sensitive attribute.")]
    feature: Annotated[str, doc("The feature that follows it.")]
    values: Annotated[
        dict[str, Value], doc("A table from the attribute's values to the feature's.")
    ]
    also: Annotated[
        dict[str, tuple[Value, ...]] | None,
        doc("A group's further values, such as Mrs beside Ms. Variants replace them by `values`."),
    ] = None


class Model(Struct, frozen=True, kw_only=True):
    """The model to repair or measure."""

    model: Annotated[
        str | None,
        doc("`FILE.py:NAME`, `package.module:NAME`, a model's own file, or a run folder."),
    ] = None
    kind: Annotated[str | None, doc("The kind of model, which a run records. Leave it out.")] = None
    weights: Annotated[
        str | None,
        doc("A state dict for `model` or, without one, of a plain chain of Linear layers."),
    ] = None
    activation: Annotated[
        Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid"] | None,
        doc(
            "What lies between the layers of such a chain, which its weights do not tell: `relu`, "
            "`leaky_relu`, `elu`, `gelu`, `silu`, `tanh` or `sigmoid`, with torch's defaults."
        ),
    ] = None
    columns: Annotated[
        tuple[str, ...] | None,
        doc(
            "For a function of a frame: the columns that it takes, in order. One that is no "
            "feature is passed through. Default: the features or, if they are inferred, all."
        ),
    ] = None
    categories: Annotated[
        dict[str, tuple[Value, ...]] | None,
        doc(
            "By column, the categories that the model was fitted with, in the order of their "
            "codes. It is asked for where neither the model nor a dtype states them."
        ),
    ] = None
    offset: Annotated[
        bool | None,
        doc(
            "XGBoost: whether it was fitted with the logarithm of `data.exposure` as its "
            "`base_margin`. It is asked for where the trees leave that open."
        ),
    ] = None
    monotone: Annotated[
        dict[str, Literal[-1, 0, 1]] | None,
        doc(
            "By feature, 1 if the second class's score, or the amount, must never fall as it "
            "rises, and -1 if it must never rise. A repair also keeps what the model states itself."
        ),
    ] = None
    hidden: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=16_384)], ...] | None,
        doc("The hidden widths of a new network. Default: `[30, 20, 15, 15, 10]`."),
    ] = None
    output: Annotated[
        Literal["logits", "probabilities", "log"] | None,
        doc(
            "`logits` or `probabilities`. Default: logits, but a module whose outputs all lie "
            "in [0, 1] must declare it. `log` is a regression whose output is the logarithm of "
            "the amount."
        ),
    ] = None
    threshold: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        doc("With two classes, the second is chosen above this probability. Default: 0.5."),
    ] = None
    inputs: Annotated[
        dict[str, tuple[str, ...]] | None,
        doc(
            "The arguments of `forward`, each with its features in order. One with nothing but "
            "index-coded categories is `int64`, and any other `float32`. An empty one is `None`."
        ),
    ] = None
    prepare: Annotated[
        str | None,
        doc(
            "Instead of `inputs`, `FILE.py:NAME`: your own function from a pandas frame of the "
            "features to an array, a tuple or a dict of the module's arguments."
        ),
    ] = None
    take: Annotated[
        int | str | None,
        doc("The key or place of the scores, if `forward` returns several things."),
    ] = None
    task: Annotated[
        Literal["classification", "regression"] | None,
        doc("`regression`, or `classification`, which is the default where something shows it."),
    ] = None
    tolerance: Annotated[
        NonNegative | None,
        doc(
            "Regression: a row is an IDI if its variants' predictions span more than this. "
            "Default: 1% of the standard deviation of the model's predictions."
        ),
    ] = None
    cutoffs: Annotated[
        tuple[Number, ...] | None,
        doc("Regression: instead, if they fall into different bands. Each starts at a cutoff."),
    ] = None
    chunk_rows: Annotated[
        Count | None,
        doc("The rows in one forward pass in torch. Default: up to 4,096; 262,144 on a GPU."),
    ] = None

    @property
    def is_regression(self) -> bool:
        return self.task == "regression" or self.output == "log"

    @property
    def is_from_run(self) -> bool:
        """Whether a run saved these settings, for its own model."""
        return self.kind is not None and self.weights is not None

    @property
    def is_named(self) -> bool:
        return self.model is not None or self.weights is not None


class Warmup(Struct, frozen=True, kw_only=True):
    """How a new network is trained before its repair. A supplied model gets no warm-up."""

    enabled: Annotated[bool, doc("`false` repairs the untrained network (RULER-NT).")] = True
    accuracy: Annotated[
        Fraction | None, doc("Stop at this validation accuracy, as a fraction.")
    ] = None
    learning_rate: Annotated[Positive, doc("Adam's rate.")] = 3e-3
    patience: Annotated[
        Count | None,
        doc(
            "Without `accuracy`, stop after this many epochs with no gain. "
            "Default: 10, or as many as make 200 steps."
        ),
    ] = None
    max_epochs: Annotated[
        Count | None, doc("Stop here in any case. Default: ten times `patience`.")
    ] = None


class Repair(Struct, frozen=True, kw_only=True):
    """The method and its settings."""

    method: Annotated[
        MethodName | None,
        doc(
            "`neutral`, `ruler-plus`, `ruler`, `blind`, `augment`, `pgd` or `frl`. "
            "Default: `neutral`, or `frl` for images."
        ),
    ] = None
    form: Annotated[
        Literal["weights", "wrapper"] | None,
        doc(
            "`neutral`: change the model's own `weights`, trees or coefficients, or average around "
            "it in a `wrapper`. Default: `weights`, wherever they can be rewritten and fit well."
        ),
    ] = None
    proxies: Annotated[
        bool | None,
        doc(
            "`neutral`: also remove what reaches the model through other features. Needs labels. "
            "Default: on with labels, unless `without` is set."
        ),
    ] = None
    without: Annotated[
        tuple[str, ...] | None, doc("`neutral`: features to average out, as the attributes are.")
    ] = None
    min_ratio: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        doc(
            "`neutral`: correct the model until every group's selection rate reaches this share "
            "of the reference's. The attribute then steers the repair, which some laws forbid."
        ),
    ] = None
    min_tpr_ratio: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        doc("The same for true positive rates, which is equal opportunity. It needs labels."),
    ] = None
    min_fpr_ratio: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        doc("The same for false positive rates. With `min_tpr_ratio`, that is equalised odds."),
    ] = None
    strategy: Annotated[
        StrategyName | None, doc("`augment`: the search that finds its IDIs. Default: `adf`.")
    ] = None
    seed: Annotated[int, doc("Seeds the shuffling, the draws and a new network.")] = 0
    epochs: Annotated[
        Count | None,
        doc(
            "Default: 70; for `ruler-plus`, `blind` and `augment`, more to make 2,000 steps; "
            "for `neutral`, as many as make 5,000."
        ),
    ] = None
    eta: Annotated[
        float,
        Meta(ge=0, lt=1),
        doc("The largest share of a batch that instances may take, in [0, 1)."),
    ] = 0.3
    batch_rows: Annotated[int, Meta(ge=1, le=1 << 20), doc("The rows in a full batch.")] = 128
    trainers: Annotated[
        int,
        Meta(ge=1, le=1024),
        doc("The trainers that share each batch. Their number changes the rounding."),
    ] = 1
    learning_rate: Annotated[
        Positive | None,
        doc(
            "Adam's rate at the first step. Default: 0.003; for `ruler-plus`, `blind` and "
            "`augment`, up to 0.015 on small data; for `neutral`, 0.002; for `frl`, 0.001."
        ),
    ] = None
    weight_decay: Annotated[
        NonNegative | None,
        doc(
            "Default: 5e-4; for `ruler-plus`, `blind` and `augment`, 16 / training rows, from 5e-4 "
            "to 0.025; for `neutral`, and in a regression, 0."
        ),
    ] = None
    class_weight: Annotated[
        Literal["balanced"] | dict[str, Positive] | None,
        doc("`balanced`, or a table from labels to weights. Default: all 1."),
    ] = None
    class_constraint: Annotated[
        bool,
        doc("Reweight the classes until none has an error over `frl.tau1` above the overall one."),
    ] = False
    max_accuracy_drop: Annotated[
        Fraction | None,
        doc("Keep the fairest epoch that loses at most this fraction of validation accuracy."),
    ] = None
    search: Annotated[
        Literal["paper", "authors"],
        doc("`ruler`: the search as the `paper` prints it, or as the `authors`' code makes it."),
    ] = "paper"
    search_steps: Annotated[Count, doc("`ruler`, `pgd`: the most steps of a search (K).")] = 10
    epsilon: Annotated[
        int, Meta(ge=0, le=10**9), doc("`ruler`, `pgd`: the steps that a bounded feature may move.")
    ] = 1
    pair_weight: Annotated[
        NonNegative, doc("`ruler-plus`: the weight of the pairs' gap in the loss.")
    ] = 0.2
    sampled_variants: Annotated[
        int,
        Meta(ge=2),
        doc("`ruler-plus`: the variants scored per seed, where it has over twice as many."),
    ] = 32
    validation_draws: Annotated[
        Count | None,
        doc(
            "The domain draws that judge each epoch. Default: 32,768 where they choose "
            "the epoch, else 4,096; fewer above 64 variants."
        ),
    ] = None
    block_rows: Annotated[
        Count | None,
        doc(
            "The originals that a generator searches at once. Default: whole batches near 1/32 "
            "of the rows; at most 64 batches, or 5 for `ruler` and `pgd`, or 8 for `frl`. "
            "For `neutral`, 8 batches."
        ),
    ] = None
    blocks_per_round: Annotated[
        Count | None,
        doc(
            "The blocks searched with one version of the weights. "
            "Default: 8, or 2 for `ruler`, `pgd` and `frl`, or 32 for `neutral`."
        ),
    ] = None
    lag: Annotated[
        int, Meta(ge=0, le=64), doc("The rounds by which search runs ahead of training.")
    ] = 1
    stream: Annotated[
        bool | None,
        doc(
            "Generators read the training rows themselves, and no process holds them all. "
            "Default: above a million rows or 32 million cells."
        ),
    ] = None
    sample_rows: Annotated[
        Count | None,
        doc(
            "Unless `stream` is true, train on a random sample of about so many rows. "
            "Default: all; for `neutral`, 500,000."
        ),
    ] = None
    engine: Annotated[EngineName, doc("`auto`, `fused` or `torch`.")] = "auto"

    @property
    def min_ratios(self) -> dict[str, float]:
        """The aims that are set, by their keys."""
        aims = {key: getattr(self, key) for key in ("min_ratio", "min_tpr_ratio", "min_fpr_ratio")}
        return {key: least for key, least in aims.items() if least is not None}


class Estimate(Struct, frozen=True, kw_only=True):
    """How a model is measured, by `estimate` and before and after a repair."""

    samples: Annotated[
        Count | None,
        doc("The number of domain draws. Default: a million, fewer above 200 variants."),
    ] = None
    gap_parts: Annotated[
        bool,
        doc("`false` leaves out the proxy part of each gap, unless the repair is to remove it."),
    ] = True
    exact_limit: Annotated[Count, doc("The largest domain that `--exact` counts.")] = 10**10


class Frl(Struct, frozen=True, kw_only=True):
    """Fair Robust Learning, `repair.class_constraint`, and the attack of `estimate --robust`."""

    epsilon: Annotated[Fraction, doc("The attack's radius, as a share of each number's range.")] = (
        0.05
    )
    attack_steps: Annotated[int, Meta(ge=1, le=1000), doc("The attack's gradient steps.")] = 10
    beta: Annotated[NonNegative, doc("The weight of the divergence in the TRADES loss.")] = 1.5
    pretrain_epochs: Annotated[
        int,
        Meta(ge=0, le=10**15),
        doc("The length of the adversarial pre-training. 0 is for a model that is robust already."),
    ] = 20
    mode: Annotated[
        Literal["reweight", "remargin", "both"],
        doc("What a class with too many boundary errors gets: `reweight`, `remargin` or `both`."),
    ] = "reweight"
    tau1: Annotated[
        Fraction | None,
        doc(
            "How far a class's natural error may lie above the overall one. "
            "Default: 0.1, or 0.07 with remargin."
        ),
    ] = None
    tau2: Annotated[Fraction | None, doc("The same for the boundary error.")] = None
    alpha1: Annotated[NonNegative, doc("The step of the natural error's multipliers.")] = 0.05
    alpha2: Annotated[NonNegative, doc("The step of the boundary error's multipliers.")] = 0.1


class Limits(Struct, frozen=True, kw_only=True):
    """Limits that decide the exit status, as fractions. Each is judged by a whole interval."""

    domain: Annotated[
        Fraction | None, doc("The most unfairness in the domain, for all attributes together.")
    ] = None
    data: Annotated[Fraction | None, doc("The same among the real rows.")] = None
    ratio: Annotated[Fraction | None, doc("The least selection ratio of any group.")] = None
    tpr_ratio: Annotated[
        Fraction | None, doc("The minimum ratio of true positive rates. It needs labels.")
    ] = None
    fpr_ratio: Annotated[Fraction | None, doc("The same for false positive rates.")] = None
    proxy: Annotated[
        NonNegative | None, doc("The largest proxy part of any gap, either way. It needs labels.")
    ] = None
    ratio_drop: Annotated[
        Fraction,
        doc(
            "The most by which a repair may lower a ratio to below four fifths. 1 allows any fall."
        ),
    ] = 0.1


class Page(Struct, frozen=True, kw_only=True):
    """What report.html may show."""

    title: Annotated[str | None, doc("What the model is called, at the top of the page.")] = None
    real_examples: Annotated[bool, doc("Also show real people's rows as examples.")] = False
    min_group_rows: Annotated[
        Count,
        doc(
            "Of a group with fewer rows, only the count is shown or saved. A value that fewer "
            "rows hold is not listed in an inferred feature."
        ),
    ] = 10


class Config(Struct, frozen=True, kw_only=True):
    data: Data
    features: dict[str, Feature] = {}
    #: None until links have been looked for in the rows.
    linked: tuple[Link, ...] | None = None
    model: Model = Model()
    warmup: Warmup = Warmup()
    repair: Repair = Repair()
    frl: Frl = Frl()
    estimate: Estimate = Estimate()
    gate: Limits = Limits()
    report: Page = Page()
