"""``data.probabilities``: attributes that the rows hold only as a chance of each group.

Such an attribute is a sensitive category that the model is not given, and whose ``chances`` name
the columns. So a command treats it like any other that is no input, but for its groups.
"""

from msgspec.structs import replace

from ruler_dist.config.schema import Config, Data, Feature
from ruler_dist.core.errors import refuse
from ruler_dist.core.spelling import fold

# The sums from which the estimates' errors follow grow with the fourth power of the groups.
MOST_GROUPS = 20


def with_estimated(config: Config) -> Config:
    """With those attributes as sensitive ones and, unless all are to be inferred, as features."""
    data, features = config.data, dict(config.features)
    for name, feature in estimated_features(data).items():
        if name in features and features[name].input is not False:
            refuse(
                f"data.probabilities is for an attribute that is not recorded, and {name!r} is an "
                "input of the model. Remove one of the two."
            )
        if features:
            features[name] = feature
    unlisted = [name for name in data.probabilities or () if name not in data.sensitive]
    data = replace(data, sensitive=(*data.sensitive, *unlisted))
    return replace(config, data=data, features=features)


def estimated_features(data: Data) -> dict[str, Feature]:
    return {
        name: Feature(
            type="category", values=tuple(columns), chances=tuple(columns.values()), input=False
        )
        for name, columns in (data.probabilities or {}).items()
    }


def probability_columns(data: Data) -> list[str]:
    return [name for each in (data.probabilities or {}).values() for name in each.values()]


def check_probabilities(config: Config) -> None:
    data = config.data
    estimated = data.probabilities or {}
    for name, columns in estimated.items():
        if not 2 <= len(columns) <= MOST_GROUPS:
            refuse(
                f"data.probabilities.{name} must have 2 to {MOST_GROUPS} groups, whose chances sum "
                f"to one, and has {len(columns)}."
            )
    others = [data.label, data.sample_weight, data.exposure, *config.features]
    used = {fold(name) for name in others if name is not None}
    for column in probability_columns(data):
        if fold(column) in used:
            refuse(
                f"data.probabilities names {column!r}, which is also a feature, the label, a "
                "weight or another group's chance. Each group needs a column of its own."
            )
        used.add(fold(column))
    for name, feature in config.features.items():
        if feature.chances is not None and name not in estimated:
            refuse(
                f"features.{name}.chances follows from data.probabilities, which lacks {name!r}."
            )
    for link in config.linked or ():
        if link.attribute in estimated:
            refuse(f"{link.attribute!r} is known only as probabilities, so nothing can follow it.")
