"""Decides what a training uses. The form shows this plan, and the job executes it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from plantmap.app.plant.storage.histories import open_stored_history
from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.row_times import Span
from plantmap.app.plant.training.sample_history import build_sample_entry
from plantmap.app.plant.training.training_data import (
    build_annotation_entries,
    build_upload_entry,
    filter_reusable_entries,
    get_ignored_tags,
)
from plantmap.app.plant.training.upload_reader import require_history
from plantmap.core.common.errors import InputError
from plantmap.core.exploration.labelling import MODE
from plantmap.core.model.limit_rules import parse_limit_rule
from plantmap.core.preprocessing.calculated_tags import parse_calculated_tags
from plantmap.core.simulators import SIMULATORS
from plantmap.core.states import NORMAL


@dataclass(frozen=True)
class TrainingPlan:
    entries: list[TrainingEntry]
    tags: list[str]  # without those that are unticked
    text_tags: list[str]  # whose values are text states, which only expressions read
    settings: dict[str, Any]  # the active version's, with the choices of the tag tables applied

    def merge_settings(self, choices: dict[str, Any]) -> dict[str, Any]:
        """Return `settings` with `choices` applied. Raises InputError for a missing tag or an invalid expression."""
        settings = self.settings | choices
        source_tags = [*self.tags, *self.text_tags]
        calculated_tags = parse_calculated_tags(settings.get("calculated_tags", {}), source_tags)
        for text in settings.get("limit_rules", {}).values():
            parse_limit_rule(text, {*source_tags, *calculated_tags}, period=1)  # the job finds the real period
        rule = settings.get("shutdown")
        required = {"The shutdown rule": [rule["tag"]] if rule else [], "Product quality": settings.get("quality", ())}
        for purpose, tags in required.items():
            if missing := [tag for tag in tags if tag not in (*self.tags, *calculated_tags)]:
                raise InputError(f"{purpose} needs the tag {missing[0]}, which is unticked or not in this history.")
        return settings


def plan_training(
    workspace: Workspace,
    unit: Unit | None,
    upload_ids: list[int],
    *,
    keep_previous: bool = False,
    sample_span: Span | None = None,
    proposed_ids: Collection[int] = (),
) -> TrainingPlan:
    """Plan a version of `unit`, or the first of a new unit, on `upload_ids` and the unit's accepted annotations.

    `keep_previous` adds the active version's data, and `sample_span` the stored samples between two timestamps. A file
    that still exists counts once, with its present labels and tag table; a removed one counts as it was last trained.
    `proposed_ids` adds annotations that are not accepted yet.
    """
    active = workspace.versions.find_active(unit)
    previous = filter_reusable_entries(active.data) if active and keep_previous else []
    existing_ids = {upload.id for upload in workspace.uploads.list_all()}
    chosen_ids = [*(entry.upload_id for entry in previous if entry.upload_id in existing_ids), *upload_ids]
    uploads = [workspace.uploads.get(upload_id) for upload_id in dict.fromkeys(chosen_ids)]
    for upload in uploads:
        require_history(upload)
    entries = [entry for entry in previous if entry.upload_id not in existing_ids]
    if not entries and not sample_span:
        if not uploads:
            raise InputError("Choose the history to train on.")
        labellings = map(workspace.label_intervals.compute_labelling, uploads)
        if not any(labelling.get_row_mask(NORMAL, MODE).any() for labelling in labellings):
            raise InputError("No row counts as normal. On the Data page, mark some, or say which labels are healthy.")
    entries += [build_upload_entry(workspace, upload) for upload in uploads]
    entries = _add_sample_entry(entries, sample_span) if sample_span else entries
    ignored_tags = get_ignored_tags(entries)
    tags = [tag for entry in entries for tag in _list_entry_tags(workspace, unit, entry) if tag not in ignored_tags]
    tags = list(dict.fromkeys(tags))
    settings: dict[str, Any] = _apply_tag_tables(active.settings if active else {}, entries, tags) | {"modes": []}
    text_tags = [tag for entry in entries for tag in _list_text_tags(workspace, entry)]
    entries += build_annotation_entries(workspace, unit, proposed_ids) if unit else []
    return TrainingPlan(entries, tags, text_tags, settings)


def _add_sample_entry(entries: list[TrainingEntry], span: Span) -> list[TrainingEntry]:
    """Add the samples in `span` to `entries`, using none twice: they replace each earlier copy that they cover."""
    (first, last), kept = span, []
    for entry in entries:
        copy_first, copy_last = entry.sample_span or (last + 1, last + 1)
        if not (span[0] <= copy_first and copy_last <= span[1]):
            kept.append(entry)
            first = copy_last + 1 if copy_first <= first <= copy_last else first
            last = copy_first - 1 if copy_first <= last <= copy_last else last
    return [*kept, build_sample_entry((first, last))] if first <= last else kept


def _list_entry_tags(workspace: Workspace, unit: Unit | None, entry: TrainingEntry) -> tuple[str, ...]:
    if entry.simulator:
        return SIMULATORS[entry.simulator].tags
    directory = workspace.uploads.directory / str(entry.history_key)
    if unit and entry.sample_span and not directory.exists():
        return workspace.versions.load_model(unit).tags
    return tuple(open_stored_history(directory).metadata.summary["tags"])


def _list_text_tags(workspace: Workspace, entry: TrainingEntry) -> list[str]:
    directory = workspace.uploads.directory / str(entry.history_key)
    return list(open_stored_history(directory).metadata.states) if directory.exists() else []


def _apply_tag_tables(settings: dict[str, Any], entries: list[TrainingEntry], tags: list[str]) -> dict[str, Any]:
    """Return `settings` with `inputs` and `min_deviation` overridden by `entries`, in order, and limited to `tags`."""
    is_input, min_deviations = dict.fromkeys(settings.get("inputs", ()), True), dict(settings.get("min_deviation", {}))
    for entry in entries:
        is_input |= entry.setup.inputs
        min_deviations |= entry.setup.min_deviations
    return settings | {
        "inputs": [tag for tag in tags if is_input.get(tag)],
        "min_deviation": {tag: min_deviations[tag] for tag in tags if min_deviations.get(tag)},
    }
