"""The rules that span several settings."""

import json
from collections.abc import Sequence

from ruler_dist.config.probabilities import check_probabilities
from ruler_dist.config.schema import Config, Data, Feature, Limits, Link, Value
from ruler_dist.core.errors import InputError, refuse, suggest
from ruler_dist.core.spelling import fold, spell

MAX_FEATURES = 5_000
MAX_VALUES = 10_000
LOG_LIMIT = (
    "A log cannot show what would have been decided for the same person in another group, or "
    "whether other features stand in for an attribute."
)


def check_config(config: Config) -> None:
    """Features that are still to be inferred are checked once they have been."""
    _check_data(config.data)
    _check_task(config)
    check_probabilities(config)
    if config.gate != Limits():
        check_sensitive(config.data)
    if config.data.is_log:
        _check_log(config)
    elif config.features:
        _check_features(config)


def check_sensitive(data: Data) -> None:
    """For all work but robust training and its measurement."""
    if not data.sensitive:
        refuse(
            "data.sensitive is missing. List the features that must not change a decision. Only "
            "--method frl and estimate --robust need none."
        )


def check_favourable(config: Config, needed_by: str) -> None:
    """For work that must know which outcome is the better one."""
    if config.data.favourable is not None:
        return
    if config.model.is_regression:
        choices = '"high" or "low"'
    else:
        choices = " or ".join(map(json.dumps, config.data.classes or ())) or "that class"
    refuse(
        f"{needed_by} needs to know which outcome a person wants. Under [data], set "
        f"favourable = {choices}."
    )


def check_ratio(config: Config, key: str) -> None:
    """For an aim or a limit on a ratio: of selection rates, or of true or false positive rates."""
    if key.endswith("pr_ratio"):
        if config.model.is_regression:
            refuse(f"{key} is for classes. A regression has no true or false positives.")
        if config.data.label is None:
            refuse(f"{key} needs labels. Set data.label.")
        if config.data.probabilities:
            refuse(
                f"{key} needs each row's group, and data.probabilities gives only probabilities."
            )
    check_favourable(config, key)


def check_feature_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(
            "too_large",
            f"There are {count:,} features; the limit is {MAX_FEATURES:,}. Drop some columns, or "
            "declare each one-hot group as one category with `columns`.",
        )


def _check_log(config: Config) -> None:
    data = config.data
    _check_each_feature(config)
    named = (*data.sensitive, data.label, data.decision, data.score, data.sample_weight)
    for key, column in ("decision", data.decision), ("score", data.score):
        if column is not None and [fold(each) for each in named if each].count(fold(column)) > 1:
            refuse(f"data.{key} names {column!r}, which the config also uses as something else.")
    if data.score is not None and config.model.is_regression:
        refuse("data.score is a probability. In a regression, data.decision names the amount.")
    for key in ("domain", "data", "proxy"):
        if getattr(config.gate, key) is not None:
            refuse(f"gate.{key} needs a model. {LOG_LIMIT} Use gate.ratio.")


def _check_each_feature(config: Config) -> None:
    check_feature_count(len(config.features))
    for name, feature in config.features.items():
        check = _check_category if feature.type == "category" else _check_number
        check(feature, f"features.{name}")


