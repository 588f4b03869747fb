"""The form that starts a training."""

import json
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from dash import Input, Output, State, dcc, html, set_props
from pydantic_core import to_jsonable_python

from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.storage.units import MAX_NAME_LENGTH, Unit, validate_unit_name
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.training.planning import TrainingPlan, plan_training
from plantmap.app.plant.training.row_times import resolve_time_range
from plantmap.app.plant.training.sample_history import get_sample_extent
from plantmap.app.plant.training.shutdown_proposal import propose_upload_rule
from plantmap.app.plant.training.training_data import filter_reusable_entries, get_upload_ids, shares_tags
from plantmap.app.web.auth.access import get_actor
from plantmap.app.web.components.address import (
    build_address_writer,
    encode_address_parameters,
    get_address_output,
    get_address_parameter,
)
from plantmap.app.web.components.elements import (
    build_card,
    build_dropdown,
    build_field,
    build_hint,
    build_upload_options,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_button_group,
    build_error_line,
    build_form,
    build_input,
    disable_while_running,
    disable_without_role,
    format_shutdown_rule,
    launch_job,
    record_audit,
    show_errors_in,
)
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace
from plantmap.app.web.pages.models import settings_fields
from plantmap.app.web.pages.models.plan_summary import build_plan_summary
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list

SAMPLES_PARAMETER = "samples"
DEFAULT_SAMPLE_DAYS = 90
_NO_RULE = "null"
# The arguments of `_plan_training`, after the unit.
_SOURCE_IDS = ("train-files", "train-keep", "train-samples", "train-from", "train-to")


def layout(unit: Unit | None) -> Any:
    uploads, requested_ids = get_workspace().uploads.list_all(), (get_address_parameter("files") or "").split()
    chosen = [upload for upload in reversed(uploads) if str(upload.id) in requested_ids]
    files = dcc.Dropdown(
        build_upload_options(uploads), [each.id for each in chosen], id="train-files", multi=True, placeholder="None"
    )
    targets: Any = [{"value": "this", "label": f"A new version of {unit.name}"}] if unit else []
    targets.append({"value": "new", "label": "A new unit"})
    proposal = [
        html.Span(id="train-proposal-text"),
        build_button("Use it", "train-use-rule"),
        dcc.Store("train-proposed"),
    ]
    button = build_button("Train", "train", primary=True, submit=True, **disable_without_role("engineer"))
    form = build_form(
        dcc.RadioItems(
            targets,
            "this" if shares_tags(get_workspace(), unit, chosen) else "new",
            id="train-target",
            className="list",
        ),
        html.Div(
            build_field("Name of the new unit", build_input("new-unit", _suggest_unit_name(chosen))),
            id="new-unit-field",
        ),
        build_field("Files", files, None if uploads else build_hint("Upload them on ", dcc.Link("Data", "/data"), ".")),
        html.Div(_build_unit_sources(unit), id="this-unit-fields"),
        html.Div(
            build_field("Shut down while", build_dropdown("train-rule", [], None)), id="train-rule-field", hidden=True
        ),
        html.Div(proposal, id="train-proposal", className="next-step", hidden=True),
        html.Div(id="train-plan", role="status"),
        settings_fields.layout(),
        # One group for each callback that fills in fields, because they run concurrently.
        html.Div(build_button_group("train-settings", build_button_group("train-choices", button)), className="row"),
    )
    return build_card("Train", form, build_error_line("train-problem"), build_address_writer("train-address"))


def _build_unit_sources(unit: Unit | None) -> list[Any]:
    """Return the fields that add the active version's data and the stored samples of `unit`."""
    active = get_workspace().versions.find_active(unit)
    extent = get_sample_extent(get_workspace(), unit) if unit and active else None
    can_keep = bool(active and filter_reusable_entries(active.data))
    keep: Any = [{"value": True, "label": "Also use what the active version learned from"}] * can_keep
    samples: Any = [{"value": True, "label": "Use the stored samples"}] * bool(extent)
    uses_samples = bool(extent and get_address_parameter(SAMPLES_PARAMETER))
    first_day = format_datetime(max(extent[0], extent[1] - DEFAULT_SAMPLE_DAYS * 86400 * 10**6))[:10] if extent else ""
    time_range = [
        build_field("From", build_input("train-from", first_day, placeholder="The oldest")),
        build_field("To", build_input("train-to", placeholder="The newest")),
    ]
    return [
        dcc.Checklist(keep, [True] * can_keep, id="train-keep", className="list"),
        dcc.Checklist(samples, [True] * uses_samples, id="train-samples", className="list"),
        html.Div(html.Div(time_range, className="row fields"), id="train-range", hidden=not uses_samples),
    ]


def _suggest_unit_name(uploads: list[Upload]) -> str:
    """Return the common leading words of the file names of `uploads`."""
    names = [re.split(r"(?=[\W_])", PurePath(upload.name).stem) for upload in uploads]
    common_prefix = takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))
    return "".join(words[0] for words in common_prefix)[:MAX_NAME_LENGTH].strip(" _-")


@action("viewer", get_address_output("train-address"), Input("train-files", "value"), Input("train-samples", "value"))
def write_address(files: list[int], samples: list[bool]) -> str:
    return encode_address_parameters(
        {"files": " ".join(map(str, files)) or None, SAMPLES_PARAMETER: len(samples) or None}
    )


