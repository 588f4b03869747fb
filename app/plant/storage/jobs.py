"""Training and backtest jobs. This table is the only authority on a job's status."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

import psutil
import pydantic

from plantmap.app.plant.common.records import RECORD_CONFIG
from plantmap.app.plant.storage.database import Table, decode_row
from plantmap.app.plant.storage.training_entries import TrainingEntry

# Long, because compiled code that holds the GIL blocks the heartbeat thread.
HEARTBEAT_TIMEOUT_SECONDS = 900
START_TIMEOUT_SECONDS = 120
_IS_OPEN = "status IN ('queued', 'running')"


@pydantic.dataclasses.dataclass(frozen=True, config=RECORD_CONFIG)
class TrainingRequest:
    kind: ClassVar[str] = "training"

    unit: str  # a new unit is created when the training succeeds
    author: str
    data: list[TrainingEntry] = field(default_factory=list)
    simulator: str | None = None  # train on this simulator's own history
    settings: dict[str, Any] = field(default_factory=dict)
    activate: bool = False
    backtest_on: int | None = None  # an upload id; the backtest follows as a separate job


@pydantic.dataclasses.dataclass(frozen=True, config=RECORD_CONFIG)
class BacktestOptions:
    version: int | None = None  # of the tested model; None if it is not stored yet
    compared_versions: tuple[int, ...] = ()  # besides the tested and the active version
    lead_window: float | None = None  # seconds
    start: str = ""  # the first and last time or row, as typed; empty for no limit
    end: str = ""


@pydantic.dataclasses.dataclass(frozen=True, config=RECORD_CONFIG)
class BacktestRequest:
    kind: ClassVar[str] = "backtest"

    unit: str
    author: str
    version: int
    upload: int | None  # None for the unit's stored samples
    options: BacktestOptions = field(default_factory=BacktestOptions)


_REQUEST_ADAPTERS: dict[str, pydantic.TypeAdapter[Any]] = {
    request_type.kind: pydantic.TypeAdapter(request_type) for request_type in (TrainingRequest, BacktestRequest)
}


def _get_identity(request: TrainingRequest | BacktestRequest) -> bytes:
    """Serialize `request` without its author and the fields of a copy of the samples that change as samples arrive."""
    excluded: Any = {"author": True, "data": {"__all__": {"name", "history_key", "sample_span"}}}
    return _REQUEST_ADAPTERS[request.kind].dump_json(request, exclude=excluded)


class JobStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Job:
    id: int
    kind: str
    request: TrainingRequest | BacktestRequest
    status: str  # a JobStatus
    stage: str  # the current stage, or the final message
    progress: float
    heartbeat: float
    pid: int | None
    process_start_time: float | None  # distinguishes the process from a later one with the same pid
    version: int | None

    @property
    def title(self) -> str:
        return f"{'Training' if self.kind == TrainingRequest.kind else 'Backtesting'} {self.request.unit}"

    @property
    def is_open(self) -> bool:
        return self.status in (JobStatus.QUEUED, JobStatus.RUNNING)

    @property
    def process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            if self.pid and self.process_start_time:
                process = psutil.Process(self.pid)
                if (
                    abs(process.create_time() - self.process_start_time) < 2
                    and process.status() != psutil.STATUS_ZOMBIE
                ):
                    return process
        return None


class JobTable(Table):
    def add(self, request: TrainingRequest | BacktestRequest) -> Job:
        insert = "INSERT INTO jobs (kind, request, heartbeat) VALUES (?, ?, ?) RETURNING id"
        stored_request = _REQUEST_ADAPTERS[request.kind].dump_json(request).decode()
        return self.get(self.database.write(insert, request.kind, stored_request, time.time())[0]["id"])

    def add_unless_open(self, request: TrainingRequest | BacktestRequest) -> Job | None:
        """Add `request`, or return None if an open job has the same one, as after a double click."""
        with self.database.transaction():
            is_duplicate = _get_identity(request) in [_get_identity(job.request) for job in self.list_open()]
            return None if is_duplicate else self.add(request)

    def get(self, job_id: int) -> Job:
        return self._select("WHERE id = ?", job_id)[0]

    def list_recent(self, limit: int) -> list[Job]:
        return self._select("ORDER BY id DESC LIMIT ?", limit)

    def list_open(self) -> list[Job]:
        return self._select(f"WHERE {_IS_OPEN} ORDER BY id")

    def find_latest_training(self, unit: str) -> Job | None:
        """Return the latest training job of the unit named `unit`."""
        query = "WHERE kind = 'training' AND json_extract(request, '$.unit') = ? ORDER BY id DESC LIMIT 1"
        return next(iter(self._select(query, unit)), None)

    def claim(self, job_id: int) -> bool:
        """Assign job `job_id` to this process. Return False if it already has a process or has finished."""
        process = psutil.Process()
        update = (
            f"UPDATE jobs SET pid = ?, process_start_time = ? WHERE id = ? AND pid IS NULL AND {_IS_OPEN} RETURNING id"
        )
        return bool(self.database.write(update, process.pid, process.create_time(), job_id))

    def try_start(self, job_id: int) -> bool:
        """Mark job `job_id` as running if it is the oldest open job, so that jobs run one at a time, in order."""
        update = f"""UPDATE jobs SET status = 'running'
                     WHERE id = ? AND id = (SELECT min(id) FROM jobs WHERE {_IS_OPEN}) RETURNING id"""
        return bool(self.database.write(update, job_id))

    def report_progress(self, job_id: int, stage: str, progress: float) -> bool:
        """Store `stage`, `progress` (0 to 1) and a heartbeat. Return False if job `job_id` has finished."""
        update = f"UPDATE jobs SET stage = ?, progress = ?, heartbeat = ? WHERE id = ? AND {_IS_OPEN}"
        return bool(self.database.write_autocommit(update, stage, progress, time.time(), job_id))

    def finish(self, job_id: int, status: JobStatus, message: str, version: int | None = None) -> bool:
        """Set the final `status`, `message` and `version` of job `job_id`. Return False if it had finished."""
        update = f"UPDATE jobs SET status = ?, stage = ?, version = ? WHERE id = ? AND {_IS_OPEN} RETURNING id"
        return bool(self.database.write(update, status, message, version, job_id))

    def stop(
        self, job_id: int, status: JobStatus = JobStatus.CANCELLED, message: str = "Cancelled. No model was changed."
    ) -> None:
        """Finish job `job_id` with `status` and `message`, and kill its process."""
        if self.finish(job_id, status, message) and (process := self.get(job_id).process):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def fail_orphaned_jobs(self) -> None:
        """Fail each open job whose process never started, has exited or has stopped sending heartbeats."""
        for job in self.list_open():
            heartbeat_age = time.time() - job.heartbeat
            if job.pid is None and heartbeat_age > START_TIMEOUT_SECONDS:
                self.stop(job.id, JobStatus.FAILED, "It never started. No model was changed.")
            elif job.pid and (job.process is None or heartbeat_age > HEARTBEAT_TIMEOUT_SECONDS):
                self.stop(
                    job.id, JobStatus.FAILED, "Its process died, perhaps for lack of memory. No model was changed."
                )

    def _select(self, clause: str, *values: Any) -> list[Job]:
        return [
            Job(**decode_row(row, request=_REQUEST_ADAPTERS[row["kind"]].validate_json(row["request"])))
            for row in self.database.fetch_all(f"SELECT * FROM jobs {clause}", *values)
        ]
