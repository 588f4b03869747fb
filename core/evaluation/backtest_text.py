"""A backtest as plain text."""

import pandas as pd

from plantmap.core.common.formatting import format_list
from plantmap.core.evaluation.backtest import Backtest
from plantmap.core.evaluation.failures import Outcome

_MAX_LISTED_ALARMS = 50


def format_window(seconds: float) -> str:
    """Format the duration `seconds` with up to one decimal, as in "43 h" or "6.5 days"."""
    size, unit = next(
        (each for each in ((86400, "days"), (3600, "h"), (60, "min")) if seconds >= 2 * each[0]), (1, "s")
    )
    return f"{round(seconds / size, 1):g} {unit}"


def format_outcome(outcome: str, lead_seconds: float | None) -> str:
    """Format a failure's `outcome` with its lead time, as in "detected 43 h before"."""
    if lead_seconds is None:
        return str(outcome)
    side = "before" if lead_seconds > 0 else "after its start"
    return f"{outcome} {format_window(abs(lead_seconds))} {side}" if lead_seconds else f"{outcome} at its start"


def format_rate(rate: float) -> str:
    """Format `rate`, a count per month, to two significant digits or as a whole number."""
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def describe_training_rows(backtest: Backtest, model_name: str = "the model") -> str:
    """Return a warning if `backtest` has rows from the training period of its model, called `model_name`, or ""."""
    if not backtest.training_row_count:
        return ""
    warning = f"{backtest.training_row_count:,} of the rows are from {model_name}'s training period"
    rate = backtest.held_out_false_alarms_per_month
    held_out = "" if rate is None else f" Without them it has {format_rate(rate)} a month."
    return f"{warning}, which understates false alarms.{held_out}"


def format_backtest(backtest: Backtest) -> str:
    """Return the output of `plantmap backtest`."""

    def format_time(time: pd.Timestamp | None, row: int) -> str:
        return f"row {row + 1}" if time is None else time.floor("s").isoformat(" ")

    def format_row(row: int) -> str:
        return format_time(None if backtest.times is None else backtest.times[row], row)

    def format_tags(tags: str) -> str:
        return format_list(tags.split("|"), 3)

    figures = {"Rows": f"{len(backtest.index):,}", "Process alarms": f"{len(backtest.process_alarms):,}"}
    if backtest.failures:
        figures["Failures detected"] = f"{backtest.count_failures(Outcome.DETECTED)} of {backtest.count_failures()}"
        figures["Lead window"] = format_window(backtest.lead_window)
        figures["False alarms"] = f"{backtest.false_alarm_count:,}"
    if (rate := backtest.false_alarms_per_month) is not None:
        figures["False alarms a month" if backtest.failures else "Process alarms a month"] = format_rate(rate)
    for name, fraction in (("in alarm", backtest.time_in_alarm), ("shifted", backtest.time_shifted)):
        if fraction is not None:
            figures[f"{'Healthy time' if backtest.failures else 'Time'} {name}"] = f"{fraction:.1%}"
    failures = [
        [
            format_time(each.failure.start, each.failure.began),
            format_outcome(each.outcome, each.lead_seconds),
            each.failure.name,
            format_tags(each.alarm.tags) if each.alarm else "",
        ]
        for each in backtest.failures
    ]
    alarms = [
        [
            format_row(each.raised),
            "the end" if each.is_open else format_row(each.stop),
            each.state,
            format_tags(each.tags),
        ]
        for each in backtest.alarms[:_MAX_LISTED_ALARMS]
    ]
    sections = [_align_columns([list(pair) for pair in figures.items()])]
    sections += filter(None, [describe_training_rows(backtest)])
    sections += [_align_columns([["Start", "Outcome", "Failure", "Suspects"], *failures])] if failures else []
    sections += [_align_columns([["Raised", "Until", "State", "Tags"], *alarms])] if alarms else []
    if len(alarms) < len(backtest.alarms):
        sections.append(f"These are the first {len(alarms)} of {len(backtest.alarms):,} alarms. --json lists all.")
    return "\n\n".join(sections)


def _align_columns(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
