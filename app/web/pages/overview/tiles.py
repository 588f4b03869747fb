"""A unit's tile on the Overview page."""

from typing import NamedTuple

from dash import dcc, html

from plantmap.app.plant.common.formatting import format_data_age
from plantmap.app.plant.runtime.status import UnitStatus
from plantmap.app.plant.storage.alarms import AlarmCounts
from plantmap.app.web.components import status_text
from plantmap.app.web.components.alarms import PRIORITY_SYMBOLS
from plantmap.app.web.components.elements import build_url
from plantmap.app.web.components.forms import format_count
from plantmap.app.web.framework.callback_registry import get_workspace
from plantmap.core.alarms import PRIORITIES
from plantmap.core.common.formatting import format_list


class Tile(NamedTuple):
    """A tile's content. Most tiles are unchanged in a refresh, and comparing this is cheaper than building them."""

    unit_name: str
    class_name: str
    title: str
    texts: dict[str, str]  # by CSS class, without the prefix "tile-"

    def build_link(self) -> dcc.Link:
        children = [html.Span(text, className=f"tile-{part}") for part, text in self.texts.items() if text]
        return dcc.Link(children, build_url("/live", self.unit_name), className=self.class_name, title=self.title)


def is_healthy(status: UnitStatus, counts: AlarmCounts) -> bool:
    return status.confirmed_kind == "normal" and not counts.open and not status_text.format_clock_error(status)


def describe_tile(status: UnitStatus, counts: AlarmCounts, *, is_dense: bool) -> Tile:
    """Return a unit's tile. With `is_dense`, it omits text that changes every second, so that few tiles are resent."""
    is_compact = is_dense and is_healthy(status, counts)
    is_recent = status.age is not None and status.age < 120
    age = "data under 2 min old" if is_dense and is_recent else format_data_age(status.age)
    state = f"{status_text.get_symbol(status)} {status_text.format_title(status)}"
    since, clock_error = status_text.format_since(status), status_text.format_clock_error(status)
    detail = status.outage.reason if status.outage else _format_tag_detail(status) or clock_error
    texts = {"name": status.unit.name, "state": state}
    if not is_compact:
        badge = status_text.get_source_badge(status.unit)
        texts |= {"badge": badge, "since": since, "age": age, "detail": detail}
    if counts.unacknowledged:
        priority = PRIORITIES[counts.priority_rank]
        text = f"{PRIORITY_SYMBOLS[priority]} {counts.unacknowledged} unacknowledged"
        texts[f"alarms priority is-waiting is-{priority}"] = text
    elif counts.open:
        texts["alarms"] = format_count(counts.open, "open alarm")
    class_name = f"tile {status_text.get_css_classes(status)}" + " is-compact" * is_compact
    return Tile(status.unit.name, class_name, f"{status.unit.name}: {state} {since}\n{detail}".strip(), texts)


def _format_tag_detail(status: UnitStatus) -> str:
    if status.suspects:
        description = get_workspace().versions.load_model(status.unit).descriptions.get(tag := status.suspects[0])
        return f"Worst tag: {tag}" + (f" ({description})" if description else "")
    if status.bad_tags:
        return f"Bad or missing: {format_list(status.bad_tags)}"
    return status_text.format_drift_summary(status, max_count=1)