def _plan_training(
    unit: Unit | None, files: list[int], keep: list[bool], samples: list[bool], start: str, end: str
) -> TrainingPlan:
    extent = get_sample_extent(get_workspace(), unit) if unit and samples else None
    span = resolve_time_range(start or "", end or "", extent) if extent else None
    return plan_training(get_workspace(), unit, files, keep_previous=bool(keep), sample_span=span)


@callback(
    "viewer",
    *(Output(field_id, "hidden") for field_id in ("new-unit-field", "this-unit-fields", "train-range")),
    Output("train-plan", "children"),
    Output("train-quality", "options"),
    Input("train-target", "value"),
    *(Input(field_id, "value") for field_id in _SOURCE_IDS),
    State("train-quality", "value"),
    State("unit", "data"),
)
def show_plan(target: str, *arguments: Any) -> tuple[Any, ...]:
    files, keep, samples, start, end, quality, unit_name = arguments
    unit, tags = get_workspace().units.find(unit_name) if target == "this" else None, []
    try:
        plan = _plan_training(unit, files, keep, samples, start, end)
        summary, tags = build_plan_summary(unit, plan), plan.tags
    except InputError as error:
        summary = [build_hint(str(error))]
    # A dropdown discards a value that is not among its options.
    return unit is not None, unit is None, not samples, summary, list(dict.fromkeys([*tags, *quality]))


@callback(
    "viewer",
    Output("train-rule-field", "hidden"),
    Output("train-rule", "options"),
    Output("train-rule", "value"),
    Output("train-proposed", "data"),
    Input("train-target", "value"),
    Input("train-files", "value"),
    Input("train-keep", "value"),
    State("train-rule", "value"),
    State("train-rule", "options"),
    State("unit", "data"),
    running=disable_while_running("train-choices"),
)
def list_shutdown_rules(
    target: str, files: list[int], keep: list[bool], chosen: str | None, listed: Any, unit_name: str | None
) -> tuple[Any, ...]:
    """List the rules of the files and of the active version, the first being the default, then a proposed one."""
    unit = get_workspace().units.find(unit_name) if target == "this" else None
    active, model = get_workspace().versions.find_active(unit), get_workspace().versions.try_load_model(unit)
    upload_ids = files + (get_upload_ids(active.data) if active and keep else [])
    uploads = [each for each in get_workspace().uploads.list_all() if each.id in upload_ids and each.directory.exists()]
    rules = [
        each.get("shutdown") for each in (*(upload.setup for upload in uploads), active.settings if active else {})
    ]
    proposals = [to_jsonable_python(model.report.proposed_shutdown) if model else None]
    proposals += [proposal[0] for proposal in map(propose_upload_rule, uploads[:1]) if proposal]
    proposed = next(filter(None, proposals), None)
    values = {
        format_shutdown_rule(rule) if rule else "No rule": json.dumps(rule) for rule in [*filter(None, rules), None]
    }
    proposed_value = proposed and values.setdefault(format_shutdown_rule(proposed), json.dumps(proposed))
    options = [{"label": label, "value": value} for label, value in values.items()]
    is_user_choice = listed and chosen != listed[0]["value"] and chosen in values.values()
    return len(options) == 1, options, chosen if is_user_choice else options[0]["value"], proposed_value


@callback(
    "viewer",
    Output("train-proposal", "hidden"),
    Output("train-proposal-text", "children"),
    Input("train-rule", "value"),
    Input("train-proposed", "data"),
)
def show_proposed_rule(chosen: str | None, proposed: str | None) -> tuple[bool, str]:
    if not proposed or chosen != _NO_RULE:
        return True, ""
    return False, f"The unit seems to be stopped while {format_shutdown_rule(json.loads(proposed))}."


@action("viewer", Input("train-use-rule", "n_clicks"), State("train-proposed", "data"))
def use_proposed_rule(_: int, proposed: str | None) -> None:
    set_props("train-rule", {"value": proposed or _NO_RULE})


@action(
    "engineer",
    Input("train", "n_clicks"),
    *(State(field_id, "value") for field_id in ("train-target", "new-unit", "train-rule")),
    State("unit", "data"),
    *(State(field_id, "value") for field_id in _SOURCE_IDS),
    *settings_fields.FIELD_STATES,
)
def start_training(_: int, target: str, new_name: str, rule: str | None, unit_name: str, *values: Any) -> None:
    with show_errors_in("train-problem"):
        unit = get_workspace().units.get(unit_name) if target == "this" else None
        unit_name = unit_name if unit else _validate_unused_name(validate_unit_name(new_name or ""))
        plan = _plan_training(unit, *values[: len(_SOURCE_IDS)])
        choices = settings_fields.parse_settings(*values[len(_SOURCE_IDS) :]) | {
            "shutdown": json.loads(rule or _NO_RULE)
        }
        request = TrainingRequest(unit_name, get_actor(), plan.entries, settings=plan.merge_settings(choices))
        if unit is None:  # a first version replaces none, so it is activated without confirmation
            request = replace(request, activate=True, backtest_on=get_upload_ids(plan.entries)[-1])
        if job := get_workspace().jobs.add_unless_open(request):
            launch_job(job)
            set_props("new-unit-job", {"data": None if unit else job.id})
            record_audit(f"Started a training on {format_list([entry.name for entry in plan.entries], 5)}", unit_name)


def _validate_unused_name(unit_name: str) -> str:
    """Reject a `unit_name` that a unit or a queued training has: a second training would replace its model."""
    if get_workspace().units.find(unit_name) or any(
        job.request.unit == unit_name for job in get_workspace().jobs.list_open()
    ):
        raise InputError(f"There is already a unit called {unit_name}. Choose another name.")
    return unit_name
