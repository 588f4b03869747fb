"""Guards against an SQLite with the WAL-reset race, a network share, and killed migrations and backups."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from filelock import FileLock

from plantmap.app.plant.storage import database
from plantmap.app.plant.storage.backup import create_backup
from plantmap.app.plant.storage.schema import split_statements
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError


def test_the_sqlite_versions_with_the_wal_reset_race():
    affected = [(3, 40, 1), (3, 44, 5), (3, 45, 1), (3, 50, 6), (3, 51, 2)]
    fixed = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 54, 1)]
    assert list(filter(database.has_wal_reset_race, affected + fixed)) == affected


def test_an_affected_sqlite_checkpoints_only_while_no_connection_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 45, 1))
    monkeypatch.setattr(database, "MAX_WAL_BYTES", 2**20)
    store, lock_results = Workspace(tmp_path).database, []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(store.path, timeout=0)) as other:
                try:
                    lock_results.append(other.execute("BEGIN IMMEDIATE"))
                except sqlite3.OperationalError as error:
                    lock_results.append(str(error))

    store.connection.set_trace_callback(try_to_write)
    for _ in range(40):
        store.write("INSERT INTO layouts (names) VALUES (randomblob(1e5))")
    assert store.fetch_one("PRAGMA wal_autocheckpoint")[0] == 0
    assert len(lock_results) > 3 and set(lock_results) == {"database is locked"}
    assert (tmp_path / "plantmap.db-wal").stat().st_size < 1.5 * 2**20


def test_a_workspace_on_a_network_share_is_refused_and_a_backup_is_not(tmp_path, monkeypatch):
    mounts = [("/", "ext4"), ("share", "autofs"), ("share", "nfs4"), ("share/disk", "xfs"), ("ssh", "fuse.sshfs")]
    partitions = [SimpleNamespace(mountpoint=str(tmp_path / path), fstype=kind, opts="rw") for path, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)
    for path in ("share/plant", "ssh"):
        with pytest.raises(InputError, match=r"network share \((nfs4|fuse.sshfs) at .* local disk"):
            Workspace(tmp_path / path)
    assert not list(tmp_path.iterdir())
    for index, path in enumerate(("shared", "share/disk/plant")):
        create_backup(Workspace(tmp_path / path).directory, tmp_path / "share" / str(index))


def test_a_backup_deletes_only_the_drafts_of_killed_backups(workspace, tmp_path):
    backups = tmp_path / "backups"

    def keep_killed_draft(_byte_count):
        shutil.copytree(next(backups.glob(".monday-*")), backups / ".killed-12345678.draft", dirs_exist_ok=True)

    create_backup(workspace.directory, backups / "monday", progress=keep_killed_draft)
    for name in (".running-12345678.draft", ".report-12345678.draft"):
        (backups / name).mkdir()
    assert (backups / ".killed-12345678.draft" / "workspace" / "plantmap.db").exists()
    with FileLock(backups / ".running-12345678.draft" / "backup.lock"):
        create_backup(workspace.directory, backups / "tuesday")
    names = {path.name for path in backups.iterdir()}
    assert names == {".running-12345678.draft", ".report-12345678.draft", "monday", "tuesday"}


def test_a_kill_at_any_step_of_a_migration_leaves_the_released_workspace(tmp_path, monkeypatch):
    def dump_database(directory):
        with closing(sqlite3.connect(directory / "plantmap.db")) as connection:
            return connection.execute("PRAGMA user_version").fetchall(), list(connection.iterdump())

    def copy_files_after_each(script):
        for statement in split_statements(script):
            yield statement
            if (size := (tmp_path / "live" / "plantmap.db-wal").stat().st_size) not in images:
                images[size] = tmp_path / f"killed-{size}"
                shutil.copytree(tmp_path / "live", images[size], ignore=shutil.ignore_patterns("*-shm", "models"))

    def connect_without_cache(self):  # so that uncommitted pages reach the WAL, as in a large workspace
        (connection := connect(self)).execute("PRAGMA cache_size = 1")
        return connection

    shutil.unpack_archive(Path(__file__).parents[2] / "formats" / "version-1.zip", tmp_path / "live")
    released, images, connect = dump_database(tmp_path / "live"), {}, database.Database._connect
    monkeypatch.setattr(database, "split_statements", copy_files_after_each)
    monkeypatch.setattr(database.Database, "_connect", connect_without_cache)
    Workspace(tmp_path / "live")
    monkeypatch.undo()
    assert len(images) > 5
    for directory in images.values():
        assert dump_database(directory) == released
    Workspace(directory)
    assert dump_database(directory) == dump_database(tmp_path / "live")
