"""Writing a repair's config and models into its run folder."""

from collections.abc import Mapping

from msgspec.structs import replace

from ruler_dist.config.files import save_config
from ruler_dist.config.schema import IN_PYTHON
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.weights import save_state
from ruler_dist.jobs.repair.plan import RepairPlan
from ruler_dist.models.kinds import names_code
from ruler_dist.runs.folder import RunFolder


def _model_file(plan: RepairPlan, run: RunFolder) -> Location:
    """Inside a wrapper lies the original, which must not pass for the repaired model."""
    return run.location / f"{'original' if plan.wraps else 'model'}{plan.loaded.model.suffix}"


def save_run_config(plan: RepairPlan, run: RunFolder, source: object) -> None:
    """A supplied model is named by the run's own copy, which no one will overwrite."""
    model, settings = plan.loaded.model, plan.config.model
    is_code = isinstance(source, str) and names_code(source)
    named = settings.model
    if model.has_file or (model.suffix is not None and not is_code):
        named = _model_file(plan, run).resolve().text
    elif source is not None and not is_code:
        named = IN_PYTHON
    weights = run.original.resolve().text if plan.supplied and model.has_weights else None
    task = "regression" if settings.is_regression else "classification"
    settings = replace(settings, model=named, weights=weights, kind=model.stored_kind, task=task)
    save_config(replace(plan.config, model=settings), run.config)


def save_models(
    plan: RepairPlan, run: RunFolder, weights: Mapping[str, State], repaired: State
) -> None:
    """``weights`` has those that the phases began with, by name."""
    save_state(weights["original"], run.original)
    if "pretrained" in weights:
        save_state(weights["pretrained"], run.pretrained)
    if plan.loaded.model.has_file:
        _model_file(plan, run).write(plan.loaded.model.file(plan.loaded.spec, repaired))
    save_state(repaired, run.model)
