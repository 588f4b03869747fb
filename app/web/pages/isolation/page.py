"""The Isolation page: which sensor explains a point.

The URL may name a `time` or a training point. Otherwise the page follows the newest sample.
"""

from typing import Any, get_args
from urllib.parse import urlencode

from dash import Input, Output, State, dcc, html, no_update

from plantmap.app.figures import fingerprints
from plantmap.app.figures.isolation import build_block_chart, build_signature_matrix, select_blocks, select_tags
from plantmap.app.figures.style import Figure, build_empty_figure, format_ratio
from plantmap.app.plant.common.formatting import STATE_SYMBOLS, format_time
from plantmap.app.plant.monitoring.explanations import compute_reasoning, compute_signature
from plantmap.app.plant.runtime.status import get_status
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components.diagnosis import build_state_badge, build_tag_groups
from plantmap.app.web.components.elements import (
    build_dropdown,
    build_error_message,
    build_frame_style,
    build_graph,
    build_hidden_label,
    build_hint,
    build_url,
    get_query_parameter,
    update_if_changed,
)
from plantmap.app.web.components.selection import SelectedPoint, resolve_selection
from plantmap.app.web.components.status_text import format_simulated_clock_note
from plantmap.app.web.framework.callback_registry import build_poller, callback, get_plant, get_workspace, polled
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.diagnosis.fingerprints import SAMPLE, compute_fingerprints
from plantmap.core.diagnosis.reasoning import reason
from plantmap.core.diagnosis.signatures import MAX_TAGS_IN_FULL, Scheme

PATH, TITLE = "/isolation", "Isolation"

# How long clients share one sample. With many tags, each new suspect requires fitting a partial model.
FEW_TAGS_SECONDS, MANY_TAGS_SECONDS = 3, 15
TAGS_PER_PAGE = 30
MAX_RANKED_TAGS = 4
SAMPLE_ROW_COUNT = 10
SPE_HINT = "SPE is how much its tags disagree with each other."
_PENDING_TEXT = "Working it out…"
SCHEMES = {"leave-one-out": "Leave one out", "cyclic": "Cyclic"}
OUTPUT_PROPERTIES = {
    "isolation-head": "children",
    "isolation": "className",
    "isolation-verdict": "children",
    "isolation-sample": "data",
    "signature": "figure",
    "signature-words": "children",
    "blocks": "figure",
    "block-words": "children",
}


def layout(unit: Unit) -> html.Div:
    schemes: Any = [{"value": name, "label": title} for name, title in SCHEMES.items()]
    scheme = dcc.RadioItems(schemes, "leave-one-out", id="scheme", className="switch", inline=True)
    tags = html.Div(
        [build_hidden_label("Tags shown", "fingerprint-tags"), build_dropdown("fingerprint-tags", [0], 0)],
        id="fingerprint-pages",
        hidden=True,
    )
    return html.Div(
        [
            html.Section(
                [
                    html.Div(build_hint("Reading the sample…"), id="isolation-head"),
                    html.Div(id="isolation-verdict"),
                    build_poller("isolation-poller", 1.5),
                    html.Span(_PENDING_TEXT, id="isolation-pending", className="badge"),
                ],
                className="card wide",
            ),
            _build_card("Fault signatures", scheme, "signature", html.Div(id="signature-words")),
            _build_card("Blocks and variable reasoning", None, "blocks", html.Div(id="block-words")),
            _build_card("Fingerprints of the taught states", tags, "fingerprints", html.Div(id="fingerprint-words")),
            dcc.Store("isolation-sent", data={}),
            dcc.Store("isolation-sample"),
        ],
        id="isolation",
    )


def _build_card(title: str, control: Any, name: str, description: html.Div) -> html.Section:
    plot = html.Div(build_graph(name, build_empty_figure(_PENDING_TEXT)), id=f"{name}-frame", className="plot")
    heading = html.Div([html.H2(title), control], className="toolbar")
    return html.Section([heading, plot, description], id=f"{name}-card", className="card")


@polled(
    "viewer",
    "isolation-poller",
    [Output("isolation-sent", "data"), *(Output(*part) for part in OUTPUT_PROPERTIES.items())],
    Input("scheme", "value"),
    State("address", "search"),
    State("unit", "data"),
    State("isolation-sent", "data"),
)
def refresh_isolation(_: int, scheme: Scheme, search: str | None, unit_name: str, sent: dict[str, Any]) -> Any:
    unit = get_workspace().units.get(unit_name)
    try:
        selection = _parse_selection(search, unit)
        point = resolve_selection(get_workspace(), unit, selection, None, _get_cache_seconds(unit))
        if point is None:
            raise InputError(
                "There is no scored sample at that time." if selection else "No sample has been scored yet."
            )
    except InputError as error:
        follow_link = dcc.Link("Follow the newest sample", build_url(PATH, unit_name), className="btn btn-secondary")
        head = [
            build_error_message(error),
            follow_link if get_query_parameter(search, "time") or get_query_parameter(search, "example") else None,
        ]
        placeholder = build_empty_figure("This appears with a scored sample.")
        content = [head, "", None, {"version": unit.version}, placeholder, None, placeholder, None]
        sent.pop("shown", None)
    else:
        current_outage = None if selection else get_status(get_plant(), unit).outage
        outage = current_outage.title if current_outage else None
        view_key = [selection, point.score and point.score["time"], scheme, outage]
        if view_key == sent.get("shown") or scheme not in get_args(Scheme):
            return no_update
        sent["shown"], point_key = view_key, {"time": point.score["time"]} if point.score else selection
        content = [
            _build_heading(point, selection, outage),
            "is-stale" if outage else "",
            _build_verdict(point),
            {"version": (point.score or selection or {})["version"], "selection": point_key},
            *_build_signature_panel(point, scheme, following=not selection),
            *_build_block_panel(point),
        ]
    return [sent, *(update_if_changed(sent, key, each) for key, each in zip(OUTPUT_PROPERTIES, content, strict=True))]


