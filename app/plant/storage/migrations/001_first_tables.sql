-- `time`, and the other INTEGER moments, are a sample's own time in microseconds since 1970 (UTC).
-- REAL moments are seconds since 1970 by the server's clock.


-- ==== Units and their models ====

CREATE TABLE units (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    source TEXT,
    config TEXT NOT NULL,
    controls TEXT NOT NULL DEFAULT '{}',
    bookmark TEXT NOT NULL DEFAULT '{}',
    version INTEGER,
    learning INTEGER NOT NULL DEFAULT 0,
    paused INTEGER NOT NULL DEFAULT 0
);

-- Units whose samples, scores and set-aside samples are still being deleted. A cascade would stop the plant for as long.
CREATE TABLE removed_units (
    id INTEGER PRIMARY KEY
);

-- The trained models of a unit. `file` is in the workspace's models/ folder.
CREATE TABLE versions (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    number INTEGER NOT NULL,
    file TEXT NOT NULL,
    settings TEXT NOT NULL,
    author TEXT NOT NULL,
    data TEXT NOT NULL,
    created REAL NOT NULL,
    PRIMARY KEY (unit, number)
);

-- What an operator should do in a state.
CREATE TABLE advice (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    state TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (unit, state)
);


-- ==== From a source to samples ====

-- How far each file of a file source has been read.
CREATE TABLE source_files (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    path BLOB NOT NULL,
    position TEXT NOT NULL,
    PRIMARY KEY (unit, path)
) WITHOUT ROWID;

-- Readings whose row is still open.
CREATE TABLE assemblies (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    due REAL,
    outline TEXT NOT NULL,
    readings BLOB NOT NULL
);

-- Samples that got no row, being late or ahead.
CREATE TABLE set_aside (
    unit INTEGER NOT NULL,
    time INTEGER NOT NULL,
    arrived REAL NOT NULL,
    reason TEXT NOT NULL,
    readings TEXT NOT NULL
);
CREATE INDEX set_aside_by_time ON set_aside (unit, time);
CREATE INDEX set_aside_by_arrival ON set_aside (unit, arrived, time);

-- Lists of column names, stored once. Samples and scores hold bare numbers and refer to one.
CREATE TABLE layouts (
    id INTEGER PRIMARY KEY,
    names TEXT NOT NULL UNIQUE
);

CREATE TABLE samples (
    unit INTEGER NOT NULL,
    time INTEGER NOT NULL,
    arrived REAL NOT NULL,
    layout INTEGER NOT NULL,
    readings BLOB NOT NULL,
    PRIMARY KEY (unit, time)
) WITHOUT ROWID;


-- ==== From samples to scores ====

-- What the model carries from row to row, as it was at `time`.
CREATE TABLE streams (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    version INTEGER NOT NULL,
    saved BLOB NOT NULL,
    time INTEGER NOT NULL DEFAULT 0,
    learning INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE scores (
    unit INTEGER NOT NULL,
    time INTEGER NOT NULL,
    version INTEGER NOT NULL,
    layout INTEGER NOT NULL,
    numbers BLOB NOT NULL,
    texts TEXT NOT NULL,
    PRIMARY KEY (unit, time)
) WITHOUT ROWID;

-- Unbroken stretches in one state.
CREATE TABLE spells (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    state TEXT NOT NULL,
    kind TEXT NOT NULL,
    watched INTEGER NOT NULL,
    PRIMARY KEY (unit, first)
) WITHOUT ROWID;


-- ==== Alarms ====

CREATE TABLE alarms (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    priority TEXT NOT NULL,
    tags TEXT NOT NULL,
    subject TEXT NOT NULL,
    began INTEGER NOT NULL,
    raised INTEGER NOT NULL,
    cleared INTEGER,
    moment REAL NOT NULL,
    acknowledged REAL,
    acknowledged_by TEXT
);
CREATE INDEX alarms_by_unit ON alarms (unit, raised);
CREATE INDEX alarms_by_moment ON alarms (moment);
CREATE UNIQUE INDEX active_alarms ON alarms (unit, kind) WHERE cleared IS NULL;
CREATE INDEX open_alarms ON alarms (unit) WHERE cleared IS NULL OR acknowledged IS NULL;

-- Every change to an alarm.
CREATE TABLE journal (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    alarm INTEGER NOT NULL REFERENCES alarms ON DELETE CASCADE,
    moment REAL NOT NULL,
    time INTEGER,
    who TEXT NOT NULL,
    change TEXT NOT NULL,
    state TEXT NOT NULL,
    priority TEXT NOT NULL,
    tags TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX journal_by_alarm ON journal (alarm);

CREATE TABLE shelves (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    subject TEXT NOT NULL,
    until REAL NOT NULL,
    PRIMARY KEY (unit, subject)
) WITHOUT ROWID;

CREATE TABLE alarm_rules (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    rules TEXT NOT NULL
);

-- What the alarm logic carries from row to row.
CREATE TABLE alarm_watches (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    saved TEXT NOT NULL
);

-- Journal entries that the webhook has yet to deliver.
CREATE TABLE outbox (
    entry INTEGER PRIMARY KEY REFERENCES journal ON DELETE CASCADE,
    alarm INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    failure TEXT
);
CREATE INDEX outbox_by_alarm ON outbox (alarm);


-- ==== Training ====

-- History files, in the workspace's uploads/ folder.
CREATE TABLE uploads (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    file TEXT NOT NULL,
    size INTEGER NOT NULL,
    options TEXT NOT NULL DEFAULT '{}',
    created REAL NOT NULL,
    parts TEXT NOT NULL DEFAULT '[]',
    setup TEXT NOT NULL DEFAULT '{}'
);

-- Stretches of an upload that an engineer labelled or left out.
CREATE TABLE marks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    upload INTEGER NOT NULL REFERENCES uploads ON DELETE CASCADE,
    row_order TEXT NOT NULL,
    mark TEXT NOT NULL,
    author TEXT NOT NULL,
    accepted INTEGER NOT NULL
);

-- Stretches of a unit's live history that someone labelled, to teach the next version.
CREATE TABLE lessons (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    advice TEXT NOT NULL,
    author TEXT NOT NULL,
    kept TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'proposed'
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    request TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued',
    stage TEXT NOT NULL DEFAULT 'Starting',
    progress REAL NOT NULL DEFAULT 0,
    heartbeat REAL NOT NULL,
    pid INTEGER,
    born REAL,
    version INTEGER,
    kind TEXT NOT NULL DEFAULT 'training'
);

CREATE TABLE backtests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    version INTEGER NOT NULL,
    upload INTEGER,
    result TEXT NOT NULL,
    created REAL NOT NULL
);


-- ==== People and settings ====

CREATE TABLE users (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    role TEXT NOT NULL,
    password_hash TEXT NOT NULL,
    created REAL NOT NULL
);

CREATE TABLE sessions (
    digest TEXT PRIMARY KEY,
    user TEXT NOT NULL COLLATE NOCASE REFERENCES users ON DELETE CASCADE,
    expires REAL NOT NULL
);

CREATE TABLE tokens (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    role TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    author TEXT NOT NULL,
    created REAL NOT NULL
);

CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    moment REAL NOT NULL,
    who TEXT NOT NULL,
    unit TEXT,
    action TEXT NOT NULL
);

CREATE TABLE plant_settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
