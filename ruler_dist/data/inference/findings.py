"""What a sample of rows shows about the features, whether those were declared or inferred."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ruler_dist.config.images import image_of
from ruler_dist.config.schema import Config, Link
from ruler_dist.core.errors import InputError
from ruler_dist.core.notices import Notice
from ruler_dist.core.randomness import seeded
from ruler_dist.data.inference.coded import Coded, gain
from ruler_dist.data.inference.links import find_link
from ruler_dist.data.reader import Reader
from ruler_dist.data.splits import Selection
from ruler_dist.domain.axes import Axis, Domain
from ruler_dist.domain.bands import cut_bands, needs_bands
from ruler_dist.domain.rows import Rows

# A column tells another if it spares this share of the errors of always guessing the commonest.
_TELLS = 0.7
# Links and leaks hold for nearly every row, so a sample shows them.
_SAMPLE_ROWS = 20_000
# A wide table gets fewer rows, which bounds the memory.
_SAMPLE_CELLS = 4_000_000
# Of a large table, about so many rows are read for the sample.
_READ_ROWS = 500_000
# They come from at least so many parts, in case the table is sorted.
_LEAST_PARTS = 8


@dataclass
class Findings:
    """The ``links`` in force, those that are only ``offered``, and the attributes' ``bands``."""

    links: tuple[Link, ...]
    offered: list[Link] = field(default_factory=list)
    bands: dict[str, tuple[float, ...]] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


def find(config: Config, selection: Selection) -> Findings:
    """Links are put in force only if the config has no ``linked``, and only for a category."""
    source, findings = selection.source, Findings(config.linked or ())
    if image_of(config.features):
        return findings
    features = {
        name: feature
        for name, feature in config.features.items()
        if (name in config.data.sensitive or feature.input is not False) and not feature.chances
    }
    domain = Domain(features, double=True)
    rows, label = None, config.data.label
    if label is not None and source.has_column(label):
        with suppress(InputError):  # Labels that cannot be read are no reason to miss a link.
            classes = () if config.model.is_regression else config.data.classes
            classes = source.labels(label) if classes is None else classes
            rows = _sample(selection, Reader(domain, label, classes, gaps=True))
    if rows is None:
        rows = _sample(selection, Reader(domain, gaps=True))
    if not len(rows):
        return findings
    axes = {axis.name: axis for axis in domain.axes}
    columns = dict(zip(axes, rows.features.T, strict=True))
    coded = {name: Coded.of(axes[name], column) for name, column in columns.items()}
    if (labelled := rows.labelled).any():
        answers = Coded.of_numbers(rows.labels[labelled].astype(np.float64))
        for name, each in coded.items():
            if (share := gain(Coded(each.codes[labelled], each.values), answers)) >= _TELLS:
                findings.notices.append(_leak(name, str(label), share))
    for attribute in (name for name in config.data.sensitive if name in axes):
        if axes[attribute].feature.bands is None and needs_bands(axes[attribute]):
            findings.bands[attribute] = cut_bands(axes[attribute], columns[attribute])
    handled = {*config.data.sensitive, *(link.feature for link in findings.links)}
    for name in (name for name in axes if name not in handled):
        _add_restatement(findings, config, axes, coded, name)
    return findings


def _sample(selection: Selection, reader: Reader) -> Rows:
    parts = selection.parts(reader)
    stride = min(selection.source.rows // _READ_ROWS, len(parts) // _LEAST_PARTS)
    parts = parts[:: max(1, stride)]
    most = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(reader.domain.axes))
    read_rows = sum(len(span) for part in parts for span in part.spans)
    samples = []
    for number, part in enumerate(parts):
        batches = list(itertools.islice(part, max(1, _LEAST_PARTS // len(parts))))
        share = sum(map(len, part.spans)) / read_rows
        stream = seeded(0, "findings").child(number)
        samples.append(Rows.join(batches).sample(int(np.ceil(most * share)), stream))
    return Rows.join(samples)


def _add_restatement(
    findings: Findings, config: Config, axes: dict[str, Axis], coded: dict[str, Coded], name: str
) -> None:
    """A feature follows one attribute at most: the first that it restates."""
    may_link = config.linked is None and axes[name].categories is not None
    for attribute in (each for each in config.data.sensitive if each in axes):
        groups, own = coded[attribute], coded[name]
        link = find_link(axes[attribute], groups, axes[name], own)
        if link is not None and may_link:
            findings.links += (link,)
            findings.notices.append(_linked(link))
            may_link = False
        elif link is not None:
            findings.offered.append(link)
            findings.notices.append(_restated(name, attribute, link))
        elif max(gain(own, groups), gain(groups, own)) >= _TELLS:
            findings.notices.append(_restated(name, attribute, None))


def _examples(link: Link) -> str:
    firsts = {effect: cause for cause, effect in reversed(link.values.items())}
    pairs = sorted(firsts.items(), key=lambda pair: str(pair[1]))[:2]
    return ", ".join(f"{effect!r} for {cause!r}" for effect, cause in pairs)


def _linked(link: Link) -> Notice:
    return Notice(
        "linked",
        f"{link.feature!r} restates the sensitive {link.attribute!r} ({_examples(link)}), so it is "
        "linked, and changes with it. Setting linked = [] turns that off.",
    )


def _restated(name: str, attribute: str, link: Link | None) -> Notice:
    if link is None:
        fact, advice = f"closely tracks the sensitive {attribute!r}", "Leave it out."
    else:
        fact = f"restates the sensitive {attribute!r} ({_examples(link)}) and is not linked"
        advice = "Leave it out, or link it."
    return Notice(
        "restates_sensitive",
        f"{name!r} {fact}, so a model can discriminate through it unseen. {advice}",
    )


def _leak(name: str, label: str, share: float) -> Notice:
    return Notice(
        "label_leak",
        f"{name!r} gives away the label {label!r}: alone, it avoids {share:.0%} of the errors of a "
        "constant guess. Leave it out unless it is known at decision time.",
    )
