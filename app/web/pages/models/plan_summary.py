"""The list of what a training will use."""

from typing import Any

from dash import html

from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.training.planning import TrainingPlan
from plantmap.app.plant.training.sample_history import find_unhealthy_spans
from plantmap.app.plant.training.training_data import get_ignored_tags
from plantmap.app.web.components.forms import format_count
from plantmap.app.web.framework.callback_registry import get_workspace
from plantmap.core.common.formatting import format_list

_MAX_LISTED_TAGS = 8


def build_plan_summary(unit: Unit | None, plan: TrainingPlan) -> list[Any]:
    """Return the summary of `plan`, for a new version of `unit` or for a new unit."""
    lines = [_describe_entry(unit, entry) for entry in plan.entries]
    ignored_tags = [f"{tag} (unticked in {name})" for tag, name in get_ignored_tags(plan.entries).items()]
    deviations = [f"{tag} {value:g}" for tag, value in plan.settings["min_deviation"].items()]
    lines.append(
        format_count(len(plan.tags), "tag") + (f", without {format_list(ignored_tags, 3)}" if ignored_tags else "")
    )
    for title, names in (("Inputs", plan.settings["inputs"]), ("Minimum deviations", deviations)):
        lines += [f"{title}: {format_list(names, _MAX_LISTED_TAGS)}"] if names else []
    return [html.Strong("It will be trained on"), html.Ul([html.Li(line) for line in lines])]


def _describe_entry(unit: Unit | None, entry: TrainingEntry) -> str:
    if entry.annotation_id is not None:
        return f"The lesson {entry.name}"
    if not entry.sample_span:
        return entry.name + (f", with {format_count(len(entry.labels), 'mark')}" if entry.labels else "")
    name = entry.name[0].upper() + entry.name[1:]
    if unit is None or (get_workspace().uploads.directory / str(entry.history_key)).exists():
        return f"{name}, as last trained"
    unhealthy = find_unhealthy_spans(get_workspace(), unit, entry.sample_span)
    counts = [format_count(len(spans), cause) for cause, spans in unhealthy.items() if spans]
    return f"{name}, without {format_list(counts, 4)}" if counts else name
