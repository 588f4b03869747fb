"""Form controls, error display and actions shared by several pages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dash_bootstrap_components as dbc
from dash import Output, dcc, html, set_props

from plantmap.app.plant.storage.jobs import Job
from plantmap.app.web.auth import access
from plantmap.app.web.framework.callback_registry import Role, get_workspace
from plantmap.core.common.errors import InputError


def build_form(*children: Any, className: str = "form", **attributes: Any) -> dbc.Form:
    """Return a form of `children`. Enter in a field clicks its first button that has `submit` set."""
    return dbc.Form(list(children), className=className, **attributes)


def build_button(
    text: Any, component_id: str | dict[str, Any], *, primary: bool = False, submit: bool = False, **attributes: Any
) -> dbc.Button | html.Button:
    """Return a button labelled `text`. `primary` highlights it; with `submit`, Enter in its form clicks it."""
    color = "primary" if primary else "secondary"
    attributes |= {"id": component_id, "type": "submit" if submit else "button"}
    if any(name in ("hidden", "role") or "-" in name for name in attributes):  # dbc.Button rejects these attributes
        attributes["className"] = f"btn btn-{color} {attributes.get('className', '')}"
        return html.Button(text, **attributes)
    return dbc.Button(text, color=color, **attributes)


def build_input(component_id: str | dict[str, Any], value: str = "", **attributes: Any) -> dbc.Input:
    """Return a text input that starts at `value`, without the browser's suggestions."""
    return dbc.Input(id=component_id, value=value, **{"autocomplete": "off"} | attributes)


def disable_without_role(role: Role) -> dict[str, Any]:
    """Return attributes that disable a button, with the reason, if the user lacks `role`."""
    return {} if access.has_role(role) else {"disabled": True, "title": f"This needs the {role} role."}


def build_button_group(group_id: str, *children: Any) -> html.Fieldset:
    """Wrap the buttons in `children`, so that `disable_while_running(group_id)` can disable them."""
    return html.Fieldset(list(children), id=group_id, className="button-group")


def disable_while_running(group_id: str) -> list[tuple[Output, bool, bool]]:
    """Return the `running` option for a callback that fills in fields which the buttons in `group_id` read.

    A click before its response would otherwise submit the previous values of those fields.
    """
    return [(Output(group_id, "disabled"), True, False)]


def build_file_button(text: str, name: str, url: str, max_bytes: int, **attributes: Any) -> html.Div:
    """Return a button `name`, labelled `text`, that uploads files under `max_bytes` to `url`.

    assets/upload.js sends them, and writes the responses to the store `<name>-done`.
    """
    attributes |= {"data-upload-to": url, "data-limit": max_bytes} | disable_without_role("engineer")
    progress = html.Progress(id=f"{name}-progress", hidden=True, max="1")
    parts = [build_button(text, name, **attributes), progress, build_error_line(f"{name}-problem")]
    return html.Div([*parts, dcc.Store(f"{name}-done")], className="file-button")


def build_download_link(text: str, url: str) -> html.A:
    return html.A(text, href=url, download="", className="btn btn-secondary")


def build_progress_bar(fraction: float, stage: str) -> list[Any]:
    """Return a bar at `fraction`, from 0 to 1, labelled with `stage`."""
    return [html.Progress(value=f"{fraction:.2f}", max="1"), html.Span(f"{fraction:.0%} {stage}")]


def build_error_line(component_id: str) -> html.P:
    return html.P(id=component_id, className="problem", role="alert")


@contextmanager
def show_errors_in(component_id: str) -> Iterator[None]:
    """Show an InputError from the block in the error line `component_id`, or clear that line on success."""
    try:
        yield
    except InputError as error:
        set_props(component_id, {"children": str(error)})
    else:
        set_props(component_id, {"children": ""})


def trigger_store(store_id: str) -> None:
    """Run the callbacks that have the store `store_id` as an input."""
    set_props(store_id, {"data": time.time()})


def record_audit(description: str, unit: str | None = None) -> None:
    """Record `description` in the audit trail, for the current user and the named `unit`."""
    get_workspace().audit.record(access.get_actor(), description, unit)


def launch_job(job: Job) -> None:
    set_props("job-to-run", {"data": job.id})


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun`, in the plural unless it is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_shutdown_rule(rule: dict[str, Any]) -> str:
    """Format `rule`, the value of the `shutdown` setting, as in "feed is below 5"."""
    conditions = [f"{side} {rule[side]:g}" for side in ("below", "above") if rule.get(side) is not None]
    return f"{rule['tag']} is {' or '.join(conditions)}"
