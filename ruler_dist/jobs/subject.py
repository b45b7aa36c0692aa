"""The model that a command works on, with the config that describes it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ruler_dist.config.files import load_config
from ruler_dist.config.schema import Config, Value, spell
from ruler_dist.data.sources import Source
from ruler_dist.data.variants import Variants
from ruler_dist.errors import InputError
from ruler_dist.models.encoding import Encoding
from ruler_dist.models.engine import Blueprint, Placement
from ruler_dist.models.stack import Stack, State
from ruler_dist.models.weights import load_state
from ruler_dist.progress import Progress
from ruler_dist.runs.folder import RunFolder


@dataclass(frozen=True)
class Subject:
    state: State
    blueprint: Blueprint

    @classmethod
    def of(cls, config: Config, state: State, placement: Placement) -> "Subject":
        encoding = Encoding.of(config.features)
        stack = Stack.of(state, encoding.width, config.model.weights or "The network")
        blueprint = Blueprint(stack, encoding, Variants(config), config.model.threshold, placement)
        if blueprint.classes > 2 and config.model.threshold != 0.5:
            raise InputError(
                "bad_config",
                f"model.threshold is for two classes, and the model has {blueprint.classes}. "
                "Remove it.",
            )
        return cls(state, blueprint)

    @classmethod
    def load(cls, config: Config, placement: Placement, progress: Progress) -> "Subject":
        if config.model.weights is None:
            raise InputError(
                "no_model", "The config names no model. Give --weights FILE, or a run folder."
            )
        subject = cls.of(config, load_state(Path(config.model.weights)), placement)
        stack = subject.blueprint.stack
        order = ", ".join(layer.weight.removesuffix(".weight") for layer in stack.layers)
        progress.note(f"Assuming Linear layers {order} with ReLU between them: widths {stack}.")
        return subject

    def check_classes(self, classes: tuple[Value, ...]) -> None:
        if len(classes) != self.blueprint.classes:
            raise InputError(
                "bad_weights",
                f"The model's last layer has width {self.blueprint.stack.widths[-1]}, which means "
                f"{self.blueprint.classes} classes, but the labels are "
                f"{', '.join(map(spell, classes[:20]))}. Set data.classes in the order of its "
                "outputs.",
            )

    def find_classes(
        self, config: Config, rows: Source | None, progress: Progress
    ) -> tuple[Value, ...]:
        """What the model's outputs stand for, without insisting on training data or labels."""
        numbers = tuple(range(self.blueprint.classes))
        classes = config.data.classes or _labels_at_hand(config, rows)
        # A few rows may lack a class, or all labels.
        if config.data.classes is None and {*map(spell, classes)} < {*map(spell, numbers)}:
            progress.note(f"Assuming the classes are 0 to {numbers[-1]}. Else set data.classes.")
            return numbers
        self.check_classes(classes)
        return classes


def open_source(source: Path, overrides: Mapping[str, object]) -> Config:
    """The config of a run folder, pointed at its repaired model, or of a config file."""
    if not source.is_dir():
        return load_config(source, overrides)
    run = RunFolder(source)
    for file in (run.config, run.model):
        if not file.is_file():
            raise InputError(
                "missing_file", f"{source} is not a finished run: it has no {file.name}."
            )
    return load_config(run.config, {"model.weights": str(run.model), **overrides})


def _labels_at_hand(config: Config, rows: Source | None) -> tuple[Value, ...]:
    """Those of the training rows, where these can be read, and else those of ``rows``."""
    label, train = config.data.label, config.data.train
    if label is None:
        return ()
    if train is not None:
        with suppress(InputError):
            return Source(train).labels(label)
    return rows.labels(label) if rows is not None and label in rows.schema.names else ()
