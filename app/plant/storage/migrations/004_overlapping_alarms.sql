-- Overlapping alarms, alarms as cases, shelves as records, and changes to the current baseline.

-- `key` tells a unit's active process alarms apart. `revision` counts the changes that need a new acknowledgement.
ALTER TABLE alarms ADD COLUMN key INTEGER NOT NULL DEFAULT 0;
ALTER TABLE alarms ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE alarms ADD COLUMN is_past INTEGER NOT NULL DEFAULT 0;
ALTER TABLE alarms ADD COLUMN is_announced INTEGER NOT NULL DEFAULT 0;
ALTER TABLE alarms ADD COLUMN peak_index REAL;
ALTER TABLE alarms ADD COLUMN owner TEXT;
ALTER TABLE alarms ADD COLUMN verdict TEXT;
ALTER TABLE alarms ADD COLUMN shelf INTEGER;
DROP INDEX active_alarms;
CREATE UNIQUE INDEX active_alarms ON alarms (unit, kind, key) WHERE cleared IS NULL;
UPDATE alarms SET is_announced = EXISTS (
    SELECT 1 FROM journal
    WHERE alarm = alarms.id AND (change = 'unshelved' OR (change = 'raised' AND text != 'while shelved'))
);

-- A shelf keeps the diagnosis that `alarm` had when it was shelved. The old `subject` was "kind|state|tags".
ALTER TABLE shelves RENAME TO old_shelves;
CREATE TABLE shelves (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    alarm INTEGER NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    tags TEXT NOT NULL,
    priority TEXT NOT NULL,
    peak_index REAL,
    actor TEXT NOT NULL,
    until REAL NOT NULL
);
WITH kinds AS (
    SELECT row_number() OVER (ORDER BY unit, subject) AS id, unit, subject, until,
           substr(subject, 1, instr(subject, '|') - 1) AS kind, substr(subject, instr(subject, '|') + 1) AS rest
    FROM old_shelves
), states AS (
    -- The name of a taught fault may contain "|", and no tags follow it.
    SELECT *, substr(rest, 1, iif(kind = 'process' AND rest LIKE '%|', length(rest), instr(rest, '|')) - 1) AS state
    FROM kinds
)
INSERT INTO shelves
SELECT states.id, unit, alarm, kind, states.state, substr(rest, length(states.state) + 2), 'high', NULL, actor, until
FROM states JOIN journal ON journal.id = (
    SELECT entry FROM (
        SELECT journal.id AS entry, alarms.subject = states.subject AS same_subject,
               journal.state = states.state AS same_state
        FROM journal JOIN alarms ON alarms.id = alarm WHERE alarms.unit = states.unit AND change = 'shelved'
    ) ORDER BY same_subject DESC, same_state DESC, entry DESC LIMIT 1
);
UPDATE alarms SET shelf = (
    SELECT id FROM shelves WHERE unit = alarms.unit AND kind || '|' || state || '|' || tags = alarms.subject
) WHERE cleared IS NULL OR acknowledged IS NULL OR id IN (SELECT alarm FROM shelves);
DROP TABLE old_shelves;
ALTER TABLE alarms DROP COLUMN subject;

-- The other units that a connection alarm has covered. `is_current` is 0 once a unit has left it.
CREATE TABLE shared_alarms (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    alarm INTEGER NOT NULL REFERENCES alarms ON DELETE CASCADE,
    is_current INTEGER NOT NULL,
    PRIMARY KEY (unit, alarm)
) WITHOUT ROWID;
CREATE INDEX shared_alarms_by_alarm ON shared_alarms (alarm);
INSERT OR IGNORE INTO shared_alarms
SELECT units.id, alarms.id, instr('|' || alarms.tags || '|', '|' || units.name || '|') > 0
FROM alarms CROSS JOIN journal ON journal.alarm = alarms.id CROSS JOIN units
WHERE kind = 'connection' AND journal.tags != '' AND instr('|' || journal.tags || '|', '|' || units.name || '|');

-- Delays of 6 and 15 were the defaults, which were saved with any other rule. Null is the automatic delay.
UPDATE alarm_rules SET rules = json_set(rules, '$.on_delay', NULL) WHERE json_extract(rules, '$.on_delay') = 6;
UPDATE alarm_rules SET rules = json_set(rules, '$.off_delay', NULL) WHERE json_extract(rules, '$.off_delay') = 15;

-- One checkpoint per version, so that a version which is activated again keeps its current baseline.
ALTER TABLE streams RENAME TO old_streams;
CREATE TABLE streams (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    version INTEGER NOT NULL,
    saved BLOB NOT NULL,
    time INTEGER NOT NULL,
    learning INTEGER NOT NULL,
    PRIMARY KEY (unit, version)
);
INSERT INTO streams SELECT * FROM old_streams;
DROP TABLE old_streams;

-- Engineers' changes to a current baseline. `time` is null until the scoring loop has applied one.
CREATE TABLE baseline_changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    version INTEGER NOT NULL,
    action TEXT NOT NULL,
    tags TEXT NOT NULL,
    actor TEXT NOT NULL,
    recorded_at REAL NOT NULL,
    time INTEGER,
    is_undone INTEGER NOT NULL DEFAULT 0,
    snapshot BLOB
);
CREATE INDEX baseline_changes_by_unit ON baseline_changes (unit);
CREATE INDEX pending_baseline_changes ON baseline_changes (unit) WHERE time IS NULL;

-- The drifted tags of each unit after its newest score, as JSON.
CREATE TABLE drifts (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    version INTEGER NOT NULL,
    tags TEXT NOT NULL
);

CREATE INDEX shifted_intervals ON state_intervals (unit, first) WHERE kind = 'shifted';
