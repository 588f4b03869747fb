"""Builds the entries that describe a version's training data, and loads the histories that they refer to."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

from plantmap.app.plant.storage.annotations import AnnotationStatus
from plantmap.app.plant.storage.histories import open_stored_history
from plantmap.app.plant.storage.training_entries import LabelRecord, TrainingEntry, UploadSetup
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.exploration.labelling import MODE, label_rows
from plantmap.core.history import History, align_for_training
from plantmap.core.io.reader import read_histories
from plantmap.core.simulators import SIMULATORS


def build_simulator_entry(name: str) -> TrainingEntry:
    """Return the entry for the training history of the simulator `name`."""
    return TrainingEntry(name="simulated history", simulator=name)


def build_upload_entry(workspace: Workspace, upload: Upload) -> TrainingEntry:
    """Return the entry for `upload`, with its current setup and accepted label intervals."""
    return TrainingEntry(
        name=upload.name,
        upload_id=upload.id,
        history_key=upload.directory.name,
        labels=[LabelRecord.from_interval(interval) for interval in workspace.label_intervals.list_accepted(upload)],
        setup=UploadSetup.model_validate(upload.setup),
    )


def build_annotation_entries(
    workspace: Workspace, unit: Unit, proposed_ids: Collection[int] = ()
) -> list[TrainingEntry]:
    """Return an entry for each annotation of `unit` that is accepted or in `proposed_ids`, and not withdrawn."""
    return [
        TrainingEntry(
            name=f"“{annotation.name}” from Live",
            annotation_id=annotation.id,
            history_key=annotation.history_key,
            labels=[LabelRecord(kind=annotation.kind, name=annotation.name, spans=[[0, annotation.row_count]])],
        )
        for annotation in workspace.annotations.list_for_unit(unit)
        if annotation.status == AnnotationStatus.ACCEPTED or annotation.id in proposed_ids
    ]


def get_annotation_ids(entries: list[TrainingEntry]) -> set[int]:
    return {entry.annotation_id for entry in entries if entry.annotation_id is not None}


def get_upload_ids(entries: list[TrainingEntry]) -> list[int]:
    return [entry.upload_id for entry in entries if entry.upload_id is not None]


def get_ignored_tags(entries: list[TrainingEntry]) -> dict[str, str]:
    """Return the name of an entry by each tag that it unticks, which leaves the tag out of all `entries`."""
    return {tag: entry.name for entry in entries for tag in entry.setup.ignored_tags}


def shares_tags(workspace: Workspace, unit: Unit | None, uploads: list[Upload]) -> bool:
    """Return whether `uploads` may be history of `unit`: they have at least half of its model's tags, or are none."""
    parsed = [upload.load_stored_history() for upload in uploads if upload.directory.exists()]
    if not parsed or (model := workspace.versions.try_load_model(unit)) is None:
        return unit is not None
    file_tags = {tag for stored in parsed for tag in stored.metadata.summary["tags"]}
    return 2 * len(file_tags.intersection(model.tags)) >= len(model.tags)


def find_test_upload(workspace: Workspace, unit: Unit) -> int | None:
    """Return the id of the newest upload with the tags of `unit`, preferring one that its model did not learn from.

    Training rows understate false alarms.
    """
    active = workspace.versions.find_active(unit)
    trained_ids = get_upload_ids(active.data) if active else []
    uploads = sorted(workspace.uploads.list_all(), key=lambda upload: upload.id in trained_ids)
    return next((each.id for each in uploads if each.directory.exists() and shares_tags(workspace, unit, [each])), None)


def filter_reusable_entries(entries: list[TrainingEntry]) -> list[TrainingEntry]:
    """Return the `entries` whose data is available for retraining, excluding annotations."""
    return [entry for entry in entries if entry.annotation_id is None and (entry.history_key or entry.simulator)]


def load_entries(workspace: Workspace, entries: list[TrainingEntry]) -> tuple[list[History], list[str]]:
    """Return the labelled histories of `entries`, and the labels that are healthy operating modes."""
    histories: list[History] = []
    annotation_histories: list[History] = []
    modes: list[str] = []
    for entry in entries:
        if entry.simulator:
            histories += SIMULATORS[entry.simulator].training_history()
            continue
        history, entry_modes = load_labelled_history(workspace, entry)
        (histories if entry.annotation_id is None else annotation_histories).append(history)
        modes += entry_modes
    ignored_tags = get_ignored_tags(entries).keys()
    histories = read_histories([_select_tags(history, set(history.tags) - ignored_tags) for history in histories])
    # An annotation must not reintroduce a tag that the other histories exclude.
    tags = {tag for history in histories for tag in history.tags}
    return histories + [_select_tags(history, tags) for history in annotation_histories], list(dict.fromkeys(modes))


def load_labelled_history(workspace: Workspace, entry: TrainingEntry) -> tuple[History, list[str]]:
    """Return the stored history of `entry` with its labels and setup applied, and the names of its operating modes."""
    assert entry.history_key
    # `replace` bypasses the cached memory map, so this one is released if dropping tags copies the values.
    history, setup = replace(open_stored_history(workspace.uploads.directory / entry.history_key)).history, entry.setup
    labelling = label_rows(history, [label.to_interval() for label in entry.labels], setup.healthy_labels)
    history = replace(
        _select_tags(history, set(history.tags) - set(setup.ignored_tags)),
        labels=labelling.to_labels() if entry.labels or history.labels is not None else None,
        units=history.units | setup.units,
        descriptions=history.descriptions | setup.descriptions,
    )
    aligned = align_for_training(history, setup.period) if setup.period else history
    return aligned, [name for kind, name in labelling.count_rows() if kind == MODE]


def _select_tags(history: History, tags: set[str]) -> History:
    if tags.issuperset(history.tags):
        return history
    mask = [tag in tags for tag in history.tags]
    bad = None if history.bad is None else history.bad[:, mask]
    return replace(history, values=history.values[:, mask], tags=tuple(compress(history.tags, mask)), bad=bad)