def _parse_selection(search: str | None, unit: Unit) -> dict[str, int] | None:
    keys = (
        ("example", "version")
        if get_query_parameter(search, "example")
        else ("time",)
        if get_query_parameter(search, "time")
        else ()
    )
    texts = {key: get_query_parameter(search, key) or "" for key in keys}
    if not all(text.removeprefix("-").isdecimal() and len(text) < 19 for text in texts.values()):
        raise InputError(f"The URL parameters must be integers, got {texts}.")
    selection = {key: int(text) for key, text in texts.items()}
    if "example" in selection:
        examples = get_workspace().versions.get(unit, selection["version"]).model.examples
        if not 0 <= selection["example"] < len(examples.class_indices):
            raise InputError(f"Version {selection['version']} has no training point {selection['example']}.")
    return selection or None


def _get_cache_seconds(unit: Unit) -> int:
    has_many_tags = unit.version and len(get_workspace().versions.load_model(unit).monitored) > MAX_TAGS_IN_FULL
    return MANY_TAGS_SECONDS if has_many_tags else FEW_TAGS_SECONDS


def _build_heading(point: SelectedPoint, selection: dict[str, int] | None, outage: str | None) -> list[Any]:
    name, timestamp = point.unit.name, point.score and point.score["time"]
    if selection:
        note, link = "held", dcc.Link("Follow the newest sample", build_url(PATH, name), className="btn btn-secondary")
    else:
        hold_url = f"{PATH}?{urlencode({'unit': name, 'time': timestamp})}"
        note, link = (
            "following the newest sample",
            dcc.Link("Hold this sample", hold_url, className="btn btn-secondary"),
        )
    title = html.H2(
        f"At {format_time(timestamp)}{format_simulated_clock_note(point.unit)}" if timestamp else "A training point",
        id="isolation-time",
    )
    if outage:
        warning = html.Span(
            f"{STATE_SYMBOLS['no data']} {outage}: this is not the present state", className="state is-no-data"
        )
        return [title, warning, html.P(), link]
    sentence = html.P(point.explanation.sentence, title=point.explanation.sentence)
    return [title, html.Span(note, className="hint"), build_state_badge(point), sentence, link]


def _build_verdict(point: SelectedPoint) -> Any:
    """Return a note if a taught fault takes precedence over the panels, or the methods name different tags."""
    explanation = point.explanation
    if point.is_taught_fault:
        return build_hint(
            f"The pattern matches the taught fault “{explanation.state}”, which says more about the cause than the "
            "panels below. They show where its symptoms are. Where a controller holds a biased sensor at its set "
            "point, that sensor shows none, and other tags move instead."
        )
    if not point.is_scored or explanation.state == point.model.normal or explanation.is_sensor_pair:
        return None
    by_blocks = reason(point.model, explanation.z, missing=explanation.bad_tags, abnormal=True).faulty
    by_signature = compute_signature(point.model, explanation, "leave-one-out", get_plant().call_cpu_bound).likeliest
    findings = {
        "the monitor": explanation.culprits,
        "the signatures": (by_signature,) if by_signature else (),
        "the blocks": by_blocks,
    }
    findings = {method: tags for method, tags in findings.items() if tags}
    if len(findings) < 2 or set.intersection(*map(set, findings.values())):
        return None
    listed = "; ".join(f"{format_list(tags, 3)} by {method}" for method, tags in findings.items())
    return html.P(f"The methods disagree, as they do when the process changes and no one sensor is at fault: {listed}.")


