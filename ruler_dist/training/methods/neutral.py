"""``neutral``: the repaired model answers as the original does on average over the attributes.

As a wrapper it is that average itself. As weights, the attributes are cut off where they enter,
and the network learns the average from its originals and from IDIs of the original model.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.objectives import Adam, Loss, Objective
from ruler_dist.config.schema import Repair
from ruler_dist.core.arrays import Array, Floats, Mask, namespace, take
from ruler_dist.core.errors import refuse
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Task
from ruler_dist.evaluation.evaluator import Evaluator
from ruler_dist.models.base import Model, prove
from ruler_dist.models.cutting import cut_off
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import ModelSpec
from ruler_dist.neutral.backend import WrapperBackend
from ruler_dist.neutral.model import wrapped_state
from ruler_dist.neutral.scale import Scores
from ruler_dist.neutral.score import NeutralScore
from ruler_dist.neutral.weighting import SAMPLE_ROWS, FittedScore, fit_averaging
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.blocks import Examples, SearchedBlock
from ruler_dist.training.methods.base import Situation, Start, Survey, room_for
from ruler_dist.training.methods.ruler_plus import RulerPlus

_STEPS, _RATE, _SAMPLE_ROWS = 5000, 2e-3, 500_000
# Candidates for each place in a batch, the share of them drawn from the domain, and the share of
# a row's features that one near it takes from other rows.
_CANDIDATES, _DRAWN, _SWAPPED = 4, 0.25, 0.25
_SCORED_AT_ONCE, _SIZING_ROWS = 2048, 1024


class Neutral(RulerPlus):
    """Where an attribute cannot be cut off, its instances are the pairs of ``ruler-plus``."""

    objective, instance_size = Objective(Loss.SOFT_TARGETS, Loss.SOFT_TARGETS), 1
    least_batches_per_block, most_batches_per_block, blocks_per_round = 8, 8, 32
    pair_gain = 5

    @classmethod
    def accept(cls, given: Repair, situation: Situation) -> Repair:
        form = given.form or situation.default_form
        if form == "weights" and not (situation.has_weights or situation.default_form == form):
            refuse('Only a torch model has weights to repair. Set repair.form = "wrapper".')
        proxies = given.proxies
        if proxies is None:
            proxies = situation.has_labels or not any(situation.reached)
        if not situation.has_labels and (proxies or given.max_accuracy_drop is not None):
            what = "Removing proxies" if proxies else "repair.max_accuracy_drop"
            refuse(f"{what} needs labels. Set data.label.")
        if not (proxies or any(situation.reached)):
            refuse(
                "The model is given no sensitive attribute, so only repair.proxies can repair it."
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
        if self.settings.form == "weights":
            super().check(model, spec, sample)

    def survey(self, state: State, data: Survey, pool: WorkerPool) -> None:
        """Choose the neutral score: its weights, and any correction for proxies."""
        self._original = state
        study = data.study if self.settings.proxies else None
        rows = data.training if study is None else study.rows
        # The total of an amount is much less sure than a share, so more rows go to keep it.
        most = len(rows) if study is not None and study.is_regression else SAMPLE_ROWS
        places = np.sort(self.stream.child("judged").shuffled(len(rows), 0, min(most, len(rows))))
        ((fitted, task),) = pool.map(Evaluator.perform, self._fit, [rows[places]])
        self._averaging = fitted.averaging
        self.scale = float(fitted.scores.neutral.std()) or 1 if task.is_regression else 1
        if study is None:
            return

        def score(rows: Rows) -> Scores:
            return next(pool.map(Evaluator.perform, self._scores, [rows]))

        held_out = data.validation.sample(SAMPLE_ROWS, self.stream.child("checked"))
        correction = study.correction(task, places, fitted.scores, held_out, score)
        self._averaging = replace(self._averaging, correction=correction)

    def prepare(
        self, model: Model, spec: ModelSpec, state: State, sample: Rows, pool: WorkerPool
    ) -> Start:
        if self.settings.form == "wrapper":
            return Start(wrapped_state(model, state, self._averaging), Adam(0))
        cut = cut_off(model, spec, state, sample.features, links=True)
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

    def remarks(self) -> Iterator[str]:
        yield (
            "The repaired model answers as the original does on average over the sensitive "
            "attributes. Accuracy is agreement with the old labels, so where those were biased, a "
            "fall is expected. Differences that other features explain are left, fair or not."
        )

    def _fit(self, replica: Predictor, rows: Rows) -> tuple[FittedScore, Task]:
        """The neutral score, and the task that decides by it."""
        replica = self._bare(replica)
        fitted = fit_averaging(replica, rows)
        return fitted, NeutralScore(fitted.averaging, replica.domain, replica.task).task

    def _scores(self, replica: Predictor, rows: Rows) -> Scores:
        replica = self._bare(replica)
        neutral = WrapperBackend(replica, self._averaging).logits(rows.features)
        return Scores(*replica.outputs(rows.features), neutral)

    def _bare(self, replica: Predictor) -> Predictor:
        """The original model, outside any wrapper."""
        replica.load(self._original)
        return replica.inner if isinstance(replica, WrapperBackend) else replica

    def _targets(self, replica: Predictor, rows: Floats) -> Floats:
        replica.load(self._original)
        logits = WrapperBackend(replica, self._averaging).logits(rows)
        return np.asarray(replica.task.scores(logits), np.float32)

    def _idis(self, replica: Predictor, originals: Rows, stream: Stream) -> tuple[Mask, Examples]:
        """IDIs near the rows and in the domain, for the originals that head a batch."""
        room = room_for(self.settings, 1)
        heads = np.flatnonzero(np.arange(len(originals)) % (self.settings.batch_rows - room) < room)
        replica.load(self._original)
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
            xp.argsort(-task.doubt(replica.logits(each)), stable=True)[: len(each) // _CANDIDATES],
        )
        for each in (near, far)
    )
    rows = take(xp.concatenate(list(nearest)), order)
    logits = replica.variant_logits(rows, score.table)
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
    lots = stream.child("swaps").uniform(0, count * rows.shape[1]).reshape(count, rows.shape[1])
    own = np.arange(count)[:, None] % len(rows)
    donors = np.where(lots < _SWAPPED, (lots * len(rows) / _SWAPPED).astype(np.int64), own)
    return np.take_along_axis(rows, donors, axis=0)
