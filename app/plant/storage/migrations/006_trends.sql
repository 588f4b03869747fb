-- What the model expected of each monitored tag, for the `row_count` samples from `first` to `last`.
-- Blocks may overlap. Where two hold one timestamp, the greater id is valid. storage/bands.py defines `data`.
CREATE TABLE band_blocks (
    id INTEGER PRIMARY KEY,
    unit INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    row_count INTEGER NOT NULL,
    layout INTEGER NOT NULL,
    is_compressed INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX band_blocks_by_time ON band_blocks (unit, last, first);
CREATE INDEX uncompressed_band_blocks ON band_blocks (unit, id, row_count) WHERE NOT is_compressed;

-- The summary of the scored samples from `start` up to `start + width`. `width` is a power of two.
CREATE TABLE rollups (
    unit INTEGER NOT NULL,
    width INTEGER NOT NULL,
    start INTEGER NOT NULL,
    layout INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (unit, width, start)
);

-- A unit's finest rollups are `base_width` wide, and all rollups cover the samples before `until`.
CREATE TABLE rollup_progress (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    base_width INTEGER NOT NULL,
    until INTEGER NOT NULL
);

-- The finest rollups whose scores have changed since: by late history, a clock rewind or retention.
CREATE TABLE stale_rollups (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    start INTEGER NOT NULL,
    PRIMARY KEY (unit, start)
) WITHOUT ROWID;

CREATE TRIGGER mark_rollup_stale_on_insert AFTER INSERT ON scores BEGIN
    INSERT INTO stale_rollups SELECT unit, NEW.time & -base_width FROM rollup_progress
    WHERE unit = NEW.unit AND NEW.time < until ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER mark_rollup_stale_on_delete AFTER DELETE ON scores BEGIN
    INSERT INTO stale_rollups SELECT unit, OLD.time & -base_width FROM rollup_progress
    WHERE unit = OLD.unit AND OLD.time < until ON CONFLICT DO NOTHING;
END;
