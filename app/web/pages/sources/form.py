"""The form that sets up, tests and saves a unit's source. A saved password is never sent to the page."""

from typing import Any, NamedTuple
from urllib.parse import quote

import dash_bootstrap_components as dbc
import flask
from dash import Input, Output, State, dcc, html, no_update, set_props

from plantmap.app.plant.common.clock import parse_time
from plantmap.app.plant.sources.config import OPTION_KINDS, SourceSetup
from plantmap.app.plant.sources.connection import parse_address
from plantmap.app.plant.sources.opcua.session import UnconfirmedCertificateError
from plantmap.app.plant.sources.setup import change_source, get_revision, prepare_connection, try_connection
from plantmap.app.plant.sources.sql.history import import_period
from plantmap.app.plant.sources.tag_mapping import match_names
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth.access import get_actor
from plantmap.app.web.components.elements import (
    build_card,
    build_dropdown,
    build_error_message,
    build_field,
    build_hint,
    build_url,
)
from plantmap.app.web.components.forms import build_button, build_form, build_input
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace
from plantmap.app.web.pages.sources.mapping import MAPPING_STATES, clear_editor, merge_editor
from plantmap.core.common.errors import InputError

# The title of each kind of source, and an example of its address.
KINDS = {
    "opcua": ("OPC UA server", "opc.tcp://plc.example:4840"),
    "mqtt": ("MQTT broker, also Sparkplug B", "mqtts://broker.example:8883/plant/reactor/#"),
    "sql": ("SQL database", "postgresql://historian.example/plant"),
    "file": ("Growing CSV file, or drop folder", "The path on the computer that runs Plantmap"),
    "http": ("Sent to Plantmap over HTTP", ""),
}


class FormField(NamedTuple):
    label: str
    placeholder: str = ""
    choices: dict[str, str] | None = None
    is_checkbox: bool = False


_QUALITY_CODES = {
    "": "Not known: ambiguous codes are missing",
    "opc-da": "OPC DA: 192 is good, 0 is bad",
    "opc-ua": "OPC UA: 0 is good",
    "boolean": "1 is good, 0 is bad",
}
MAIN_FIELDS = {
    "address": FormField("Address"),
    "user": FormField("User name"),
    "password": FormField("Password"),
    "table": FormField("Table or view", "schema.name"),
    "time_column": FormField("Time column", "The only timestamp column"),
    "tag_column": FormField("Tag name column", "Empty: one column per tag"),
    "value_column": FormField("Value column", "Empty: one column per tag"),
    "quality_column": FormField("Quality column", "None"),
    "quality_codes": FormField("Numeric quality codes", choices=_QUALITY_CODES),
    "fingerprint": FormField("Confirmed certificate fingerprint", "SHA-256; a test shows it"),
    "time_zone": FormField("Time zone of local times", "This computer's; or like Europe/Berlin"),
    "date_order": FormField(
        "Dates such as 03/04/2024", choices={"": "As the file shows", "day": "Day first", "month": "Month first"}
    ),
}
FURTHER_FIELDS = {
    "certificate": FormField("Certificate file to trust", "The OPC UA server's, or the broker's authority"),
    "client_certificate": FormField("Client certificate file", "PEM"),
    "client_key": FormField("Client key file", "PEM, unencrypted"),
    "unencrypted": FormField("Connect without encryption", is_checkbox=True),
    "status_topic": FormField("Topic of the publisher's last will", "Any subscribed topic that says offline"),
    "trust_retained": FormField("Retained values of any age are current", is_checkbox=True),
    "request_rebirth": FormField("Sparkplug B: ask edge nodes for a birth message", is_checkbox=True),
    "period": FormField("Seconds between rows, for a model without timestamps", "1"),
    "max_lag": FormField("Seconds to wait for a lagging sender", "600"),
    "max_hold": FormField("Seconds to hold a value that is not sent again", "Automatic"),
    "header_row": FormField("Line with the headings", "Automatic; 0 for none"),
    "layout": FormField("Layout", choices={"": "Automatic", "wide": "Wide", "long": "Long", "paired": "Paired"}),
    "encoding": FormField("Text encoding", "Automatic"),
}
FIELDS = MAIN_FIELDS | FURTHER_FIELDS
FIELD_KINDS = OPTION_KINDS | {"address": ("opcua", "mqtt", "sql", "file"), "password": OPTION_KINDS["user"]}
SECTION_KINDS = {name: FIELD_KINDS[name] for name in FIELDS} | {"push": ("http",), "import": ("sql",)}
FORM_STATES = [
    State("unit", "data"),
    State("source-kind", "value"),
    *(State(f"source-{name}", "value") for name in FIELDS),
    *MAPPING_STATES,
]
_SAVED_PASSWORD = "Saved; leave empty to keep"


