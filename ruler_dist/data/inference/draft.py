"""The commented config that ``init`` writes."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping

from ruler_dist.config.files import to_tables
from ruler_dist.config.images import Image, image_of
from ruler_dist.config.schema import Config, Csv, Feature, Frl
from ruler_dist.data.inference.features import InferredConfig


def draft(inferred: InferredConfig) -> str:
    return "\n".join(_lines(inferred)) + "\n"


def _lines(inferred: InferredConfig) -> Iterator[str]:
    config = inferred.config
    data = to_tables(config.data)
    csv = data.pop("csv", {})
    yield "# Written by `ruler-dist init`. Paths start at this file. To use it:"
    yield f"#     ruler-dist {'estimate' if config.data.is_log else 'repair'} THIS_FILE"
    for warning in inferred.warnings:
        yield "#"
        yield from _comment(f"Warning: {warning.message}")
    yield "\n[data]"
    yield from _assignments(data)
    if not config.data.is_log:
        yield '# test = "test.csv"   # Otherwise a fifth of train is held out. Likewise validation.'
    if image := image_of(config.features):
        yield from _for_images(image)
        return
    if config.data.favourable is None:
        choices = ("high", "low") if config.model.is_regression else config.data.classes or ()
        listed = " or ".join(map(_value, choices[:5])) or "a class"
        yield f"# favourable = ...   # What a person wants, to tell who is worse off: {listed}"
    usual = to_tables(Csv())
    if csv := {key: value for key, value in csv.items() if value != usual.get(key)}:
        yield "\n[data.csv]"
        yield from _assignments(csv)
    yield from _for_a_log(config) if config.data.is_log else _for_a_model(inferred)


def _for_images(image: Image) -> Iterator[str]:
    yield "\n# If the model takes other units than the file has, add its mean and scale."
    yield from ["[features]", *_assignments({image.name: to_tables(image.feature)})]
    yield from ["\n[repair]", 'method = "frl"', "\n[frl]"]
    yield f"epsilon = {Frl().epsilon}   # The attack's radius, as a share of the pixels' range"
    yield "# pretrain_epochs = 0   # If your model is robust already"
    yield from ["\n# [model]", '# model = "net.py:build"', '# weights = "net.pt"']


def _for_a_log(config: Config) -> Iterator[str]:
    if config.model.threshold is not None:
        yield from ["\n[model]", *_assignments({"threshold": config.model.threshold})]
    yield "\n# To exit with 3 unless every group's ratio is shown to reach four fifths:"
    yield from ["# [gate]", "# ratio = 0.8"]


def _for_a_model(inferred: InferredConfig) -> Iterator[str]:
    config = inferred.config
    yield "\n# In the order of the model's inputs. Remove a line to leave that column out."
    yield "# A number is drawn and varied from min to max, in steps of 1 unless it says otherwise."
    yield "# One with `only` takes no other values. One with a `grid` is tried at those."
    if any(each.other is not None for each in config.features.values()):
        least = config.report.min_group_rows
        yield f"# In a category, `other` stands for the values that under {least} rows hold."
    yield "[features]"
    recorded = {name: each for name, each in config.features.items() if each.chances is None}
    yield from _assignments({name: _feature(each) for name, each in recorded.items()})
    if inferred.left_out:
        yield "\n# Left out:"
    for name, reason in inferred.left_out.items():
        yield from _comment(f"  {name!r}: {reason}")
    for link in config.linked or ():
        yield "\n# This feature restates its attribute, and so changes with it. For no links,"
        yield "# remove each of them, and write `linked = []` above [data]."
        yield from ["[[linked]]", *_assignments(to_tables(link))]
    for link in inferred.offered:
        yield "\n# Remove the marks below to make this feature change with its attribute."
        yield from (f"# {line}" for line in ["[[linked]]", *_assignments(to_tables(link))])
    yield "\n[repair]"
    yield 'method = "neutral"   # The model answers as it would on average over the attributes'
    yield "\n# Without a model, a new network is trained first. For your own, give each feature the"
    yield "# mean, scale or encode that it expects, and:"
    yield "[model]" if config.model.is_regression else "# [model]"
    yield '# model = "net.py:build"'
    yield '# weights = "net.pt"'
    if config.model.is_regression:
        yield 'task = "regression"'
        yield "# tolerance = 50   # The change in a prediction that counts, in the label's units"
    else:
        yield '# output = "logits"   # or "probabilities"'
        yield "# threshold = 0.5"


def _feature(feature: Feature) -> dict[str, object]:
    """Listed values imply the range."""
    listed = feature.only or feature.grid
    is_implied = listed and (feature.min, feature.max) == (min(listed), max(listed))
    implied = ("min", "max") if is_implied else ()
    return {key: value for key, value in to_tables(feature).items() if key not in implied}


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="#     ")


def _assignments(table: Mapping[str, object]) -> list[str]:
    return [
        f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _value(key)} = {_value(value)}"
        for key, value in table.items()
    ]


def _value(value: object) -> str:
    """TOML on one line, which tomli-w does not write. Its scalars and arrays are JSON's."""
    if isinstance(value, dict):
        return f"{{ {', '.join(_assignments(value))} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
