-- Destinations of notifications. The URL holds credentials, so it is in the secrets directory, under `secret_name`.
CREATE TABLE notification_routes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    service TEXT NOT NULL,
    secret_name TEXT NOT NULL,
    unit_ids TEXT NOT NULL,
    min_priority TEXT NOT NULL,
    includes_cleared INTEGER NOT NULL
);

-- The outbox has one queue for each route. Route 0 is the webhook.
-- `content` is a copy of the journal entry, because the messages of a removed unit must still be sent.
CREATE TABLE new_outbox (
    route INTEGER NOT NULL,
    entry INTEGER NOT NULL,
    alarm INTEGER NOT NULL,
    content TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    failure TEXT,
    PRIMARY KEY (entry, route)
);
INSERT INTO new_outbox
SELECT 0, entry, outbox.alarm,
       json_object('id', journal.id, 'alarm', journal.alarm, 'unit', units.name, 'kind', kind, 'change', change,
                   'state', journal.state, 'priority', journal.priority, 'tags', journal.tags, 'text', text,
                   'time', time, 'recorded_at', journal.recorded_at),
       attempts, due, failure
FROM outbox JOIN journal ON journal.id = entry JOIN alarms ON alarms.id = journal.alarm JOIN units ON units.id = unit;
DROP TABLE outbox;
ALTER TABLE new_outbox RENAME TO outbox;
CREATE INDEX outbox_by_alarm ON outbox (route, alarm);
