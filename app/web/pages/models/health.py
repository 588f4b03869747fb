"""The active model's health: its alarms against what training predicted, its drifted tags, and whether to retrain."""

from typing import Any

from dash import Output, State, dcc, html, no_update

from plantmap.app.plant.common.formatting import format_drift, format_duration
from plantmap.app.plant.monitoring.health import UnitHealth, measure_unit_health
from plantmap.app.plant.sources.replay import can_replay
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.training.retraining_advice import has_enough_samples, list_retraining_reasons
from plantmap.app.web.components.elements import append_digests, build_card, build_hint, build_url, update_if_changed
from plantmap.app.web.components.tag_links import build_tag_link
from plantmap.app.web.framework.callback_registry import build_poller, get_workspace, polled
from plantmap.app.web.pages.models.training_form import SAMPLES_PARAMETER
from plantmap.core.evaluation.backtest import SECONDS_PER_MONTH
from plantmap.core.evaluation.backtest_text import format_rate
from plantmap.core.model.model import Model

WINDOW_DAYS = 30
_MAX_LISTED_TAGS = 12
_VERDICT_LABELS = {"real": "real", "nuisance": "nuisance", "planned": "planned", None: "not judged"}


def layout() -> Any:
    stores = [dcc.Store("health-sent", data={}), build_poller("health-poller", 5)]
    return build_card("Is the model still right?", html.Div(id="health", className="form"), *stores)


@polled(
    "viewer",
    "health-poller",
    [Output("health", "children"), Output("health-sent", "data")],
    State("unit", "data"),
    State("health-sent", "data"),
)
def refresh_health(_: int, unit_name: str, sent: dict[str, str]) -> Any:
    if (unit := get_workspace().units.find(unit_name)) is None:
        return no_update
    return append_digests([update_if_changed(sent, "health", [_build_connect_prompt(unit), *build_health(unit)])], sent)


def _build_connect_prompt(unit: Unit) -> html.Div | None:
    if not (can_replay(unit) and unit.version):
        return None
    link = dcc.Link("Connect a live source", build_url("/sources", unit.name), className="btn btn-primary")
    text = html.Span("This unit has a model, but is not connected to the plant yet.")
    return html.Div([text, link], className="row spread next-step")


def build_health(unit: Unit) -> list[Any]:
    """Return the content of the health card of `unit`."""
    if (model := get_workspace().versions.try_load_model(unit)) is None:
        return [build_hint("There is no active version.")]
    health = measure_unit_health(get_workspace(), unit, WINDOW_DAYS)
    if not health.watched_seconds:
        return [build_hint(f"Version {unit.version} has scored no samples yet. Backtest it to see what to expect.")]
    verdict: list[Any]
    if reasons := list_retraining_reasons(health, model):
        verdict = [html.Strong(f"▲ Retrain version {unit.version}. "), " ".join(reasons)]
    elif has_enough_samples(health, model):
        verdict = [html.Strong(f"Version {unit.version} needs no retraining.")]
    else:
        verdict = [html.Strong(f"Version {unit.version} has scored too few samples to be judged.")]
    url = f"{build_url('/models', unit.name)}&{SAMPLES_PARAMETER}=1"
    links = [
        dcc.Link("Retrain from the stored samples", url, className=f"btn btn-{'primary' if reasons else 'secondary'}"),
        dcc.Link("Judge its alarms", build_url("/alarms", unit.name), className="btn btn-secondary"),
    ]
    return [
        html.P(verdict, className="verdict warning" if reasons else "verdict"),
        html.Dl(_build_facts(health, model), className="facts"),
        _build_drift_list(unit, health, model),
        html.Div(links, className="row wrapping"),
    ]


def _build_facts(health: UnitHealth, model: Model) -> list[html.Div]:
    report, watched, counts = model.report, health.watched_seconds, health.alarm_counts_by_verdict
    predicted_time = "no prediction" if report.time_in_alarm is None else f"{report.time_in_alarm:.1%} predicted"
    rate = report.false_alarms_per_month
    expected_count = (
        "" if rate is None else f"{format_rate(round(rate * watched / SECONDS_PER_MONTH, 2))} false predicted"
    )
    verdicts = ", ".join(
        f"{counts[verdict]:,} {label}" for verdict, label in _VERDICT_LABELS.items() if counts[verdict]
    )
    facts = {
        "Watched": (format_duration(watched), f"in the last {WINDOW_DAYS} days"),
        "In alarm": (f"{health.alarm_seconds / watched:.1%}", f"{health.shifted_seconds / watched:.1%} shifted"),
        "Neither real nor planned": (f"{health.unexplained_seconds / watched:.1%}", predicted_time),
        "Process alarms": (f"{health.alarm_count:,}", "; ".join(filter(None, [verdicts, expected_count]))),
    }
    return [html.Div([html.Dt(title), html.Dd([value, build_hint(note)])]) for title, (value, note) in facts.items()]


def _build_drift_list(unit: Unit, health: UnitHealth, model: Model) -> Any:
    if not model.settings.adaptive:
        return build_hint("Its baseline is fixed, so it follows no drift.")
    if not health.drift:
        return build_hint("No tag has drifted from the trained baseline.")
    items = [
        html.Li(
            [
                build_tag_link(unit.name, drift.tag),
                format_drift(drift).removeprefix(drift.tag) + ", shifted" * drift.is_shifted,
            ],
            title=model.descriptions.get(drift.tag, ""),
        )
        for drift in health.drift[:_MAX_LISTED_TAGS]
    ]
    if remaining_count := len(health.drift) - len(items):
        items.append(html.Li(f"and {remaining_count:,} more"))
    return html.Div([html.H3("Drift from the trained baseline"), html.Ul(items, className="drift-list")])