def _build_signature_panel(point: SelectedPoint, scheme: Scheme, *, following: bool) -> tuple[Figure, Any]:
    if not point.is_scored:
        return build_empty_figure("This sample was not judged."), None
    tag_count, is_normal = len(point.model.monitored), point.explanation.state == point.model.normal
    if following and is_normal and tag_count > MAX_TAGS_IN_FULL:
        return build_empty_figure("Nothing is abnormal. Hold this sample to see its signature."), None
    signature = compute_signature(point.model, point.explanation, scheme, get_plant().call_cpu_bound)
    if not signature.tags:
        return build_empty_figure(signature.sentence), None
    ranked = ", ".join(
        f"{tag} ({format_ratio(remaining_spe)}×)" for tag, remaining_spe in signature.ranked[:MAX_RANKED_TAGS]
    )
    matches = [
        html.Span([html.Strong("Exact match "), signature.exact or "none"], id="signature-exact"),
        html.Span(
            [html.Strong("Ranked "), ranked if signature.alarms or not is_normal else "none"],
            id="signature-ranked",
            title="In brackets: the SPE that is left without the tag, as a multiple of its limit",
        ),
    ]
    sentence = signature.sentence
    if is_normal and signature.alarms:
        sentence += " The unit is judged normal, so this may be chance."
    elif not is_normal and not signature.alarms:
        sentence = (
            "These models read a single sample, and do not see in it what the monitor finds over many. "
            "The ranking is only a hint."
        )
    elif point.explanation.is_sensor_pair:
        sentence = f"No single sensor explains this, but {format_list(point.explanation.culprits)} together do."
    truncation_note = (
        f" These are the {len(signature.tags)} most suspect of {tag_count} tags."
        if len(signature.tags) < tag_count
        else ""
    )
    return build_signature_matrix(signature, signature.likeliest), [
        html.Div(matches, className="tag-groups"),
        html.P(sentence),
        build_hint(
            f"Each row is a model that is blind to some tags. A filled cell is an alarm. {SPE_HINT}{truncation_note}"
        ),
    ]


def _build_block_panel(point: SelectedPoint) -> tuple[Figure, Any]:
    if not point.is_scored:
        return build_empty_figure("This sample was not judged."), None
    reasoning, monitored = compute_reasoning(point.model, point.explanation), point.model.monitored
    blocks = select_blocks(reasoning)
    tags = select_tags(reasoning, blocks, monitored)
    description = [
        html.Div(build_tag_groups(point, 8), className="tag-groups"),
        html.Ol([html.Li(step) for step in reasoning.chain], id="chain"),
    ]
    description.append(
        build_hint("A block is a group of related tags. T² is how far they are from their usual values.")
    )
    if reasoning.uncertain and point.model.settings.preset != "paper":
        description.append(build_hint("A quiet block clears a tag only if it would have noticed the suspected error."))
    if len(blocks) < len(reasoning.blocks) or len(tags) < len(monitored):
        counts = f"{len(blocks)} of {len(reasoning.blocks)} blocks and {len(tags)} of {len(monitored)} tags"
        description.append(build_hint(f"The chart shows {counts}: those that bear most on this sample."))
    return build_block_chart(reasoning, blocks, tags), description


@callback(
    "viewer",
    Output("fingerprints", "figure"),
    Output("fingerprints-frame", "style"),
    Output("fingerprint-words", "children"),
    Output("fingerprint-tags", "options"),
    Output("fingerprint-pages", "hidden"),
    Input("isolation-sample", "data"),
    Input("fingerprint-tags", "value"),
    State("unit", "data"),
)
def show_fingerprints(sample: dict[str, Any] | None, first_tag: int | None, unit_name: str) -> Any:
    if sample is None:
        return no_update
    unit, version, selection = get_workspace().units.get(unit_name), sample["version"], sample.get("selection")
    model = get_workspace().versions.load_model(unit, version) if version else None
    if model is None or len(model.class_names) < 2:
        return (
            build_empty_figure(),
            {"height": 0},
            build_hint("These appear once a model is taught a fault or a mode."),
            no_update,
            True,
        )
    point, marked_rows = resolve_selection(get_workspace(), unit, selection, None) if selection else None, []
    if point and point.is_scored:
        effects = compute_fingerprints(model, point.explanation.recent_z[-SAMPLE_ROW_COUNT:])
        marked_rows = [len(model.class_names)]
        marked_rows += [model.class_states.index(point.explanation.state)] if point.is_taught_fault else []
    else:
        effects = compute_fingerprints(model)
    starts = range(0, len(effects.tags), TAGS_PER_PAGE)
    pages = [
        {"value": start, "label": f"Tags {start + 1} to {min(start + TAGS_PER_PAGE, len(effects.tags))}"}
        for start in starts
    ]
    first_tag = first_tag if first_tag is not None and first_tag in starts else 0
    hint = build_hint(
        "How far each state moves each tag from normal running, in standard deviations; ~ is a tag that swings more. "
        f"The most telling tags come first. “{SAMPLE}” is the mean of the last {SAMPLE_ROW_COUNT} samples; it and the "
        "fault that it is recognised as are outlined."
    )
    height = build_frame_style(fingerprints.MARGIN_PIXELS + fingerprints.ROW_PIXELS * len(effects.states))
    return (
        fingerprints.build_fingerprint_chart(effects, slice(first_tag, first_tag + TAGS_PER_PAGE), marked_rows),
        height,
        hint,
        pages,
        len(pages) < 2,
    )
