"""The sample or training point that a panel explains."""

from dataclasses import dataclass

from plantmap.app.plant.common.scores import Score, find_samples_after_gap
from plantmap.app.plant.monitoring.explanations import (
    SHARED_SECONDS,
    MissingSampleError,
    explain_sample,
    explain_training_point,
    get_latest_explained_score,
)
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.diagnosis.explanation import Explanation
from plantmap.core.model.model import Model
from plantmap.core.states import NO_DATA, SHUT_DOWN

_CADENCE_SAMPLES = 10  # enough for `find_samples_after_gap` to recognize a slow sender


@dataclass(frozen=True)
class SelectedPoint:
    unit: Unit
    model: Model  # the version that the point belongs to
    explanation: Explanation
    score: Score | None  # None for a training point
    is_following: bool = False  # whether it represents the newest sample

    @property
    def link_time(self) -> int | None:
        """The timestamp for links to Trends, or None for the latest data."""
        return None if self.is_following or self.score is None else self.score["time"]

    @property
    def is_scored(self) -> bool:
        return self.explanation.state not in (NO_DATA, SHUT_DOWN)

    @property
    def is_taught_fault(self) -> bool:
        return self.explanation.state in self.model.states[1:]


def resolve_selection(
    workspace: Workspace,
    unit: Unit,
    selection: dict[str, int] | None,
    viewed_time: int | None,
    cache_seconds: float = SHARED_SECONDS,
) -> SelectedPoint | None:
    """Explain the point of `unit` in `selection`, else its sample at `viewed_time`, else its newest sample.

    Clients that follow the newest sample share one explanation for `cache_seconds`. Return None if `workspace` has no
    such sample.
    """
    if selection and "example" in selection:
        model = workspace.versions.load_model(unit, selection["version"])
        return SelectedPoint(unit, model, explain_training_point(model, selection["example"]), None)
    timestamp = selection["time"] if selection else viewed_time
    score = (
        get_latest_explained_score(workspace, unit, cache_seconds)
        if timestamp is None
        else find_score_at(workspace, unit, timestamp)
    )
    if score is None:
        return None
    model = workspace.versions.load_model(unit, score["version"])
    try:
        return SelectedPoint(unit, model, explain_sample(workspace, unit, score["time"]), score, timestamp is None)
    except MissingSampleError:
        return None


def find_score_at(workspace: Workspace, unit: Unit, timestamp: int) -> Score | None:
    """Return the last score of `unit` at or before `timestamp`, or None if `timestamp` lies in a gap in the data."""
    if (score := workspace.scores.find_at(unit, timestamp)) is None:
        return None
    # Between the regular samples of a slow sender there is no gap, which only the following sample shows.
    candidates = [timestamp, *(later["time"] for later in workspace.scores.read_first(unit, 1, start=timestamp + 1))]
    return None if all(has_gap(workspace, unit, score["time"], [end]) for end in candidates) else score


def has_gap(workspace: Workspace, unit: Unit, start: int, timestamps: list[int]) -> bool:
    """Return whether the data would have a gap if `timestamps` followed the score of `unit` at `start`."""
    if not (preceding := workspace.scores.read_last(unit, _CADENCE_SAMPLES, end=start)):
        return True
    model = workspace.versions.load_model(unit, preceding[-1]["version"])
    gaps = find_samples_after_gap(model, [*(score["time"] for score in preceding), *timestamps])
    return bool(gaps[len(preceding) :].any())