def build_source_card(unit: Unit) -> dbc.Card:
    kinds = {kind: title for kind, (title, _) in KINDS.items()}
    push = [
        html.P("POST JSON samples to"),
        html.Code(f"{flask.request.host_url}api/units/{quote(unit.name)}/samples"),
        build_hint("The program needs a sender token, except on this computer while there are no users."),
    ]
    further = [_build_section(name, unit.config) for name in FURTHER_FIELDS]
    buttons = [
        build_button("Test", "test-source"),
        build_button("Save", "save-source", primary=True, submit=True, hidden=False, formNoValidate=True),
        build_button("Trust this certificate", "trust-certificate", hidden=True),
    ]
    form = build_form(
        build_field("Kind", build_dropdown("source-kind", kinds, unit.source if unit.source in KINDS else "opcua")),
        html.Div(push, id="section-push", hidden=True),
        *(_build_section(name, unit.config) for name in MAIN_FIELDS),
        html.Details(
            [html.Summary("More options"), html.Div(further, className="stack")],
            open=not unit.config.keys().isdisjoint(FURTHER_FIELDS),
        ),
        html.Div(buttons, className="row"),
    )
    hint = build_hint("Plantmap only reads from the plant. A test stores no samples.")
    return build_card(
        "Source",
        form,
        html.Div(hint, id="source-outcome", role="status"),
        dcc.Store("tested-fingerprint"),
        dcc.Store("source-revision", data=get_revision(unit)),
    )


def build_import_card() -> html.Div:
    period = [
        build_field(label, build_input(f"import-{name}", placeholder="2024-03-01 00:00"))
        for name, label in (("start", "From"), ("end", "Until"))
    ]
    button = html.Div(build_button("Import", "import-period", submit=True), className="row")
    form = build_form(html.Div(period, className="pair"), button)
    card = build_card("Import a period to train on", form, html.Div(id="import-outcome", role="status"))
    return html.Div(card, id="section-import", hidden=True)


def _build_section(name: str, config: dict[str, Any]) -> html.Div:
    field, component_id = FIELDS[name], f"source-{name}"
    control: Any
    if field.is_checkbox:
        options: Any = [{"value": "yes", "label": field.label}]
        control = dbc.Checklist(options, ["yes"] if config.get(name) else [], id=component_id)
        return html.Div(control, id=f"section-{name}", hidden=True)
    if field.choices:
        control = build_dropdown(component_id, field.choices, config.get(name, ""))
    elif name == "address":  # The CSS masks an address that fails this pattern, because it has credentials.
        control = build_input(component_id, config.get(name, ""), pattern="(?!.*://.*@).*")
    elif name == "password":
        placeholder = _SAVED_PASSWORD if "password_file" in config else ""
        control = build_input(component_id, type="password", autocomplete="new-password", placeholder=placeholder)
    else:
        control = build_input(component_id, str(config.get(name, "")), placeholder=field.placeholder)
    return html.Div(build_field(field.label, control), id=f"section-{name}", hidden=True)


@callback(
    "engineer",
    Output("source-address", "placeholder"),
    *(Output(f"section-{name}", "hidden") for name in SECTION_KINDS),
    Input("source-kind", "value"),
)
def show_fields(kind: str) -> list[Any]:
    return [KINDS[kind][1], *(kind not in kinds for kinds in SECTION_KINDS.values())]


