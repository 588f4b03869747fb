-- The read options that an engineer chose, for the next file with the same columns.
CREATE TABLE saved_read_options (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    signature TEXT NOT NULL UNIQUE,
    options TEXT NOT NULL
);

-- Label intervals hold row indices, and an earlier reader may have produced other rows from the same file.
-- The history that it stored under these options is therefore retained.
ALTER TABLE uploads ADD COLUMN pinned_options TEXT NOT NULL DEFAULT 'null';
UPDATE uploads SET pinned_options = options WHERE id IN (SELECT upload FROM label_intervals);
