"""``neutral``: the repaired model answers as the original does on average over the attributes.

As a wrapper it is that average itself. As weights, the attributes are cut off where they enter,
and the network learns the average from its originals and from IDIs of the original model. A
booster or a linear model is rewritten as the average of its margins, and needs no training.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.resolved import ResolvedConfig
from ruler_dist.config.schema import Repair
from ruler_dist.core.arrays import Array, Floats, Mask, namespace, take
from ruler_dist.core.errors import refuse
from ruler_dist.core.randomness import Stream
from ruler_dist.data.stats import SplitStats
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.objectives import Adam, Loss, Objective
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.spec import positive_class_of
from ruler_dist.models.base import Model, prove
from ruler_dist.models.margins.parameter_model import ParameterModel
from ruler_dist.models.wrapper.backend import WrapperBackend
from ruler_dist.models.wrapper.score import NeutralScore, unwrap
from ruler_dist.repairs.methods.ruler_plus import RulerPlus
from ruler_dist.repairs.neutral.choice import NeutralChoice, Original
from ruler_dist.repairs.neutral.corrector import Corrected, Corrector
from ruler_dist.repairs.neutral.forms import Form
from ruler_dist.repairs.neutral.own_form import OwnForm
from ruler_dist.repairs.neutral.wrapper_form import WrapperForm
from ruler_dist.repairs.training.blocks import Examples, SearchedBlock
from ruler_dist.repairs.training.method import RepairRows, Situation, Start, room_for
from ruler_dist.runtime.pool import WorkerPool

# Training is set in steps, and not in epochs, so that it takes as long on any number of rows.
_STEPS = 5000
# A little below the other methods' rate, since the network starts near its targets.
_RATE = 2e-3
# So many steps could not pass over many more rows than this.
_SAMPLE_ROWS = 500_000
# The candidates for each instance in a batch. The one nearest to the boundary is kept.
_CANDIDATES = 4
# The share of the candidates that is drawn from the domain. The rest lie near real rows.
_DRAWN = 0.25
# The share of a row's features that a candidate near it takes from other rows.
_SWAPPED = 0.25
# The rows of one task for a worker.
_SCORED_AT_ONCE = 2048
# Enough rows to tell the size of each input.
_SIZING_ROWS = 1024


class Neutral(RulerPlus):
    """Where an attribute cannot be cut off, its instances are the pairs of ``ruler-plus``."""

    objective, instance_size = Objective(Loss.SOFT_TARGETS, Loss.SOFT_TARGETS), 1
    least_batches_per_block, most_batches_per_block, blocks_per_round = 8, 8, 32
    pair_gain = 5

    def __init__(self, config: ResolvedConfig, stats: SplitStats) -> None:
        super().__init__(config, stats)
        self._positive_class = positive_class_of(config.data.favourable, config.data.classes)

    @classmethod
    def accept(cls, given: Repair, situation: Situation) -> Repair:
        form = given.form or situation.default_form
        is_asked = bool(given.without or given.min_ratios or situation.may_do_nothing)
        proxies = given.proxies
        if proxies is None and given.without:
            # That is chosen where no score may be shifted by an estimate of the attribute.
            proxies = False
        elif proxies is None:
            proxies = situation.has_labels or not (any(situation.reached) or is_asked)
        if not situation.has_labels and (proxies or given.max_accuracy_drop is not None):
            what = "Removing proxies" if proxies else "repair.max_accuracy_drop"
            refuse(f"{what} needs labels. Set data.label.")
        if not (proxies or is_asked or any(situation.reached)):
            refuse(
                "The model is given no sensitive attribute, so only repair.proxies, without or a "
                "minimum ratio, such as min_ratio, can repair it."
            )
        if given.class_constraint:
            refuse(
                "neutral keeps the model's own balance of classes. Remove repair.class_constraint."
            )
        rows = given.sample_rows or (None if given.stream else _SAMPLE_ROWS)
        return replace(given, form=form, proxies=proxies, sample_rows=rows)

    @classmethod
    def default_length(cls, given: Repair, rows: int) -> tuple[int, float, float]:
        """The targets have no noise to overfit, so there is no decay."""
        return (
            math.ceil(_STEPS / math.ceil(rows / (given.batch_rows - room_for(given, 1)))),
            _RATE,
            0,
        )

    def check(self, model: Model, spec: ModelSpec, sample: Rows) -> None:
        if self.settings.form == "weights" and model.is_trainable:
            super().check(model, spec, sample)

    def prepare(
        self, model: Model, spec: ModelSpec, state: State, data: RepairRows, pool: WorkerPool
    ) -> Start:
        """The default repair, from top to bottom."""
        settings = self.settings
        if not (settings.proxies or settings.min_ratios):
            data = data._replace(study=None)
        # 1. Average the model's score over the attributes, and over any features to do without.
        choice = self.fit_averaging(model, state, data, pool)
        # 2. Give that score a form: the model's own leaves or coefficients, or a wrapper.
        form = self.form_of(model, spec, choice, data)
        # 3. Change that as little as will remove its proxy parts and reach the minimum ratios.
        if data.study is None:
            corrected, fitted_rows = Corrected(form.uncorrected()), len(choice.judged)
        else:
            corrector = Corrector(choice, data.study, form)
            corrected = corrector.correct(
                settings.min_ratios,
                proxies=bool(settings.proxies),
                may_narrow=bool(settings.without or settings.min_ratios),
            )
            fitted_rows = corrector.fitted_rows
        # 4. A network is then taught to answer as that wrapper does.
        start = Start(corrected.state, Adam(0))
        if settings.form == "weights" and model.is_trainable:
            start = self._start_distillation(model, spec, choice, corrected.state, data.training)
        return start._replace(
            is_corrected=corrected.is_corrected,
            fitted_rows=fitted_rows,
            aims=corrected.aims,
            why_uncorrected=corrected.why_not,
            why_unneeded=corrected.why_unneeded,
        )

    def fit_averaging(
        self, model: Model, state: State, data: RepairRows, pool: WorkerPool
    ) -> NeutralChoice:
        settings = self.settings
        original = Original(state, settings.form == "weights" and model.averages_margins)
        return NeutralChoice(original, settings.without or (), data, self.stream, pool)

    def form_of(
        self, model: Model, spec: ModelSpec, choice: NeutralChoice, data: RepairRows
    ) -> Form:
        averaging, without = choice.fitted.averaging, self.settings.without or ()
        if self.settings.form == "weights" and isinstance(model, ParameterModel):
            return OwnForm(model, spec, averaging, data.constraints, self._positive_class)
        return WrapperForm(
            model, choice.original.state, averaging, data.constraints, data.study, without
        )

    def _start_distillation(
        self, model: Model, spec: ModelSpec, choice: NeutralChoice, wrapper: State, sample: Rows
    ) -> Start:
        """Get a network ready to learn a wrapper's answers, with the averaged inputs cut off."""
        state, averaging = unwrap(wrapper)
        assert averaging is not None
        self._original, self._averaging = choice.original, averaging
        if spec.task.is_regression:
            self.scale = float(choice.fitted.scores.neutral.std()) or 1
        spec = dataclasses.replace(spec, variants=averaging.variants(spec.variants.domain))
        return self._cut(model, spec, state, sample)._replace(wrapper=wrapper)

    def _cut(self, model: Model, spec: ModelSpec, state: State, sample: Rows) -> Start:
        """Cut off all that is averaged out, which is the sensitive features of ``spec``."""
        cut = model.cut_off(spec, state, sample.features, links=True)
        self.objective = Objective(*[self.objective.originals] * 2)
        self.reads_weights = not cut.whole
        if not cut.whole:
            self.objective, self.pairs = (
                self.objective._replace(instances=Loss.PAIR_GAP),
                room_for(self.settings, 2),
            )
        scales = self.optimiser(state, cut.frozen).scales
        if (entry := model.architecture.entry) is not None:
            # Adam's steps are of one size, which would shake the weights of an unscaled input.
            inputs = spec.encoding.encode(sample.sample(_SIZING_ROWS, self.stream).features)
            sizes = np.maximum(1, np.sqrt(np.square(inputs, dtype=np.float64).mean(axis=0)))
            scale = scales.get(entry.weight, np.ones((entry.outputs, 1))) / sizes
            scales[entry.weight] = scale.astype(np.float32)
        if cut.whole and self._averaging.correction is None and prove(model, spec, state)[-1]:
            # The model is its own neutral score, so nothing needs to change.
            return Start(state, Adam(0, {key: 0 * each for key, each in state.items()}), True)
        is_proven = cut.whole and prove(model, spec, cut.state)[-1]
        return Start(cut.state, Adam(self.settings.weight_decay, scales), is_proven)

    def with_targets(self, rows: Rows, pool: WorkerPool) -> Rows:
        parts = (
            rows.features[at : at + _SCORED_AT_ONCE] for at in range(0, len(rows), _SCORED_AT_ONCE)
        )
        scored = pool.map(Evaluator.perform, pool.cluster.share(self._targets), parts)
        return dataclasses.replace(rows, targets=np.concatenate(list(scored)))

    def search(self, replica: Predictor, originals: Rows, stream: Stream) -> SearchedBlock:
        if self.reads_weights:
            block = super().search(replica, originals, stream)
            found, instances = block.found, block.instances
        else:
            found, instances = self._idis(replica, originals, stream)
        targets = (
            self._targets(replica, originals.features)
            if originals.targets is None
            else originals.targets
        )
        own = self._examples(originals.features, targets, originals.weights)
        if self.reads_weights:
            instances = instances._replace(
                targets=instances.targets.repeat(targets.shape[1], axis=2)
            )
        return SearchedBlock(own, found, instances)

    def remarks(self, *, is_corrected: bool) -> Iterator[str]:
        if not is_corrected:
            yield "The repaired model gives the original's answer, averaged over the attributes."
        yield (
            "Accuracy is agreement with the old labels, so where those were biased, a fall is "
            "expected."
        )
        if not self.settings.min_ratios:
            yield "Differences that other features explain are left, fair or not."

    def _targets(self, replica: Predictor, rows: Floats) -> Floats:
        replica.load(self._original.state)
        logits = WrapperBackend(replica, self._averaging).logits(rows)
        return np.asarray(replica.task.scores(logits), np.float32)

    def _idis(self, replica: Predictor, originals: Rows, stream: Stream) -> tuple[Mask, Examples]:
        """IDIs near the rows and in the domain, for the originals that head a batch."""
        room = room_for(self.settings, 1)
        heads = np.flatnonzero(np.arange(len(originals)) % (self.settings.batch_rows - room) < room)
        replica.load(self._original.state)
        score = NeutralScore(self._averaging, replica.domain, replica.task)
        drawn = round(_DRAWN * len(heads))
        near = _recombined(originals.features, _CANDIDATES * (len(heads) - drawn), stream)
        far = replica.domain.draw(stream.child("draws"), 0, _CANDIDATES * drawn)
        order = stream.child("order").shuffled(len(heads), 0, len(heads))
        rows, are_idis, targets = replica.run(_likely_idis, near, far, order, score=score)
        found = np.zeros(len(originals), np.bool_)
        found[heads[are_idis]] = True
        return found, self._examples(rows[are_idis], targets[are_idis], None)

    def _examples(self, rows: Floats, targets: Floats, weights: Floats | None) -> Examples:
        weights = np.ones(len(rows)) if weights is None else weights / self.mean_weight
        weights = weights / self.settings.batch_rows / self.scale**2
        return Examples(
            rows[:, None], targets[:, None].astype(np.float32), weights[:, None].astype(np.float32)
        )


