"""A backtest result as a verdict, a comparison of versions, a timeline and a list of alarms."""

from collections.abc import Callable
from typing import Any

from dash import html

from plantmap.app.figures.backtest import build_backtest_timeline
from plantmap.app.plant.common.backtest_result import BacktestResult, OutcomeRecord, VersionResult
from plantmap.app.plant.common.formatting import format_server_time, format_state
from plantmap.app.plant.storage.backtests import Backtest
from plantmap.app.web.components.elements import build_frame_style, build_graph, build_hint, build_table
from plantmap.app.web.components.forms import format_count
from plantmap.core.alarms import PROCESS
from plantmap.core.common.formatting import format_list
from plantmap.core.evaluation.backtest_text import format_outcome, format_rate, format_window
from plantmap.core.evaluation.failures import Outcome

MAX_LISTED_ROWS = 200
_LEGEND = "The line is the distance from normal, and the dashes its limit. Bands are alarms; thin bars, sensor alarms."


def build_backtest_view(backtest: Backtest, *, trained_on: bool) -> html.Div:
    """Render `backtest`. `trained_on` says that the version was trained on the backtest's history."""
    result = backtest.result
    figure = build_backtest_timeline(result, backtest.version)
    subtitle = f"{format_count(result.row_count, 'row')}, {format_server_time(backtest.created)}"
    verdict, is_warning = format_verdict(result)
    notes = [
        result.lead_window is not None
        and f"A logged failure is detected by a new process alarm from {format_window(result.lead_window)} before it "
        "until its end. Time near a failure does not count as healthy.",
        trained_on and "It learned from this history, so expect more false alarms on other days.",
        result.note,
    ]
    frame = build_frame_style(figure["layout"].pop("height"))
    return html.Div(
        [
            html.Div([html.H3(f"Backtest on {result.name}"), html.Span(subtitle, className="hint")], className="row"),
            html.P(verdict, className="verdict warning" if is_warning else "verdict") if verdict else None,
            html.Div(_build_comparison(result, backtest.version), className="comparison", tabIndex=0),
            build_hint(" ".join(filter(None, notes))),  # type: ignore[arg-type]
            html.Div(build_graph(f"backtest-{backtest.id}", figure), className="plot", style=frame),
            build_hint(_LEGEND),
            _build_alarm_list(result),
        ],
        className="backtest",
    )


def format_verdict(result: BacktestResult) -> tuple[str, bool]:
    """Return the verdict on the tested version, and whether it is a warning. A warning contains no reassurance."""
    sentences, failures = [], result.failures
    missed = [f"{each.state} at {each.start or result.times[str(each.began)]}" for each in failures if each.missed]
    lost = [f"{each.state} at {each.location}" for each in result.missed_alarms]
    if failures:
        detected = f"It detects {len(failures) - len(missed)} of the {format_count(len(failures), 'known failure')}"
        sentences.append(f"{detected}, and misses {format_list(missed, 3)}." if missed else f"{detected}.")
    if lost:
        sentences.append(
            f"{format_count(len(lost), 'past alarm')} would no longer be raised: {format_list(lost, 3)}. "
            "Check that none was a real fault."
        )
    elif result.active and not (missed or result.episode_alarms):
        sentences.append(
            "It loses no alarm of the active version, other than any that were called normal or a nuisance."
        )
    if result.active and (fraction := result.tested.alarmed_when_normal) is not None:
        sentences.append(
            f"What was taught as normal is in alarm for {fraction:.0%} of its time, "
            f"against {result.active.alarmed_when_normal:.0%} before."
        )
    if within_episode := [f"{each.state} at {each.location}" for each in result.episode_alarms]:
        sentences.append(
            f"{format_count(len(within_episode), 'more alarm')} during that episode would stop as well: "
            f"{format_list(within_episode, 3)}."
        )
    is_warning = bool(missed or lost)
    return " ".join(["▲"] * is_warning + sentences), is_warning


def _build_comparison(result: BacktestResult, tested_version: int) -> Any:
    """Return a table with one column per version. Backtests of workspace version 1 have only alarm counts."""
    lanes, qualifier = result.versions, "Healthy time" if result.failures else "Time"

    def build_row(title: str, format_cell: Callable[[VersionResult], Any]) -> list[Any]:
        return [title, *map(format_cell, lanes)]

    def build_metric_row(title: str, name: str, format_value: Callable[[float], str]) -> list[Any]:
        values = [getattr(lane.metrics, name, None) for lane in lanes]
        return [title, *("–" if value is None else format_value(value) for value in values)]

    rows = [build_row("Process alarms", lambda lane: f"{sum(alarm.kind == PROCESS for alarm in lane.alarms):,}")]
    if result.tested.metrics:
        rate_title = "False alarms a month" if result.failures else "Process alarms a month"
        rows += [
            build_metric_row(rate_title, "false_alarms_per_month", format_rate),
            build_metric_row(f"{qualifier} in alarm", "time_in_alarm", "{:.1%}".format),
            build_metric_row(f"{qualifier} shifted", "time_shifted", "{:.1%}".format),
        ]
    if result.tested.outcomes:
        rows.insert(0, build_row("Failures detected", _format_detection_count))
        rows += [
            [f"{failure.start}: {failure.state}", *(_build_outcome(lane.outcomes[index]) for lane in lanes)]
            for index, failure in enumerate(result.failures[:MAX_LISTED_ROWS])
        ]
    headings = [
        f"Version {lane.version or tested_version}{' (active then)' * (lane is result.active)}" for lane in lanes
    ]
    return build_table(["", *headings], rows)


def _format_detection_count(lane: VersionResult) -> str:
    return f"{sum(each.outcome == Outcome.DETECTED for each in lane.outcomes)} of {len(lane.outcomes)}"


def _build_outcome(record: OutcomeRecord) -> Any:
    text = format_outcome(record.outcome, record.lead_seconds).capitalize()
    if record.outcome != Outcome.DETECTED:
        return html.Strong(f"▲ {text}")
    return [text, build_hint(format_list(record.tags.split("|")[:2]))]


def _build_alarm_list(result: BacktestResult) -> html.Details | None:
    alarms, times = result.tested.alarms, result.times
    rows = [
        [
            times[str(alarm.raised)],
            "the end" if alarm.stop == result.row_count else times[str(alarm.stop - 1)],
            format_state(alarm.state),
            format_list(alarm.tags.split("|"), 5),
        ]
        for alarm in sorted(alarms, key=lambda alarm: (alarm.kind != PROCESS, alarm.raised))[:MAX_LISTED_ROWS]
    ]
    title = "Its alarms" if len(rows) == len(alarms) else f"The first {MAX_LISTED_ROWS} of its alarms"
    table = html.Div(build_table(["Raised", "Until", "State", "Tags"], rows), className="scrolling", tabIndex=0)
    return html.Details([html.Summary(title), table]) if rows else None
