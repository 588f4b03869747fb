"""The directory that holds all data of one plant."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from plantmap.app.plant.common.error_registry import is_disk_full
from plantmap.app.plant.storage.advice import AdviceTable
from plantmap.app.plant.storage.alarm_settings import AlarmSettingsTable
from plantmap.app.plant.storage.alarms import AlarmTable
from plantmap.app.plant.storage.annotations import AnnotationTable
from plantmap.app.plant.storage.assemblies import AssemblerStateTable, RejectedSampleTable
from plantmap.app.plant.storage.audit import AuditTable
from plantmap.app.plant.storage.backfill import BackfillTable
from plantmap.app.plant.storage.backtests import BacktestTable
from plantmap.app.plant.storage.bands import BandTable
from plantmap.app.plant.storage.baselines import BaselineChangeTable, DriftTable
from plantmap.app.plant.storage.database import FILE_NAME, Database
from plantmap.app.plant.storage.event_logs import EventLogTable
from plantmap.app.plant.storage.file_system import require_local_disk
from plantmap.app.plant.storage.jobs import JobTable
from plantmap.app.plant.storage.journal import JournalTable
from plantmap.app.plant.storage.label_intervals import LabelIntervalTable
from plantmap.app.plant.storage.notification_routes import NotificationRouteTable
from plantmap.app.plant.storage.outbox import OutboxTable
from plantmap.app.plant.storage.plant_settings import PlantSettingsTable
from plantmap.app.plant.storage.rollups import RollupTable
from plantmap.app.plant.storage.samples import SampleTable
from plantmap.app.plant.storage.scores import ScoreTable
from plantmap.app.plant.storage.segments import DIRECTORY_NAME, SegmentTable
from plantmap.app.plant.storage.sessions import SessionTable
from plantmap.app.plant.storage.shelves import ShelfTable
from plantmap.app.plant.storage.source_files import SourceFileTable
from plantmap.app.plant.storage.state_intervals import StateIntervalTable
from plantmap.app.plant.storage.tokens import TokenTable
from plantmap.app.plant.storage.units import UnitTable
from plantmap.app.plant.storage.uploads import UploadTable
from plantmap.app.plant.storage.users import UserTable
from plantmap.app.plant.storage.versions import VersionTable
from plantmap.core.common.errors import InputError


class Workspace:
    """Any number of processes may open a workspace; only one may serve it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        require_local_disk(self.directory)
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = Database(self.directory / FILE_NAME)
        except (OSError, sqlite3.DatabaseError) as error:
            raise InputError(
                f"The workspace {directory} cannot be opened. {self._describe_open_error(error)}"
            ) from error
        self.units = UnitTable(self.database)
        self.versions = VersionTable(self.database, self.get_subdirectory("models"))
        self.segments = SegmentTable(self.database, self.get_subdirectory(DIRECTORY_NAME))
        self.samples = SampleTable(self.database, self.segments)
        self.scores = ScoreTable(self.database, self.segments)
        self.bands = BandTable(self.database, self.segments)
        self.tiered_tables = self.scores, self.bands, self.samples
        self.rollups = RollupTable(self.database, self.segments)
        self.state_intervals = StateIntervalTable(self.database, self.scores)
        self.uploads = UploadTable(self.database, self.get_subdirectory("uploads"))
        self.jobs = JobTable(self.database)
        self.audit = AuditTable(self.database)
        self.journal = JournalTable(self.database)
        self.alarms = AlarmTable(self.database, self.journal)
        self.shelves = ShelfTable(self.database)
        self.baseline_changes = BaselineChangeTable(self.database)
        self.drifts = DriftTable(self.database)
        self.alarm_settings = AlarmSettingsTable(self.database)
        self.outbox = OutboxTable(self.database)
        self.notification_routes = NotificationRouteTable(self.database)
        self.settings = PlantSettingsTable(self.database)
        self.label_intervals = LabelIntervalTable(self.database)
        self.backtests = BacktestTable(self.database)
        self.event_logs = EventLogTable(self.database)
        self.annotations = AnnotationTable(self.database)
        self.advice = AdviceTable(self.database)
        self.assemblies = AssemblerStateTable(self.database)
        self.backfill = BackfillTable(self.database, self.samples)
        self.rejected_samples = RejectedSampleTable(self.database)
        self.source_files = SourceFileTable(self.database)
        self.users = UserTable(self.database)
        self.sessions = SessionTable(self.database)
        self.tokens = TokenTable(self.database)

    def _describe_open_error(self, error: Exception) -> str:
        if is_disk_full(error):
            return "The disk is full."
        if isinstance(error, OSError):
            return f"{error.strerror}."
        if not all(os.access(path, os.R_OK | os.W_OK) for path in (self.directory, self.directory / FILE_NAME)):
            return "This user may not write to it. Make the user who runs Plantmap the owner of all its files."
        return f"SQLite says: {error}. If it is damaged, restore a backup."

    def get_subdirectory(self, name: str) -> Path:
        (self.directory / name).mkdir(mode=0o700, exist_ok=True)
        return self.directory / name

    @contextmanager
    def lock_for_server(self) -> Iterator[None]:
        """Hold the exclusive server lock. The operating system releases it however the process exits."""
        lock = FileLock(self.directory / "server.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another Plantmap is already serving {self.directory}.") from None
        try:
            self.database.release_free_pages()  # before the server has writers to block
            yield
        finally:
            lock.release()