def _check_features(config: Config) -> None:
    _check_each_feature(config)
    if all(feature.input is False for feature in config.features.values()):
        refuse("every feature has input = false, so the model is given nothing.")
    if config.data.sensitive and any(feature.shape for feature in config.features.values()):
        refuse("the rows are images, which have no sensitive attribute. Remove data.sensitive.")
    for name in config.data.sensitive:
        _check_member(name, list(config.features), "data.sensitive", "[features]")
    if config.data.label in config.features:
        refuse(f"the label {config.data.label!r} is also in [features]. Remove it from there.")
    given = [name for group in (config.model.inputs or {}).values() for name in group]
    for name in given:
        _check_member(name, list(config.features), "model.inputs", "[features]")
        if config.features[name].input is False:
            refuse(f"model.inputs names {name!r}, which has input = false.")
    for name in config.model.monotone or ():
        _check_member(name, list(config.features), "model.monotone", "[features]")
        if config.features[name].type == "category":
            refuse(f"model.monotone names {name!r}, which is a category, and so has no order.")
    without = config.repair.without or ()
    _check_distinct(without, "repair.without", at_least=0)
    for name in without:
        _check_member(name, list(config.features), "repair.without", "[features]")
        if name in config.data.sensitive:
            refuse(f"repair.without names {name!r}, which is averaged out as an attribute already.")
        if config.features[name].input is False:
            refuse(f"repair.without names {name!r}, which the model is not given.")
    links = config.linked or ()
    for link in links:
        _check_link(link, config)
    _check_distinct([link.feature for link in links], "linked.feature", at_least=0)


def _check_distinct(values: Sequence[Value], key: str, at_least: int) -> None:
    if len(values) < at_least:
        refuse(f"{key} must list at least {at_least}, and lists {len(values)}.")
    seen = set()
    for text in map(spell, values):
        if text in seen:
            refuse(f"{key} names {text!r} twice.")
        seen.add(text)


def _check_member(value: Value, values: Sequence[Value], key: str, where: str) -> None:
    known = [spell(each) for each in values]
    if spell(value) not in known:
        refuse(f"{key} names {value!r}, which is not in {where}. {suggest(spell(value), known)}")


def _forbid(feature: Feature, key: str, names: Sequence[str], kind: str) -> None:
    for name in names:
        if getattr(feature, name) is not None:
            refuse(f"{key}.{name} does not apply to {kind}. Remove it.")


def _check_number(feature: Feature, key: str) -> None:
    _forbid(feature, key, ("values", "reserved", "other", "encode", "drop", "columns"), "a number")
    if isinstance(feature.fill, str) or not abs(feature.fill or 0) <= 1e38:
        refuse(f"{key}.fill must be a number, not {feature.fill!r}.")
    if feature.min is None or feature.max is None:
        refuse(f"{key} needs both min and max.")
    if feature.min > feature.max:
        refuse(f"{key} has min = {feature.min}, above max = {feature.max}.")
    if feature.type == "integer" and any(
        number % 1 for number in (feature.min, feature.max, feature.step or 1)
    ):
        refuse(f'{key} is an integer, so min, max and step must be whole. Or set type = "real".')
    if feature.only is not None:
        _forbid(feature, key, ("grid",), "a number with `only`")
    for name in ("only", "grid", "bands"):
        if (numbers := getattr(feature, name)) is None:
            continue
        _check_distinct(numbers, f"{key}.{name}", at_least=0 if name == "bands" else 1)
        for number in numbers:
            if not feature.min <= number <= feature.max:
                refuse(f"{key}.{name} has {number}, which is not between min and max.")
            if feature.type == "integer" and number % 1:
                refuse(f'{key}.{name} has {number}, which is not whole. Or set type = "real".')


def _check_category(feature: Feature, key: str) -> None:
    for_numbers = "min", "max", "step", "only", "grid", "bands", "transform", "missing"
    _forbid(feature, key, for_numbers, "a category")
    values = feature.values or ()
    _check_distinct(values, f"{key}.values", at_least=1)
    if len(values) > MAX_VALUES:
        raise InputError(
            "too_large",
            f"{key} has {len(values):,} values; the limit is {MAX_VALUES:,}. Bin the rare ones "
            "into one value, or drop the feature.",
        )
    if feature.encode == "onehot":
        _forbid(feature, key, ("mean", "scale"), "a one-hot category")
    else:
        _forbid(feature, key, ("drop",), 'a category without encode = "onehot"')
    for name, value in (("drop", feature.drop), ("fill", feature.fill), ("other", feature.other)):
        if value is not None:
            _check_member(value, values, f"{key}.{name}", f"{key}.values")
    for value in feature.reserved or ():
        _check_member(value, values, f"{key}.reserved", f"{key}.values")
    if len({*map(spell, feature.reserved or ())}) == len(values):
        refuse(f"{key}.reserved has all of its values, so none is left for a person.")
    if feature.columns is not None:
        _check_distinct(feature.columns, f"{key}.columns", at_least=1)
        if len(feature.columns) not in (len(values), len(values) - (feature.drop is not None)):
            refuse(
                f"{key} has {len(values)} values and {len(feature.columns)} columns. Give one "
                "column for each value, or name the value that has none as `drop`."
            )