@action(
    "engineer",
    Output("source-outcome", "children"),
    Output("source-offer", "data"),
    Input("test-source", "n_clicks"),
    *FORM_STATES,
    running=[(Output("test-source", "disabled"), True, False), (Output("test-source", "children"), "Testing…", "Test")],
)
def test_source(_: int, *form: Any) -> tuple[Any, Any]:
    set_props("trust-certificate", {"hidden": True})
    try:
        unit, setup = _read_form(*form)
        model = get_workspace().versions.load_model(unit)
        result = try_connection(*prepare_connection(get_workspace(), setup, model, unit), model)
    except InputError as error:
        if isinstance(error, UnconfirmedCertificateError):
            set_props("trust-certificate", {"hidden": False})
            set_props("tested-fingerprint", {"data": error.fingerprint})
        return build_error_message(error), None
    # A name that is only similar is proposed, and takes effect once it is saved.
    similar = match_names(model.source_tags, result.names, setup.tags | result.matched, loosely=True)
    clear_editor(setup.tags | {tag: name for tag, name in similar.items() if tag not in result.matched})
    outcome = [html.P(f"{'' if result.problems else '✓ '}{result.summary}"), *map(build_error_message, result.problems)]
    return outcome, {"names": result.names, "matched": result.matched, "tested": setup.tags}


@action(
    "engineer",
    Output("source-fingerprint", "value"),
    Output("source-outcome", "children", allow_duplicate=True),
    Input("trust-certificate", "n_clicks"),
    State("tested-fingerprint", "data"),
)
def trust_certificate(_: int, fingerprint: str | None) -> tuple[Any, Any]:
    set_props("trust-certificate", {"hidden": True})
    return fingerprint or no_update, html.P("The fingerprint is in the form. Test again, or save.")


@action(
    "engineer",
    Output("source-outcome", "children", allow_duplicate=True),
    Input("save-source", "n_clicks"),
    State("source-revision", "data"),
    *FORM_STATES,
    running=[(Output("save-source", "disabled"), True, False)],
)
def save_source(_: int, revision: int, *form: Any) -> Any:
    try:
        unit, warning = change_source(get_workspace(), *_read_form(*form), get_actor(), revision)
    except InputError as error:
        return build_error_message(error)
    clear_editor(unit.config["tags"])
    set_props("source-revision", {"data": get_revision(unit)})
    set_props("source-address", {"value": unit.config["address"]})  # Without any password that was typed into it.
    set_props("source-user", {"value": unit.config.get("user", "")})
    set_props("source-password", {"value": "", "placeholder": _SAVED_PASSWORD * ("password_file" in unit.config)})
    saved = html.P("✓ Saved, with the tags' names. The unit now reads from this source.")
    return [saved, build_error_message(warning) if warning else None]


@action(
    "engineer",
    Output("import-outcome", "children"),
    Input("import-period", "n_clicks"),
    State("import-start", "value"),
    State("import-end", "value"),
    *FORM_STATES,
    running=[(Output("import-period", "disabled"), True, False)],
)
def import_history(_: int, start: str | None, end: str | None, *form: Any) -> Any:
    try:
        unit, setup = _read_form(*form)
        kind, connection = prepare_connection(get_workspace(), setup, None, unit)
        if kind != "sql":
            raise InputError("Only a SQL source can import a period.")
        period = parse_time(start or ""), parse_time(end or "")
        upload, warning = import_period(get_workspace(), connection, *period, get_actor())
    except InputError as error:
        return build_error_message(error)
    imported = html.P([f"✓ {upload.name} is on the ", dcc.Link("Data", build_url("/data", unit.name)), " page."])
    return [imported, build_error_message(warning) if warning else None]


def _read_form(unit_name: str, kind: str, *values: Any) -> tuple[Unit, SourceSetup]:
    """Return the unit, and the setup in the fields that are shown for `kind`. `values` follow `FORM_STATES`."""
    unit = get_workspace().units.get(unit_name)
    options: dict[str, Any] = {
        name: bool(value) if FIELDS[name].is_checkbox else value
        for name, value in zip(FIELDS, values, strict=False)
        if value and kind in FIELD_KINDS[name]
    }
    address = "http" if kind == "http" else options.pop("address", "")
    if not address.strip() or parse_address(address).kind != kind:
        raise InputError(f"That is not an address of this kind of source. Example: {KINDS[kind][1]}")
    roles = unit.config.get("roles", {}) if kind == "file" else {}  # They are set on the command line.
    return unit, SourceSetup(address, tags=merge_editor(*values[len(FIELDS) :]), roles=roles, **options)
