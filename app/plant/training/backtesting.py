"""Backtests several versions of a unit on one history, under the unit's alarm rules and against its event log."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from dateutil.tz import tzlocal

from plantmap.app.plant.common.backtest_result import BacktestResult, MissedAlarm
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.jobs import BacktestOptions
from plantmap.app.plant.storage.training_entries import UploadSetup
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.backtest_comparison import Backtests, compare_backtests
from plantmap.app.plant.training.event_logs import load_events
from plantmap.app.plant.training.row_times import Span, find_row_range, format_row_times, resolve_time_range
from plantmap.app.plant.training.sample_history import get_sample_extent
from plantmap.app.plant.training.training_data import build_upload_entry, load_labelled_history
from plantmap.core.alarms import PROCESS
from plantmap.core.common.errors import InputError
from plantmap.core.evaluation.backtest import BLOCK_CELLS, BacktestRun, find_labelled_faults, run_backtest
from plantmap.core.exploration.labelling import MODE
from plantmap.core.history import History, align_for_scoring
from plantmap.core.history.columns import require_tags
from plantmap.core.model.model import Model
from plantmap.core.states import NORMAL

type ProgressCallback = Callable[[str, float], None]  # receives the stage and the fraction done

_DEFAULT_OPTIONS = BacktestOptions()
_MAX_BLOCK_ROWS = 20_000  # bounds the memory of the decoded scores
_MAX_ROWS_PER_FAULT = 2000


def backtest_upload(
    workspace: Workspace,
    unit: Unit,
    model: Model,
    upload: Upload,
    report_progress: ProgressCallback,
    options: BacktestOptions = _DEFAULT_OPTIONS,
) -> BacktestResult:
    """Backtest `model`, the active version of `unit` and the versions in `options` on all tags of `upload`."""
    entry = build_upload_entry(workspace, upload)
    setup = UploadSetup(healthy_labels=entry.setup.healthy_labels)
    history, modes = load_labelled_history(workspace, entry.model_copy(update={"setup": setup}))
    if modes and history.labels is not None:
        history = replace(history, labels=np.where(pd.Index(history.labels).isin(modes), NORMAL, history.labels))
    history = history[find_row_range(history, options.start, options.end)]
    events, notes = load_events(workspace, unit), []
    if events and (history.times is None or not history.times.is_monotonic_increasing):
        events, notes = [], ["The event log was not used, because this file has no increasing timestamps."]
    require_tags(history, model.monitored_source_tags)
    models, rules = _load_models(workspace, unit, model, options), workspace.alarm_settings.get_rules(unit)
    backtests: Backtests = {}
    for position, (number, candidate) in enumerate(models.items()):
        try:
            backtest = run_backtest(
                candidate,
                history,
                events,
                rules=rules,
                lead_window=options.lead_window,
                time_zone=upload.options.get("time_zone") or tzlocal(),
                progress=lambda done, i=position: report_progress(f"Scoring {upload.name}", (i + done) / len(models)),  # type: ignore[misc]
            )
            if backtests and len(backtest.index) != len(backtests[None].index):
                raise InputError("It expects another sampling period.")
            backtests[number] = backtest
        except InputError as error:
            if number is None:
                raise
            notes.append(f"Version {number} cannot be compared on this file. {error}")
    return compare_backtests(upload.name, backtests, unit.version, notes=notes)


def backtest_samples(
    workspace: Workspace,
    unit: Unit,
    model: Model,
    report_progress: ProgressCallback,
    options: BacktestOptions = _DEFAULT_OPTIONS,
) -> BacktestResult:
    """Backtest `model`, the active version and the versions in `options` on the stored samples of `unit`.

    A version keeps the scores that it gave live. They depend on accepted shifts and on samples that retention has
    deleted, so scoring again would not raise the alarms that were raised.
    """
    if (extent := get_sample_extent(workspace, unit)) is None:
        raise InputError(f"{unit.name} has no stored samples yet. Backtest on a file instead.")
    (first, last), events = resolve_time_range(options.start, options.end, extent), load_events(workspace, unit)
    rules = workspace.alarm_settings.get_rules(unit)
    runs = {number: BacktestRun(each, rules) for number, each in _load_models(workspace, unit, model, options).items()}
    tags = tuple(dict.fromkeys(tag for run in runs.values() for tag in run.model.tags))
    until, block_rows = first - 1, min(BLOCK_CELLS // len(tags), _MAX_BLOCK_ROWS)
    while len(block := workspace.samples.read_after(unit, until, block_rows, tags)):
        if not len(block := block[np.asarray(block.microseconds) <= last]):
            break
        timestamps = np.asarray(block.microseconds)
        recorded = pd.DataFrame(workspace.scores.read_first(unit, len(block), until + 1, until := int(timestamps[-1])))
        for number, run in runs.items():
            run.process_block(block, recorded_scores=_select_scores(recorded, number or options.version, timestamps))
        report_progress("Scoring the stored samples", (until - first) / max(last - first, 1))
    backtests = {n: run.summarise(events, options.lead_window, time_zone=tzlocal()) for n, run in runs.items()}
    normal_spans = [
        (annotation.first, annotation.last)
        for annotation in workspace.annotations.list_for_unit(unit)
        if annotation.kind == MODE and annotation.name in model.settings.modes
    ]
    nuisance_spans: list[Span] = [
        (alarm.began, alarm.cleared or LATEST - 1)
        for alarm in workspace.alarms.list_overlapping(unit, first, last, kind=PROCESS)
        if alarm.verdict == "nuisance"
    ]
    return compare_backtests("the stored samples", backtests, unit.version, normal_spans, nuisance_spans)


def _select_scores(recorded: pd.DataFrame, version: int | None, timestamps: np.ndarray) -> pd.DataFrame | None:
    """Return the rows of `recorded` that `version` scored, indexed by their position in `timestamps`."""
    if "alarm_slots" not in recorded:  # scores of workspace version 1 are from fixed models, so they are reproducible
        return None
    selected = recorded[(recorded["version"] == version) & recorded["alarm_slots"].notna()]
    return selected.set_index(timestamps.searchsorted(selected["time"])) if len(selected) else None


def backtest_new_version(
    workspace: Workspace, unit: Unit, model: Model, histories: list[History], report_progress: ProgressCallback
) -> BacktestResult:
    """Backtest `model` on the samples of `unit` and on each fault in `histories`, which the samples may not hold."""
    result = backtest_samples(workspace, unit, model, report_progress)
    rules, active = workspace.alarm_settings.get_rules(unit), workspace.versions.load_model(unit)

    def raises_alarm(candidate: Model, fault: History) -> bool:
        (run := BacktestRun(candidate, rules)).process_block(fault)
        return bool(run.summarise().process_alarms)

    for source in histories:
        history = align_for_scoring(source, model.period)
        for failure in find_labelled_faults(model, history):
            report_progress("Checking the faults that were taught", 1.0)
            fault = history[failure.began : min(failure.stop, failure.began + _MAX_ROWS_PER_FAULT)]
            if not raises_alarm(model, fault) and raises_alarm(active, fault):
                location = f"{format_row_times(fault, [0])[0]} in {history.name}"
                result.missed_alarms.append(MissedAlarm(state=failure.name, location=location))
    return result


def _load_models(workspace: Workspace, unit: Unit, model: Model, options: BacktestOptions) -> dict[int | None, Model]:
    """Return `model` under the key None, then the other versions by number. A damaged active version is skipped."""
    models: dict[int | None, Model] = {None: model}
    if (active := workspace.versions.try_load_model(unit)) and unit.version != options.version:
        models[unit.version] = active
    return models | {number: workspace.versions.load_model(unit, number) for number in options.compared_versions}
