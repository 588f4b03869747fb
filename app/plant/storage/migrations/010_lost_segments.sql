-- Segments whose files were missing or damaged. They are gaps in the history until their files can be read again.
CREATE TABLE lost_segments (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    kind TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    row_count INTEGER NOT NULL,
    path TEXT PRIMARY KEY,
    detected_at REAL NOT NULL,
    message TEXT NOT NULL
);

CREATE TRIGGER unlist_lost_file_on_delete AFTER DELETE ON lost_segments BEGIN
    INSERT INTO unlisted_files (path) VALUES (OLD.path);
END;

CREATE INDEX cleared_alarms ON alarms (unit, cleared, began) WHERE cleared IS NOT NULL;
