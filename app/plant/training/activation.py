"""Activation of the model version that scores a unit."""

from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.live import LiveSource
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.versions import Version
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.training_data import get_annotation_ids
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.exploration.labelling import FAULT
from plantmap.core.model.model import Model

MAX_LISTED_TAGS = 20


def activate_version(workspace: Workspace, unit: Unit, number: int) -> None:
    """Make version `number` the active model of `unit`, and apply the advice of the annotations that it learned.

    The scoring loop switches at its next block, so exactly one version scores each sample.
    Raises InputError, and changes nothing, if the model could not score the samples of the unit's source.
    """
    version = workspace.versions.get(unit, number)
    model, previous_model = version.model, workspace.versions.try_load_model(unit)  # slow, so outside the transaction
    with workspace.database.transaction():
        if previous_model:
            workspace.units.add_known_tags(unit, previous_model.tags)
        if unit.source:
            source = SOURCES[unit.source]()
            source.check_model(unit, model)
            if isinstance(source, LiveSource):
                _require_known_tags(workspace, unit, model)
        workspace.units.add_known_tags(unit, model.tags)
        workspace.units.set_version(unit, number)
        _apply_advice(workspace, unit, version)


def _require_known_tags(workspace: Workspace, unit: Unit, model: Model) -> None:
    """Refuse `model` if over half of its monitored tags are new to `unit`: every row would be `no data`.

    Fewer are accepted, because a source reads only the active model's tags, so no tag could otherwise be added.
    If the source lacks one of those, the unit stays monitored and a sensor alarm names the tag.
    """
    known_tags = workspace.units.get_known_tags(unit)
    missing_tags = [tag for tag in model.monitored_source_tags if tag not in known_tags]
    if known_tags and 2 * len(missing_tags) > len(model.monitored):
        raise InputError(
            f"{unit.name} does not receive {len(missing_tags)} of this model's {len(model.monitored)} tags: "
            f"{format_list(missing_tags, MAX_LISTED_TAGS)}. The model was not activated. "
            "To monitor other tags, add a unit for them."
        )


def _apply_advice(workspace: Workspace, unit: Unit, version: Version) -> None:
    """Apply each annotation's advice only once, so that a later activation does not overwrite an engineer's edit."""
    learned_ids = get_annotation_ids(version.data)
    for annotation in workspace.annotations.list_for_unit(unit):
        if annotation.id in learned_ids and not annotation.advice_applied:
            if annotation.advice and annotation.kind == FAULT:
                workspace.advice.set(unit, annotation.name, annotation.advice)
            workspace.annotations.mark_advice_applied(annotation)
