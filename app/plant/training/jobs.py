"""Executes training and backtest jobs. Each runs in a child process, so that it never blocks scoring."""

import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from numba.core import event

from plantmap.app.plant.common.error_registry import describe_error, logger
from plantmap.app.plant.common.process_limits import lower_process_priority
from plantmap.app.plant.storage.annotations import AnnotationStatus
from plantmap.app.plant.storage.jobs import BacktestRequest, JobStatus, JobTable, TrainingRequest
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.training.backtesting import (
    ProgressCallback,
    backtest_new_version,
    backtest_samples,
    backtest_upload,
)
from plantmap.app.plant.training.sample_history import store_sample_history
from plantmap.app.plant.training.training_data import (
    build_annotation_entries,
    build_simulator_entry,
    get_annotation_ids,
    load_entries,
)
from plantmap.core import train
from plantmap.core.common.errors import InputError

HEARTBEAT_INTERVAL_SECONDS = 0.5


class Heartbeat(event.Listener):
    """Periodically writes a job's stage to its row, and listens for numba's compilation events."""

    def __init__(self, jobs: JobTable, job_id: int) -> None:
        self.stage, self.progress = "Waiting for an earlier job", 0.0
        self.finished = threading.Event()
        self._compilation_depth = 0
        threading.Thread(target=self._send_heartbeats, args=(jobs, job_id), daemon=True).start()

    def report_progress(self, stage: str, progress: float) -> None:
        if self.finished.is_set():
            raise InputError("The job was cancelled.")
        self.stage, self.progress = stage, progress

    def on_start(self, _: event.Event) -> None:
        self._compilation_depth += 1

    def on_end(self, _: event.Event) -> None:
        self._compilation_depth -= 1

    def _send_heartbeats(self, jobs: JobTable, job_id: int) -> None:
        while not self.finished.wait(HEARTBEAT_INTERVAL_SECONDS):
            note = " (compiling, which is slow only the first time)" if self._compilation_depth else ""
            if not jobs.report_progress(job_id, self.stage[:1].upper() + self.stage[1:] + note, self.progress):
                self.finished.set()


def run_job_as_child(directory: Path, job_id: int) -> None:
    """Lower this process's priority, and call `run_job` with `directory` and `job_id`."""
    lower_process_priority(len(Workspace(directory).units.list_names()))
    run_job(directory, job_id)


def run_job(directory: Path, job_id: int) -> None:
    """Claim job `job_id` of the workspace `directory`, and run it and any follow-up backtest."""
    workspace = Workspace(directory)
    if workspace.jobs.claim(job_id) and (backtest := _execute_job(workspace, job_id)):
        _execute_job(workspace, backtest)


def _execute_job(workspace: Workspace, job_id: int) -> int | None:
    """Run job `job_id`. Return the id of a follow-up job that this process has claimed, if any."""
    heartbeat = Heartbeat(workspace.jobs, job_id)
    try:
        while not workspace.jobs.try_start(job_id) and not heartbeat.finished.is_set():
            time.sleep(HEARTBEAT_INTERVAL_SECONDS)
        with event.install_listener("numba:compile", heartbeat):
            request = workspace.jobs.get(job_id).request
            if isinstance(request, TrainingRequest):
                return _run_training(workspace, job_id, request, heartbeat.report_progress)
            _run_backtest(workspace, job_id, request, heartbeat.report_progress)
    except Exception as error:
        if not isinstance(error, InputError):
            logger.exception("Job %s failed", job_id)
        workspace.jobs.finish(job_id, JobStatus.FAILED, describe_error(error))
    finally:
        heartbeat.finished.set()
    return None


def _run_training(
    workspace: Workspace, job_id: int, request: TrainingRequest, report_progress: ProgressCallback
) -> int | None:
    report_progress("Reading the history", 0.0)
    data = [build_simulator_entry(request.simulator)] if request.simulator else request.data
    unit = workspace.units.find(request.unit)
    if unit:  # an earlier job may have accepted an annotation, or an engineer withdrawn one, since this was queued
        annotation_entries = build_annotation_entries(workspace, unit, get_annotation_ids(data))
        data = [entry for entry in data if entry.annotation_id is None] + annotation_entries
    directory = workspace.uploads.directory
    new_copies = [entry for entry in data if entry.sample_span and not (directory / str(entry.history_key)).exists()]
    for entry in new_copies:
        store_sample_history(workspace, workspace.units.get(request.unit), entry)
    histories, modes = load_entries(workspace, data)
    active = workspace.versions.find_active(unit)
    previous = workspace.versions.try_load_model(unit)
    settings: dict[str, Any] = request.settings | ({"modes": modes} if modes else {})
    # Learning from a unit's own samples changes which alarms they raise, so such a version is stored with a backtest.
    new_annotation_ids = get_annotation_ids(data) - get_annotation_ids(active.data if active else [])
    needs_backtest = previous is not None and bool(new_annotation_ids or new_copies)
    fraction = 0.8 if needs_backtest else 1.0
    model = train(histories, previous=previous, progress=_scale_progress(report_progress, 0, fraction), **settings)
    backtest_result = (
        backtest_new_version(workspace, unit, model, histories, _scale_progress(report_progress, fraction, 1))
        if unit and needs_backtest
        else None
    )
    report_progress("Saving the model", 1.0)
    file = workspace.versions.write_file(model)
    try:
        # One transaction, so a job that is cancelled or killed at any point leaves no version behind.
        with workspace.database.transaction():
            unit = workspace.units.find(request.unit) or workspace.units.add(request.unit)
            number = workspace.versions.add(unit, file, request.author, data).number
            for annotation in workspace.annotations.list_for_unit(unit):
                if annotation.id in new_annotation_ids:
                    workspace.annotations.set_status(annotation, AnnotationStatus.ACCEPTED)
            if backtest_result:
                workspace.backtests.add(unit, number, None, backtest_result)
            if request.activate:
                activate_version(workspace, unit, number)
            _mark_done(workspace, job_id, f"Trained version {number}.", number)
            if request.backtest_on is None:
                return None
            backtest = workspace.jobs.add(BacktestRequest(unit.name, request.author, number, request.backtest_on))
            workspace.jobs.claim(backtest.id)
            return backtest.id
    except Exception:
        file.unlink()
        raise


def _run_backtest(
    workspace: Workspace, job_id: int, request: BacktestRequest, report_progress: ProgressCallback
) -> None:
    report_progress("Reading the history", 0.0)
    unit = workspace.units.get(request.unit)
    model = workspace.versions.load_model(unit, request.version)
    options = replace(request.options, version=request.version)
    if request.upload is None:
        result = backtest_samples(workspace, unit, model, report_progress, options)
    else:
        upload = workspace.uploads.get(request.upload)
        result = backtest_upload(workspace, unit, model, upload, report_progress, options)
    with workspace.database.transaction():
        workspace.backtests.add(unit, request.version, request.upload, result)
        _mark_done(workspace, job_id, f"Backtested version {request.version} on {result.name}.", request.version)


def _mark_done(workspace: Workspace, job_id: int, message: str, version: int) -> None:
    if not workspace.jobs.finish(job_id, JobStatus.DONE, message, version):
        raise InputError("The job was cancelled.")


def _scale_progress(report_progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    return lambda stage, fraction: report_progress(stage, start + fraction * (end - start))
