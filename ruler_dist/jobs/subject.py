"""What a report's page is about: the model, the data and the decision."""

from ruler_dist.config.schema import Config
from ruler_dist.core.storage import Location
from ruler_dist.data.sources import Source
from ruler_dist.domain.task import Regression
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.results.audit import Subject
from ruler_dist.results.wording import amount, listed
from ruler_dist.runs.folder import RunFolder


def subject_of(context: JobContext, loaded: LoadedModel, rows: Source | None) -> Subject:
    config, settings = context.config, context.config.model
    file = settings.model or settings.weights
    if not isinstance(given := context.given.source, str | None):
        model = getattr(given, "__name__", type(given).__name__)
    else:
        location = Location(file or "")
        # Every run's files have the same names, so its folder tells them apart.
        run = RunFolder(location.parent)
        is_runs = location.name in (each.name for each in run.files) and run.config.is_file()
        model = f"{location.parent.name}/{location.name}" if is_runs else location.name
    return Subject(
        title=config.report.title,
        model=model or "a network that was trained for this run",
        data=None if rows is None else _name_of(rows),
        label=config.data.label,
        rule=_rule(loaded),
    )


def subject_of_log(config: Config, rows: Source) -> Subject:
    data = config.data
    rule = "as the log records"
    if data.decision is None:
        rule = f"where {data.score} is above {config.model.threshold:g}"
    return Subject(
        title=config.report.title,
        model="none: this is a log of decisions",
        data=_name_of(rows),
        label=data.decision or data.label,
        rule=rule,
    )


def _name_of(rows: Source) -> str:
    return Location(rows.location).name if rows.files else "a table given in Python"


def _rule(loaded: LoadedModel) -> str:
    task = loaded.spec.task
    if isinstance(task, Regression):
        if task.cutoffs:
            return f"a change counts if it crosses {listed([*map(amount, task.cutoffs)])}"
        return f"a change counts if it is over {amount(task.tolerance)}"
    if loaded.model.has_own_rule:
        return "by the model's own rule"
    return (
        "by the highest score"
        if loaded.spec.classes > 2
        else f"at a threshold of {task.threshold:g}"
    )
