"""Reads and writes the output directory, from which a rerun also resumes."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from plantmap.app.batch.fleet.worker import ALARMS_FILE, MODEL_FILE, REPORT_FILE, Outcome
from plantmap.core.common.atomic_write import write_atomically
from plantmap.core.io.export import write_csv

RESULT_FILE = "result.json"
FAILED = "failed"
_BACKTEST_KEYS = ("false_alarms_per_month", "time_in_alarm", "event_count", "events_detected", "training_rows")


def load_outcome(directory: Path, fingerprint: str) -> Outcome | None:
    """Return the outcome stored in `directory`, or None unless it is complete and has this `fingerprint`."""
    try:
        result = json.loads((directory / RESULT_FILE).read_bytes())
        is_reusable = result["fingerprint"] == fingerprint and all(
            (directory / name).is_file() for name in result["files"]
        )
    except OSError, ValueError, KeyError, TypeError:
        return None
    return Outcome(result) if is_reusable else None


def store_outcome(directory: Path, outcome: Outcome) -> None:
    """Write the files of `outcome` to `directory`.

    result.json is deleted first and written last, so an interrupted write never counts as complete.
    """
    directory.mkdir(exist_ok=True)
    for name in (RESULT_FILE, *({MODEL_FILE, REPORT_FILE, ALARMS_FILE} - outcome.files.keys())):
        (directory / name).unlink(missing_ok=True)
    result = json.dumps(outcome.result | {"files": list(outcome.files)}, indent=2)
    for name, content in (outcome.files | {RESULT_FILE: result.encode()}).items():
        with write_atomically(directory / name) as file:
            file.write(content)


def build_summary_row(unit: str, outcome: Outcome) -> dict[str, Any]:
    """Return the row of summary.csv for the `outcome` of the unit named `unit`."""
    evaluation, backtest = (outcome.result.get(key) or {} for key in ("evaluation", "backtest"))
    return {
        "unit": unit,
        "status": FAILED if outcome.error else "trained" if outcome.files else "unchanged",
        "test_rows": evaluation.get("rows"),
        "false_alarm_rate": evaluation.get("false_alarm_rate"),
        "detection_rate": evaluation.get("detection_rate"),
        "f1": evaluation.get("by_label", {}).get("f1"),
        "process_alarms": outcome.result.get("process_alarms"),
        "problem": outcome.error,
        **{key: backtest.get(key) for key in _BACKTEST_KEYS},
    }


def store_summary(output_directory: Path, rows: list[dict[str, Any]]) -> None:
    """Write `rows` to summary.csv in `output_directory`."""
    with write_atomically(output_directory / "summary.csv") as file:
        write_csv(pd.DataFrame(rows), file)
