"""Text and CSS classes for a unit's status, shared by the header, Overview and Live's banner."""

from plantmap.app.plant.common.formatting import STATE_SYMBOLS, format_drift, format_duration, format_state, format_time
from plantmap.app.plant.runtime.status import UnitStatus
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components.elements import get_state_class
from plantmap.core.common.formatting import format_list
from plantmap.core.states import UNKNOWN

_UNCONFIRMED_SYMBOLS = {"fault": "△", "unknown": "◇"}


def get_symbol(status: UnitStatus) -> str:
    return (_UNCONFIRMED_SYMBOLS if status.is_unconfirmed else STATE_SYMBOLS)[status.display_kind]


def format_title(status: UnitStatus) -> str:
    if status.outage:
        return status.outage.title
    assert status.state_interval
    if status.is_unconfirmed and status.is_shifted:
        return "Shifted, and unusual"
    if status.is_unconfirmed:
        return "Unusual" if status.state_interval.state == UNKNOWN else f"Possibly {status.state_interval.state}"
    return format_state(status.state_interval.state)


def get_css_classes(status: UnitStatus) -> str:
    """Return the CSS classes for the kind of `status`, and for whether it is unconfirmed or stale."""
    return (
        get_state_class(status.display_kind)
        + " is-unconfirmed" * status.is_unconfirmed
        + " is-stale" * bool(status.outage and status.score)
    )


def format_since(status: UnitStatus) -> str:
    return f"since {format_time(status.state_interval.first)}" if status.state_interval and not status.outage else ""


def format_drift_summary(status: UnitStatus, max_count: int = 3) -> str:
    """Return the first `max_count` drifted tags of `status` with their offsets, or "" if it has none."""
    if not status.drift:
        return ""
    # The tags that lead a shift come first.
    offsets = [format_drift(item) for item in sorted(status.drift, key=lambda item: not item.is_shifted)]
    return f"{'Shift' if status.is_shifted else 'Drift'}: {format_list(offsets, max_count)}"


def get_source_badge(unit: Unit) -> str:
    return SOURCES[unit.source].badge if unit.source in SOURCES else ""


def format_simulated_clock_note(unit: Unit) -> str:
    """Return a suffix for times of `unit` if it is simulated or replayed, and so has its own clock."""
    return f", in {get_source_badge(unit).lower()} time" if get_source_badge(unit) else ""


def format_clock_error(status: UnitStatus) -> str:
    """Return a warning if the timestamps of a live unit's samples in `status` differ from the server's time."""
    if not status.clock_error or get_source_badge(status.unit):
        return ""
    return (
        f"Samples are dated {format_duration(abs(status.clock_error))} {'ahead' if status.clock_error > 0 else 'ago'}"
    )
