"""Per-unit control of online learning. The learned parameters are stream state, stored with the scores."""

from typing import Literal

from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.detectors.kpls.detector import KplsDetector

LearningStatus = Literal["off", "waiting", "on", "suspended"]


def can_learn(workspace: Workspace, unit: Unit) -> bool:
    return unit.version is not None and isinstance(workspace.versions.load_model(unit).detector, KplsDetector)


def get_learning_status(workspace: Workspace, unit: Unit) -> LearningStatus:
    """Return the learning status of `unit`: "waiting" if enabled but no scored sample reports it yet."""
    if not unit.learning:
        return "off"
    status = (workspace.scores.find_at(unit) or {}).get("learning")
    return status if status in ("on", "suspended") and not unit.controls.get("resume_learning") else "waiting"


def switch_learning(workspace: Workspace, unit: Unit, enabled: bool, actor: str) -> None:
    if enabled and not can_learn(workspace, unit):
        raise InputError(f"Only a kernel PLS model can learn online, and {unit.name} does not have one.")
    if enabled == unit.learning:
        return
    with workspace.database.transaction():
        workspace.units.set_learning(unit, enabled)
        # Disabling discards what was learned, even if learning is enabled again before the next sample.
        workspace.units.set_controls(unit, resume_learning=True if enabled else None)
        workspace.audit.record(actor, f"Switched online learning {'on' if enabled else 'off'}", unit.name)


def resume_learning(workspace: Workspace, unit: Unit, actor: str) -> None:
    """Request, as `actor`, that suspended learning on `unit` resumes at the scoring loop's next block."""
    if get_learning_status(workspace, unit) == "suspended":
        with workspace.database.transaction():
            workspace.units.set_controls(unit, resume_learning=True)
            workspace.audit.record(actor, "Resumed online learning", unit.name)
