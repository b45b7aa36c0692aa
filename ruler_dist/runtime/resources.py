"""Where the user wants the work done, and what that asks of a cluster."""

import ctypes
import math
import os
import sys
from dataclasses import dataclass
from typing import Literal, get_args

from ruler_dist.core.errors import InputError
from ruler_dist.runtime.attached import caller_has_ray

DeviceName = Literal["auto", "cpu", "cuda"]
_TRAINERS_SHARE = 0.1


@dataclass(frozen=True)
class Resources:
    """On a CPU, the result depends on none of these.

    ``workers`` defaults to this process alone or, on a cluster, to one for each GPU or else CPU.
    ``wait`` is the seconds for which a cluster may start no actor that is still needed.
    ``threads`` are the cores that this process uses without Ray: by default all that it may.
    """

    workers: int | None = None
    device: DeviceName = "auto"
    trainer_device: DeviceName = "auto"
    address: str | None = None
    wait: float = 30
    threads: int | None = None
    #: Whether the rows are on the caller's Ray, so that workers go there without being asked for.
    has_ray_dataset: bool = False

    def __post_init__(self) -> None:
        for device in (self.device, self.trainer_device):
            if device not in get_args(DeviceName):
                raise InputError("usage", f"A device is auto, cpu or cuda, not {device!r}.")
        if not isinstance(self.workers, int | None) or (self.workers or 0) < 0:
            raise InputError("usage", f"workers is a whole number from 0, not {self.workers!r}.")
        if not isinstance(self.threads, int | None) or (
            self.threads is not None and not 0 < self.threads <= 1024
        ):
            raise InputError("usage", f"threads is a number from 1 to 1,024, not {self.threads!r}.")
        if self.workers == 0 and self.address:
            raise InputError("usage", "--workers 0 uses no cluster. Leave it out, or --address.")

    @property
    def cluster_address(self) -> str | None:
        """Ray's word for a new local cluster is "local". Its job client takes an http address."""
        address = os.environ.get("RAY_ADDRESS", "")
        address = self.address or ("" if address.startswith(("http://", "https://")) else address)
        return None if address in ("", "local") else address

    @property
    def joins_a_cluster(self) -> bool:
        if self.workers == 0:
            return False
        wants_workers = bool(self.workers) or self.has_ray_dataset
        return self.cluster_address is not None or (wants_workers and caller_has_ray())


def share_of(units: float, actors: int) -> float:
    """The share of a core or GPU with which ``actors`` fit on ``units``. None can straddle two."""
    return math.floor(1000 / math.ceil(actors / int(units))) / 1000 if units >= 1 else 0


def gpu_shares(gpus: int, workers: int, trainers: int) -> tuple[float, list[float]]:
    """The share of a card that each of the ``workers`` takes, and that of each trainer.

    Ray puts a share on the fullest card that has room. So several trainers first take whole the
    cards that no worker is on, and workers leave just enough room for the rest to spread evenly.
    """
    if not gpus:
        return 0, [0] * trainers
    if not workers:
        return 0, [share_of(gpus, trainers) for _ in range(trainers)]
    used = math.ceil(workers / math.ceil(workers / gpus))
    whole = min(trainers, gpus - used) if trainers > 1 else 0
    on_each = math.ceil((trainers - whole) / used)
    small = min(_TRAINERS_SHARE, share_of(1, 2 * max(1, on_each)))
    left = math.floor(round(1000 * share_of(gpus, workers) * (1 - on_each * small), 6)) / 1000
    return left, [1] * whole + [small] * (trainers - whole)


def count_gpus() -> int:
    # Importing torch takes seconds, and without the driver it would find nothing.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