def _likely_idis(
    replica: Predictor, near: Array, far: Array, order: Array, *, score: NeutralScore
) -> tuple[Array, ...]:
    """The candidates nearest to the boundary, which of them are IDIs, and their targets."""
    xp, task = namespace(near), replica.task
    nearest = (
        take(
            each,
            xp.argsort(-task.uncertainty(replica.logits(each)), stable=True)[
                : len(each) // _CANDIDATES
            ],
        )
        for each in (near, far)
    )
    rows = take(xp.concatenate(list(nearest)), order)
    logits = replica.logits_under(score.variants, rows, score.table)
    predictions, arrays = (
        replica.decide(logits),
        {k: replica.constant(v) for k, v in score.arrays.items()},
    )
    return (
        rows,
        task.differ(predictions[0], predictions),
        task.scores(score.logits(logits, rows, arrays)),
    )


def _recombined(rows: Floats, count: int, stream: Stream) -> Floats:
    """Rows in turn, each with some features of random others."""
    uniforms = stream.child("swaps").uniform(0, count * rows.shape[1]).reshape(count, rows.shape[1])
    own = np.arange(count)[:, None] % len(rows)
    donors = np.where(uniforms < _SWAPPED, (uniforms * len(rows) / _SWAPPED).astype(np.int64), own)
    return np.take_along_axis(rows, donors, axis=0)
