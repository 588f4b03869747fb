"""Engineers' changes to a unit's current baseline.

A request is stored and audited at once. The scoring loop, the only writer of a stream, applies it in its next round.
"""

from collections.abc import Sequence

from plantmap.app.plant.storage.baselines import ACCEPT, RELEARN, UNDO, BaselineChange
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.model.stream import Stream

_AUDIT_TEXTS = {
    ACCEPT: "Accepted the shift of",
    RELEARN: "Reported maintenance, to relearn",
    UNDO: "Undid the baseline change of",
}


def get_baseline_revision(workspace: Workspace, unit: Unit) -> str:
    """Return a token that changes with the active version of `unit` and with each change to its baseline."""
    latest = workspace.baseline_changes.find_latest(unit)
    return f"{unit.version}.{latest.id if latest else 0}"


def find_undoable_change(workspace: Workspace, unit: Unit) -> BaselineChange | None:
    """Return the latest baseline change of `unit`, unless it is an undo or belongs to another version."""
    latest = workspace.baseline_changes.find_latest(unit)
    return latest if latest and latest.action != UNDO and latest.version == unit.version else None


def request_baseline_change(
    workspace: Workspace, unit: Unit, action: str, tags: Sequence[str], actor: str, revision: str
) -> None:
    """Request `action` (ACCEPT or RELEARN of `tags`, or UNDO) on `unit`, as `actor`.

    `revision` is the `get_baseline_revision` that `actor` saw. A repetition of the latest request does nothing, and
    any other outdated request raises InputError.
    """
    with workspace.database.transaction():
        unit = workspace.units.get(unit.name)
        if revision != get_baseline_revision(workspace, unit):
            latest = workspace.baseline_changes.find_latest(unit)
            is_same_action = latest and (latest.version, latest.action, latest.actor) == (unit.version, action, actor)
            if latest and is_same_action and (action == UNDO or set(latest.tags) == set(tags)):
                return
            raise InputError(f"The baseline of {unit.name} has changed meanwhile. Check it, and try again.")
        if action != UNDO:
            _validate_tags(workspace, unit, tags)
        elif change := find_undoable_change(workspace, unit):
            tags = change.tags
        else:
            raise InputError(f"{unit.name} has no baseline change to undo.")
        workspace.baseline_changes.add(unit, action, tags, actor)
        workspace.audit.record(actor, f"{_AUDIT_TEXTS[action]} {format_list(tags, len(tags))}", unit.name)


def apply_baseline_change(workspace: Workspace, unit: Unit, stream: Stream, change: BaselineChange, until: int) -> None:
    """Apply `change` to `stream`, which is at the timestamp `until`. Checkpoint it in the same transaction."""
    snapshot = None
    if change.action == UNDO:
        stream.undo_baseline_change(workspace.baseline_changes.get_snapshot(unit))
    else:
        snapshot = stream.accept_shift(change.tags) if change.action == ACCEPT else stream.relearn_tags(change.tags)
    workspace.baseline_changes.mark_applied(change, until, snapshot)
    workspace.drifts.set(unit, stream.get_drift())


def _validate_tags(workspace: Workspace, unit: Unit, tags: Sequence[str]) -> None:
    model = workspace.versions.load_model(unit)
    if not model.settings.adaptive:
        raise InputError(f"The model of {unit.name} has a fixed baseline. Retrain it on the Models page instead.")
    if workspace.scores.find_at(unit) is None:
        raise InputError(f"{unit.name} has no scored sample yet, so its baseline is the trained one.")
    if not tags:
        raise InputError("Choose at least one tag.")
    if unknown_tags := [tag for tag in tags if tag not in model.monitored]:
        raise InputError(f"The model of {unit.name} does not monitor {format_list(unknown_tags)}.")