def _check_task(config: Config) -> None:
    data, model, repair = config.data, config.model, config.repair
    for key, column in (("sample_weight", data.sample_weight), ("exposure", data.exposure)):
        if column is not None and column in (*config.features, data.label):
            refuse(f"data.{key} names {column!r}, which is a feature or the label.")
    if data.exposure is not None and data.exposure == data.sample_weight:
        refuse("data.exposure weights the rows already. Remove data.sample_weight.")
    if model.activation not in (None, "relu") and not model.is_named:
        refuse("model.activation describes the weights that you give. A new network has ReLU.")
    for column, categories in (model.categories or {}).items():
        _check_distinct(categories, f"model.categories.{column}", at_least=1)
    if model.inputs is not None and model.prepare is not None:
        refuse("Give model.inputs or model.prepare, not both.")
    if not model.is_regression:
        if data.exposure is not None:
            refuse('data.exposure is for a model of rates. Set model.task = "regression".')
        if model.offset:
            refuse('model.offset is for a model of rates. Set model.task = "regression".')
        if model.tolerance is not None or model.cutoffs is not None:
            refuse('model.tolerance and model.cutoffs need model.task = "regression".')
        return
    if model.tolerance is not None and model.cutoffs:
        refuse("Give model.tolerance or model.cutoffs, not both.")
    if data.favourable not in (None, "high", "low"):
        refuse(f'In a regression data.favourable is "high" or "low", not {data.favourable!r}.')
    for_classes = {
        "data.classes": data.classes,
        "model.threshold": model.threshold,
        "repair.class_weight": repair.class_weight,
        "repair.class_constraint": repair.class_constraint,
        "repair.max_accuracy_drop": repair.max_accuracy_drop is not None,
        "warmup.accuracy": config.warmup.accuracy is not None,
    }
    for key in filter(for_classes.get, for_classes):
        refuse(f"{key} does not apply to a regression. Remove it.")


def _check_data(data: Data) -> None:
    _check_distinct(data.sensitive, "data.sensitive", at_least=0)
    for attribute in data.reference or ():
        _check_member(attribute, data.sensitive, "data.reference", "data.sensitive")
    if data.csv is not None:
        _check_distinct(data.csv.columns or (), "data.csv.columns", at_least=0)
        if data.csv.thousands == data.csv.decimal:
            refuse("data.csv.thousands and data.csv.decimal must differ.")
    if data.classes:
        _check_distinct(data.classes, "data.classes", at_least=2)
        if len({type(label) for label in data.classes}) > 1:
            refuse("data.classes mixes types. Spell every label as the data does.")
        if data.favourable is not None:
            _check_member(data.favourable, data.classes, "data.favourable", "data.classes")


def _check_link(link: Link, config: Config) -> None:
    _check_member(link.attribute, config.data.sensitive, "linked.attribute", "data.sensitive")
    _check_member(link.feature, list(config.features), "linked.feature", "[features]")
    if link.feature in config.data.sensitive:
        refuse(f"linked.feature {link.feature!r} is sensitive itself, so it cannot follow another.")
    for group in link.also or ():
        _check_member(group, list(link.values), "linked.also", "linked.values")
    if len(link.values) < 2:
        refuse(f"linked.values must give {link.feature!r} for two or more of {link.attribute!r}.")
