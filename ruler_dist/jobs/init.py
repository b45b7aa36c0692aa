"""``init``: a table in, a commented config out."""

import os
from pathlib import Path

from msgspec.structs import replace

from ruler_dist.config.checks import check_config, check_sensitive
from ruler_dist.config.images import LABELS
from ruler_dist.config.schema import Config
from ruler_dist.core.errors import InputError
from ruler_dist.core.notices import Notice
from ruler_dist.core.storage import Location, replacing, without_keys
from ruler_dist.data.cells import find_column
from ruler_dist.data.files.csv_files import CsvRequest
from ruler_dist.data.inference.draft import draft
from ruler_dist.data.inference.features import InferredConfig, infer_features
from ruler_dist.data.inference.findings import find
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.domain.variants import Variants
from ruler_dist.jobs.estimate.log import log_reader
from ruler_dist.measure.spec import positive_class_of
from ruler_dist.runs.ownership import claim_file


def init(config: Config, output: Path) -> InferredConfig:
    """Complete a config that has only ``[data]``, and write it."""
    if (output := claim_file(output)).exists():
        raise InputError("run_exists", f"{output} exists, and is not overwritten. Change --output.")
    train = str(config.data.train)
    if Location(train).suffix != ".npz":
        check_sensitive(config.data)
    source = Source(train, CsvRequest.of(config.data, infers=True))
    if source.image_column is not None:
        config = replace(config, data=replace(config.data, label=config.data.label or LABELS))
    inferred = _for_a_log(config, source) if config.data.is_log else _for_a_model(config, source)
    classes = inferred.config.data.classes
    folder = output.resolve().parent
    # Data that lies near the config is likely to be moved with it.
    train = without_keys(train)
    if Path(train).is_relative_to(folder.parent):
        train = Path(os.path.relpath(train, folder)).as_posix()
    data = replace(inferred.config.data, train=train)
    if classes is not None and data.favourable is not None:
        # An option is text, and the config spells the class as the data does.
        data = replace(data, favourable=classes[positive_class_of(data.favourable, classes)])
    inferred.config = replace(inferred.config, data=data)
    check_config(inferred.config)
    with replacing(output) as file:
        file.write_text(draft(inferred), encoding="utf-8")
    return inferred


def _for_a_log(config: Config, source: Source) -> InferredConfig:
    """It lists no features, so a group that later rows bring is measured too."""
    inferred = InferredConfig(config)
    if config.data.decision is None:
        config = replace(config, model=replace(config.model, threshold=0.5))
        message = "model.threshold is 0.5. Set it to the score above which people were chosen."
        inferred.warnings.append(Notice("threshold_assumed", message))
    if config.data.label is not None:
        find_column(source.schema, config.data.label, source.location)
    classes = log_reader(config, source.with_dictionaries()).classes
    inferred.config = replace(config, data=replace(config.data, classes=classes))
    return inferred


def _for_a_model(config: Config, source: Source) -> InferredConfig:
    label = config.data.label
    inferred = infer_features(config, source, config.report.min_group_rows, supplied=False)
    Variants(inferred.config)  # Refuses what a repair would.
    if inferred.label_is_number:
        model = replace(config.model, task="regression")
        inferred.config = replace(inferred.config, model=model)
        message = f"The label {label!r} is a number with many values, so this is a regression."
        inferred.warnings.append(Notice("regression", message))
    classes = None if label is None or inferred.label_is_number else source.labels(label)
    if classes is not None and len(classes) < 2:
        raise InputError(
            "single_class", f"{source.location}: the label {label!r} has under two classes."
        )
    inferred.config = replace(inferred.config, data=replace(inferred.config.data, classes=classes))
    findings = find(inferred.config, Selection(source))
    # Without the key, a later command looks again, with the features that the user has kept.
    inferred.config = replace(inferred.config, linked=findings.links or None)
    inferred.warnings += findings.notices
    inferred.offered = findings.offered
    return inferred
