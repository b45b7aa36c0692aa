"""How far a repair has come: in memory for a lost worker, and on disk for ``--resume``."""

import dataclasses
from dataclasses import dataclass, field

import msgspec
import numpy as np

from ruler_dist.config.schema import settled
from ruler_dist.core.progress import Progress
from ruler_dist.evaluation.measurement import Measurement
from ruler_dist.models.mlp import State
from ruler_dist.reports.checkpoint import Checkpoints, Identity, Manifest
from ruler_dist.reports.folder import RunFolder
from ruler_dist.reports.report import HistoryLine, PhaseName
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.choice import Epoch
from ruler_dist.training.constraints import Multipliers
from ruler_dist.training.loop import TrainState
from ruler_dist.training.trainer import TrainStats


class Notes(msgspec.Struct, frozen=True, kw_only=True):
    """A repair's checkpoint, but for the arrays. ``warmup_epoch`` is the one that was kept."""

    engine: str
    warmup_epoch: int = 0
    before: Measurement | None = None
    history: tuple[HistoryLine, ...] = ()
    rounds: int = 0
    effort: TrainStats = msgspec.field(default_factory=TrainStats)
    seconds: float = 0
    best_epoch: int = 0
    multipliers: dict[str, list[float]] = {}


@dataclass(frozen=True)
class Saved:
    """``original`` is known once any warm-up is over, and ``pretrained`` after any pre-training.

    ``stand`` is that of the phase under way.
    """

    notes: Notes
    original: State | None = None
    stand: TrainState | None = None
    pretrained: State | None = None

    @classmethod
    def of(cls, manifest: Manifest[Notes], arrays: dict[str, State]) -> "Saved":
        notes, stand = manifest.content, None
        if versions := tuple(arrays[name] for name in sorted(arrays) if name.startswith("version")):
            best = (notes.best_epoch, arrays["best"]) if notes.best_epoch else None
            optimiser = arrays.get("optimiser", {})
            multipliers = {name: np.array(each) for name, each in notes.multipliers.items()}
            spent = notes.effort, notes.seconds
            stand = TrainState(versions, notes.rounds, optimiser, *spent, best, multipliers)
        return cls(notes, arrays.get("original"), stand, arrays.get("pretrained"))

    @property
    def start(self) -> State:
        """The weights that are measured as "before"."""
        return self.pretrained or settled(self.original)

    def stored(self) -> tuple[Notes, dict[str, State]]:
        arrays = {"original": self.original or {}, "pretrained": self.pretrained or {}}
        if (stand := self.stand) is None:
            return self.notes, arrays
        best_epoch, best = stand.best or (0, {})
        arrays |= {f"version{place:02}": state for place, state in enumerate(stand.versions)}
        notes = msgspec.structs.replace(
            self.notes,
            rounds=stand.rounds,
            effort=stand.effort,
            seconds=stand.seconds,
            best_epoch=best_epoch,
            multipliers=_listed(stand.multipliers),
        )
        return notes, {**arrays, "optimiser": stand.optimiser, "best": best}


@dataclass
class RepairCheckpointer:
    """The witness of a repair's phases. ``saved`` is the last checkpoint."""

    run: RunFolder
    checkpoints: Checkpoints[Notes]
    identity: Identity
    saved: Saved
    pool: WorkerPool
    progress: Progress
    originals: int
    _phase: PhaseName = "repair"
    _lines: list[HistoryLine] = field(default_factory=list)

    def begin(self, phase: PhaseName, epochs: int | None) -> None:
        """Epochs that came after the last checkpoint are forgotten, since they will come again."""
        self._phase, self._lines = phase, []
        done = sum(line.phase == phase for line in self.saved.notes.history)
        title = {"warm-up": "Warming up", "pre-training": "Pre-training"}.get(phase, "Repairing")
        if done:
            self.progress.note(f"Going on after {phase} epoch {done}.")
        self.progress.stage(title, None if epochs is None else epochs - done)

    def epoch(self, epoch: Epoch, effort: TrainStats, seconds: float, used: Multipliers) -> None:
        line = HistoryLine(
            phase=self._phase,
            epoch=epoch.number,
            loss=effort.loss / effort.steps,
            accuracy=epoch.score.data.accuracy,
            balanced_accuracy=epoch.score.data.balanced_accuracy,
            domain_unfairness=float(epoch.score.domain.rates[-1]),
            data_unfairness=float(epoch.score.data.rates[-1]),
            instance_rows=effort.rows - self.originals,
            rows_per_second=round(self.originals / seconds, 1),
            multipliers=_listed(used),
        )
        self._lines.append(line)
        self.pool.publish(line.rows_per_second, line.domain_unfairness, line.data_unfairness)
        self.progress.advance(
            f"accuracy {line.accuracy:.2%}, unfairness {line.domain_unfairness:.2%} domain "
            f"{line.data_unfairness:.2%} rows, {line.rows_per_second:,.0f} rows/s"
        )

    def wants_stand(self) -> bool:
        return self.checkpoints.is_due

    def stand(self, stand: TrainState) -> None:
        self.pool.publish(rows_per_second=stand.effort.rows / stand.seconds or None)
        self.keep(dataclasses.replace(self.saved, stand=stand))

    def keep(self, saved: Saved, **notes: object) -> None:
        """Make a checkpoint of ``saved``, with these changes to its notes and the new epochs."""
        history = (*saved.notes.history, *self._lines)
        saved = dataclasses.replace(
            saved, notes=msgspec.structs.replace(saved.notes, history=history, **notes)
        )
        self.checkpoints.save(self.identity, *saved.stored())
        self.saved, self._lines = saved, []
        self.run.history.write(msgspec.json.Encoder().encode_lines(history))
        self.pool.advanced()


def _listed(multipliers: Multipliers) -> dict[str, list[float]]:
    return {name: each.tolist() for name, each in multipliers.items()}
