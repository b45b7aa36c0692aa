"""The rules that span several settings."""

from collections.abc import Sequence
from typing import NoReturn

from ruler_dist.config.schema import Config, Feature, Link, Value, spell
from ruler_dist.errors import InputError, suggest


def refuse(message: str) -> NoReturn:
    raise InputError("bad_config", message)


def check_config(config: Config) -> None:
    if not config.features:
        refuse(
            "[features] is missing. Declare each column that the model is given, in its order, "
            'such as: age = { type = "integer", min = 18, max = 90 }'
        )
    for name, feature in config.features.items():
        check = _check_category if feature.type == "category" else _check_number
        check(feature, f"features.{name}")
    _check_data(config)
    for link in config.linked:
        _check_link(link, config)
    _check_distinct([link.feature for link in config.linked], "linked.feature", at_least=0)
    untrained = config.model.weights is None and not config.warmup.enabled
    if untrained and config.repair.max_accuracy_drop is not None:
        refuse(
            "repair.max_accuracy_drop needs a trained model to compare with. "
            "Remove it, or set warmup.enabled = true."
        )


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
    _forbid(feature, key, ("values", "encode", "drop"), "a number")
    if feature.min is None or feature.max is None:
        refuse(f"{key} needs both min and max.")
    if feature.min > feature.max:
        refuse(f"{key} has min = {feature.min}, above max = {feature.max}.")
    if feature.type == "integer" and any(
        number % 1 for number in (feature.min, feature.max, feature.step or 1)
    ):
        refuse(f'{key} is an integer, so min, max and step must be whole. Or set type = "real".')


def _check_category(feature: Feature, key: str) -> None:
    _forbid(feature, key, ("min", "max", "step"), "a category")
    _check_distinct(feature.values or (), f"{key}.values", at_least=1)
    if feature.encode == "onehot":
        _forbid(feature, key, ("mean", "scale"), "a one-hot category")
    else:
        _forbid(feature, key, ("drop",), 'a category without encode = "onehot"')
    if feature.drop is not None:
        _check_member(feature.drop, feature.values or (), f"{key}.drop", f"{key}.values")


def _check_data(config: Config) -> None:
    data = config.data
    _check_distinct(data.sensitive, "data.sensitive", at_least=1)
    for name in data.sensitive:
        _check_member(name, list(config.features), "data.sensitive", "[features]")
    if data.label in config.features:
        refuse(f"the label {data.label!r} is also in [features]. Remove it from there.")
    if data.classes is not None:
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
    if len(link.values) < 2:
        refuse(f"linked.values must give {link.feature!r} for two or more of {link.attribute!r}.")
