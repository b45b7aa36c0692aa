"""How far a repair has come: in memory for a lost worker, and on disk for ``--resume``."""

from collections.abc import Mapping
from typing import Literal, get_args

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ruler_dist.core.progress import Progress
from ruler_dist.engines.networks.mlp import State
from ruler_dist.jobs.repair.plan import RepairPlan
from ruler_dist.repairs.neutral.distillation import DistillationError
from ruler_dist.repairs.training.constraints import Multipliers
from ruler_dist.repairs.training.loop import TrainState
from ruler_dist.repairs.training.method import Method
from ruler_dist.repairs.training.trainer import TrainStats
from ruler_dist.repairs.training.validation import Epoch
from ruler_dist.results.aims import AimResult
from ruler_dist.results.measurement import Measurement
from ruler_dist.results.report import HistoryLine
from ruler_dist.runs.checkpoint import Checkpoints, Identity, Manifest
from ruler_dist.runs.folder import RunFolder
from ruler_dist.runs.migrations import migrate_notes
from ruler_dist.runtime.pool import WorkerPool

Phase = Literal["warm-up", "pre-training", "before", "repair", "after"]
PHASES: tuple[Phase, ...] = get_args(Phase)
_TITLES = {"warm-up": "Warming up", "pre-training": "Pre-training", "repair": "Repairing"}


class Notes(Struct, frozen=True, kw_only=True):
    """A repair's checkpoint, but for the arrays. ``warmup_epoch`` is the one that was kept."""

    engine: str
    phase: Phase | None = None
    warmup_epoch: int = 0
    before: Measurement | None = None
    history: tuple[HistoryLine, ...] = ()
    rounds: int = 0
    effort: TrainStats = msgspec.field(default_factory=TrainStats)
    seconds: float = 0
    best_epoch: int = 0
    multipliers: dict[str, list[float]] = {}
    #: Whether the run was started in an earlier format.
    is_migrated: bool = False
    #: How the trained weights miss the neutral score, if they do.
    distillation_error: DistillationError | None = field(default=None, name="straying")
    #: As in the repair's ``Start``.
    is_corrected: bool = False
    aims: tuple[AimResult, ...] = ()
    why_uncorrected: str | None = None
    why_unneeded: str | None = None
    fitted_rows: int = 0


class RepairCheckpointer:
    """The last checkpoint: its ``notes``, its ``weights`` by name, and its phase's ``training``.

    ``original`` is among the weights after any warm-up, ``pretrained`` after any pre-training, and
    ``best`` after the repair. As the loop's callback, it also reports each epoch.
    """

    def __init__(
        self,
        run: RunFolder,
        identity: Identity,
        plan: RepairPlan,
        pool: WorkerPool,
        progress: Progress,
    ) -> None:
        self._run, self._identity, self._pool, self._progress = run, identity, pool, progress
        self._checkpoints = Checkpoints(run.checkpoint, "repair", Notes)
        self._phases = [each for each in PHASES if each in (*plan.methods, "before", "after")]
        self._originals, self._lines = plan.data.training_rows, list[HistoryLine]()
        self.notes = Notes(engine=plan.config.repair.engine, phase=self._phases[0])
        self.weights = {} if "warm-up" in plan.methods else {"original": plan.loaded.state}
        self.training: TrainState | None = None
        self._has_rates = bool(plan.config.data.sensitive)

    def restore(self, manifest: Manifest[Notes]) -> None:
        notes, arrays = manifest.content, self._checkpoints.arrays(manifest)
        self.weights = {
            name: arrays[name] for name in ("original", "pretrained", "best") if name in arrays
        }
        self.notes = migrate_notes(manifest, arrays, self._phases)
        if versions := tuple(arrays[name] for name in sorted(arrays) if name.startswith("version")):
            best = (notes.best_epoch, arrays["best"]) if notes.best_epoch else None
            multipliers = {name: np.array(each) for name, each in notes.multipliers.items()}
            spent = arrays.get("optimiser", {}), notes.effort, notes.seconds
            self.training = TrainState(versions, notes.rounds, *spent, best, multipliers)

    def begin(self, method: Method) -> None:
        """Epochs that came after the last checkpoint are forgotten, since they will come again."""
        self._phase, self._lines = method.phase, []
        if done := sum(line.phase == method.phase for line in self.notes.history):
            self._progress.note(f"Going on after {method.phase} epoch {done}.")
        left = None if method.phase == "warm-up" else method.settings.epochs - done
        self._progress.stage(_TITLES[method.phase], left)

    def end_phase(self, weights: Mapping[str, State], **notes: object) -> None:
        """Save the phase's results, and move on to the next."""
        following = self._phases[self._phases.index(self.notes.phase or "warm-up") + 1]
        self.weights, self.training = {**self.weights, **weights}, None
        self.save(phase=following, **notes)

    def on_epoch(self, epoch: Epoch, stats: TrainStats, seconds: float, used: Multipliers) -> None:
        data = epoch.score.data
        line = HistoryLine(
            phase=self._phase,
            epoch=epoch.number,
            loss=stats.loss / stats.steps,
            accuracy=data.accuracy if data.labelled.any() else None,
            balanced_accuracy=data.balanced_accuracy if data.labelled.any() else None,
            domain_unfairness=float(epoch.score.domain.rates[-1]) if self._has_rates else None,
            data_unfairness=float(data.rates[-1]) if self._has_rates else None,
            rmse=data.rmse,
            instance_rows=stats.rows - self._originals,
            rows_per_second=round(self._originals / seconds, 1),
            multipliers=_listed(used),
        )
        self._lines.append(line)
        self._pool.publish(line.rows_per_second, line.domain_unfairness, line.data_unfairness)
        message = [f"accuracy {data.accuracy:.2%}"] * (line.accuracy is not None)
        if self._has_rates:
            message += [
                f"unfairness {line.domain_unfairness:.2%} domain {line.data_unfairness:.2%} rows"
            ]
        self._progress.advance(", ".join([*message, f"{line.rows_per_second:,.0f} rows/s"]))

    def checkpoint_is_due(self) -> bool:
        return self._checkpoints.is_due

    def on_checkpoint(self, state: TrainState) -> None:
        self._pool.publish(rows_per_second=state.stats.rows / state.seconds or None)
        self.training, best_epoch = state, state.best[0] if state.best else 0
        spent = {"effort": state.stats, "seconds": state.seconds}
        self.save(
            rounds=state.rounds,
            best_epoch=best_epoch,
            multipliers=_listed(state.multipliers),
            **spent,
        )

    def save(self, **changes: object) -> None:
        """Write a checkpoint, with these changes to its notes, and the new epochs."""
        self.notes = replace(self.notes, history=(*self.notes.history, *self._lines), **changes)
        self._lines, arrays = [], dict(self.weights)
        if (state := self.training) is not None:
            arrays |= {f"version{index:02}": each for index, each in enumerate(state.versions)}
            arrays |= {"optimiser": state.optimiser, "best": state.best[1] if state.best else {}}
        self._checkpoints.save(self._identity, self.notes, arrays)
        self._run.history.write(msgspec.json.Encoder().encode_lines(self.notes.history))
        self._pool.advanced()


def _listed(multipliers: Multipliers) -> dict[str, list[float]]:
    return {name: each.tolist() for name, each in multipliers.items()}
