"""Notification routes: e-mail, Teams, Slack, PagerDuty and the other services of Apprise."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode, urlsplit

from plantmap.app.plant.notifications.destination import (
    MISSING_URL,
    TIMEOUT_SECONDS,
    Destination,
    format_entry,
    get_entry_tags,
    get_entry_time,
)
from plantmap.app.plant.sources.vault import Vault
from plantmap.app.plant.storage.notification_routes import NotificationRoute
from plantmap.app.plant.storage.outbox import QueuedEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import CLEARED, CONNECTION, PRIORITIES, UPDATED
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list

MAX_NAME_LENGTH = 60
MAX_LISTED_ENTRIES = 5  # Teams and PagerDuty take about 1,000 characters
_NOTIFY_TYPE_BY_PRIORITY = {"low": "info", "medium": "warning", "high": "failure"}
_NOTIFY_TYPE_BY_EVENT = {"test": "info", "failed": "failure", "recovered": "success"}


class RouteDestination(Destination):
    max_batch_size = 1000
    min_interval_seconds = 30

    def __init__(self, workspace: Workspace, route: NotificationRoute) -> None:
        self.route_id, self.name = route.id, route.name
        self._workspace, self._route = workspace, route

    @property
    def has_url(self) -> bool:
        return (Vault(self._workspace).directory / self._route.secret_name).exists()

    def accepts(self, unit: Unit, entry: QueuedEntry) -> bool:
        route = self._route
        if route.unit_ids and unit.id not in route.unit_ids:
            return False
        if PRIORITIES.index(entry.priority) < PRIORITIES.index(route.min_priority):
            return False
        if entry.change == UPDATED:  # a new order of suspects alone does not justify paging anyone
            previous = self._workspace.journal.list_for_alarm(entry.alarm)[-2]
            return (previous["state"], previous["priority"]) != (entry.state, entry.priority)
        return route.includes_cleared or entry.change != CLEARED

    def send_entries(self, entries: Sequence[QueuedEntry]) -> str | None:
        latest_by_alarm = {entry.alarm: entry for entry in entries}
        ranked = sorted(
            latest_by_alarm.values(),
            key=lambda entry: (entry.change == CLEARED, -PRIORITIES.index(entry.priority)),
        )
        first = ranked[0]
        lines = [_format_line(entry) for entry in ranked[:MAX_LISTED_ENTRIES]]
        if len(ranked) > MAX_LISTED_ENTRIES:
            lines.append(f"and {len(ranked) - MAX_LISTED_ENTRIES} more")
        if len(ranked) == 1:
            # The title is the same for all changes of an alarm, so e-mail threads and PagerDuty incidents follow it.
            title = f"Plantmap alarm {first.alarm} on {first.unit}"
            path = f"/alarms?{urlencode({'unit': first.unit, 'alarm': first.alarm})}"
        else:
            units = list(dict.fromkeys(entry.unit for entry in ranked))
            # The id keeps PagerDuty, which matches incidents by title, from merging this group with an earlier one.
            title, path = f"{len(ranked)} Plantmap alarms on {format_list(units)} (alarm {first.alarm})", "/alarms"
        if dashboard_url := get_dashboard_url(self._workspace):
            lines.append(dashboard_url + path)
        notify_type = "success" if first.change == CLEARED else _NOTIFY_TYPE_BY_PRIORITY[first.priority]
        return self._notify(title, "\n".join(lines), notify_type)

    def send_notice(self, event: str, text: str) -> str | None:
        body = f"{text}\n{get_dashboard_url(self._workspace)}".strip()
        return self._notify(
            "Plantmap test" if event == "test" else "Plantmap status", body, _NOTIFY_TYPE_BY_EVENT[event]
        )

    def _notify(self, title: str, body: str, notify_type: str) -> str | None:
        try:
            client = _create_client(Vault(self._workspace).read_password(self._route.secret_name))
        except InputError:
            return f"{MISSING_URL} Remove the route and add it again."
        if self._route.includes_cleared and client[0].service_name == "Pager Duty":
            client[0].action = "map"  # by default, the end of an alarm would open another incident
        with client.notify(body, title, notify_type, body_format="text", timeout=TIMEOUT_SECONDS) as result:
            return None if result else next((entry.message for entry in result.logs()), "It did not answer in time.")


def add_route(
    workspace: Workspace, name: str, url: str, unit_ids: Sequence[int], min_priority: str, *, includes_cleared: bool
) -> None:
    """Send alarms of at least `min_priority` on the units `unit_ids` (all, if empty) to the Apprise `url`.

    `name` identifies the route on the page. With `includes_cleared`, the end of an alarm is sent too.
    """
    name, url = " ".join(name.split()), url.strip()
    if not 1 <= len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"The route's name must have 1 to {MAX_NAME_LENGTH} characters, got {len(name)}.")
    if min_priority not in PRIORITIES:
        raise InputError(f"min_priority must be {format_list(PRIORITIES, last='or')}, got {min_priority!r}.")
    service, vault = str(_create_client(url)[0].service_name), Vault(workspace)
    secret_name = vault.store_password(url)
    try:
        workspace.notification_routes.add(name, service, secret_name, unit_ids, min_priority, includes_cleared)
    except BaseException:
        vault.delete_password(secret_name)
        raise


def remove_route(workspace: Workspace, route: NotificationRoute) -> None:
    """Delete `route` with its queued messages and its URL."""
    with workspace.database.transaction():
        workspace.notification_routes.remove(route.id)
        workspace.outbox.clear(route.id)
    Vault(workspace).delete_password(route.secret_name)


def get_dashboard_url(workspace: Workspace) -> str:
    """Return the address at which recipients open the dashboard, or "" if none is set."""
    return workspace.settings.get("dashboard_url") or ""


def set_dashboard_url(workspace: Workspace, url: str) -> None:
    """Start the links in notifications with `url`. An empty `url` omits them."""
    url = url.strip().rstrip("/")
    if url and not (url.startswith(("http://", "https://")) and urlsplit(url).netloc):
        raise InputError(f"The dashboard address must start with http:// or https://, got {url!r}.")
    workspace.settings.set("dashboard_url", url)


def _create_client(url: str) -> Any:
    import apprise  # takes half a second, which a plant without routes should not spend

    # Without these, messages carry Apprise's name and load its logo from the internet.
    asset = apprise.AppriseAsset(app_id="Plantmap", app_desc="Plantmap", image_url_mask="", image_url_logo="")
    client = apprise.Apprise(asset=asset)
    if not client.add(url) or len(client) != 1:  # the message omits the URL, which may contain a password
        raise InputError("The URL must be one Apprise URL, such as mailtos://user:password@host?to=shift@example.com.")
    return client


def _format_line(entry: QueuedEntry) -> str:
    tags = [] if entry.kind == CONNECTION else get_entry_tags(entry)
    suspects = f" Tags: {format_list(tags)}." if tags else ""
    return f"{format_entry(entry)} at {get_entry_time(entry).astimezone():%Y-%m-%d %H:%M:%S %Z}.{suspects}"
