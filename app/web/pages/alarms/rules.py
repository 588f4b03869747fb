"""An engineer's form for one unit's delays, deadband and priorities."""

from typing import Any

from dash import ALL, Input, Output, State, dcc, html, no_update

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.alarms import format_alarm_title
from plantmap.app.web.components.elements import (
    build_dropdown,
    build_error_message,
    build_field,
    build_hint,
    parse_number,
)
from plantmap.app.web.components.form_merge import merge_form_values
from plantmap.app.web.components.forms import build_button, build_form, build_input
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.core.alarms import PRIORITIES, SENSOR_FAULT, AlarmRules
from plantmap.core.common.errors import InputError
from plantmap.core.history import format_period
from plantmap.core.states import NO_DATA, SHUT_DOWN, UNKNOWN

AUTOMATIC = "automatic"
# The label and placeholder of each field.
_NUMBER_FIELDS = {
    "on-delay": ("On-delay", AUTOMATIC),
    "off-delay": ("Off-delay", AUTOMATIC),
    "deadband": ("Deadband, %", ""),
}
_PRIORITY_KEY = "the priority of "


def layout(unit: Unit) -> html.Details:
    faults, period = _get_faults_and_period(unit)
    states, is_disabled = [*faults, UNKNOWN, NO_DATA, SHUT_DOWN, SENSOR_FAULT], not access.has_role("engineer")
    values = _get_form_values(get_workspace().alarm_settings.get_rules(unit), states)
    number_fields = [
        build_field(label, build_input(name, values[name], disabled=is_disabled, placeholder=placeholder))
        for name, (label, placeholder) in _NUMBER_FIELDS.items()
    ]
    options = [AUTOMATIC, *PRIORITIES[::-1]]
    priority_fields = [
        build_field(
            format_alarm_title(state),
            build_dropdown({"priority": str(index)}, options, values[_PRIORITY_KEY + state], disabled=is_disabled),
        )
        for index, state in enumerate(states)
    ]
    form = build_form(
        html.Div(number_fields, className="row"),
        build_hint(
            "Leave a delay blank for the one that training derived from the alarm budget. A delay that you set counts "
            f"samples{f', which are {format_period(period)} apart' if period else ''}. An alarm is raised after the "
            "on-delay over the limit, and clears after the off-delay below the limit less the deadband."
        ),
        html.H3("Priorities"),
        build_hint("A fault's automatic priority follows its severity."),
        html.Div(priority_fields, id="priorities"),
        build_hint("Only engineers may change the rules.")
        if is_disabled
        else build_button("Save rules", "save-rules", submit=True),
        html.Div(id="rules-result", role="status"),
        dcc.Store("rules-loaded", data={"states": states, "values": values}),
    )
    return html.Details([html.Summary(f"Rules for {unit.name}"), form], className="card")


def _get_faults_and_period(unit: Unit) -> tuple[tuple[str, ...], float | None]:
    try:
        model = get_workspace().versions.load_model(unit)
    except InputError, OSError:  # a broken model must not keep the Alarms page from opening
        return (), None
    return model.states[1:], model.period


def _get_form_values(rules: AlarmRules, states: list[str]) -> dict[str, str]:
    """Return the text of each field for `rules`, with a priority field for each of `states`."""
    texts = str(rules.on_delay or ""), str(rules.off_delay or ""), f"{100 * rules.deadband:g}"
    priorities = dict.fromkeys(states, AUTOMATIC) | dict(rules.priorities)
    return dict(zip(_NUMBER_FIELDS, texts, strict=True)) | {
        _PRIORITY_KEY + key: name for key, name in priorities.items()
    }


def _parse_form_values(values: dict[str, Any]) -> AlarmRules:
    """Return the rules that `values`, as from `_get_form_values`, describe."""
    for name, (label, placeholder) in _NUMBER_FIELDS.items():
        if parse_number(values[name]) is None and (values[name] or placeholder != AUTOMATIC):
            raise InputError(f"{label} must be a number, got {values[name][:40]!r}.")
    on_delay, off_delay, percent = (parse_number(values[name]) for name in _NUMBER_FIELDS)
    priorities = {
        key.removeprefix(_PRIORITY_KEY): name
        for key, name in values.items()
        if key not in _NUMBER_FIELDS and name != AUTOMATIC
    }
    return AlarmRules(on_delay=on_delay, off_delay=off_delay, deadband=percent / 100, priorities=priorities)


@action(
    "engineer",
    Output("rules-result", "children"),
    Output("rules-loaded", "data"),
    Input("save-rules", "n_clicks"),
    State("rules-loaded", "data"),
    State("unit", "data"),
    State({"priority": ALL}, "value"),
    *(State(name, "value") for name in _NUMBER_FIELDS),
)
def save_rules(
    _: int, loaded: dict[str, Any], unit_name: str, priorities: list[str], *texts: str
) -> tuple[html.P, Any]:
    workspace, states = get_workspace(), loaded["states"]
    submitted = {name: (text or "").strip() for name, text in zip(_NUMBER_FIELDS, texts, strict=True)}
    submitted |= {_PRIORITY_KEY + state: priority for state, priority in zip(states, priorities, strict=True)}
    try:
        with workspace.database.transaction():
            unit = workspace.units.get(unit_name)
            current = _get_form_values(workspace.alarm_settings.get_rules(unit), states)
            merged = merge_form_values(loaded["values"], submitted, current)
            workspace.alarm_settings.set_rules(unit, _parse_form_values(merged))
            if changes := [f"{key} {text or AUTOMATIC}" for key, text in merged.items() if text != current[key]]:
                workspace.audit.record(access.get_actor(), f"Set the alarm rules: {', '.join(changes)}", unit.name)
    except InputError as error:
        return build_error_message(error), no_update
    return build_hint("Saved. The rules apply from the next sample."), loaded | {"values": submitted}
