"""Formatting of a model's training report and evaluation results as text or as one HTML file."""

from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import pandas as pd

from plantmap.core.model.model import Model
from plantmap.core.settings import Settings

_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { border-bottom: 1px solid #8884; padding: .25rem .8rem; text-align: right }
tbody th { text-align: left; font-weight: 400; padding-left: 0 }
h1 { font-size: 1.5rem; overflow-wrap: anywhere }
h2 { margin: 2rem 0 0; font-size: 1.15rem }
p { margin: 0 0 .5rem; opacity: .75 }
"""
_CLASS_COLUMNS = {
    "precision": ("Precision", "{:.1%}"),
    "recall": ("Recall", "{:.1%}"),
    "f1": ("F1", "{:.3f}"),
    "rows": ("Rows", "{:,}"),
}
_DETECTION_COLUMNS = {
    "rate": ("Rows flagged", "{:.1%}"),
    "episodes": ("Episodes", "{:,}"),
    "episodes_missed": ("Missed", "{:,}"),
    "delay_rows": ("Delay, rows", "{:g}"),
    "delay_seconds": ("Delay, s", "{:,.1f}"),
}


@dataclass(frozen=True)
class _Section:
    heading: str
    note: str
    table: pd.DataFrame

    @property
    def has_column_names(self) -> bool:
        return any(self.table.columns)

    def format_text(self) -> str:
        return "\n".join(filter(None, [self.heading, self.note, self.table.to_string(header=self.has_column_names)]))

    def render_html(self) -> str:
        table = self.table.to_html(header=self.has_column_names, border=0)
        return f"<h2>{escape(self.heading)}</h2><p>{escape(self.note)}</p>{table}"


def format_report_text(evaluation: dict[str, Any]) -> str:
    """Format `evaluation`, the result of `evaluate`, for a terminal."""
    return "\n\n".join(section.format_text() for section in _build_result_sections(evaluation))


def render_report_html(model: Model, evaluation: dict[str, Any] | None = None, title: str = "Model report") -> str:
    """Return a self-contained HTML page named `title` with the training report of `model` and any `evaluation`."""
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
        f"<h1>{escape(title)}</h1>"
        + "".join(section.render_html() for section in (_build_result_sections(evaluation) if evaluation else []))
        + "<h2>From training</h2><ul>"
        + "".join(f"<li>{escape(sentence)}</li>" for sentence in model.report.sentences)
        + f"</ul>{_build_settings_section(model.settings).render_html()}</html>"
    )


def _build_result_sections(evaluation: dict[str, Any]) -> list[_Section]:
    confusion = pd.DataFrame(evaluation["confusion"]).T.map("{:,}".format)
    sections = [
        _build_overall_section(evaluation),
        _Section(
            "Detection",
            "An episode is an unbroken stretch of one fault. The delay to its first flagged row is the median.",
            _build_table(evaluation["detection"], _DETECTION_COLUMNS),
        ),
        _Section(
            "By label",
            "Precision: how often the name is right when given. Recall: how many of the state's rows get it.",
            _build_table(evaluation["by_label"]["classes"], _CLASS_COLUMNS),
        ),
        _Section("Confusion", "Rows by their label (down) and the state that they were given (across).", confusion),
        _Section(
            "By envelope",
            "Each row is named after the region of the map that it falls in.",
            _build_table(evaluation["by_envelope"]["classes"], _CLASS_COLUMNS),
        ),
        _build_map_section(evaluation["map"]),
    ]
    return [section for section in sections if len(section.table)]


def _build_overall_section(evaluation: dict[str, Any]) -> _Section:
    unlabelled_row_count = evaluation["rows_without_label_column"]
    return _build_list_section(
        "Overall",
        f"{unlabelled_row_count:,} rows come without a label column and count as healthy (see --label)."
        if unlabelled_row_count
        else "",
        {
            "Rows": _format_cell(evaluation["rows"], "{:,}"),
            "Rows not judged (no label, no data or shut down)": _format_cell(evaluation["rows_not_judged"], "{:,}"),
            "Healthy rows flagged (false alarms)": _format_cell(evaluation["false_alarm_rate"], "{:.2%}"),
            "Faulty rows flagged (detection)": _format_cell(evaluation["detection_rate"], "{:.2%}"),
            "Weighted F1 by label": _format_cell(evaluation["by_label"]["f1"], "{:.3f}"),
            "Weighted F1 by envelope": _format_cell(evaluation["by_envelope"]["f1"], "{:.3f}"),
        },
    )


def _build_map_section(metrics: dict[str, float | None]) -> _Section:
    names = {
        "icd": "Distance between states (ICD)",
        "icc": "Spread within states (ICC)",
        "neighbour_accuracy": "Neighbour accuracy",
        "mu_m": "Separation (mu_M)",
    }
    return _build_list_section(
        "The map", "", {name: _format_cell(metrics[key], "{:.3f}") for key, name in names.items()}
    )


def _build_settings_section(settings: Settings) -> _Section:
    values = {name: _format_setting(value) for name, value in asdict(settings).items() if value not in (None, ())}
    return _build_list_section("Settings", "", values)


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name} {part}" for name, part in value.items() if part is not None)
    return ", ".join(value) if isinstance(value, tuple) else str(value)


def _build_list_section(heading: str, note: str, cells: dict[str, str]) -> _Section:
    return _Section(heading, note, pd.DataFrame({"": cells}))


def _build_table(rows: dict[str, dict[str, Any]], columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    cells = [
        {name: _format_cell(row[key], template) for key, (name, template) in columns.items()} for row in rows.values()
    ]
    return pd.DataFrame(cells, list(rows))


def _format_cell(value: float | None, template: str) -> str:
    return "-" if value is None else template.format(value)
