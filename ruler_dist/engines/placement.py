"""Choosing a backend and a device, and building a replica on them."""

import threading
from dataclasses import dataclass, replace
from typing import cast

from ruler_dist.config.schema import Config, EngineName
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.task import task_of
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import MLP
from ruler_dist.engines.spec import Architecture, ModelSpec, ModuleSpec, OpaqueSpec, Placement
from ruler_dist.engines.triton.packing import fits
from ruler_dist.runtime.resources import DeviceName, count_gpus

_SMALL_MLP = 100_000
# Beyond this many weights a layer outgrows the cache, and torch's blocked products catch up.
_LARGE_MLP = 300_000
_NARROW_LAYER = 64
#: Held by a thread that builds a replica, which imports, copies a module or loads a program.
BUILDING = threading.Lock()


@dataclass(frozen=True)
class BackendOptions:
    """What the user asked for. ``gpus`` are those of a cluster, or by default this machine's."""

    engine: EngineName = "auto"
    device: DeviceName = "auto"
    gpus: int | None = None


def spec_of(
    config: Config, architecture: Architecture, options: BackendOptions, *, double: bool = False
) -> ModelSpec:
    """All that a replica is built from. With ``double``, rows keep every digit."""
    placement = replace(place(options, architecture), chunk_rows=config.model.chunk_rows)
    encoding = Encoding.of(config.features, Domain(config.features).dtype)
    variants = Variants(config, double=double)
    spec = ModelSpec(architecture, encoding, variants, task_of(config.model), placement)
    if architecture.outputs > 2 and config.model.threshold not in (None, 0.5):
        refuse(f"model.threshold is for two classes, and the model has {spec.classes}. Remove it.")
    return spec


def place(options: BackendOptions, architecture: Architecture) -> Placement:
    """Settle ``auto``. Timing plays no part, so a machine always makes the same choice."""
    if isinstance(architecture, OpaqueSpec):
        return Placement("opaque", "cpu")
    engine, device = options.engine, options.device
    mlp = architecture if isinstance(architecture, MLP) else None
    if isinstance(architecture, ModuleSpec) and architecture.folding is not None:
        mlp = architecture.folding.mlp
    if engine == "fused" and (device == "cuda" or not mlp):
        raise InputError(
            "usage",
            "The fused engine runs chains of affine layers and usual activations, on the CPU only. "
            "Use --engine torch.",
        )
    if engine != "fused" and device != "cpu":
        if count_gpus() if options.gpus is None else options.gpus:
            has_kernel = engine == "auto" and mlp is not None and fits(mlp)
            return Placement("triton" if has_kernel else "torch", "cuda", insists=device == "cuda")
        if device == "cuda":
            raise _no_gpu()
    if engine == "auto":
        engine = "fused" if mlp and _repeated_weights(mlp) <= _LARGE_MLP else "torch"
    return Placement(engine, "cpu")


def _repeated_weights(mlp: MLP) -> int:
    """A narrow first layer counts for little however long it is: variants share its sums."""
    first = mlp.layers[0]
    return mlp.weights - first.inputs * first.outputs * (first.outputs <= _NARROW_LAYER)


def place_trainer(
    options: BackendOptions, generators: Placement, architecture: Architecture, trainers: int = 1
) -> Placement:
    """A step of a small MLP takes less time on the fused backend than a GPU takes to start one."""
    is_small = isinstance(architecture, MLP) and architecture.weights <= _SMALL_MLP
    if options.device == "auto" and (
        generators.device == "cpu" or options.engine == "torch" or not is_small
    ):
        placed = generators
    else:
        placed = place(
            replace(options, device="cpu") if options.device == "auto" else options, architecture
        )
    # A folded copy only scores, and the fused step has no pause in which to add up gradients.
    needs_torch = isinstance(architecture, ModuleSpec) or trainers > 1 or placed.engine == "triton"
    return replace(placed, engine="torch") if needs_torch else placed


def _no_gpu() -> InputError:
    return InputError("no_gpu", "--device cuda needs a GPU, and none is found. Use cpu.")


def build_replica(spec: ModelSpec) -> Predictor:
    """A replica with no weights yet. Each backend is imported only where it is used."""
    if spec.around is not None:
        return cast(Predictor, spec.around(build_replica(replace(spec, around=None))))
    placement, model = spec.placement, spec.architecture
    if placement.device == "cuda" and not count_gpus():
        if placement.insists:
            raise _no_gpu()
        spec = replace(spec, placement=replace(placement, device="cpu"))
    if isinstance(model, OpaqueSpec):
        return cast(Predictor, model.replica(spec))
    if isinstance(model, MLP) and placement.engine == "fused":
        from ruler_dist.engines.fused.backend import FusedBackend

        return FusedBackend(spec, model)
    if isinstance(model, ModuleSpec) and model.folding and placement.engine == "fused":
        from ruler_dist.engines.folded import FoldedBackend

        return FoldedBackend(spec, model, model.folding)
    if spec.placement.engine == "triton" and spec.placement.device == "cuda":
        from ruler_dist.engines.triton.backend import TritonBackend

        return TritonBackend(spec, model)
    from ruler_dist.engines.torch.backend import TorchBackend

    return TorchBackend(spec, model)
