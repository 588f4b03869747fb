"""Removes a unit, which involves both its source and its alarms."""

from plantmap.app.plant.alarms.processing import end_alarms
from plantmap.app.plant.sources.setup import close_source_session
from plantmap.app.plant.sources.vault import Vault
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError


def remove_unit(workspace: Workspace, unit: Unit, actor: str) -> str:
    """Delete `unit` with its samples, scores, alarms and models, and return a warning, which is usually empty."""
    with workspace.uploads.remove_unused_histories_after(), workspace.database.transaction():
        if any(job.request.unit == unit.name for job in workspace.jobs.list_open()):
            raise InputError(f"A training for {unit.name} is under way. Cancel it on the Models page first.")
        version_files = [version.file for version in workspace.versions.list_for_unit(unit)]
        end_alarms(workspace, unit, "unit removed")
        workspace.units.remove(unit)
        workspace.audit.record(actor, "Removed the unit, with its history and models", unit.name)
    workspace.versions.evict_cached_model(unit)
    for file in version_files:
        file.unlink(missing_ok=True)
    warning = close_source_session(workspace, unit, actor)
    Vault(workspace).delete_password(unit.config.get("password_file"))
    return warning
