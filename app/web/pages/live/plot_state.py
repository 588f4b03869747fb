"""What the map panel and the chart panel share."""

from dataclasses import dataclass, field
from typing import Any

from plantmap.app.figures.modes import ModeIntervals, extend_mode_intervals, has_modes
from plantmap.app.figures.state_map import TRAIL_LENGTH
from plantmap.app.plant.common.scores import Score
from plantmap.core.model.model import Model


@dataclass
class PlotState:
    """What a client has rendered. It is sent with each request, so a dropped response loses no samples."""

    map: str
    backdrop: str
    viewed_time: int | None
    version: int
    first: int  # the timestamps at the two ends of the chart
    last: int
    row_count: int
    state: str
    selection: dict[str, int] | None
    mode_intervals: ModeIntervals = field(default_factory=list)  # empty where the model has no modes
    transition: str = ""
    spans_offset_change: bool = False  # the axis then has explicit ticks, which extendData cannot move
    span: str = ""  # a key of SPANS, or else the chart shows the latest samples one by one
    span_end: int = 0  # where the drawn span ends
    trail_length: int = TRAIL_LENGTH
    past_alarm_ids: list[int] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)

    @property
    def selected_time(self) -> int | None:
        return (self.selection or {}).get("time")

    def advance_to(self, model: Model, new_scores: list[Score]) -> None:
        self.last, self.state, self.transition = (
            new_scores[-1]["time"],
            new_scores[-1]["state"],
            new_scores[-1].get("transition", ""),
        )
        self.mode_intervals = (
            extend_mode_intervals(self.mode_intervals, new_scores, self.first) if has_modes(model) else []
        )


def build_keyboard_attributes(name: str, keys: str) -> dict[str, Any]:
    """Make the plot `name` focusable, with the hint `keys`. assets/picking.js handles the keys."""
    return {"tabIndex": 0, "role": "application", "aria-label": f"{name}. {keys}"}
