"""The controls that label the selected rows, and the list of label intervals."""

from typing import Any

from dash import ALL, Input, Output, State, ctx, dcc, html

from plantmap.app.plant.storage.histories import StoredHistory
from plantmap.app.plant.storage.label_intervals import StoredLabelInterval
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.training.row_times import format_row_times
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import build_card, build_field, build_hint, get_clicked_id
from plantmap.app.web.components.forms import (
    build_button,
    build_button_group,
    build_download_link,
    build_error_line,
    build_form,
    build_input,
    disable_without_role,
    format_count,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace
from plantmap.app.web.pages.data import file_summary, trend_view
from plantmap.app.web.pages.data.trend_view import Spans, select_spans
from plantmap.core.common.arrays import Ints
from plantmap.core.common.errors import InputError
from plantmap.core.exploration.downsampling import build_span_mask, mask_to_spans
from plantmap.core.exploration.labelling import (
    EXCLUDED,
    FAULT,
    MODE,
    UNMARKED,
    LabelInterval,
    label_rows,
    normalize_state_name,
)
from plantmap.core.history import History
from plantmap.core.states import NORMAL, SHUT_DOWN, normalize_label
from plantmap.core.training.dataset import MIN_ROWS_PER_LABEL

_BUTTON_LABELS = {NORMAL: "Normal", EXCLUDED: "Exclude", FAULT: "Fault", MODE: "Healthy mode"}
_KIND_LABELS = {
    UNMARKED: "Unmarked, so left out",
    EXCLUDED: "Excluded",
    SHUT_DOWN: "Shut down, so left out",
    NORMAL: "Normal",
    MODE: "Healthy mode: {}",
    FAULT: "Fault: {}",
}


def layout(stored: StoredHistory, requested_view: dict[str, Any]) -> html.Section:
    role_attributes = disable_without_role("operator")
    buttons = {
        kind: build_button(text, f"mark-{kind}", submit=kind == FAULT, **role_attributes)
        for kind, text in _BUTTON_LABELS.items()
    }
    suggestions = [
        build_button(f"{name.capitalize()} ({len(spans)})", f"suggest-{name}", disabled=not len(spans))
        for name, spans in (("steady", stored.survey.steady), ("odd", stored.survey.odd))
    ]
    label_controls = [
        html.Span("Mark as" if access.has_role("engineer") else "Propose as"),
        buttons[NORMAL],
        buttons[EXCLUDED],
        html.Label("or name it", htmlFor="mark-name"),
        build_input("mark-name", placeholder="Such as leak"),
        buttons[FAULT],
        buttons[MODE],
        build_button("Undo", "undo-mark", className="last", **role_attributes),
    ]
    suggest = html.Span("Suggest", className="hint last")
    return html.Section(
        [
            *trend_view.layout(stored, requested_view),
            html.Div([*trend_view.build_selection_fields(), suggest, *suggestions], className="row wrapping"),
            build_form(build_button_group("mark-buttons", *label_controls), className="row wrapping"),
            build_error_line("label-problem"),
            dcc.Store("labels-changed"),
        ],
        className="card",
    )


def build_label_summary(upload: Upload, stored: StoredHistory) -> html.Section:
    file_labels = [name for kind, name in label_rows(stored.history, []).classes if kind == FAULT]
    healthy = dcc.Dropdown(
        file_labels,
        upload.setup.get("healthy", []),
        id="healthy-labels",
        multi=True,
        placeholder="None: they are all faults",
        disabled=not access.has_role("engineer"),
    )
    return build_card(
        "Labels",
        html.Div(id="label-counts"),
        file_summary.build_label_column_field(upload, stored),
        build_field("Which of the file's labels are healthy?", healthy) if file_labels else None,
        html.Div(id="marks"),
        html.Div(build_download_link("Export the labels", f"/api/uploads/{upload.id}/labels.csv"), className="row"),
    )


@callback(
    "viewer",
    Output("label-counts", "children"),
    Output("marks", "children"),
    Input("labels-changed", "data"),
    State("shown-file", "data"),
)
def list_labels(_: Any, upload_id: int) -> tuple[Any, Any]:
    upload = get_workspace().uploads.get(upload_id)
    history, intervals, counts = (
        upload.read_history(),
        get_workspace().label_intervals.list_for_upload(upload),
        get_workspace().label_intervals.compute_labelling(upload).count_rows(),
    )
    lines: list[Any] = [
        html.Div([html.Span(_KIND_LABELS[kind].format(name)), html.Span(f"{rows:,}")], className="row spread")
        for (kind, name), rows in counts.items()
    ]
    if history.labels is None and not any(
        stored_interval.accepted and stored_interval.interval.kind == NORMAL for stored_interval in intervals
    ):
        lines.append(build_hint("Unmarked rows count as normal. Once you mark some as normal, only those do."))
    return lines, [_build_interval_row(history, stored_interval) for stored_interval in reversed(intervals)]


def _can_remove(stored_interval: StoredLabelInterval) -> bool:
    return access.has_role("engineer") or (
        stored_interval.author == access.get_actor() and not stored_interval.accepted
    )


def _build_interval_row(history: History, stored_interval: StoredLabelInterval) -> html.Div:
    interval = stored_interval.interval
    rows = format_count(sum(stop - first for first, stop in interval.spans), "row")
    extent = f"{rows} from {format_row_times(history, [interval.spans[0][0]])[0]}"
    description = [html.Strong(_KIND_LABELS[interval.kind].format(interval.name)), build_hint(extent)]
    description += [] if stored_interval.accepted else [build_hint(f"Proposed by {stored_interval.author}")]
    buttons: dict[str, tuple[str, bool]] = {
        "show": ("Show", True),
        "accept": ("Accept", not stored_interval.accepted and access.has_role("engineer")),
        "remove": ("Remove", _can_remove(stored_interval)),
    }
    action_buttons = [
        build_button(text, {f"{verb}-mark": stored_interval.id})
        for verb, (text, is_offered) in buttons.items()
        if is_offered
    ]
    return html.Div([*description, html.Div(action_buttons, className="row small")], className="entry")


@action(
    "operator",
    *(Input(f"mark-{kind}", "n_clicks") for kind in _BUTTON_LABELS),
    State("mark-name", "value"),
    *trend_view.SELECTION_STATES,
    State("shown-file", "data"),
)
def label_selected_rows(*arguments: Any) -> None:
    *_, name_text, start, end, stored_spans, upload_id = arguments
    upload, kind = get_workspace().uploads.get(upload_id), str(ctx.triggered_id).removeprefix("mark-")
    with show_errors_in("label-problem"):
        spans = trend_view.resolve_spans(upload.read_history(), start, end, stored_spans)
        interval = LabelInterval(
            kind, _validate_label_name(upload, kind, name_text), _validate_spans(spans, len(upload.read_history()))
        )
        _require_enough_rows(upload, interval)
        accepted = access.has_role("engineer")
        if get_workspace().label_intervals.add(upload, interval, access.get_actor(), accepted=accepted):
            verb = "Marked" if accepted else "Proposed to mark"
            record_audit(f"{verb} rows of {upload.name} as {interval.name or kind}")
        select_spans(upload.read_history(), [])
        trigger_store("labels-changed")


def _validate_spans(spans: Spans, row_count: int) -> Spans:
    if not spans or not all(0 <= first < stop <= row_count for first, stop in spans):
        raise InputError("Pick some rows first: drag across the trends, lasso on the map, or type two times.")
    return [[int(first), int(stop)] for first, stop in spans]


def _require_enough_rows(upload: Upload, interval: LabelInterval) -> None:
    """Refuse a named `interval` that would leave its state with too few rows to be trained."""
    intervals = [*get_workspace().label_intervals.list_accepted(upload), interval]
    labelling = label_rows(upload.read_history(), intervals, upload.setup.get("healthy", ()))
    row_count = int((labelling.codes == labelling.codes[interval.spans[0][0]]).sum())
    if interval.name and row_count < MIN_ROWS_PER_LABEL:
        raise InputError(
            f"“{interval.name}” would have {format_count(row_count, 'row')}, and training needs at least "
            f"{MIN_ROWS_PER_LABEL}. Pick more rows, or exclude these."
        )


def _validate_label_name(upload: Upload, kind: str, name_text: str) -> str:
    if kind not in (FAULT, MODE):
        return ""
    name = normalize_state_name(name_text)
    for existing_kind, existing_name in get_workspace().label_intervals.compute_labelling(upload).count_rows():
        if normalize_label(existing_name) == normalize_label(name) and existing_kind in {FAULT, MODE} - {kind}:
            raise InputError(f"“{existing_name}” is already the name of a {existing_kind}. Choose another.")
    return name


@action(
    "operator", Input("undo-mark", "n_clicks"), Input({"remove-mark": ALL}, "n_clicks"), State("shown-file", "data")
)
def remove_label_interval(_undo: int, _remove: list[int | None], upload_id: int) -> None:
    if not (button := get_clicked_id()):
        return
    upload = get_workspace().uploads.get(upload_id)
    intervals = [
        stored_interval
        for stored_interval in get_workspace().label_intervals.list_for_upload(upload)
        if _can_remove(stored_interval)
    ]
    if button == "undo-mark":
        removed = [stored_interval for stored_interval in intervals if stored_interval.author == access.get_actor()][
            -1:
        ]
    else:
        removed = [stored_interval for stored_interval in intervals if stored_interval.id == button["remove-mark"]]
    for stored_interval in removed:
        get_workspace().label_intervals.remove(stored_interval)
        record_audit(
            f"Removed the mark {stored_interval.interval.name or stored_interval.interval.kind} from {upload.name}"
        )
        select_spans(upload.read_history(), stored_interval.interval.spans)  # so that the rows can be labelled again
    trigger_store("labels-changed")


@action("engineer", Input({"accept-mark": ALL}, "n_clicks"), State("shown-file", "data"))
def accept_label_interval(_: list[int | None], upload_id: int) -> None:
    upload = get_workspace().uploads.get(upload_id)
    for stored_interval in get_workspace().label_intervals.list_for_upload(upload):
        if get_clicked_id() == {"accept-mark": stored_interval.id} and not stored_interval.accepted:
            get_workspace().label_intervals.accept(stored_interval)
            label = stored_interval.interval.name or stored_interval.interval.kind
            record_audit(f"Accepted {stored_interval.author}'s mark {label} on {upload.name}")
            trigger_store("labels-changed")


@action(
    "viewer",
    Input({"show-mark": ALL}, "n_clicks"),
    Input("suggest-steady", "n_clicks"),
    Input("suggest-odd", "n_clicks"),
    State("shown-file", "data"),
)
def select_suggested_rows(_marks: list[int | None], _steady: int, _odd: int, upload_id: int) -> None:
    upload = get_workspace().uploads.get(upload_id)
    stored, button = upload.load_stored_history(), get_clicked_id()
    if isinstance(button, str):
        with show_errors_in("label-problem"):
            select_spans(
                stored.history,
                _filter_unlabelled(upload, stored.survey.odd if button == "suggest-odd" else stored.survey.steady),
            )
    for stored_interval in get_workspace().label_intervals.list_for_upload(upload):
        if button == {"show-mark": stored_interval.id}:
            select_spans(stored.history, stored_interval.interval.spans)


def _filter_unlabelled(upload: Upload, spans: Ints) -> Spans:
    """Remove labelled rows from `spans`: a fault can be steady too, and a suggestion must not overwrite it."""
    labelling = get_workspace().label_intervals.compute_labelling(upload)
    rows = build_span_mask(spans, len(labelling.codes)) & labelling.get_row_mask(NORMAL, UNMARKED)
    if not rows.any():
        raise InputError("All of those rows are already named or left out.")
    return mask_to_spans(rows).tolist()


@action("engineer", Input("healthy-labels", "value"), State("shown-file", "data"))
def set_healthy_labels(labels: list[str], upload_id: int) -> None:
    upload = get_workspace().uploads.get(upload_id)
    get_workspace().uploads.update_setup(upload, healthy=[str(label) for label in labels])
    record_audit(f"Set the healthy labels of {upload.name} to {', '.join(labels) or 'none'}")
    trigger_store("labels-changed")
