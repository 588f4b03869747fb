"""The settings of the training form."""

import re
from typing import Any

import dash_bootstrap_components as dbc
from dash import MATCH, Input, Output, State, ctx, dcc, html, no_update

from plantmap.app.web.components.elements import build_dropdown, build_field, build_hint, parse_number
from plantmap.app.web.components.forms import build_input, disable_while_running
from plantmap.app.web.framework.callback_registry import callback, get_workspace
from plantmap.core import Settings
from plantmap.core.classifiers import CLASSIFIERS
from plantmap.core.common.errors import InputError
from plantmap.core.detectors import DETECTORS
from plantmap.core.maps import MAPS
from plantmap.core.projections import PROJECTIONS
from plantmap.core.settings import get_default_classifier

type Options = dict[str, tuple[str, str]]  # the title and the usage hint of each value


def _describe_methods(registry: dict[str, Any]) -> Options:
    return {name: (getattr(method, "title", name), method.usage_hint) for name, method in registry.items()}


_PRESETS = {
    "default": ("Recommended", "Departs from the papers wherever that measured better."),
    "paper": ("As published", "Follows the papers, including their placement on the map."),
}
# A field of Settings, its label and its options.
CHOICES: dict[str, tuple[str, Options]] = {
    "preset": ("Preset", _PRESETS),
    "detector": ("Detector", _describe_methods(DETECTORS)),
    "classifier": ("Classifier", _describe_methods(CLASSIFIERS)),
    "map": ("Map shown first", _describe_methods(MAPS)),
    "projection": ("Projection for the SOM", _describe_methods(PROJECTIONS)),
}
_FIELD_IDS: list[Any] = ["train-adaptive", "train-budget", "train-rate", "train-quality"]
_FIELD_IDS += ["train-calculated-tags", "train-limit-rules"]
_FIELD_IDS += [{"setting": setting} for setting in CHOICES]
FIELD_STATES = [State(field_id, "value") for field_id in _FIELD_IDS]  # the arguments of `parse_settings`


def layout() -> html.Details:
    adaptive: Any = [{"value": True, "label": "Let the baseline follow seasons and ageing"}]
    quality = dcc.Dropdown([], [], id="train-quality", multi=True, placeholder="None")
    fields = [
        dcc.Checklist(adaptive, [True], id="train-adaptive", className="list"),
        build_field(
            "Alarm budget: false alarms a month",
            build_input("train-budget"),
            build_hint("Training derives the alarm delays from it. Lower is less sensitive."),
        ),
        build_field(
            "Calculated tags",
            dbc.Textarea(id="train-calculated-tags", value="", placeholder="Imbalance = Phase2 - Phase1"),
            build_hint('One name = expression on each line. Text states go in quotes: Motor == "Running".'),
        ),
        build_field(
            "Limit rules",
            dbc.Textarea(id="train-limit-rules", value="", placeholder="Phases apart = Imbalance over 20 for 30 min"),
            build_hint("One name = condition on each line. Each raises its own alarm."),
        ),
        *map(_build_choice_field, CHOICES),
        build_field("Product-quality tags", quality, build_hint("For the multimode and kernel PLS detectors.")),
        build_field(
            "Share of healthy rows over the limit, %",
            build_input("train-rate"),
            build_hint("Before alarm delays. Lower is less sensitive."),
        ),
    ]
    return html.Details([html.Summary("Settings (the defaults need no tuning)"), *fields], id="train-details")


def _build_choice_field(setting: str) -> html.Div:
    label, choices = CHOICES[setting]
    options = [{"value": name, "label": title} for name, (title, _) in choices.items()]
    advice = html.P(id={"setting": setting, "part": "advice"}, className="hint")
    return build_field(label, build_dropdown({"setting": setting}, options, getattr(Settings(), setting)), advice)


@callback(
    "viewer",
    *(Output(field_id, "value") for field_id in _FIELD_IDS),
    Input("train-target", "value"),
    Input({"setting": "preset"}, "value"),
    State("unit", "data"),
    running=disable_while_running("train-settings"),
)
def fill_settings(target: str, preset: str, unit_name: str | None) -> tuple[Any, ...]:
    """A new version starts from the active one's settings, and a new unit from the defaults."""
    if ctx.triggered_id == {"setting": "preset"}:
        classifier = get_default_classifier(preset)
        return tuple(classifier if each == {"setting": "classifier"} else no_update for each in _FIELD_IDS)
    return get_field_values(unit_name if target == "this" else None)


def get_field_values(unit_name: str | None) -> tuple[Any, ...]:
    """Return the field values for the active version of `unit_name`, or for the default settings."""
    active = get_workspace().versions.find_active(get_workspace().units.find(unit_name))
    # Not the model's settings: one from before `adaptive` existed loads as fixed, which no user chose.
    settings = Settings(**active.settings) if active else Settings()
    return (
        [True] * settings.adaptive,
        f"{settings.alarm_budget:g}",
        f"{100 * settings.false_alarm_rate:g}",
        list(settings.quality),
        *map(_format_definitions, (settings.calculated_tags, settings.limit_rules)),
        *(getattr(settings, setting) for setting in CHOICES),
    )


@callback("viewer", Output({"setting": MATCH, "part": "advice"}, "children"), Input({"setting": MATCH}, "value"))
def show_usage_hint(name: str) -> str:
    return CHOICES[ctx.outputs_list["id"]["setting"]][1][name][1]


def _format_definitions(definitions: dict[str, str]) -> str:
    return "\n".join(f"{name} = {expression}" for name, expression in definitions.items())


def _parse_definitions(text: str | None) -> dict[str, str]:
    definitions: dict[str, str] = {}
    for line in filter(str.strip, (text or "").splitlines()):
        if not (match := re.fullmatch(r"\s*([^=<>!]+?)\s*=(?!=)\s*(.+?)\s*", line)) or match[1] in definitions:
            raise InputError(f"Each line must be `name = expression`, with a name of its own, got {line[:80]!r}.")
        definitions[match[1]] = match[2]
    return definitions


def parse_settings(
    adaptive: list[bool],
    budget_text: str,
    percent_text: str,
    quality: list[str],
    calculated_tags: str | None,
    limit_rules: str | None,
    *choices: str,
) -> dict[str, Any]:
    """Return the keywords of `train` for the values of FIELD_STATES."""
    if (budget := parse_number(budget_text)) is None or not 0.01 <= budget <= 1000:
        raise InputError(f"The alarm budget must be from 0.01 to 1,000 false alarms a month, got {budget_text!r}.")
    if (percent := parse_number(percent_text)) is None or not 0.001 <= percent <= 20:
        raise InputError(f"The share of healthy rows over the limit must be from 0.001 to 20%, got {percent_text!r}.")
    settings = {"adaptive": bool(adaptive), "alarm_budget": budget, "false_alarm_rate": percent / 100}
    settings |= {"calculated_tags": _parse_definitions(calculated_tags), "limit_rules": _parse_definitions(limit_rules)}
    return settings | {"quality": quality} | dict(zip(CHOICES, choices, strict=True))
