"""From plain tables to a typed config, with errors that name the key."""

from typing import Any, TypeVar

import msgspec

from ruler_dist.config import schema
from ruler_dist.config.checks import check_config, check_feature_count
from ruler_dist.config.images import with_pixels
from ruler_dist.config.probabilities import with_estimated
from ruler_dist.config.schema import Config
from ruler_dist.core.errors import refuse, suggest

S = TypeVar("S", bound=msgspec.Struct)

#: The sections that are one table of keys.
SECTIONS: dict[str, type[msgspec.Struct]] = {
    "data": schema.Data,
    "model": schema.Model,
    "repair": schema.Repair,
    "estimate": schema.Estimate,
    "warmup": schema.Warmup,
    "frl": schema.Frl,
    "gate": schema.Limits,
    "report": schema.Page,
}


def parse_config(tables: dict[str, Any]) -> Config:
    """A checked config from what ``tomllib`` read."""
    written_in = tables.get("format", schema.FORMAT)
    if written_in not in range(1, schema.FORMAT + 1):
        refuse(
            f"format = {written_in!r}, but this release reads up to format {schema.FORMAT}. "
            "Upgrade ruler-dist."
        )
    _check_keys(tables, ["format", *Config.__struct_fields__], "")
    features = _convert(tables.get("features", {}), dict[str, Any], "features")
    check_feature_count(len(features))
    links = _convert(tables.get("linked", []), list[Any], "[[linked]]")
    has_links = "linked" in tables
    sections: dict[str, Any] = {
        name: _section(kind, tables.get(name, {}), name) for name, kind in SECTIONS.items()
    }
    declared = {
        name: _with_implied(_section(schema.Feature, table, f"features.{name}"))
        for name, table in features.items()
    }
    config = Config(
        features=with_pixels(declared),
        linked=tuple(_section(schema.Link, table, "linked") for table in links)
        if has_links
        else None,
        **sections,
    )
    config = with_estimated(config)
    check_config(config)
    return config


def description(annotation: Any) -> str:
    """The documentation that a field carries in its annotation."""
    return "".join(meta.description or "" for meta in getattr(annotation, "__metadata__", ()))


def _with_implied(feature: schema.Feature) -> schema.Feature:
    if (listed := feature.only or feature.grid) and feature.type != "category":
        low = min(listed) if feature.min is None else feature.min
        high = max(listed) if feature.max is None else feature.max
        return msgspec.structs.replace(feature, min=low, max=high)
    if feature.columns is None or feature.type != "category":
        return feature
    dropped = () if feature.drop is None else (feature.drop,)
    return msgspec.structs.replace(
        feature,
        values=feature.values or (*dropped, *feature.columns),
        encode=feature.encode or "onehot",
    )


def _section(kind: type[S], table: object, name: str) -> S:
    given = _convert(table, dict[str, Any], name)
    _check_keys(given, list(kind.__struct_fields__), f"{name}.")
    values = {}
    for field in msgspec.structs.fields(kind):
        key = f"{name}.{field.name}"
        if field.name == "csv" and given.get("csv") is not None:
            values["csv"] = _section(schema.Csv, given["csv"], key)
        elif field.name in given:
            values[field.name] = _convert(given[field.name], field.type, key)
        elif field.required:
            refuse(f"{key} is missing. {description(field.type)}")
    return kind(**values)


def _check_keys(table: dict[str, Any], known: list[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            refuse(f"unknown key {prefix}{key}. {suggest(key, known)}")


def _convert(value: object, annotation: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        refuse(f"{key} cannot be {value!r}. {error}. {description(annotation)}".rstrip())
