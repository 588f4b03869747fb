-- Version 2 renames tables and columns, and adds the state that activation needs.

ALTER TABLE units RENAME COLUMN bookmark TO source_offset;

ALTER TABLE set_aside RENAME TO rejected_samples;
DROP INDEX set_aside_by_time;
DROP INDEX set_aside_by_arrival;
CREATE INDEX rejected_samples_by_time ON rejected_samples (unit, time);
CREATE INDEX rejected_samples_by_arrival ON rejected_samples (unit, arrived, time);

ALTER TABLE spells RENAME TO state_intervals;
ALTER TABLE marks RENAME TO label_intervals;
ALTER TABLE alarm_watches RENAME TO alarm_states;

ALTER TABLE lessons RENAME TO annotations;
ALTER TABLE annotations RENAME COLUMN rows TO row_count;
ALTER TABLE annotations RENAME COLUMN kept TO history_key;

ALTER TABLE jobs RENAME COLUMN born TO process_start_time;

ALTER TABLE alarms RENAME COLUMN moment TO recorded_at;
DROP INDEX alarms_by_moment;
CREATE INDEX alarms_by_recorded_at ON alarms (recorded_at);
ALTER TABLE journal RENAME COLUMN moment TO recorded_at;
ALTER TABLE journal RENAME COLUMN who TO actor;
ALTER TABLE audit RENAME COLUMN moment TO recorded_at;
ALTER TABLE audit RENAME COLUMN who TO actor;

-- An annotation's advice is applied once, at activation. Version 1 applied it on acceptance.
ALTER TABLE annotations ADD COLUMN advice_applied INTEGER NOT NULL DEFAULT 0;
UPDATE annotations SET advice_applied = status != 'proposed';

-- The tags of every model that has been active on a unit, which its source is known to provide.
CREATE TABLE unit_tags (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    tag TEXT NOT NULL,
    PRIMARY KEY (unit, tag)
) WITHOUT ROWID;
INSERT OR IGNORE INTO unit_tags
SELECT used.unit, tag.value
FROM (SELECT DISTINCT unit, layout FROM samples) AS used
JOIN units ON units.id = used.unit
JOIN layouts ON layouts.id = used.layout, json_each(layouts.names) AS tag;
