-- The Parquet files in the workspace's history/ directory. Those of one unit and kind do not overlap in time.
-- A clipped file still contains deleted rows, outside `first` to `last`, until it is rewritten.
CREATE TABLE segments (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    kind TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    row_count INTEGER NOT NULL,
    path TEXT NOT NULL,
    is_clipped INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (unit, kind, last)
) WITHOUT ROWID;
CREATE INDEX clipped_segments ON segments (unit, kind, last) WHERE is_clipped;

-- Files that may exist and are not segments: those being written, and those that were replaced or deleted.
CREATE TABLE unlisted_files (
    path TEXT PRIMARY KEY,
    delete_attempts INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

CREATE TRIGGER unlist_file_on_delete AFTER DELETE ON segments BEGIN
    INSERT INTO unlisted_files (path) VALUES (OLD.path);
END;

-- Incremented by each deletion from a unit's history, so that sealing detects one.
CREATE TABLE history_revisions (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    revision INTEGER NOT NULL
);

-- Sealing deletes scores from this file without changing them, so a real deletion marks its rollups explicitly.
DROP TRIGGER mark_rollup_stale_on_delete;

-- The rollups are built again, with wider bins.
DELETE FROM rollup_progress;
